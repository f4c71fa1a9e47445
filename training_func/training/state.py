"""The schema of a checkpoint's state.json. It has no random state, which follows from the seed and `step`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from dragoman.training_func.training.added_rows import AddedRows


class Stateful:
    """A component whose attributes in `STATE_KEYS` are saved under the same names in state.json."""

    STATE_KEYS: ClassVar[tuple[str, ...]]

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.STATE_KEYS}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key in self.STATE_KEYS:
            setattr(self, key, state[key])


@dataclass(frozen=True)
class Baseline:
    """The initial model's translations of the validation set, with the generation options of the final scores."""

    translations: list[str]
    cut: int  # the number of truncated translations
    seconds: float


@dataclass(frozen=True)
class TrainingState:
    # Constant from the first update on.
    fingerprints: dict[str, str]
    baseline: Baseline | None = None
    extra_baselines: dict[str, dict[str, Any]] = field(default_factory=dict)  # scores on the --extra_valid sets
    starting_weights: str | None = None  # their hash, if a resume loads them again
    new_rows: AddedRows = field(default_factory=AddedRows)
    # Trainer
    step: int = 0
    total_steps: int = 1  # an estimate under --max_minutes
    validated_step: int = 0
    # MetricsAccumulator
    train_tokens: int = 0
    skipped_updates: int = 0
    skipped_in_a_row: int = 0
    loss_sum: float = 0.0
    loss_tokens: int = 0
    # TimeBudget
    train_seconds: float = 0.0
    command_seconds: float = 0.0
    validation_seconds: float = 0.0
    decoding_seconds: float = 0.0
    # EarlyStopping
    best_step: int | None = None
    best_value: float | None = None
    best_is_average: bool = False
    validations_since_best: int = 0
    # CheckpointManager
    snapshot_steps: list[int] = field(default_factory=list)
