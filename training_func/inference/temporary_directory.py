"""Temporary directories. The next process removes those of a killed process."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "dragoman-scratch-"
_LOCK_FILE_NAME = "in-use"


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, after removing those whose processes have exited."""
    parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_directories(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as directory,
        Path(directory, "new").open("w") as lock,
    ):
        # Renamed after locking, so that no other process removes the new directory as stale.
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(lock.name).rename(Path(directory, _LOCK_FILE_NAME))
        yield Path(directory)


def _remove_stale_directories(parent: Path) -> None:
    """A directory is stale if it is unlocked: the kernel releases the locks of a terminated process."""
    for directory in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), (directory / _LOCK_FILE_NAME).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory)
