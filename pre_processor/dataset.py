"""Token ids of the training pairs, in a memory-mapped Arrow file that all processes of a machine share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

_IDS_TYPE = pa.list_(pa.int32())
_SCHEMA = pa.schema({"source": _IDS_TYPE, "target": _IDS_TYPE})

TokenSink = Callable[[list[list[int]], list[list[int]]], None]


class TokenizedPairs:
    def __init__(self, path: Path) -> None:
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self._sources, self._targets = _TokenColumn(table["source"]), _TokenColumn(table["target"])
        self.source_lengths, self.target_lengths = self._sources.lengths, self._targets.lengths

    def __len__(self) -> int:
        return len(self.source_lengths)

    def take(self, indices: Sequence[int] | np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The ids of these sources and targets, as read-only int32 views."""
        rows = np.asarray(indices, dtype=np.int64)
        return self._sources.take(rows), self._targets.take(rows)


class _TokenColumn:
    def __init__(self, column: pa.ChunkedArray) -> None:
        offsets = [chunk.offsets.to_numpy() for chunk in column.chunks]
        self._ids = [chunk.values.to_numpy() for chunk in column.chunks]
        self._chunk_ends = np.cumsum([len(chunk) for chunk in column.chunks])
        self._starts = np.concatenate([chunk_offsets[:-1] for chunk_offsets in offsets])
        self.lengths = np.concatenate([np.diff(chunk_offsets) for chunk_offsets in offsets])

    def take(self, rows: np.ndarray) -> list[np.ndarray]:
        chunks = np.searchsorted(self._chunk_ends, rows, side="right")
        locations = zip(chunks.tolist(), self._starts[rows].tolist(), self.lengths[rows].tolist(), strict=True)
        return [self._ids[chunk][start : start + length] for chunk, start, length in locations]


@contextmanager
def open_token_writer(path: Path) -> Iterator[TokenSink]:
    """Yield a function that appends sources and their targets to the file."""
    with pa.ipc.new_file(str(path), _SCHEMA) as writer:
        yield lambda sources, targets: writer.write_batch(pa.record_batch([sources, targets], schema=_SCHEMA))
