"""A teacher's translations on disk, in chunks whose names are hashes of their source lines.

An interrupted job reuses its chunks. When the text has changed and the chunk boundaries have moved, each line is
still found in the chunk that first stored it.
"""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from dragoman.utils.cache.disk_cache import DiskCache
from dragoman.utils.cache.keys import hash_json
from dragoman.utils.checksums import matches_sidecar, update_sidecar
from dragoman.utils.files import write_text
from dragoman.utils.logging import logger


class TeacherOutput(NamedTuple):
    text: str
    translation: str
    is_usable: bool


def read_chunk(path: Path) -> list[TeacherOutput]:
    return [TeacherOutput(*row) for row in json.loads(path.read_bytes())]


class TeacherCache:
    """Valid for one pass over distinct lines, while the entry is locked."""

    def __init__(self, entry: Path, translate: Callable[[list[str]], list[TeacherOutput]]) -> None:
        self._entry, self._translate = entry, translate

    def get_chunk(self, lines: list[str]) -> Path:
        path = self._directory / f"{hash_json(lines)}.json"
        if not (path.exists() and _read_verified_chunk(path)):
            requested = set(lines)
            chunks = {self._chunk_index.get(xxh3_64_intdigest(line.encode())) for line in lines}
            stored_rows = (row for chunk in sorted(filter(None, chunks)) for row in read_chunk(chunk))
            rows = {row.text: row for row in stored_rows if row.text in requested}
            if missing_lines := [line for line in lines if line not in rows]:
                rows |= {row.text: row for row in self._translate(missing_lines)}
            with update_sidecar(path):
                write_text(path, json.dumps([rows[line] for line in lines]))
        return path

    @cached_property
    def _directory(self) -> Path:
        return DiskCache.from_entry(self._entry).open_growing_entry(self._entry.name)

    @cached_property
    def _chunk_index(self) -> dict[int, Path]:
        """Maps the hash of each stored source line to its chunk."""
        chunks = sorted(self._directory.glob("[!.]*.json"))
        return {xxh3_64_intdigest(row.text.encode()): chunk for chunk in chunks for row in _read_verified_chunk(chunk)}


def _read_verified_chunk(path: Path) -> list[TeacherOutput]:
    """A corrupt chunk is reported and deleted, and has no rows."""
    try:
        if matches_sidecar(path):
            return read_chunk(path)
    except (ValueError, TypeError):
        pass
    logger.warning(f"The cached teacher chunk {path} is corrupt. Its lines are translated again.")
    path.unlink()
    return []
