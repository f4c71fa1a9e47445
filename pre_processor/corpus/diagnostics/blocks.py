"""Aggregates per-row evidence into contiguous blocks of faulty rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dragoman.pre_processor.corpus.table import PairTable

_MAX_BLOCKS_PER_FILE = 20


class Block(NamedTuple):
    start: int
    stop: int
    score: float

    def format_location(self, table: PairTable) -> str:
        first, last = table.get_pair(self.start), table.get_pair(self.stop - 1)
        return f"{first.file} lines {first.line}-{last.line}"


def find_blocks(table: PairTable, evidence: np.ndarray, threshold: float) -> list[Block]:
    """Row ranges within one file whose evidence sums to `threshold`. Correct rows must have negative evidence."""
    blocks: list[Block] = []
    for file_rows in pairwise([*table.file_starts, len(table)]):
        spans, limit = [file_rows], len(blocks) + _MAX_BLOCKS_PER_FILE
        while spans and len(blocks) < limit:
            start, stop = spans.pop(0)
            block = _find_maximum_subarray(evidence, start, stop)
            if block.score >= threshold:
                blocks.append(block)
                spans += [(start, block.start), (block.stop, stop)]
    return sorted(blocks)


def _find_maximum_subarray(evidence: np.ndarray, start: int, stop: int) -> Block:
    prefix_sums = np.append(0.0, np.cumsum(evidence[start:stop], dtype=np.float64))
    end = int(np.argmax(prefix_sums - np.minimum.accumulate(prefix_sums)))
    begin = end - int(np.argmin(prefix_sums[end::-1]))
    return Block(start + begin, start + end, float(prefix_sums[end] - prefix_sums[begin]))
