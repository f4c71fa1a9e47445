"""Reads and writes the config.yaml of a run directory."""

from pathlib import Path

from dragoman.utils.config.schema import Config
from dragoman.utils.config.yaml_file import (
    Settings,
    format_run_config,
    get_stored_value,
    read_settings,
    to_stored_value,
)
from dragoman.utils.errors import UserError
from dragoman.utils.files import write_text
from dragoman.utils.run_layout import BEST, CHECKPOINTS, CONFIG, LOCK_FILE, METADATA, MODEL_STATE

DATA_OPTIONS = (
    *("train_file", "valid_file", "test_file", "extra_valid", "general_file", "dataset", "encoding"),
    *("source_text", "target_text", "teacher", "reverse_teacher"),
)
_LAST_STORED_OPTION = "logging_steps"


def write_config(run_directory: Path, config: Config) -> None:
    write_text(run_directory / CONFIG, format_run_config(config))


def load_run_settings(run_directory: Path | None) -> Settings:
    """Return the stored settings of a run, or an empty dict if its config.yaml is missing."""
    if not run_directory or not (run_directory / CONFIG).is_file():
        return {}
    stored = _read_run_config(run_directory)
    if "format_version" in stored:
        _check_not_truncated(run_directory)
    return stored


def read_resumable_settings(run_directory: Path) -> Settings:
    """Return the stored settings of the training run that `--resume` names."""
    if not (run_directory / CONFIG).is_file():
        raise UserError(f"--resume {run_directory}: this is no run directory, as it has no {CONFIG}. Check the path.")
    stored = _read_run_config(run_directory)
    if "format_version" not in stored:
        raise UserError(_describe_foreign_config(run_directory))
    if not stored.get("train", True):
        raise UserError(f"--resume {run_directory}: that run only evaluated, so there is no training to continue.")
    return stored


def get_changed_data_options(run_directory: Path, config: Config) -> list[str]:
    stored = load_run_settings(run_directory)
    return [
        name for name in DATA_OPTIONS if to_stored_value(name, getattr(config, name)) != get_stored_value(stored, name)
    ]


def check_resumable(run_directory: Path) -> None:
    """A run's config.yaml may have been copied as a template, so another file of the run must exist too."""
    patterns = (LOCK_FILE, METADATA, f"{CHECKPOINTS}/step-*", MODEL_STATE, "events.out.tfevents.0*")
    if not any(any(run_directory.glob(pattern)) for pattern in patterns):
        raise UserError(_describe_foreign_config(run_directory))
    _check_not_truncated(run_directory)


def _read_run_config(run_directory: Path) -> Settings:
    try:
        return read_settings(run_directory / CONFIG)
    except UserError as error:
        raise UserError(f"{error} {_get_config_remedy(run_directory)}".strip()) from error


def _check_not_truncated(run_directory: Path) -> None:
    """Truncated YAML is usually still valid, and the missing options would silently get their defaults."""
    if f"\n{_LAST_STORED_OPTION}:".encode() not in (run_directory / CONFIG).read_bytes():
        raise UserError(
            f"{run_directory / CONFIG} is truncated: it ends before {_LAST_STORED_OPTION}. Restore the file. "
            f"{_get_config_remedy(run_directory)}".strip()
        )


def _describe_foreign_config(run_directory: Path) -> str:
    return f"--resume {run_directory}: this is no run directory, as its {CONFIG} is hand-written, copied or empty. " + (
        _get_config_remedy(run_directory) or f"To start a new run with it, give --config {run_directory / CONFIG}."
    )


def _get_config_remedy(run_directory: Path) -> str:
    best_directory = run_directory / BEST
    return f"The best model works without that file: --model {best_directory}." if best_directory.is_dir() else ""
