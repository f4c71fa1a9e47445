"""Builds a `Trainer` that is ready for its next update, for a new or a resumed run."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from dragoman.pre_processor.corpus_processing import format_json_line
from dragoman.pre_processor.model_files import ModelFiles
from dragoman.pre_processor.pre_processor import TokenizedData
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.evaluation.metrics import create_bleu_metric
from dragoman.training_func.models.devices import describe_device, get_precision
from dragoman.training_func.models.loading import load_model, resize_vocabulary
from dragoman.training_func.models.lora import add_adapters
from dragoman.training_func.models.packed import create_loss
from dragoman.training_func.models.weights import hash_weights
from dragoman.training_func.training.added_rows import find_added_rows, plan_added_rows
from dragoman.training_func.training.checkpoints import read_state
from dragoman.training_func.training.defaults import resolve_defaults
from dragoman.training_func.training.fingerprints import select_resumed_data
from dragoman.training_func.training.optimizers import freeze_parameters
from dragoman.training_func.training.serialization import restore_optimizer, restore_weights
from dragoman.training_func.training.state import Baseline, TrainingState
from dragoman.training_func.training.trainable_model import TrainableModel
from dragoman.training_func.training.trainer import Trainer
from dragoman.training_func.training.validation import DecodedSet, Validator
from dragoman.training_func.training.weight_interpolation import PretrainedWeights
from dragoman.utils.config.schema import Config, ValidationOptions
from dragoman.utils.config.yaml_file import extract_settings
from dragoman.utils.errors import UserError
from dragoman.utils.files import write_file_atomically, write_text
from dragoman.utils.logging import is_main_process, logger
from dragoman.utils.run_directory import VALID_PAIRS, has_finished, write_config


def build_trainer(
    config: Config,
    run_directory: Path,
    checkpoint: Path | None,
    model_files: ModelFiles,
    pair_tokenizer: PairTokenizer,
    data: TokenizedData,
    accelerator: Accelerator,
    start_time: float,
) -> Trainer:
    """`model_files` and `pair_tokenizer` are the checkpoint's if it has all weights, else the initial model's."""
    state = read_state(checkpoint) if checkpoint else TrainingState(data.fingerprints)
    if checkpoint:
        data = select_resumed_data(config, checkpoint, state.fingerprints, data)
    if config.bleu_tokenizer:
        create_bleu_metric(config.bleu_tokenizer)
    torch.manual_seed(config.seed)
    model = load_model(
        model_files, pair_tokenizer, pretrained=config.is_pretrained or bool(checkpoint), dropout=config.dropout
    )
    config = resolve_defaults(config, model_files, model, data, accelerator)
    _check_model(config, model, data)
    if config.resumes_from_starting_model:
        state = replace(state, starting_weights=_verify_weights_hash(config.model_name, model, state.starting_weights))
    freeze_parameters(model, config.freeze)  # for its errors and counts; again after the embeddings are resized
    size = _format_parameter_count(model, model.num_parameters(only_trainable=True))
    logger.info(f"Model: {config.model_name}{'' if config.is_pretrained else ' with random weights'}, {size}")
    logger.info(f"Device: {describe_device(accelerator)}, {get_precision(accelerator)}")
    validator = Validator(config, data, accelerator, lambda scored: create_loss(config, scored, accelerator)[0])
    initial_translations: dict[str, DecodedSet] = {}
    if not checkpoint:
        model.to(accelerator.device)
        state, initial_translations = _score_baseline(config, validator, model, pair_tokenizer, data, state)
        model.to("cpu")
        state = replace(state, new_rows=plan_added_rows(config, model, pair_tokenizer, data.pair_tokenizer))
    torch.manual_seed(config.seed)
    resize_vocabulary(model, pair_tokenizer, data.pair_tokenizer)
    added_ids = find_added_rows(model, pair_tokenizer, data.pair_tokenizer)
    pretrained_weights = PretrainedWeights(model, added_ids) if config.keep_general else None
    if config.lora:
        add_adapters(config, model, trainable_parameters=added_ids)
    freeze_parameters(model, config.freeze)
    if checkpoint and config.resumes_from_starting_model:
        restore_weights(checkpoint, model, data.pair_tokenizer, added_ids)

    trainable = TrainableModel(config, model, accelerator, state.new_rows, added_ids, pretrained_weights)
    if config.lora or config.trim_vocab:
        logger.info(f"Adapted: {_format_parameter_count(model, trainable.count_trained_parameters())}")
    if checkpoint:
        restore_optimizer(checkpoint, trainable)
    # The first write to a resumed run's directory, after every check that can refuse the resume.
    if is_main_process():
        write_config(run_directory, config)
        if not checkpoint:
            _write_data_files(run_directory, data)
    trainer = Trainer(config, run_directory, data, trainable, validator, state, start_time)
    _log_training_setup(trainer)
    if checkpoint:
        if state.best_step == state.step:
            trainer.save_best_model()  # The process may have been killed between the checkpoint and the best model.
        logger.info(f"Resuming after step {state.step:,}.")
        if trainer.early_stopping.should_stop() and has_finished(run_directory):
            trainer.early_stopping.reset_counter()  # The user extends a run that stopped early.
    else:
        trainer.monitor.log_inputs(extract_settings(config), data.statistics.format_summary())
        if initial_translations:
            trainer.log_initial_validation(initial_translations)
    return trainer


def _write_data_files(run_directory: Path, data: TokenizedData) -> None:
    for cached_path in data.dropped_file, *data.history_files:
        with write_file_atomically(run_directory / cached_path.name) as temporary_path:
            shutil.copyfile(cached_path, temporary_path)
    pairs = zip(data.valid.sources, data.valid.references, strict=True)
    write_text(
        run_directory / VALID_PAIRS,
        "".join(format_json_line({"source": source, "target": target}) for source, target in pairs),
    )


def _score_baseline(
    options: ValidationOptions,
    validator: Validator,
    model: Any,
    pair_tokenizer: PairTokenizer,
    data: TokenizedData,
    state: TrainingState,
) -> tuple[TrainingState, dict[str, DecodedSet]]:
    """Return `state` with the baseline, and the translations for step 0. The vocabulary is not resized yet."""
    translate_sources = partial(validator.translate_baseline, model, pair_tokenizer)
    decoded = translate_sources(data.valid.sources, validator.final_options)
    baseline = Baseline(decoded.texts, decoded.truncated_count, decoded.seconds)
    extra_baselines = {
        name: validator.summarize_score(translate_sources(pairs.sources, validator.final_options), pairs)
        for name, pairs in data.extra_valid.items()
    }
    initial_translations = {
        name: translate_sources(pairs.sources, validator.validation_options)
        for name, pairs in validator.sets.items()
        if options.validate
    }
    seconds = sum(decoded.seconds for decoded in initial_translations.values())
    state = replace(state, baseline=baseline, extra_baselines=extra_baselines, validation_seconds=seconds)
    return state, initial_translations


def _verify_weights_hash(model_name: str, model: Any, expected_hash: str | None) -> str:
    actual_hash = hash_weights(model)
    if expected_hash not in (None, actual_hash):
        raise UserError(
            f"The weights of --model {model_name} changed since this run started from them, and --resume needs them. "
            "Restore them, or start a new run."
        )
    return actual_hash


def _check_model(config: Config, model: Any, data: TokenizedData) -> None:
    family = data.pair_tokenizer.family
    if config.loss_type == "all" and not family.is_decoder_only:
        raise UserError(f"--loss_type all is for decoder-only models. {config.model_name} has an encoder: remove it.")
    max_length = family.get_max_tokens_per_side(model.config)
    lengths_by_flag = {"max_input_length": data.train.source_lengths, "max_target_length": data.train.target_lengths}
    for flag, lengths in lengths_by_flag.items():
        if max_length and lengths.max() > max_length:
            raise UserError(
                f"--model {config.model_name} has {max_length} positions per side, and a training pair has "
                f"{lengths.max()} tokens. Give --{flag} {max_length}."
            )


def _format_parameter_count(model: Any, trained_count: int) -> str:
    total_count = model.num_parameters()
    return f"{total_count:,} parameters" + (
        f", {trained_count:,} of them trained" if trained_count != total_count else ""
    )


def _log_training_setup(trainer: Trainer) -> None:
    config = trainer.config
    batch = f"{config.batch_size:,} pairs" if config.batch_size else f"about {config.batch_tokens:,} tokens"
    if config.gradient_accumulation_steps > 1:
        batch = f"{config.gradient_accumulation_steps} batches of {batch}"
    logger.info(
        f"Training: {trainer.model.path}, {config.optimizer} at {config.learning_rate:g}, "
        f"{trainer.steps_per_epoch:,} updates an epoch, each of {batch}"
    )
    logger.info(f"Run directory: {trainer.run_directory}")
