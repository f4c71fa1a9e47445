"""The steps of the training loop in main.py. Each component owns its state, and `Trainer` coordinates them."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dragoman.pre_processor.pre_processor import TokenizedData, get_dataloader
from dragoman.training_func.models.devices import all_gather_object, get_memory_gb
from dragoman.training_func.models.weights import average_snapshots, save_snapshot
from dragoman.training_func.training.best_model import load_best_model, save_best_model
from dragoman.training_func.training.checkpoints import CheckpointManager
from dragoman.training_func.training.early_stopping import EarlyStopping
from dragoman.training_func.training.metrics_accumulator import MetricsAccumulator
from dragoman.training_func.training.monitor import Monitor
from dragoman.training_func.training.schedules import compute_learning_rate, compute_weight_decay_factor
from dragoman.training_func.training.serialization import save_checkpoint
from dragoman.training_func.training.state import Stateful, TrainingState
from dragoman.training_func.training.time_budget import TimeBudget, can_defer_validation
from dragoman.training_func.training.trainable_model import TrainableModel
from dragoman.training_func.training.validation import DecodedSet, ValidationResult, Validator
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from dragoman.utils.interrupts import Interrupted, Interrupts
from dragoman.utils.logging import Progress, logger

# fp16's loss scale may need 16 halvings to converge.
_MAX_CONSECUTIVE_SKIPS = 20
_DIVERGENCE_HINT = "Lower --learning_rate, raise --warmup_ratio, or try --precision fp32. Saved models are intact."


class ValidationOutput(NamedTuple):
    is_best: bool  # whether the best model changed, to the current weights or to their average
    current: ValidationResult | None = None  # None under --no-validate
    is_current_best: bool = False
    train_loss: float | None = None
    average: ValidationResult | None = None  # for --average_last, at the end of the run


class Trainer(Stateful):
    STATE_KEYS = ("step", "total_steps", "validated_step")
    step: int
    total_steps: int
    validated_step: int

    def __init__(
        self,
        config: Config,
        run_directory: Path,
        data: TokenizedData,
        model: TrainableModel,
        validator: Validator,
        initial_state: TrainingState,
        start_time: float,
    ) -> None:
        self.config, self.data, self.model, self.validator = config, data, model, validator
        self.initial_state, self.accelerator = initial_state, model.accelerator
        self.run_directory: Path = all_gather_object(run_directory)[0]
        self.loader = get_dataloader(config, data)
        self.steps_per_epoch = len(self.loader)
        self.monitor = Monitor(run_directory, initial_state.step)
        self.checkpoints = CheckpointManager(config, self.run_directory)
        self.early_stopping = EarlyStopping(config.patience)
        self.metrics = MetricsAccumulator(partial(self.accelerator.reduce, reduction="sum"))
        allows_deferral = can_defer_validation(config, self.accelerator.device.type)
        self.time_budget = TimeBudget(config, self.steps_per_epoch, start_time, allows_deferral)
        self._components = self.checkpoints, self.early_stopping, self.metrics, self.time_budget
        self._interrupts = Interrupts()
        self._best_decoded: DecodedSet | None = None
        # Set by `_synchronize_control_state`.
        self._stop_signal, self._is_checkpoint_overdue, self._is_validation_deferred = 0, False, False
        self.load_state_dict(vars(initial_state))

    def state_dict(self) -> dict[str, Any]:
        """The fields of `TrainingState`. The weights and the optimizer state are saved separately."""
        state = asdict(self.initial_state) | super().state_dict()
        for component in self._components:
            state |= component.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for component in self._components:
            component.load_state_dict(state)
        self._saved_steps = self.step, self.validated_step

    def should_stop(self) -> bool:
        return self.step == self.validated_step and (self.step >= self.total_steps or self.early_stopping.should_stop())

    def should_validate(self) -> bool:
        interval = self.config.valid_steps or self.steps_per_epoch
        is_scheduled = self.config.validate and self.step % interval == 0 and not self._is_validation_deferred
        return (is_scheduled or self.step >= self.total_steps) and self.step != self.validated_step

    def train_epoch(self) -> None:
        """Train until the epoch ends or a validation is due."""
        self._raise_if_interrupted()
        if self.should_validate():
            return
        config, epoch_steps = self.config, self.steps_per_epoch
        epoch, start_index = divmod(self.step, epoch_steps)
        if config.dropout_warmup_epochs:
            self.model.scale_dropout(min(1.0, (epoch + 1) / config.dropout_warmup_epochs))
        # Across several GPUs this is a host synchronization, so there it happens only on logging steps.
        synchronizes_each_step = self.accelerator.num_processes == 1 or self.accelerator.device.type == "cpu"
        step_count = epoch_steps if config.max_minutes else min(epoch_steps, self.total_steps - epoch * epoch_steps)
        with Progress(f"Epoch {epoch + 1}", step_count, "steps", start_index) as progress:
            self.metrics.restart_timer()
            self.monitor.reset_smoothed_loss()
            for update in self.loader.iter_updates(epoch, start_index):
                learning_rate = compute_learning_rate(config, self.step, self.total_steps)
                weight_decay_factor = compute_weight_decay_factor(config, self.total_steps)
                output = self.model.run_step(self.loader, update, self.step, learning_rate, weight_decay_factor)
                self.metrics.add_update(output, update.tokens, update.target_tokens)
                self.step += 1
                progress.advance()
                is_logging_step = self.step % config.logging_steps == 0
                if is_logging_step or synchronizes_each_step:
                    self._synchronize_control_state()
                is_validation_due, is_checkpoint_due = self.should_validate(), self._is_checkpoint_due()
                is_last_step = is_validation_due or self._stop_signal or self.step % epoch_steps == 0
                if is_logging_step or is_checkpoint_due or is_last_step:
                    self._flush_metrics(learning_rate, progress)
                self._raise_if_interrupted()
                if is_validation_due:
                    return
                if is_checkpoint_due and not self.metrics.skipped_in_a_row:
                    self.save_checkpoint()
                    self.metrics.restart_timer()

    def validate(self) -> ValidationOutput:
        """Score the current weights and update the best score. Under `--no-validate` the last model is the best."""
        if not self.config.validate:
            self.monitor.record_valid_loss(self.step, self._compute_valid_loss(self.model.build_inference_model()))
            self.validated_step = self.step
            self.early_stopping.reset_best(self.step)
            return ValidationOutput(is_best=True)
        start_time, is_averaging = time.monotonic(), self.config.average_last > 1
        result, is_best = self._score_model(is_average=False)
        self.validated_step = self.step
        # The last validation also scores the average.
        seconds = (time.monotonic() - start_time) * (2 if is_averaging else 1)
        self.time_budget.record_validation(seconds, result.decoded.seconds)
        if not self.should_stop():
            self._synchronize_control_state()  # The time limit may have been reached during the validation.
        average, is_average_best = None, False
        if is_averaging:
            self._save_snapshot()
            if self.should_stop() and len(self.checkpoints.snapshot_steps) > 1:
                average, is_average_best = self._score_model(is_average=True)
        return ValidationOutput(is_best or is_average_best, result, is_best, self.metrics.pop_mean_loss(), average)

    def log_validation(self, output: ValidationOutput) -> None:
        if output.current:
            epoch_count, remainder = divmod(self.step, self.steps_per_epoch)
            label = f"Step {self.step}" if remainder or self.config.valid_steps else f"Epoch {epoch_count}"
            self.monitor.log_validation(self.step, self.validator.valid_pairs, output.current)
            self.monitor.print_validation(label, output.train_loss, output.current, output.is_current_best)
        if output.average:
            label = f"Mean of {len(self.checkpoints.snapshot_steps)}"
            self.monitor.print_validation(label, None, output.average, self.early_stopping.best_is_average)

    def log_initial_validation(self, decoded_sets: Mapping[str, DecodedSet]) -> None:
        """Log step 0, from the translations that the initial model made before its vocabulary was resized."""
        loss = self.validator.compute_loss(self.model.build_inference_model(), self.model.microbatch_tokens)
        result = self.validator.build_result(decoded_sets, loss)
        self.monitor.log_validation(0, self.validator.valid_pairs, result)
        self.monitor.print_validation("Start", None, result, is_best=False)

    def save_checkpoint_if_due(self) -> None:
        """Call this before `save_best_model`, so that a resume can recover from a kill between the two."""
        is_best = self.early_stopping.best_step == self.step
        if is_best or not self.config.valid_steps or self._is_checkpoint_due() or self.should_stop():
            self.save_checkpoint()

    def save_checkpoint(self) -> None:
        state = self.state_dict()
        self.monitor.flush()
        start_time = time.monotonic()
        save_checkpoint(self.checkpoints, self.model, self.data.pair_tokenizer, state)
        self.time_budget.record_checkpoint(time.monotonic() - start_time)
        self.checkpoints.restart_timer()
        self._saved_steps, self._is_checkpoint_overdue = (self.step, self.validated_step), False

    def save_best_model(self) -> None:
        model = self._build_inference_model(self.early_stopping.best_is_average)
        save_best_model(self.run_directory, self.config, model, self.data.pair_tokenizer)

    def reset_best_model(self) -> None:
        """Replace a lost best model by the current weights, until the next validation."""
        self.early_stopping.reset_best(self.step)
        self.save_checkpoint()
        self.save_best_model()

    def translate_with_best_model(self) -> dict[str, DecodedSet]:
        """Translate every scored set with the final generation options. Training cannot continue afterwards."""
        validator, best = self.validator, self.early_stopping
        decoded_sets = {"valid": self._best_decoded} if self._best_decoded and validator.matches_final_scoring else {}
        if remaining_sets := {name: pairs for name, pairs in self.data.scored_sets.items() if name not in decoded_sets}:
            self.model.release_optimizer_state()
            model = self.model.build_inference_model()
            if best.best_step != self.step or best.best_is_average:
                model = load_best_model(self.run_directory, model)
            description = "Scoring the best model"
            decoded_sets |= validator.translate_sets(model, remaining_sets, validator.final_options, description)
        return decoded_sets

    @contextmanager
    def checkpoint_on_interrupt(self) -> Iterator[None]:
        """Defer SIGINT and SIGTERM to the end of an update, then save a checkpoint and raise `Interrupted`."""
        with self._interrupts:
            try:
                self._synchronize_control_state()
                yield
                self._synchronize_control_state()
                self._raise_if_interrupted()
            except Interrupted:
                if self._saved_steps != (self.step, self.validated_step):
                    logger.info(f"Saving step {self.step:,} before stopping.")
                    self.save_checkpoint()
                self.accelerator.wait_for_everyone()
                raise

    def _raise_if_interrupted(self) -> None:
        if self._stop_signal:
            raise Interrupted(self._stop_signal)

    def _is_checkpoint_due(self) -> bool:
        return self._is_checkpoint_overdue or self.checkpoints.is_due_by_step(self.step)

    def _synchronize_control_state(self) -> None:
        """Reduce what depends on clocks and signals: `total_steps` (min) and the rest (max). Every rank calls this."""
        budget = self.time_budget
        final_scoring_seconds = self._estimate_final_scoring_seconds() if budget.limit_seconds else 0.0
        values = [
            -budget.estimate_total_steps(self.step, final_scoring_seconds),
            self._interrupts.received,
            int(self.checkpoints.is_due_by_time()),
            int(budget.should_defer_validation()),
        ]
        if self.accelerator.num_processes > 1:
            values = self.accelerator.gather(torch.tensor([values], device=self.accelerator.device)).amax(0).tolist()
        self.total_steps, self._stop_signal = -values[0], values[1]
        self._is_checkpoint_overdue, self._is_validation_deferred = bool(values[2]), bool(values[3])

    def _estimate_final_scoring_seconds(self) -> float:
        """Scaled from the latest validation, or from the baseline until there is one."""
        validator, budget = self.validator, self.time_budget
        if self.validated_step and self.config.validate:
            return budget.decoding_seconds * validator.final_to_validation_ratio
        assert self.initial_state.baseline
        baseline_estimate = self.initial_state.baseline.seconds * validator.final_to_baseline_ratio
        if self.config.is_pretrained:
            return baseline_estimate
        # Random weights may generate nothing. On a CPU, greedy decoding costs about as much per token as training.
        greedy_seconds = validator.token_count * budget.train_seconds / max(self.metrics.train_tokens, 1)
        validation_seconds = greedy_seconds * validator.validation_to_greedy_ratio
        return max(baseline_estimate, validation_seconds * (1 + validator.final_to_validation_ratio))

    def _flush_metrics(self, learning_rate: float, progress: Progress) -> None:
        interval = self.metrics.flush()
        self.time_budget.record_training(interval.seconds)
        if (skip_count := self.metrics.skipped_in_a_row) >= min(_MAX_CONSECUTIVE_SKIPS, self.total_steps):
            raise UserError(f"The loss was not finite in {skip_count} consecutive updates. {_DIVERGENCE_HINT}")
        if interval.skipped_count and not self.accelerator.scaler:
            logger.warning(
                f"Skipped {interval.skipped_count} of the last {interval.update_count} updates, "
                "because the loss or gradient was not finite."
            )
        remaining_seconds = (self.total_steps - self.step) * self.time_budget.train_seconds / self.step
        memory_gb = get_memory_gb(self.accelerator.device)
        self.monitor.log_training(self.step, interval, learning_rate, memory_gb, remaining_seconds, progress)

    def _score_model(self, is_average: bool) -> tuple[ValidationResult, bool]:
        """Return the result, and whether it is the best so far."""
        validator, model = self.validator, self._build_inference_model(is_average)
        # Ranks must stop at the same point, and a resume would not repeat the validation of the average.
        is_interruptible = self.accelerator.num_processes == 1 and not is_average
        with self._interrupts.allow_interrupt() if is_interruptible else nullcontext():
            loss = self._compute_valid_loss(model)
            decoded_sets = validator.translate_sets(model, validator.sets, validator.validation_options, "Validating")
        result = validator.build_result(decoded_sets, loss)
        value = result.get_metric_value(self.config.best_metric)
        if is_best := self.early_stopping.record_score(self.step, value, loss, is_average):
            self._best_decoded = result.decoded
        return result, is_best

    def _compute_valid_loss(self, model: Any) -> float:
        loss = self.validator.compute_loss(model, self.model.microbatch_tokens)
        if not math.isfinite(loss):
            raise UserError(f"The validation loss is not finite after step {self.step}. {_DIVERGENCE_HINT}")
        return loss

    def _save_snapshot(self) -> None:
        model, path = self.model.gather_full_model(), self.checkpoints.add_snapshot(self.step, self.config.average_last)
        if self.accelerator.is_main_process:
            save_snapshot(model, path)

    def _build_inference_model(self, is_average: bool) -> Any:
        if not is_average:
            return self.model.build_inference_model()
        averaged_model = average_snapshots(self.model.gather_full_model(), self.checkpoints.list_snapshots())
        return self.model.build_inference_model(averaged_model)
