"""Creates and locks a run directory, and exports the functions for its files. Only the main process writes."""

__lazy_modules__ = ["filelock"]

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dragoman.utils.config.schema import Config, RunOptions
from dragoman.utils.config.stored_run import check_resumable, get_changed_data_options, load_run_settings, write_config
from dragoman.utils.errors import UserError
from dragoman.utils.files import is_partial, remove_partial_writes
from dragoman.utils.logging import is_main_process
from dragoman.utils.run_layout import (
    BEST,
    CHECKPOINTS,
    CONFIG,
    EDITABLE_MODEL_FILES,
    LOCK_FILE,
    MODEL_STATE,
    REPORT,
    SUMMARY,
    VALID_PAIRS,
    check_model_checksums,
    is_run_directory,
    list_checkpoints,
    parse_checkpoint_step,
    read_json_object,
    read_run_metadata,
    update_run_metadata,
)
from dragoman.utils.run_summary import (
    get_limits,
    has_finished,
    load_finished_summary,
    write_summary,
    write_translations,
)

__all__ = [
    "BEST",
    "CHECKPOINTS",
    "CONFIG",
    "EDITABLE_MODEL_FILES",
    "MODEL_STATE",
    "REPORT",
    "SUMMARY",
    "VALID_PAIRS",
    "check_model_checksums",
    "create_run_directory",
    "get_changed_data_options",
    "get_limits",
    "has_finished",
    "is_run_directory",
    "list_checkpoints",
    "load_finished_summary",
    "load_run_settings",
    "open_run_directory",
    "parse_checkpoint_step",
    "read_json_object",
    "read_run_metadata",
    "update_run_metadata",
    "write_config",
    "write_summary",
    "write_translations",
]


@contextmanager
def open_run_directory(config: Config) -> Iterator[Path]:
    """Lock the run directory, new or resumed. A `UserError` before training removes what a new run created."""
    if not is_main_process():
        yield Path(config.resume or config.output_dir or "").expanduser()
        return
    did_exist = bool(config.output_dir) and Path(config.output_dir or "").expanduser().exists()
    directory = Path(config.resume).expanduser() if config.resume else create_run_directory(config)
    if config.resume:
        check_resumable(directory)
    with _lock_directory(directory):
        remove_partial_writes(directory)
        if config.resume:
            yield directory
            return
        _check_empty(directory)
        write_config(directory, config)
        try:
            yield directory
        except UserError:
            if {path.name for path in directory.iterdir()} <= {CONFIG, LOCK_FILE}:
                with suppress(OSError):
                    (directory / CONFIG).unlink()
                    (directory / LOCK_FILE).unlink()
                    if not did_exist:
                        directory.rmdir()
            raise


def create_run_directory(options: RunOptions) -> Path:
    try:
        if options.output_dir:
            directory = Path(options.output_dir).expanduser()
            directory.mkdir(parents=True, exist_ok=True)
            _check_empty(directory)
            return directory
        return _create_numbered_directory(f"runs/{time.strftime('%Y%m%d-%H%M%S')}")
    except OSError as error:
        raise UserError(
            f"Cannot create the run directory {error.filename}: {error.strerror}. See --output_dir."
        ) from error


def _create_numbered_directory(stem: str) -> Path:
    directory = Path(stem)
    for number in itertools.count(2):
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
        directory = Path(f"{stem}-{number}")
    return directory


def _check_empty(directory: Path) -> None:
    if any(path.name != LOCK_FILE and not is_partial(path) for path in directory.iterdir()):
        hint = f", or continue that run with --resume {directory}" if (directory / CONFIG).exists() else ""
        raise UserError(
            f"--output_dir {directory} is not empty, and nothing is overwritten. Give a new directory{hint}."
        )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """The operating system releases the lock when the process exits, even if it is killed."""
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another run is using {directory}. Wait for it, stop it, or give another directory.") from None
    except OSError as error:
        raise UserError(f"Cannot write in {directory}: {error.strerror}. Use a writable directory.") from error
    with lock:
        yield
