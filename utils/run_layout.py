"""The names of the files in a run directory, and the queries that need no config."""

import json
from pathlib import Path
from typing import Any

from dragoman.utils.checksums import MANIFEST, find_corruption
from dragoman.utils.errors import UserError
from dragoman.utils.files import write_text

CONFIG = "config.yaml"
IN_MEMORY_DATA = "in_memory_data"
BEST = "best"
MODEL_STATE = "model_state.pt"
CHECKPOINTS = "checkpoints"
SUMMARY = "summary.json"
REPORT = "report.html"
METADATA = "run.json"
LOCK_FILE = ".lock"
VALID_PAIRS = "translations/valid.jsonl"
# Suffixes of the settings files of a saved model, which users may edit.
EDITABLE_MODEL_FILES = ("config.json", "dragoman.json")

# Prefixes of the relative paths that a run writes.
_RUN_PATH_PREFIXES = (
    *(CONFIG, METADATA, MODEL_STATE, SUMMARY, REPORT, f"{BEST}/", f"{CHECKPOINTS}/"),
    *("translations/valid.", "translations/test.", "dropped.jsonl", "source_hashes.npz", "initial_source_hashes.npz"),
    *("events.out.tfevents.", f"{IN_MEMORY_DATA}/"),
)


def is_run_directory(directory: Path) -> bool:
    """Whether a run wrote the config.yaml of `directory`. A hand-written one has no `format_version`."""
    path = directory / CONFIG
    return path.is_file() and b"\nformat_version:" in b"\n" + path.read_bytes()


def find_owning_run(path: Path) -> Path | None:
    """Return the run directory that wrote `path`, if any."""
    path = path.resolve()
    for directory in path.parents:
        if path.relative_to(directory).as_posix().startswith(_RUN_PATH_PREFIXES) and is_run_directory(directory):
            return directory
    return None


def list_checkpoints(run_directory: Path) -> list[Path]:
    """Return the checkpoints in ascending order of step."""
    paths = [path for path in (run_directory / CHECKPOINTS).glob("step-*") if path.name.removeprefix("step-").isdigit()]
    return sorted(paths, key=parse_checkpoint_step)


def parse_checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def check_model_checksums(directory: Path) -> None:
    """Refuse a saved model whose files differ from its manifest."""
    if problem := find_corruption(directory, EDITABLE_MODEL_FILES):
        is_best_model = directory.name == BEST and is_run_directory(directory.parent)
        remedy = f"Restore it with --resume {directory.parent}" if is_best_model else "Use an intact copy"
        raise UserError(
            f"The model {directory} is corrupt: {problem}. {remedy}. "
            f"If the change is deliberate, delete {directory / MANIFEST}."
        )


def read_json_object(path: Path) -> dict[str, Any]:
    """Return an empty dict if the file is missing or corrupt."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def read_run_metadata(run_directory: Path) -> dict[str, Any]:
    """Return what outlives the checkpoints: the data fingerprints, and the id that a mirror refers to."""
    return read_json_object(run_directory / METADATA)


def update_run_metadata(run_directory: Path, **values: object) -> None:
    write_text(run_directory / METADATA, json.dumps(read_run_metadata(run_directory) | values, indent=2) + "\n")
