"""The total number of updates. Under `--max_minutes` it is estimated again after each update, so that the schedule
ends with enough time left for the last validation and the final scores."""

import time
from collections.abc import Mapping
from typing import Any

from dragoman.training_func.training.state import Stateful
from dragoman.utils.config.schema import TrainingOptions, ValidationOptions

_MARGIN_SECONDS = 3.0
_MARGIN_FACTOR = 1.15
# Assumed until an update has been timed. It keeps the first learning rate low.
_INITIAL_STEP_ESTIMATE = 1000
_MIN_TRAIN_TO_VALIDATION_RATIO = 8


def can_defer_validation(options: ValidationOptions, device_type: str) -> bool:
    """On a GPU an epoch can be shorter than its validation. Options that count validations need every one of them."""
    return device_type == "cuda" and not (options.valid_steps or options.patience or options.average_last > 1)


class TimeBudget(Stateful):
    STATE_KEYS = ("train_seconds", "validation_seconds", "decoding_seconds")

    def __init__(
        self, options: TrainingOptions, steps_per_epoch: int, start_time: float, allows_deferral: bool = False
    ) -> None:
        """`start_time` is the value of `time.monotonic()` when the command started."""
        self.limit_seconds = options.max_minutes * 60 if options.max_minutes else None
        step_limits = [options.max_steps, options.epochs and options.epochs * steps_per_epoch]
        self._step_limit = min(filter(None, step_limits), default=None)
        self._allows_deferral = allows_deferral and self.limit_seconds is not None
        self._start_time, self._previous_seconds = start_time, 0.0
        self._first_estimate: tuple[int, float] | None = None  # its step and elapsed seconds
        self.train_seconds = self._train_seconds_at_validation = 0.0
        self.validation_seconds = self.decoding_seconds = self._save_seconds = 0.0  # of the latest one

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"command_seconds": self.get_elapsed_seconds()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._previous_seconds, self._train_seconds_at_validation = state["command_seconds"], self.train_seconds

    def get_elapsed_seconds(self) -> float:
        """Includes the time of the commands that this one resumes."""
        return self._previous_seconds + time.monotonic() - self._start_time

    def record_training(self, seconds: float) -> None:
        self.train_seconds += seconds

    def record_validation(self, seconds: float, decoding_seconds: float) -> None:
        self.validation_seconds, self.decoding_seconds = seconds, decoding_seconds
        self._train_seconds_at_validation = self.train_seconds

    def record_checkpoint(self, seconds: float) -> None:
        self._save_seconds = 2 * seconds  # Saving the best model takes about as long again.

    def should_defer_validation(self) -> bool:
        """Whether validating now would spend too large a fraction of `--max_minutes`."""
        min_seconds = _MIN_TRAIN_TO_VALIDATION_RATIO * (self.validation_seconds + self._save_seconds)
        return self._allows_deferral and self.train_seconds - self._train_seconds_at_validation < min_seconds

    def estimate_total_steps(self, step: int, final_scoring_seconds: float) -> int:
        if self.limit_seconds is None:
            assert self._step_limit
            return self._step_limit
        elapsed_seconds = self.get_elapsed_seconds()
        reserved_seconds = self.validation_seconds + final_scoring_seconds + self._save_seconds
        remaining_seconds = self.limit_seconds - elapsed_seconds - reserved_seconds * _MARGIN_FACTOR - _MARGIN_SECONDS
        first_step, first_seconds = self._first_estimate = self._first_estimate or (step, elapsed_seconds)
        if step > first_step:
            remaining_steps = int(remaining_seconds * (step - first_step) / (elapsed_seconds - first_seconds))
        elif self.train_seconds:  # directly after a resume
            remaining_steps = int(remaining_seconds * step / self.train_seconds)
        else:
            remaining_steps = _INITIAL_STEP_ESTIMATE if remaining_seconds > 0 else 0
        total_steps = max(step + max(remaining_steps, 0), 1)  # At least one update, so that there is a model.
        return min(total_steps, self._step_limit or total_steps)
