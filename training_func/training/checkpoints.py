"""The `checkpoints/` directory of a run: when to save, rotation, corruption checks and `--average_last` snapshots."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dragoman.training_func.training.added_rows import AddedRows
from dragoman.training_func.training.integrity import find_directory_corruption
from dragoman.training_func.training.state import Baseline, Stateful, TrainingState
from dragoman.utils.checksums import find_corruption, get_sidecar_path, matches_sidecar, write_directory, write_manifest
from dragoman.utils.config.schema import RunOptions
from dragoman.utils.config.yaml_file import FORMAT_VERSION, check_format_version
from dragoman.utils.files import remove_directory
from dragoman.utils.logging import logger
from dragoman.utils.run_directory import CHECKPOINTS, list_checkpoints, parse_checkpoint_step, read_json_object

STATE_FILE = "state.json"
OPTIMIZER_FILE = "optimizer.safetensors"


class CheckpointManager(Stateful):
    STATE_KEYS = ("snapshot_steps",)

    def __init__(self, options: RunOptions, run_directory: Path) -> None:
        self._options, self._run_directory = options, run_directory
        self.snapshot_steps: list[int] = []
        self.restart_timer()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.snapshot_steps = [step for step in state["snapshot_steps"] if self._is_snapshot_usable(step)]

    def restart_timer(self) -> None:
        self._save_time = time.monotonic()

    def is_due_by_time(self) -> bool:
        return time.monotonic() - self._save_time >= self._options.save_minutes * 60

    def is_due_by_step(self, step: int) -> bool:
        return self._options.save_steps is not None and step % self._options.save_steps == 0

    def get_path(self, step: int) -> Path:
        return self._run_directory / CHECKPOINTS / f"step-{step}"

    @contextmanager
    def write_checkpoint(self, state: Mapping[str, Any]) -> Iterator[Path]:
        """Yield a temporary directory for the weights. Older checkpoints are removed once the new one is complete."""
        checkpoint = self.get_path(state["step"])
        if get_shards_path(checkpoint).exists():
            write_manifest(get_shards_path(checkpoint))
        with write_directory(checkpoint) as directory:
            yield directory
            (directory / STATE_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION, **state}))
        self._remove_expired_files()

    def quarantine_after(self, step: int) -> None:
        """Rename the corrupt checkpoints that a resume skipped, so that they do not count for `--keep_checkpoints`."""
        for checkpoint in list_checkpoints(self._run_directory):
            if parse_checkpoint_step(checkpoint) > step:
                for directory in _list_directories(checkpoint):
                    destination = directory.with_name(f"corrupt-{directory.name}")
                    if destination.exists():
                        remove_directory(destination)
                    directory.rename(destination)

    def add_snapshot(self, step: int, max_count: int) -> Path:
        """Register a weight snapshot, and return the path to write it to."""
        self.snapshot_steps = [*self.snapshot_steps, step][-max_count:]
        return self._get_snapshot_path(step)

    def list_snapshots(self) -> list[Path]:
        return [self._get_snapshot_path(step) for step in self.snapshot_steps]

    def _get_snapshot_path(self, step: int) -> Path:
        return self._run_directory / CHECKPOINTS / f"weights-{step}.safetensors"

    def _is_snapshot_usable(self, step: int) -> bool:
        """Only the latest checkpoint's snapshots are kept, so a resume from an earlier one may lack some."""
        if not (snapshot := self._get_snapshot_path(step)).exists():
            return False
        if not (is_intact := matches_sidecar(snapshot)):
            logger.warning(f"{snapshot} does not match its checksum, and is excluded from --average_last.")
        return is_intact

    def _remove_expired_files(self) -> None:
        for checkpoint in list_checkpoints(self._run_directory)[: -self._options.keep_checkpoints]:
            for directory in _list_directories(checkpoint):
                remove_directory(directory)
        snapshots = set((self._run_directory / CHECKPOINTS).glob("weights-*.safetensors"))
        for snapshot in snapshots.difference(self.list_snapshots()):
            get_sidecar_path(snapshot).unlink(missing_ok=True)
            snapshot.unlink()


def find_intact_checkpoint(run_directory: Path) -> Path | None:
    """Return the latest intact checkpoint, and warn about each later one."""
    for checkpoint in reversed(list_checkpoints(run_directory)):
        if not (problem := find_checkpoint_corruption(checkpoint)):
            return checkpoint
        logger.warning(
            f"The checkpoint {checkpoint} is corrupt: {problem}. Falling back to the previous one, if there is one."
        )
    return None


def find_checkpoint_corruption(checkpoint: Path) -> str | None:
    """Describe the first corrupt or missing file, or return None. A later format version raises `UserError`."""
    if version := read_json_object(checkpoint / STATE_FILE).get("format_version"):
        check_format_version(version, checkpoint)
    required_patterns, shards = (STATE_FILE, "dragoman.json", "*model*.safetensors"), get_shards_path(checkpoint)
    if problem := find_directory_corruption(checkpoint, required_patterns) or find_corruption(shards):
        return problem
    if not ((checkpoint / OPTIMIZER_FILE).exists() or shards.exists()):
        return f"{OPTIMIZER_FILE} is missing"
    try:
        read_state(checkpoint)
    except (KeyError, TypeError):
        return f"{STATE_FILE} is incomplete"
    return None


def read_state(checkpoint: Path) -> TrainingState:
    stored = read_json_object(checkpoint / STATE_FILE)
    del stored["format_version"], stored["scaler"]
    stored["baseline"] = stored["baseline"] and Baseline(**stored["baseline"])
    stored["new_rows"] = AddedRows(**stored["new_rows"])
    return TrainingState(**stored)


def get_shards_path(checkpoint: Path) -> Path:
    """The directory of DeepSpeed's optimizer state."""
    return checkpoint.with_name(f"shards-{parse_checkpoint_step(checkpoint)}")


def _list_directories(checkpoint: Path) -> list[Path]:
    return [directory for directory in (checkpoint, get_shards_path(checkpoint)) if directory.exists()]
