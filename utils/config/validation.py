"""The constraints on option values: each option's own bounds, and those between options."""

import math
import re
from dataclasses import Field, fields
from typing import TYPE_CHECKING, Any

from dragoman.utils.config.patterns import compile_placeholder_patterns
from dragoman.utils.errors import UserError

if TYPE_CHECKING:
    from dragoman.utils.config.schema import Config

# The upper bound of a numeric option that declares none. Larger values overflow int64 or float32 arithmetic.
MAX_OPTION_VALUE = 10**12

EXCLUSIVE_OPTIONS = (
    ("batch_size", "batch_tokens"),
    ("num_warmup_steps", "warmup_ratio"),
    ("train_file", "dataset"),
    ("model", "arch"),
    ("tokenizer", "vocab_size"),
    ("prefix", "prompt"),
)
# Maps an option to the option that it requires.
REQUIRED_OPTIONS = {
    **dict.fromkeys(("encoder_layers", "decoder_layers", "width", "heads", "ffn_size"), "arch"),
    **dict.fromkeys(("vocab_size", "max_positions", "tokenizer"), "arch"),
    **dict.fromkeys(("lora_rank", "lora_targets"), "lora"),
    **dict.fromkeys(("teacher_only", "teacher_variants", "source_text"), "teacher"),
    **dict.fromkeys(("patience", "valid_steps", "average_last"), "validate"),
    "dataset_config": "dataset",
    "tuned_share": "keep_general",
    "target_text": "reverse_teacher",
    "reverse_teacher": "target_text",
}
_RESERVED_SET_NAMES = ("train", "valid", "validation", "test")


def validate_config(config: "Config") -> None:
    for option in fields(config):
        value = getattr(config, option.name)
        for item in value if isinstance(value, tuple) else (value,):
            if item is not None:
                _check_bounds(option, item)
    _check_option_pairs(config)
    _check_model_options(config)
    _check_extra_valid(config.extra_valid)
    compile_placeholder_patterns(config.placeholder_pattern)
    if (config.general_file or config.source_text or config.target_text) and not config.has_data:
        raise UserError("--general_file, --source_text and --target_text add to your pairs. Give --train_file too.")
    if config.momentum is not None and config.optimizer in ("adagrad", "adafactor"):
        raise UserError(f"--optimizer {config.optimizer} has no momentum. Remove --momentum ({config.momentum}).")
    if len(config.betas) != 2:
        raise UserError(f"--betas takes two numbers, not {len(config.betas)}, such as --betas 0.9 0.98.")
    if config.precision == "int8" and config.mode == "train":
        raise UserError("--precision int8 is for translate, evaluate and export. Train with auto, fp32 or bf16.")


def _check_option_pairs(config: "Config") -> None:
    for first, second in EXCLUSIVE_OPTIONS:
        if getattr(config, first) not in (None, ()) and getattr(config, second) is not None:
            raise UserError(f"--{first} and --{second} exclude each other. Give one of them.")
    for name, required_name in REQUIRED_OPTIONS.items():
        if getattr(config, name) == getattr(type(config), name) or getattr(config, required_name):
            continue
        if required_name == "arch":
            raise UserError(f"--{name} {getattr(config, name)} is for a new model. Add --arch, or remove it.")
        if required_name == "validate":
            raise UserError("--patience, --valid_steps and --average_last need validation. Remove --no-validate.")
        raise UserError(f"--{name} needs --{required_name}.")


def _check_model_options(config: "Config") -> None:
    if config.arch and config.mode not in ("train", "inspect"):
        raise UserError(f"--arch is for training. To {config.mode} with the result, give its run directory as --model.")
    if config.width and config.heads and (config.width % config.heads or config.width % 2):
        raise UserError(f"--width {config.width} must be even and a multiple of --heads {config.heads}.")
    for name in "max_input_length", "max_target_length":
        if config.max_positions and config.max_positions < (length := getattr(config, name)):
            raise UserError(f"--max_positions ({config.max_positions}) must be at least --{name} ({length}).")
    if config.resumes_from_starting_model and not config.is_pretrained:
        flag = "--lora" if config.lora else "--keep_general"
        raise UserError(f"{flag} adapts a pretrained model, and this one starts from random weights. Remove it.")
    if config.prompt is not None and config.prompt.count("{text}") != 1:
        raise UserError(
            f"--prompt must hold {{text}} once, and {config.prompt!r:.80} does not. "
            "An example: --prompt 'English: {text}\\nGerman:'."
        )
    if len(config.model) > 1 and config.mode != "evaluate":
        raise UserError(f"{config.mode} takes one --model, not {len(config.model)}. Only evaluate takes several.")


def _check_extra_valid(extra_sets: tuple[tuple[str, ...], ...]) -> None:
    used_names = set(_RESERVED_SET_NAMES)
    for arguments in extra_sets:
        if len(arguments) < 2 or not re.fullmatch(r"[\w-]+", arguments[0]) or arguments[0] in used_names:
            raise UserError(
                f"--extra_valid takes a name of its own (one word, not {', '.join(_RESERVED_SET_NAMES)}) and then "
                f"the files, as in --extra_valid news news.en news.de. It was given: {' '.join(arguments)}"
            )
        used_names.add(arguments[0])


def _check_bounds(option: Field[Any], value: Any) -> None:
    bounds = option.metadata
    if "choices" in bounds and value not in bounds["choices"]:
        requirement = f"one of {', '.join(bounds['choices'])}"
    elif isinstance(value, float) and not math.isfinite(value):
        requirement = "a finite number"
    elif "minimum" in bounds and value < bounds["minimum"]:
        requirement = f"at least {bounds['minimum']}"
    elif "greater_than" in bounds and value <= bounds["greater_than"]:
        requirement = f"above {bounds['greater_than']}"
    elif "less_than" in bounds and value >= bounds["less_than"]:
        requirement = f"below {bounds['less_than']}"
    elif isinstance(value, int | float) and value > (maximum := bounds.get("maximum", MAX_OPTION_VALUE)):
        requirement = f"at most {maximum:,}"
    else:
        return
    raise UserError(f"--{option.name} must be {requirement}, not {value}.")
