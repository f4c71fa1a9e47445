import math

import torch

from dragoman.training_func.training.metrics_accumulator import MetricsAccumulator
from dragoman.training_func.training.step import StepOutput


def add_update(metrics, loss_sum, gradient_norm, target_token_count=10):
    output = StepOutput(torch.tensor(loss_sum), torch.tensor(gradient_norm))
    metrics.add_update(output, 2 * target_token_count, target_token_count)


def test_loss_is_summed_over_ranks_and_weighted_by_tokens():
    metrics = MetricsAccumulator(sum_over_ranks=lambda losses: 2 * losses)
    add_update(metrics, 5.0, 1.0, target_token_count=2)
    add_update(metrics, 15.0, 3.0, target_token_count=18)
    interval = metrics.flush()
    assert (interval.loss, interval.first_loss, interval.gradient_norm, interval.token_count) == (2, 5, 2, 40)
    assert (metrics.pop_mean_loss(), metrics.pop_mean_loss(), metrics.train_tokens) == (2, 0, 40)


def test_skipped_updates_are_counted_across_resume_and_excluded_from_loss():
    interrupted, resumed = MetricsAccumulator(), MetricsAccumulator()
    for loss_sum, norm in (math.nan, math.nan), (30.0, 1.0), (90.0, math.inf):
        add_update(interrupted, loss_sum, norm)
    interval = interrupted.flush()
    assert (interval.loss, interval.skipped_count, interrupted.skipped_in_a_row) == (3, 2, 1)
    resumed.load_state_dict(interrupted.state_dict())
    add_update(resumed, math.nan, math.nan)
    assert math.isnan(resumed.flush().loss)
    assert (resumed.skipped_updates, resumed.skipped_in_a_row, resumed.pop_mean_loss()) == (3, 2, 3)


def test_add_update_reads_no_tensor_value():
    metrics, value = MetricsAccumulator(), torch.empty((), device="meta")  # Reading a meta tensor raises.
    metrics.add_update(StepOutput(value, value), 20, 10)
    assert metrics.state_dict() == MetricsAccumulator().state_dict()
