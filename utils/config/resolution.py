"""The one precedence chain, for the command line and the Python API: default < preset < stored run < YAML < flag.

Defaults that need the model, the data or the device stay None here. `training.defaults.resolve_defaults` sets them.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dragoman.utils.config.flag_checks import check_flag_modes, check_flag_prerequisites, check_unset_names
from dragoman.utils.config.introspection import format_suggestion, get_modes
from dragoman.utils.config.keywords import convert_keywords
from dragoman.utils.config.presets import get_preset
from dragoman.utils.config.provenance import override_legacy_run_config, override_run_config
from dragoman.utils.config.resume import load_resumed_settings
from dragoman.utils.config.schema import ARCHITECTURE, MODES, Config
from dragoman.utils.config.yaml_file import PROVENANCE, Settings, merge_overrides, read_settings
from dragoman.utils.errors import UserError


def resolve_config(overrides: Mapping[str, Any], mode: str = "train") -> Config:
    """Return the validated config for `overrides`, which maps option names to Python values (None: not given)."""
    if mode not in MODES:
        raise UserError(f"Unknown mode {mode}.{format_suggestion(mode, MODES)} The modes are {', '.join(MODES)}.")
    flags = convert_keywords(overrides)
    check_unset_names(flags)
    stored = read_settings(Path(flags["config"])) if "config" in flags else {}
    merged = merge_overrides(stored, flags)
    if merged.get("resume") and mode != "train":
        raise UserError(f"--resume continues training. To {mode} with a run, give --model {merged['resume']}.")
    if mode == "train" and not merged.get("resume") and not merged.get("train", True):
        mode = "evaluate"
    if "model" in flags and mode not in get_modes("arch") and stored.get("train", True):
        # The file describes how to initialize a model, and --model names the trained result.
        stored = {name: value for name, value in stored.items() if name not in (*ARCHITECTURE, "is_pretrained")}

    check_flag_modes(mode, flags)
    values, explicit_names = _merge_resumed_run(merged) if merged.get("resume") else _merge_file(stored, flags)
    if values.get("arch"):
        values["is_pretrained"] = False
    config = Config(
        mode=mode,
        explicit_keys=tuple(flags if explicit_names is None else explicit_names),
        resolved_keys=tuple(values),
        has_provenance=explicit_names is not None,
        **values,
    )
    check_flag_prerequisites(config, flags)
    return config


def _merge_file(stored: Settings, flags: Settings) -> tuple[Settings, Collection[str] | None]:
    """Return the merged values, and the names that the user set (None if the file did not record them)."""
    if PROVENANCE in stored:
        explicit, derived = override_run_config(stored, flags)
        return derived | explicit, explicit.keys()
    is_legacy_run = "format_version" in stored
    settings = (override_legacy_run_config if is_legacy_run else merge_overrides)(stored, flags)
    return get_preset(settings) | settings, None if is_legacy_run else settings.keys()


def _merge_resumed_run(overrides: Settings) -> tuple[Settings, Collection[str] | None]:
    settings, explicit_names = load_resumed_settings(overrides)
    return get_preset(settings) | settings, explicit_names
