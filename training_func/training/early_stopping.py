"""Tracks the best validation score, and stops the run after `--patience` validations without an improvement."""

from dragoman.training_func.training.state import Stateful

# Below any positive score, since scores are rounded to 10 decimals.
_ZERO_SCORE_SCALE = 1e-11


class EarlyStopping(Stateful):
    STATE_KEYS = ("best_step", "best_value", "best_is_average", "validations_since_best")

    def __init__(self, patience: int | None) -> None:
        self._patience = patience
        self.best_step: int | None = None
        self.best_value: float | None = None
        self.best_is_average = False
        self.validations_since_best = 0

    def should_stop(self) -> bool:
        return self._patience is not None and self.validations_since_best >= self._patience

    def record_score(self, step: int, value: float, loss: float, is_average: bool = False) -> bool:
        """Return whether `value` is the highest so far. A weight average does not count towards `--patience`."""
        if value == 0:  # While no n-gram matches, every model scores 0, and the lower loss breaks the tie.
            value = _ZERO_SCORE_SCALE / (1 + loss)
        is_best = self.best_value is None or value > self.best_value
        if is_best:
            self.best_step, self.best_value, self.best_is_average = step, value, is_average
        if not is_average:
            self.validations_since_best = 0 if is_best else self.validations_since_best + 1
        return is_best

    def reset_counter(self) -> None:
        self.validations_since_best = 0

    def reset_best(self, step: int) -> None:
        """Select the model of `step` without a score, so that any later score replaces it."""
        self.best_step, self.best_value, self.best_is_average = step, None, False
        self.reset_counter()
