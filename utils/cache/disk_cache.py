"""Locking, manifests and eviction for every cache. An entry is the directory `<root>/<namespace>/<key>`.

A process holds a shared lock on each entry that it uses, until `release_entries` or its exit, and eviction skips
locked entries. Building an entry takes a separate, exclusive lock.
"""

__lazy_modules__ = ["filelock"]

import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from dragoman.utils.cache.keys import create_cache_error
from dragoman.utils.checksums import MANIFEST, find_corruption, write_directory
from dragoman.utils.files import is_partial, remove_directory
from dragoman.utils.logging import logger

_IN_USE_LOCK = ".in-use"
_JSON_VALUE = "value.json"
# --cache_dir may hold a user's own files, so only these names are ever deleted. 0.3.0 stored `<key>.json` baselines.
_ENTRY_NAME = re.compile(r"(?:\.partial-\w+-)?(?P<key>[0-9a-f]{32})(?:\.json)?")
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class EvictionPolicy:
    max_entries: int
    max_idle_days: int = 30
    max_bytes: int = 50 * 10**9


EVICTION_POLICIES = {
    "corpora": EvictionPolicy(max_entries=32),
    "models": EvictionPolicy(max_entries=8),
    "baselines": EvictionPolicy(max_entries=256),
    # These take hours to rebuild, and a resume needs them.
    "teachers": EvictionPolicy(max_entries=64, max_idle_days=180),
}

_in_use_locks: dict[Path, BinaryIO] = {}


def release_entries() -> None:
    """Allow the eviction of every entry that this process has used."""
    while _in_use_locks:
        _in_use_locks.popitem()[1].close()


@dataclass(frozen=True)
class DiskCache:
    root: Path
    namespace: str

    @classmethod
    def from_entry(cls, entry: Path) -> "DiskCache":
        return cls(entry.parents[1], entry.parent.name)

    def get_path(self, key: str) -> Path:
        return self.root / self.namespace / key

    def find_entry(self, key: str) -> Path | None:
        """Return the verified entry, marked as in use. A corrupt entry is reported and deleted."""
        entry = self.get_path(key).resolve()
        _acquire_usage_lock(entry)
        if problem := find_corruption(entry):
            logger.warning(f"The cache entry {entry} is corrupt: {problem}. Rebuilding it.")
            with suppress(OSError):
                remove_directory(entry)
            return None
        # Checked last, because another process may have deleted the entry as corrupt.
        return entry if os.access(entry / MANIFEST, os.R_OK) else None

    def get_or_build(self, key: str, build: Callable[[Path], None]) -> Path:
        """If the entry is missing, one process fills a directory with `build` while the others wait."""
        if entry := self.find_entry(key):
            return entry
        with self.lock_entry(key):
            if entry := self.find_entry(key):
                return entry
            with self._write_locked_entry(key) as directory:
                build(directory)
        return self.get_path(key).resolve()

    @contextmanager
    def write_entry(self, key: str) -> Iterator[Path]:
        """Yield an empty directory that becomes the entry."""
        with self.lock_entry(key), self._write_locked_entry(key) as directory:
            yield directory

    def read_json(self, key: str) -> Any:
        """Return the value that `write_json` stored, or None."""
        entry = self.find_entry(key)
        return entry and json.loads((entry / _JSON_VALUE).read_bytes())

    def write_json(self, key: str, value: object) -> None:
        with self.write_entry(key) as directory:
            (directory / _JSON_VALUE).write_text(json.dumps(value))

    def open_growing_entry(self, key: str) -> Path:
        """Return an entry without a manifest, marked as in use. The caller adds files with their own checksums."""
        entry = self.get_path(key)
        entry.mkdir(parents=True, exist_ok=True)
        _acquire_usage_lock(entry)
        evict_entries(self.root)
        return entry

    def add_alias(self, alias: str, key: str) -> None:
        """Make `alias` find the entry of `key`. A failure only causes a cache miss."""
        if alias != key:
            with suppress(OSError):
                self.get_path(alias).symlink_to(key)

    @contextmanager
    def lock_entry(self, key: str) -> Iterator[None]:
        """Hold the build lock of `key`. An `OSError` in the block is reported as an unwritable cache."""
        try:
            lock = self._get_build_lock(key)
            try:
                acquired = lock.acquire(timeout=0)
            except filelock.Timeout:
                logger.info(f"Waiting for another process that is building {self.get_path(key)}.")
                acquired = lock.acquire()
            with acquired:
                yield
        except OSError as error:
            raise create_cache_error(self.root, error) from error

    @contextmanager
    def _write_locked_entry(self, key: str) -> Iterator[Path]:
        entry = self.get_path(key)
        # An alias must not be written through: its target belongs to other inputs.
        if entry.is_symlink():
            entry.unlink()
        for stale_directory in entry.parent.glob(f".partial-*-{key}"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        with write_directory(entry) as directory:
            yield directory
        _acquire_usage_lock(entry)
        evict_entries(self.root)

    def _get_build_lock(self, key: str) -> "filelock.BaseFileLock":
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.root / "locks" / key)

    def _evict_namespace_entries(self) -> None:
        policy, paths = EVICTION_POLICIES[self.namespace], list((self.root / self.namespace).iterdir())
        keys = {path: match["key"] for path in paths if (match := _ENTRY_NAME.fullmatch(path.name))}
        entries = [path for path in keys if not is_partial(path) and not path.is_symlink()]
        entries.sort(key=lambda path: path.stat().st_mtime, reverse=True)
        kept_count = kept_bytes = 0
        for entry in entries:
            size, idle_days = _get_size(entry), (time.time() - entry.stat().st_mtime) / _SECONDS_PER_DAY
            is_full = kept_count >= policy.max_entries or (kept_count and kept_bytes + size > policy.max_bytes)
            if not ((is_full or idle_days > policy.max_idle_days) and self._remove_unused(entry, keys[entry])):
                kept_count, kept_bytes = kept_count + 1, kept_bytes + size
        for path, key in keys.items():
            if is_partial(path):
                self._remove_unused(path, key)
            elif path.is_symlink() and not path.exists() and not any(path.parent.glob(f".*-{path.readlink()}")):
                path.unlink()  # an alias whose target is neither stored nor being built

    def _remove_unused(self, path: Path, key: str) -> bool:
        """Return False if a process is building or using `path`."""
        try:
            with self._get_build_lock(key).acquire(timeout=0):
                if path.is_file():
                    path.unlink()
                else:
                    with (path / _IN_USE_LOCK).open("ab") as lock:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        remove_directory(path)
                (self.root / "locks" / key).unlink(missing_ok=True)
        except OSError:  # includes filelock.Timeout
            return False
        return True


def evict_entries(root: Path) -> None:
    """Delete the least recently used entries beyond `EVICTION_POLICIES`, and the partial entries of killed builds."""
    for namespace in EVICTION_POLICIES:
        with suppress(OSError):  # The namespace may not exist, or another process may be evicting.
            DiskCache(root, namespace)._evict_namespace_entries()


def _acquire_usage_lock(entry: Path) -> None:
    with suppress(OSError):  # A read-only cache, or one on a file system without locks, is still readable.
        lock = (entry / _IN_USE_LOCK).open("a+b")
        previous_lock, _in_use_locks[entry] = _in_use_locks.get(entry), lock
        fcntl.flock(lock, fcntl.LOCK_SH)
        if previous_lock:
            previous_lock.close()
        os.utime(entry)


def _get_size(entry: Path) -> int:
    return sum(path.stat().st_size for path in (entry, *entry.rglob("*")))
