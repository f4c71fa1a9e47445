"""Logs the metrics of a run to the terminal and to TensorBoard."""

__lazy_modules__ = ["sh"]

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import sh

from dragoman.pre_processor.corpus.held_out import TextPairs
from dragoman.training_func.evaluation.titles import METRIC_TITLES
from dragoman.training_func.reporting.tensorboard import TensorBoardLogger, read_curves
from dragoman.training_func.training.metrics_accumulator import IntervalMetrics
from dragoman.training_func.training.validation import ValidationResult
from dragoman.utils.logging import Progress, is_main_process, logger

_MAX_SAMPLE_COUNT = 8


class Monitor:
    """Only the main process writes to TensorBoard."""

    def __init__(self, run_directory: Path, resume_step: int) -> None:
        # A run with no checkpoint restarts, and so do its curves.
        self._tensorboard = TensorBoardLogger(run_directory, resume_step or -1) if is_main_process() else None
        self._last_print_time = time.monotonic()
        self._smoothed_loss: float | None = None
        self.valid_losses: dict[int, float] = {}  # by step
        self.first_train_loss = math.inf  # of the first update; unknown after a resume
        if self._tensorboard and resume_step:
            self.valid_losses = dict(read_curves(run_directory).get("Loss/valid", []))

    def log_inputs(self, settings: dict[str, Any], data_summary: list[str]) -> None:
        if self._tensorboard:
            self._tensorboard.log_config(settings, _get_git_commit())
            self._tensorboard.log_text("Data", data_summary)

    def reset_smoothed_loss(self) -> None:
        self._smoothed_loss = None

    def log_training(
        self,
        step: int,
        interval: IntervalMetrics,
        learning_rate: float,
        memory_gb: float,
        remaining_seconds: float,
        progress: Progress,
    ) -> None:
        if step == interval.update_count:
            self.first_train_loss = interval.first_loss
        if interval.skipped_count == interval.update_count:
            return
        loss, throughput = interval.loss, interval.token_count / interval.seconds
        self._log_loss(step, "train", loss)
        scalars = {"Optimizer/learning_rate": learning_rate, "Optimizer/gradient_norm": interval.gradient_norm}
        self._log_scalars(step, scalars | {"Speed/tokens_per_second": throughput, "Speed/memory_gb": memory_gb})
        self._smoothed_loss = loss if self._smoothed_loss is None else (self._smoothed_loss + loss) / 2
        progress.show(
            f"loss {self._smoothed_loss:.3f}, {throughput:,.0f} tokens/s, {memory_gb:.1f} GB, "
            f"{format_duration(remaining_seconds)} left in all"
        )

    def record_valid_loss(self, step: int, loss: float) -> None:
        self.valid_losses[step] = loss

    def log_validation(self, step: int, pairs: TextPairs, result: ValidationResult) -> None:
        self.record_valid_loss(step, result.loss)
        self._log_loss(step, "valid", result.loss)
        self._log_scalars(step, {"LengthRatio/valid": result.score.length_ratio})
        for name, score in {"valid": result.score, **result.extra_scores}.items():
            self._log_scalars(step, {f"SacreBLEU/{name}": score.bleu, f"chrF/{name}": score.chrf})
        if self._tensorboard:
            sample, texts = slice(None, None, math.ceil(len(pairs) / _MAX_SAMPLE_COUNT)), result.decoded.texts
            self._tensorboard.log_samples(step, pairs.sources[sample], pairs.references[sample], texts[sample])

    def print_validation(self, label: str, train_loss: float | None, result: ValidationResult, is_best: bool) -> None:
        loss, score, perplexity = result.loss, result.score, compute_perplexity(result.loss)
        suffix = "".join(
            f"  {name} {METRIC_TITLES[extra.primary_metric]} {getattr(extra, extra.primary_metric):5.2f}"
            for name, extra in result.extra_scores.items()
        )
        if truncated_count := result.decoded.truncated_count:
            suffix += f"  {truncated_count} cut"
        if is_best:
            suffix += "  best" if loss < self.valid_losses.get(0, math.inf) else "  saved"
        seconds, self._last_print_time = time.monotonic() - self._last_print_time, time.monotonic()
        train_column = " " * 17 if train_loss is None else f"train loss {train_loss:6.3f}"
        line = f"{label:<12} {format_duration(seconds):>7}  {train_column}  valid loss {loss:6.3f}"
        line += f"  perplexity {perplexity:{'7.2f' if perplexity < 1e6 else '7.1e'}}"
        logger.info(f"{line}  BLEU {score.bleu:5.2f}  chrF {score.chrf:5.2f}{suffix}")

    def log_hparams(self, hparams: dict[str, Any], metrics: dict[str, float]) -> None:
        if self._tensorboard:
            self._tensorboard.log_hparams(hparams, metrics)

    def flush(self) -> None:
        if self._tensorboard:
            self._tensorboard.flush()

    def _log_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        if self._tensorboard:
            self._tensorboard.log_scalars(step, scalars)

    def _log_loss(self, step: int, split: str, loss: float) -> None:
        self._log_scalars(step, {f"Loss/{split}": loss, f"Perplexity/{split}": compute_perplexity(loss)})


def compute_perplexity(loss: float) -> float:
    return math.exp(min(loss, 80))  # TensorBoard stores float32


def format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remainder:02}" if minutes >= 60 else f"{minutes}:{remainder:02}"


def _get_git_commit() -> str | None:
    """The commit of the working directory, which holds the user's configs and scripts."""
    with suppress(sh.ErrorReturnCode, sh.CommandNotFound):
        return str(
            sh.Command("git")("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*", _tty_out=False)
        ).strip()
    return None
