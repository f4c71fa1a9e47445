"""Accumulates training metrics. They stay on the device until `flush`, so an update needs no host synchronization."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dragoman.training_func.training.state import Stateful
from dragoman.training_func.training.step import StepOutput


class IntervalMetrics(NamedTuple):
    """The updates between two flushes. The means exclude skipped updates, and are NaN if all were skipped."""

    update_count: int
    skipped_count: int
    token_count: int
    seconds: float
    loss: float  # per target token
    gradient_norm: float
    first_loss: float  # of the interval's first update


class MetricsAccumulator(Stateful):
    STATE_KEYS = ("train_tokens", "skipped_updates", "skipped_in_a_row", "loss_sum", "loss_tokens")

    def __init__(self, sum_over_ranks: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> None:
        self._sum_over_ranks = sum_over_ranks
        self.train_tokens = self.skipped_updates = self.skipped_in_a_row = 0
        self.loss_sum, self.loss_tokens = 0.0, 0  # since the last validation
        self._pending: list[tuple[StepOutput, int, int]] = []
        self.restart_timer()

    def restart_timer(self) -> None:
        """Exclude the time since the last flush from the next interval."""
        self._start_time = time.monotonic()

    def add_update(self, output: StepOutput, token_count: int, target_token_count: int) -> None:
        self._pending.append((output, token_count, target_token_count))

    def flush(self) -> IntervalMetrics:
        """Copy the pending metrics to the host and add them to the totals. Every rank must call this."""
        outputs, token_counts, target_counts = zip(*self._pending, strict=True)
        losses = self._sum_over_ranks(torch.stack([output.loss for output in outputs])).tolist()
        norms = torch.stack([output.gradient_norm for output in outputs]).tolist()
        seconds, self._pending = time.monotonic() - self._start_time, []
        self.restart_timer()
        for norm in norms:
            self.skipped_in_a_row = 0 if math.isfinite(norm) else self.skipped_in_a_row + 1
        applied = [row for row in zip(losses, target_counts, norms, strict=True) if math.isfinite(row[2])]
        mean_loss = mean_norm = math.nan
        if applied:
            loss_sum, loss_tokens, norm_sum = map(sum, zip(*applied, strict=True))
            self.loss_sum += loss_sum
            self.loss_tokens += loss_tokens
            mean_loss, mean_norm = loss_sum / loss_tokens, norm_sum / len(applied)
        skipped_count, token_count = len(norms) - len(applied), sum(token_counts)
        self.skipped_updates += skipped_count
        self.train_tokens += token_count
        first_loss = losses[0] / target_counts[0]
        return IntervalMetrics(len(norms), skipped_count, token_count, seconds, mean_loss, mean_norm, first_loss)

    def pop_mean_loss(self) -> float:
        """Return the loss per target token since the last call."""
        mean_loss = self.loss_sum / max(self.loss_tokens, 1)
        self.loss_sum, self.loss_tokens = 0.0, 0
        return mean_loss
