"""Derives the defaults that depend on the model, the data or the device.

Each default's inputs are listed in utils/config/provenance.py, so that a repeat with other inputs derives it again.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from dragoman.pre_processor.model_files import ModelFiles
from dragoman.pre_processor.pre_processor import TokenizedData
from dragoman.pre_processor.tokenization.language_tokens import find_language_tokens
from dragoman.training_func.inference.inheritance import get_inherited_settings
from dragoman.training_func.models.devices import get_precision
from dragoman.training_func.training.added_rows import compute_embedding_rate_factor
from dragoman.utils.config.schema import (
    DEFAULT_EPOCHS,
    DEFAULT_LORA_RANK,
    DEFAULT_TUNED_SHARE,
    MODEL_DECODING,
    Config,
    PreprocessingOptions,
    RuntimeOptions,
)
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import list_checkpoints

_MIN_BATCH_TOKENS = 1024
_MAX_BATCH_TOKENS = {"cpu": 4096}
_MAX_GPU_BATCH_TOKENS = 16384
# Larger batches run faster, but a small corpus needs its updates more.
_TARGET_UPDATES_PER_EPOCH = 128
_FROM_SCRATCH_LEARNING_RATE = 7e-4
_MIN_NEW_LANGUAGE_SUBWORDS = 50
_DEFAULT_MOMENTUM = {"sgd": 0.9, "rmsprop": 0.0, "muon": 0.95}
_INHERITED_BY_TRAINING = ("bleu_tokenizer", "length_penalty", "placeholder_pattern")


def resolve_defaults(
    config: Config, model_files: ModelFiles, model: Any, data: TokenizedData, accelerator: Accelerator
) -> Config:
    _check_add_language(config, data)
    defaults: dict[str, Any] = {
        "optimizer": "adamw",
        "learning_rate": _get_learning_rate(config, data),
        "embedding_rate_factor": _get_embedding_rate_factor(config, model, data),
        "tuned_share": DEFAULT_TUNED_SHARE if config.keep_general else None,
        "lora_rank": DEFAULT_LORA_RANK if config.lora else None,
        "label_smoothing": 0.0 if config.is_pretrained else 0.1,
        "momentum": _DEFAULT_MOMENTUM.get(config.optimizer or ""),
        "weight_decay": 0.0,
        "scheduler": "hold_linear",
    }
    if not (config.max_steps or config.max_minutes):
        defaults["epochs"] = 1 if config.debug else DEFAULT_EPOCHS
    if config.num_warmup_steps is None:
        defaults["warmup_ratio"] = 0.05
    if config.batch_size is None:
        defaults["batch_tokens"] = _compute_batch_tokens(data, accelerator)
    resolved = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    if config.gradient_accumulation_steps == 1:
        step_count = os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "")
        resolved["gradient_accumulation_steps"] = int(step_count) if step_count.isdigit() else 1
    # A checkpoint's best score is comparable only under the settings that it was computed with.
    if not (config.resume and list_checkpoints(Path(config.resume).expanduser())):
        inherited = get_inherited_settings(config, model_files, data.pair_tokenizer.target_lang)
        resolved |= {name: inherited[name] for name in _INHERITED_BY_TRAINING if name in inherited}
    return replace(
        config,
        explicit_keys=tuple(name for name in config.explicit_keys if not _is_auto(config, name)),
        resolved_keys=MODEL_DECODING,
        model=() if config.arch else (config.model_name,),
        revision=model_files.revision or config.revision,
        source_lang=data.pair_tokenizer.source_lang,
        target_lang=data.pair_tokenizer.target_lang,
        prefix=None if config.prompt else data.pair_tokenizer.prefix,
        precision=get_precision(accelerator),
        device=accelerator.device.type
        if config.device == "auto" and accelerator.device.type != "xla"
        else config.device,
        **resolved,
    )


def _check_add_language(config: Config, data: TokenizedData) -> None:
    is_requested = config.add_language and "add_language" in config.explicit_keys and not config.resume
    if is_requested and not find_language_tokens(data.pair_tokenizer.family, data.pair_tokenizer.source_tokens):
        raise UserError(f"--add_language has no effect: {config.model_name} has no language tokens. Remove it.")


def _is_auto(options: RuntimeOptions, name: str) -> bool:
    return name in ("device", "precision") and getattr(options, name) == "auto"


def _get_learning_rate(options: PreprocessingOptions, data: TokenizedData) -> float:
    if not options.is_pretrained:
        return _FROM_SCRATCH_LEARNING_RATE
    return data.pair_tokenizer.family.lora_learning_rate if options.lora else _get_full_learning_rate(data)


def _get_full_learning_rate(data: TokenizedData) -> float:
    family = data.pair_tokenizer.family
    return family.learning_rate * (family.new_language_learning_rate_factor if _is_new_language(data) else 1)


def _get_embedding_rate_factor(config: Config, model: Any, data: TokenizedData) -> float:
    factor = compute_embedding_rate_factor(config, model)
    if config.lora:
        # Only added rows are trained, and as fast as without adapters.
        return max(1.0, factor * _get_full_learning_rate(data) / _get_learning_rate(config, data))
    return factor if _is_new_language(data) else 1.0


def _is_new_language(data: TokenizedData) -> bool:
    return data.statistics.added_tokens - len(data.statistics.missing_characters) >= _MIN_NEW_LANGUAGE_SUBWORDS


def _compute_batch_tokens(data: TokenizedData, accelerator: Accelerator) -> int:
    token_count = int(data.train.source_lengths.sum()) + int(data.train.target_lengths.sum())
    maximum = _MAX_BATCH_TOKENS.get(accelerator.device.type, _MAX_GPU_BATCH_TOKENS * accelerator.num_processes)
    return min(max(token_count // _TARGET_UPDATES_PER_EPOCH, _MIN_BATCH_TOKENS), maximum)
