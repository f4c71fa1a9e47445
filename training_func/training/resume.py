"""The checks and repairs of `--resume`: which checkpoint to load, whether the data changed, and the best model."""

from pathlib import Path
from typing import Any

import torch

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.pre_processor import tokenize_datasets
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.inference import GenerationOptions
from dragoman.training_func.inference.snippets import render_transformers_snippet
from dragoman.training_func.models.devices import all_gather_object
from dragoman.training_func.models.loading import load_model, resize_vocabulary
from dragoman.training_func.reporting.model_card import render_model_card
from dragoman.training_func.training.best_model import save_best_model
from dragoman.training_func.training.checkpoints import find_checkpoint_corruption, find_intact_checkpoint, read_state
from dragoman.training_func.training.fingerprints import check_finished_run_data
from dragoman.training_func.training.inputs import find_model_and_data, load_initial_tokenizer
from dragoman.training_func.training.integrity import find_best_model_corruption, is_model_state_intact
from dragoman.training_func.training.trainer import Trainer
from dragoman.utils.config.schema import FINAL_BEAMS, Config
from dragoman.utils.errors import UserError
from dragoman.utils.files import write_text
from dragoman.utils.logging import is_main_process, logger
from dragoman.utils.run_directory import (
    BEST,
    CHECKPOINTS,
    CONFIG,
    MODEL_STATE,
    get_changed_data_options,
    list_checkpoints,
    parse_checkpoint_step,
    read_run_metadata,
    update_run_metadata,
)


def select_checkpoint(run_directory: Path) -> Path | None:
    """Return the latest intact checkpoint, or None if the run must start again."""
    checkpoint = find_intact_checkpoint(run_directory)
    if checkpoint or not any((run_directory / name).exists() for name in (BEST, MODEL_STATE)):
        return checkpoint
    status = "corrupt" if list_checkpoints(run_directory) else "gone"
    remedy = f"Start a new run from that model with --model {run_directory}."
    if find_best_model_corruption(run_directory):
        remedy = f"Repeat the run with --config {run_directory / CONFIG}."
    raise UserError(
        f"--resume {run_directory}: its checkpoints are {status}, and starting again would overwrite its best model. "
        + remedy
    )


def prepare_run_directory(trainer: Trainer, checkpoint: Path | None, start_time: float) -> None:
    """Make the run directory consistent with `checkpoint`. Call it after everything that can refuse the resume."""
    run_directory, best_step, is_best_model_lost = trainer.run_directory, trainer.early_stopping.best_step, False
    if is_main_process():
        update_run_metadata(run_directory, fingerprints=trainer.data.fingerprints)
        trainer.checkpoints.quarantine_after(trainer.step)
        if best_step is not None and (
            find_best_model_corruption(run_directory) or not is_model_state_intact(run_directory)
        ):
            is_best_model_lost = not _restore_best_model(trainer.config, run_directory, checkpoint, start_time)
    if all_gather_object(is_best_model_lost)[0]:
        logger.warning(
            f"The best model, of step {best_step:,}, is lost: {run_directory} has no intact copy of it. "
            f"The best model is now selected from step {trainer.step:,} on."
        )
        trainer.reset_best_model()


def reopen_finished_run(config: Config, run_directory: Path, summary: dict[str, Any], start_time: float) -> None:
    """Verify that `summary` still describes the data, and restore `best/` if it is missing or corrupt."""
    if not is_main_process():
        return
    checkpoint, is_best_intact = find_intact_checkpoint(run_directory), not find_best_model_corruption(run_directory)
    _check_data_unchanged(config, run_directory, checkpoint, start_time)
    if not is_best_intact:
        if not _restore_best_model(config, run_directory, checkpoint, start_time):
            remedies = [f"Repeat the run with --config {run_directory / CONFIG}"]
            if checkpoint:
                remedies.append(
                    f"continue it from step {parse_checkpoint_step(checkpoint):,} with a higher limit, such as --epochs"
                )
            raise UserError(
                f"--resume {run_directory}: its best model, of step {summary['best_step']:,}, cannot be restored "
                f"from {MODEL_STATE} or from a checkpoint. {', or '.join(remedies)}."
            )
        pair_tokenizer = PairTokenizer.load_saved(run_directory / BEST)
        options = GenerationOptions.from_config(config, FINAL_BEAMS)
        usage = render_transformers_snippet(Path(), pair_tokenizer, "Your sentence here.", options)
        write_text(run_directory / BEST / "README.md", render_model_card(summary, usage))
    logger.info(f"The run {run_directory} has finished. To continue training, raise its limit, such as --epochs.")


def _read_fingerprints(run_directory: Path, checkpoint: Path | None) -> dict[str, str] | None:
    """None for a run of release 0.3.0 whose checkpoints were deleted."""
    return read_state(checkpoint).fingerprints if checkpoint else read_run_metadata(run_directory).get("fingerprints")


def _check_data_unchanged(config: Config, run_directory: Path, checkpoint: Path | None, start_time: float) -> None:
    """The data of a finished run may have been deleted. That is an error only if a flag names other data."""
    expected = _read_fingerprints(run_directory, checkpoint)
    tokenizer_directory = checkpoint or (None if find_best_model_corruption(run_directory) else run_directory / BEST)
    try:
        if expected is None:
            raise UserError("Its checkpoints, which held the fingerprints of the data, are gone.")
        model_files, corpora = find_model_and_data(config, tokenizer_directory, start_time)
        pair_tokenizer = load_initial_tokenizer(config, tokenizer_directory, model_files, corpora)
        actual = tokenize_datasets(config, corpora, pair_tokenizer, tokenizer_directory).fingerprints
    except UserError as error:
        if changed_options := get_changed_data_options(run_directory, config):
            raise UserError(
                f"Cannot compare --{changed_options[0]} with the data of the finished run {run_directory}. {error} "
                f"To score other data, use the evaluate mode with --model {run_directory}."
            ) from error
        logger.warning(f"Cannot verify that the data is unchanged since {run_directory} was scored. {error}")
    else:
        check_finished_run_data(config, run_directory, checkpoint, expected, actual)


def _restore_best_model(config: Config, run_directory: Path, checkpoint: Path | None, start_time: float) -> bool:
    """Rewrite `best/` and `model_state.pt` from an intact copy of the best model. Return False if there is none."""
    problem = find_best_model_corruption(run_directory)
    if problem and is_model_state_intact(run_directory):
        source_path: Path | None = run_directory / MODEL_STATE
        model, pair_tokenizer = _load_model_state(config, run_directory, checkpoint, start_time)
    elif source_path := _find_best_checkpoint(config, checkpoint) if problem else run_directory / BEST:
        pair_tokenizer = PairTokenizer.load_saved(source_path)
        model = load_model(find_model(str(source_path)), pair_tokenizer)
    else:
        return False
    save_best_model(run_directory, config, model, pair_tokenizer)
    restored_path = run_directory / (BEST if problem else MODEL_STATE)
    logger.warning(f"Restored {restored_path} from {source_path}, because {problem or 'it is missing or corrupt'}.")
    return True


def _find_best_checkpoint(config: Config, checkpoint: Path | None) -> Path | None:
    """Under --lora, --keep_general or --average_last, the best model differs from the checkpoint of its step."""
    if not checkpoint or config.resumes_from_starting_model or (state := read_state(checkpoint)).best_is_average:
        return None
    best_checkpoint = checkpoint.parents[1] / CHECKPOINTS / f"step-{state.best_step}"
    return None if find_checkpoint_corruption(best_checkpoint) else best_checkpoint


def _load_model_state(
    config: Config, run_directory: Path, checkpoint: Path | None, start_time: float
) -> tuple[Any, PairTokenizer]:
    """model_state.pt has only weights, so the architecture and the tokenizer are rebuilt as for training."""
    model_files, corpora = find_model_and_data(config, checkpoint, start_time)
    pair_tokenizer = load_initial_tokenizer(config, checkpoint, model_files, corpora)
    data = tokenize_datasets(config, corpora, pair_tokenizer, checkpoint)
    expected = _read_fingerprints(run_directory, checkpoint) or {}
    if expected.get("tokenizer") != data.fingerprints["tokenizer"]:
        raise UserError(
            f"--resume {run_directory}: its best model cannot be restored, because its tokenizer is lost. "
            f"Repeat the run with --config {run_directory / CONFIG}."
        )
    model = load_model(
        model_files, pair_tokenizer, pretrained=config.is_pretrained or bool(checkpoint), dropout=config.dropout
    )
    resize_vocabulary(model, pair_tokenizer, data.pair_tokenizer)
    model.load_state_dict(torch.load(run_directory / MODEL_STATE, weights_only=True, mmap=True))
    return model, data.pair_tokenizer
