import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.training_func.training.schedules import DECAY_FUNCTIONS, compute_learning_rate
from dragoman.utils.config.introspection import get_all_options
from dragoman.utils.config.schema import Config


def list_learning_rates(total, scheduler, **warmup):
    config = Config(learning_rate=1.0, scheduler=scheduler, **warmup)
    return [compute_learning_rate(config, step, total) for step in range(total)]


@pytest.mark.parametrize(
    ("scheduler", "after_warmup"),
    [
        ("linear", [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("cosine", [1, 0.9330, 0.75, 0.5, 0.25, 0.0670]),
        ("inverse_sqrt", [0.8165, 0.7071, 0.6325, 0.5774, 0.5345, 0.5]),
        ("constant", [1] * 6),
        ("step", [1, 1, 0.1, 0.1, 0.01, 0.01]),
    ],
)
def test_learning_rate_follows_warmup_and_schedule(scheduler, after_warmup):
    assert list_learning_rates(8, scheduler, num_warmup_steps=2) == pytest.approx([0.5, 1, *after_warmup], abs=1e-4)


def test_warmup_ratio_scales_with_total_steps():
    assert list_learning_rates(40, "linear", warmup_ratio=0.25) == list_learning_rates(
        40, "linear", num_warmup_steps=10
    )
    assert list_learning_rates(100, "linear", warmup_ratio=0.07) == list_learning_rates(
        100, "linear", num_warmup_steps=7
    )


def test_scheduler_choices_match_decay_functions():
    assert set(get_all_options()["scheduler"].metadata["choices"]) == set(DECAY_FUNCTIONS)


@given(st.sampled_from(list(DECAY_FUNCTIONS)), st.integers(1, 60), st.integers(0, 80))
def test_learning_rate_is_positive_and_at_most_peak(scheduler, total, warmup):
    assert all(0 < rate <= 1 for rate in list_learning_rates(total, scheduler, num_warmup_steps=warmup))
