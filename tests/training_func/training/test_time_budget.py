from types import SimpleNamespace

import pytest

from dragoman.training_func.training import time_budget
from dragoman.training_func.training.time_budget import TimeBudget, can_defer_validation
from dragoman.utils.config.schema import TrainingOptions, ValidationOptions


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(time_budget, "time", clock)
    return clock


def create_budget(start_time=0.0, allows_deferral=False, **limits):
    return TimeBudget(TrainingOptions(**limits), 10, start_time, allows_deferral)


def simulate_training(budget, clock, final_scoring_seconds=0.0):
    """Run updates of 2 seconds until the estimate is reached, and return their number."""
    step = 0
    while step < budget.estimate_total_steps(step, final_scoring_seconds):
        step += 1
        clock.seconds += 2
        budget.record_training(2)
    return step


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"epochs": 3}, 30),
        ({"epochs": 3, "max_steps": 7}, 7),
        ({"max_minutes": 1}, 28),  # 60 s less the margin of 3 s
        ({"max_minutes": 1, "epochs": 2}, 20),
        ({"max_minutes": 0.01}, 1),
    ],
)
def test_first_limit_ends_training(clock, limits, expected):
    assert simulate_training(create_budget(**limits), clock) == expected


def test_time_is_reserved_for_validation_saving_and_final_scores(clock):
    budget = create_budget(max_minutes=1)
    budget.record_validation(4, decoding_seconds=3)
    budget.record_checkpoint(3)
    assert simulate_training(budget, clock, final_scoring_seconds=11) == 16  # (57 - 1.15 * (4 + 2 * 3 + 11)) // 2


def test_resume_counts_previous_time_but_not_downtime(clock):
    interrupted = create_budget(max_minutes=1)
    clock.seconds = 26
    interrupted.record_training(20)
    state, clock.seconds = interrupted.state_dict(), 1004
    resumed = create_budget(start_time=1000, max_minutes=1)
    resumed.load_state_dict(state)
    assert resumed.get_elapsed_seconds() == 30
    assert resumed.estimate_total_steps(10, 0) == 10 + 27 // 2


def test_validation_is_deferred_until_training_took_8_times_as_long():
    budget = create_budget(max_minutes=5, allows_deferral=True)
    budget.record_checkpoint(0.5)
    for _ in range(2):
        budget.record_validation(2, decoding_seconds=1)
        budget.record_training(23)
        assert budget.should_defer_validation()
        budget.record_training(1)
        assert not budget.should_defer_validation()


@pytest.mark.parametrize(
    ("limits", "options", "device_type", "expected"),
    [
        ({"max_minutes": 5}, {}, "cuda", True),
        ({"max_minutes": 5}, {}, "cpu", False),
        ({"epochs": 5}, {}, "cuda", False),
        ({"max_minutes": 5}, {"valid_steps": 9}, "cuda", False),
        ({"max_minutes": 5}, {"patience": 2}, "cuda", False),
        ({"max_minutes": 5}, {"average_last": 2}, "cuda", False),
    ],
)
def test_deferral_needs_gpu_and_time_limit(limits, options, device_type, expected):
    budget = create_budget(allows_deferral=can_defer_validation(ValidationOptions(**options), device_type), **limits)
    budget.record_validation(2, decoding_seconds=1)
    assert budget.should_defer_validation() == expected
