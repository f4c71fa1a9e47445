"""Atomic writes: write to a temporary path, fsync, then rename. A kill or a full disk leaves no partial result.

Every file gets the permissions of the umask, also where a library creates it as 0600, as safetensors does.
"""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PARTIAL_PREFIX = ".partial-"
_MAX_NAME_SUFFIX_LENGTH = 48  # in characters, so that the temporary name fits in 255 bytes


@contextmanager
def write_file_atomically(path: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` when the block ends without an error.

    `mode` overrides the permissions of the umask.
    """
    temporary_path = _create_temporary_name(path)
    temporary_path.touch(0o666 if mode is None else mode)
    try:
        mode = _get_mode(temporary_path) if mode is None else mode
        yield temporary_path
        _set_mode(temporary_path, mode)
        _fsync_path(temporary_path)
        temporary_path.replace(path)
        _fsync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty temporary directory, which becomes `path` when the block ends without an error.

    POSIX cannot swap two directories atomically, so if `path` exists its files are replaced one by one, after all
    are written. The directory is valid at every moment provided that its old and new files are compatible.
    """
    temporary_directory = _create_temporary_name(path)
    temporary_directory.mkdir()
    try:
        yield temporary_directory
        file_mode = _get_mode(temporary_directory) & 0o666
        for child in temporary_directory.rglob("*"):
            if child.is_file():
                _set_mode(child, file_mode)
            _fsync_path(child)
        try:
            temporary_directory.rename(path)
        except OSError:
            if not path.is_dir():
                raise
            for child in temporary_directory.iterdir():
                child.replace(path / child.name)
        _fsync_path(path)
        _fsync_path(path.parent)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def remove_directory(path: Path) -> None:
    """Rename the directory before deleting it, so that a kill never leaves a part of it at `path`."""
    shutil.rmtree(path.rename(_create_temporary_name(path)))


def is_partial(path: Path) -> bool:
    return path.name.startswith(_PARTIAL_PREFIX)


def remove_partial_writes(directory: Path) -> None:
    """Delete the temporary paths of killed writers. The caller must hold the lock of `directory`."""
    for path in list(directory.rglob(f"{_PARTIAL_PREFIX}*")):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _create_temporary_name(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{_PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{path.name[-_MAX_NAME_SUFFIX_LENGTH:]}")


def _get_mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _set_mode(path: Path, mode: int) -> None:
    if _get_mode(path) != mode:  # File systems with fixed permissions reject chmod.
        path.chmod(mode)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
