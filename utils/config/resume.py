"""Applies overrides to the config of the run that `--resume` names. Only what leaves its training intact may change."""

__lazy_modules__ = ["dragoman.utils.languages"]

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dragoman.utils.config.provenance import get_explicit_settings
from dragoman.utils.config.stored_run import DATA_OPTIONS, read_resumable_settings
from dragoman.utils.config.yaml_file import PROVENANCE, Settings, get_stored_value, merge_overrides, to_stored_value
from dragoman.utils.errors import UserError
from dragoman.utils.languages import normalize_tag
from dragoman.utils.run_summary import LIMIT_OPTIONS, read_final_summary

_DURATION_OPTIONS = ("epochs", "max_steps", "max_minutes")
_OPERATIONAL_OPTIONS = (
    *("cache_dir", "num_workers", "device", "precision", "num_processes", "fast_path", "gradient_checkpointing"),
    *("save_steps", "save_minutes", "keep_checkpoints", "mirror_dir", "logging_steps"),
    *("dashboard", "json", "config", "unset", "resume", "output_dir"),
)
# Data may have moved. Its content is checked against the checkpoint.
_MUTABLE_OPTIONS = {*LIMIT_OPTIONS, *DATA_OPTIONS, *_OPERATIONAL_OPTIONS}


def load_resumed_settings(overrides: Settings) -> tuple[Settings, set[str] | None]:
    """Return the run's values with `overrides` applied, and the names that the user set (None if not recorded)."""
    run_directory = Path(overrides["resume"]).expanduser()
    stored = read_resumable_settings(run_directory)
    _check_overrides(run_directory, stored, overrides)
    overrides = {name: value for name, value in overrides.items() if name in _MUTABLE_OPTIONS}
    changed_names = {name for name, value in overrides.items() if not _matches_stored(stored, name, value)}
    explicit_names = changed_names.union(get_explicit_settings(stored)) if PROVENANCE in stored else None

    stale_names = []
    summary = read_final_summary(run_directory)
    if summary and any(overrides.get(name, 0) > (stored.get(name) or 0) for name in _DURATION_OPTIONS):
        # A run of --max_steps that is extended with --epochs must not end at once on the old limit.
        stale_names += _list_reached_limits(summary, stored)
    if explicit_names and "device" in changed_names and "precision" not in explicit_names:
        stale_names.append("precision")
    settings = merge_overrides({name: value for name, value in stored.items() if name not in stale_names}, overrides)
    return settings, explicit_names and explicit_names & settings.keys()


def _check_overrides(run_directory: Path, stored: Settings, overrides: Settings) -> None:
    if Path(overrides.get("output_dir", run_directory)).expanduser().resolve() != run_directory.resolve():
        raise UserError(
            f"A run resumes in its own directory. Remove --output_dir {overrides['output_dir']}, "
            "or copy the directory and resume the copy."
        )
    remedy = f"Remove it, or start a new run from this one's best model with --model {run_directory}."
    for name in overrides.get("unset", ()):
        if name not in (*_OPERATIONAL_OPTIONS, "patience"):
            raise UserError(f"--unset {name} is not possible on resume. {remedy}")
    for name, value in overrides.items():
        if name not in _MUTABLE_OPTIONS and not _matches_stored(stored, name, value):
            raise UserError(
                f"--{name} cannot change on resume: the run has {get_stored_value(stored, name)}, not {value}. {remedy}"
            )


def _matches_stored(stored: Settings, name: str, value: Any) -> bool:
    """Whether the run could have been started with `value`. It stores some options in their resolved form."""
    stored_value = get_stored_value(stored, name)
    if to_stored_value(name, value) == stored_value:
        return True
    if name in ("source_lang", "target_lang"):
        return normalize_tag(value) == stored_value
    if name in ("model", "teacher", "reverse_teacher"):  # its directory may have been deleted
        return to_stored_value("train_file", value) == stored_value
    return name == "revision" and not re.fullmatch("[0-9a-f]{40}", value)


def _list_reached_limits(summary: Mapping[str, Any], stored: Settings) -> list[str]:
    progress = {"epochs": summary["epochs"], "max_steps": summary["steps"]}
    return [name for name, value in progress.items() if value >= stored.get(name, math.inf)] or ["max_minutes"]
