"""A random-access table of pairs that needs a few resident bytes per pair.

The corpus is read once. Its text goes to an unlinked memory-mapped file, so a killed process leaves no file behind.
"""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dragoman.pre_processor.formats.base import Pair
from dragoman.utils.cache.keys import create_cache_error
from dragoman.utils.logging import Progress
from dragoman.utils.sampling import sample_even_indices

_BATCH_SIZE = 4096
_SCHEMA = pa.schema(
    {"source": pa.large_string(), "target": pa.large_string(), "file": pa.large_string(), "line": pa.int64()}
)


class PairTable:
    def __init__(self, pairs: Iterable[Pair], cache_directory: Path) -> None:
        try:
            self._memory_map = _spool_pairs(iter(pairs), cache_directory)
        except OSError as error:
            raise create_cache_error(cache_directory, error) from error
        self._table = pa.ipc.open_file(pa.py_buffer(self._memory_map)).read_all()
        self._batches = self._table.to_batches()

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def file_starts(self) -> list[int]:
        """The first row of each file."""
        files = self._table["file"]
        return [0, *(np.flatnonzero(pc.not_equal(files[1:], files[:-1]).to_numpy()) + 1).tolist()]

    def get_byte_lengths(self, side: str) -> np.ndarray:
        """Lengths in UTF-8, which vary far less between scripts than counts of characters or words."""
        return pc.binary_length(self._table[side]).to_numpy()

    def get_texts(self, side: str, start: int, stop: int) -> pa.LargeStringArray:
        self._release_pages()
        return self._table[side].slice(start, stop - start).combine_chunks()

    def iter_batches(self, rows: np.ndarray | None = None) -> Iterator[pa.RecordBatch]:
        """Iterate over `rows`, which must be ascending, or over all rows."""
        if rows is None:
            for batch in self._batches:
                yield batch
                self._release_pages()
            return
        # Table.take would first copy the whole table into memory.
        ends = np.searchsorted(rows, np.arange(1, len(self._batches)) * _BATCH_SIZE)
        for batch, batch_rows in zip(self._batches, np.split(rows, ends), strict=False):
            if len(batch_rows):
                yield batch.take(batch_rows % _BATCH_SIZE)
                self._release_pages()

    def iter_pairs(self, rows: np.ndarray) -> Iterator[Pair]:
        for batch in self.iter_batches(rows):
            yield from map(Pair, *(column.to_pylist() for column in batch.columns))

    def get_pair(self, row: int | np.integer) -> Pair:
        return next(self.iter_pairs(np.array([row])))

    def _release_pages(self) -> None:
        """Keep the text that was read out of the resident set. It stays in the page cache."""
        self._memory_map.madvise(mmap.MADV_DONTNEED)


def _spool_pairs(pairs: Iterator[Pair], directory: Path) -> mmap.mmap:
    # Not in the system's temporary directory, which is often held in memory.
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=directory) as file, Progress("Reading") as progress:
        with pa.ipc.new_file(file, _SCHEMA) as writer:
            while batch := list(islice(pairs, _BATCH_SIZE)):
                writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema=_SCHEMA))
                progress.advance(len(batch))
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def sample_even_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    return rows if len(rows) <= max_count else rows[sample_even_indices(len(rows), max_count)]
