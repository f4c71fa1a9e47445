"""Applies overrides to a run's config.yaml: a value that the run derived is kept until one of its inputs changes."""

from dragoman.utils.config.presets import get_disabled_schedules, get_preset
from dragoman.utils.config.yaml_file import PROVENANCE, Settings, get_stored_value, merge_overrides, to_stored_value
from dragoman.utils.errors import UserError

_MODEL = ("model", "arch", "revision", "is_pretrained")
_LANGUAGES = ("source_lang", "target_lang")
_CORPUS = ("train_file", "dataset", "dataset_config", "source_column", "target_column")
_TOKENIZED_PAIRS = (
    *_MODEL,
    *_LANGUAGES,
    *_CORPUS,
    *("n_samples", "clean", "max_input_length", "max_target_length", "general_file", "general_ratio"),
    *("teacher", "teacher_only", "teacher_variants", "source_text", "reverse_teacher", "target_text"),
    *("repair_vocab", "tokenizer", "vocab_size"),
)
# The inputs of each default that training/defaults.py derives. Those of a preset follow from `get_preset`.
_DEFAULT_INPUTS = {
    **dict.fromkeys(_LANGUAGES, ("model", "arch", *_CORPUS, *_LANGUAGES)),
    **dict.fromkeys(("length_penalty", "placeholder_pattern"), ("model",)),
    **dict.fromkeys(("learning_rate", "embedding_rate_factor"), (*_TOKENIZED_PAIRS, "optimizer", "lora")),
    "revision": ("model", "arch"),
    "prefix": (*_MODEL, *_LANGUAGES),
    "bleu_tokenizer": ("model", "target_lang"),
    "label_smoothing": ("is_pretrained",),
    "momentum": ("optimizer",),
    "epochs": ("max_steps", "max_minutes", "debug"),
    "batch_tokens": (*_TOKENIZED_PAIRS, "device", "num_processes"),
}
# Resolved from `auto` on the machine that ran, so every new run resolves them again.
_MACHINE_OPTIONS = {"device", "precision"}
# Release 0.3.0 stored no provenance. These options may have been derived, and are dropped when an input changes.
_LEGACY_INPUTS = {
    "prefix": ("model", *_LANGUAGES),
    "revision": ("model",),
    "prompt": ("model",),
    "learning_rate": ("model", "is_pretrained", "optimizer", "lora"),
    "label_smoothing": ("is_pretrained",),
    "embedding_rate_factor": ("model", "optimizer", "lora"),
    "momentum": ("optimizer",),
}


def get_explicit_settings(stored: Settings) -> Settings:
    """Return the values that the user set, by the original command or by editing the file since."""
    original_explicit, original_derived = stored[PROVENANCE]
    return {
        name: value
        for name, value in merge_overrides(stored, {}).items()
        if name in original_explicit or value != get_stored_value(original_derived, name)
    }


def override_run_config(stored: Settings, overrides: Settings) -> tuple[Settings, Settings]:
    """Return the explicit values, and the derived values that are still valid or that the preset replaces."""
    original_explicit, original_derived = stored[PROVENANCE]
    original = original_explicit | original_derived
    explicit = merge_overrides(get_explicit_settings(stored), overrides)
    merged = merge_overrides(stored, explicit | {"unset": overrides.get("unset", ())})
    if "revision" not in overrides and _find_changed_names(stored, overrides) & {"model", "arch"}:
        explicit.pop("revision", None)  # the commit of another model
        merged.pop("revision", None)

    changed_names = _find_changed_names(original, merged) | (original.keys() - merged.keys())
    original_preset, preset = get_preset(original_explicit), get_preset(explicit)
    stale_names = {
        name
        for name in original_preset | preset
        if changed_names & {"arch", name} or original_preset.get(name) != preset.get(name)
    }
    stale_names -= explicit.keys()
    while dependent_names := _find_dependents(_DEFAULT_INPUTS, changed_names | stale_names) - stale_names - {*explicit}:
        stale_names |= dependent_names
    derived = {name: value for name, value in merged.items() if name not in stale_names | _MACHINE_OPTIONS}
    return explicit, derived | {name: preset[name] for name in stale_names & preset.keys()}


def override_legacy_run_config(stored: Settings, overrides: Settings) -> Settings:
    """Return the merged values of a config.yaml without provenance."""
    changed_names = _find_changed_names(stored, overrides) | set(overrides.get("unset", ()))
    if changed_names & {"arch", "tokenizer"} or ("model" in changed_names and stored.get("arch")):
        raise UserError(
            "This config.yaml of release 0.3.0 holds the shape and recipe of its own model, which do not suit another. "
            "To change --arch or --tokenizer, or between --arch and --model, give the flags without --config."
        )
    stale_names = _find_dependents(_LEGACY_INPUTS, changed_names)
    if stored.get("arch"):  # A value other than the preset's was explicit.
        stale_names |= {name for name, value in get_disabled_schedules(overrides).items() if stored.get(name) == value}
    return merge_overrides({name: value for name, value in stored.items() if name not in stale_names}, overrides)


def _find_changed_names(stored: Settings, settings: Settings) -> set[str]:
    return {
        name
        for name, value in settings.items()
        if get_stored_value(stored, name) not in (value, to_stored_value(name, value))
    }


def _find_dependents(inputs: dict[str, tuple[str, ...]], changed_names: set[str]) -> set[str]:
    return {name for name, input_names in inputs.items() if changed_names.intersection(input_names)}
