"""Detects misaligned blocks: shifted by a few lines, or with targets that belong to no source nearby.

Three tests cover every row. The first looks for an offset at which the targets score better than their own. The
second compares each row with the aligned rows of its window. The third needs no aligned rows: it looks for long
ranges in which the lengths of the two sides are uncorrelated.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dragoman.pre_processor.corpus.diagnostics.alignment_scores import (
    MAX_OFFSET,
    OFFSETS,
    AlignmentScores,
    score_alignments,
)
from dragoman.pre_processor.corpus.diagnostics.blocks import Block, find_blocks
from dragoman.pre_processor.corpus.diagnostics.threads import map_in_threads
from dragoman.pre_processor.corpus.table import PairTable
from dragoman.utils.languages import SIDES

_WINDOW_SIZE = 20_000

# Evidence is roughly in nats. A penalty on each row keeps noise from adding up over a long file.
_SHIFT_THRESHOLD = 25.0
_MIN_PENALTY = 0.3
_PENALTY_RATIO = 0.22
_MAX_ROW_EVIDENCE = 6.0

_MISMATCH_THRESHOLD = 20.0
_MISMATCH_PENALTY = 0.25
_MAX_MISMATCH_EVIDENCE = 3.0
_MIN_MISMATCH_ROWS = 12  # fewer may be the variants of one idiom
_MAX_INDEPENDENT_REPEATS = 3
_GAIN_BINS = 10
_MAX_STRATA = 12
_MIN_STRATUM_ROWS = 1000

_TILE_SIZE = 100
_MIN_CORRELATION = 0.3
_MIN_SPREAD = 1.2  # between the quartiles of a tile's lengths, as a factor


def detect_misaligned_blocks(table: PairTable, swapped_blocks: list[Block]) -> list[str]:
    evidence = _collect_evidence(table)
    shifted_blocks = _find_shifted_blocks(table, evidence)
    warnings = [
        f"{block.format_location(table)} look shifted: each source's translation seems to be {abs(offset)} "
        f"line{'s' * (abs(offset) > 1)} {'below' if offset > 0 else 'above'} it. "
        "Look for a lost or added line near the start of that range."
        for block, offset in sorted(shifted_blocks.items())
    ]
    known_blocks = [*swapped_blocks, *shifted_blocks]
    long_blocks = find_blocks(table, _mask_blocks(_correlate_lengths(table), known_blocks), 1.5 * _TILE_SIZE)
    mismatch_evidence = _mask_blocks(evidence[MAX_OFFSET], known_blocks + long_blocks)
    short_blocks = find_blocks(table, mismatch_evidence, _MISMATCH_THRESHOLD)
    short_blocks = [block for block in short_blocks if block.stop - block.start >= _MIN_MISMATCH_ROWS]
    return warnings + [
        f"{block.format_location(table)}, roughly, look shifted by many lines or shuffled: "
        "the targets do not match their sources."
        for block in _merge_adjacent(table, long_blocks + short_blocks)
    ]


def _mask_blocks(evidence: np.ndarray, blocks: list[Block]) -> np.ndarray:
    for block in blocks:
        evidence[block.start : block.stop] = -_MAX_ROW_EVIDENCE
    return evidence


def _merge_adjacent(table: PairTable, blocks: list[Block]) -> list[Block]:
    merged: list[Block] = []
    for block in sorted(blocks):
        if merged and block.start <= merged[-1].stop and block.start not in table.file_starts:
            merged[-1] = merged[-1]._replace(stop=block.stop)
        else:
            merged.append(block)
    return merged


def _find_shifted_blocks(table: PairTable, evidence: np.ndarray) -> dict[Block, int]:
    candidates = [
        (block, offset)
        for offset in OFFSETS[OFFSETS != 0].tolist()
        for block in find_blocks(table, evidence[MAX_OFFSET + offset], _SHIFT_THRESHOLD)
    ]
    offsets: dict[Block, int] = {}
    for block, offset in sorted(candidates, key=lambda item: -item[0].score):
        # Blocks with different offsets may share a few rows at their edges.
        if not any(other.start <= (block.start + block.stop) // 2 < other.stop for other in offsets):
            offsets[block] = offset
    return offsets


def _collect_evidence(table: PairTable) -> np.ndarray:
    """(offsets, rows): evidence that a row is shifted by each offset, and at offset 0 that its sides are unrelated."""
    evidence = np.empty((len(OFFSETS), len(table)), dtype=np.float16)

    def fill_window(bounds: tuple[int, int]) -> None:
        sources, targets = (table.get_texts(side, *bounds) for side in SIDES)
        alignment, window = score_alignments(sources, targets), evidence[:, slice(*bounds)]
        gains = np.clip(alignment.scores - alignment.scores[MAX_OFFSET], -_MAX_ROW_EVIDENCE, _MAX_ROW_EVIDENCE)
        window[:] = gains - np.maximum(_MIN_PENALTY, _PENALTY_RATIO * np.abs(gains).mean(axis=1, keepdims=True))
        # Copies and empty sides are reported elsewhere.
        is_translated = np.array(pc.not_equal(sources, targets))
        for texts in sources, targets:
            is_translated &= pc.binary_length(texts).to_numpy() > 0
        mismatch = _estimate_mismatch(alignment) * is_translated - _MISMATCH_PENALTY
        window[MAX_OFFSET] = np.where(mismatch > 0, mismatch * _compute_repeat_weights(sources), mismatch)

    window_count = -(-len(table) // _WINDOW_SIZE)
    map_in_threads(fill_window, pairwise(len(table) * index // window_count for index in range(window_count + 1)))
    return evidence


def _compute_repeat_weights(sources: pa.Array) -> np.ndarray:
    """Consecutive translations of one source are correlated, so they count as `_MAX_INDEPENDENT_REPEATS` rows."""
    run_lengths = np.diff(pc.run_end_encode(sources).run_ends.to_numpy(), prepend=0)
    return np.repeat(np.minimum(1, _MAX_INDEPENDENT_REPEATS / run_lengths), run_lengths)


def _estimate_mismatch(alignment: AlignmentScores) -> np.ndarray:
    """The log-likelihood ratio of each row: unrelated against aligned.

    The statistic is a target's gain over the neighbouring ones. Its histogram for own targets is compared with that
    for targets at `MAX_OFFSET`, among rows with a similar expected gain, so rows with few known words weigh little.
    """
    baselines = np.delete(alignment.scores, [0, MAX_OFFSET], axis=0).mean(axis=0)
    own_gains, unrelated_gains = alignment.scores[[MAX_OFFSET, 0]] - baselines
    evidence = np.zeros(len(own_gains))
    stratum_count = np.clip(len(evidence) // _MIN_STRATUM_ROWS, 1, _MAX_STRATA)
    for rows in np.array_split(np.argsort(alignment.expected_scores - baselines), stratum_count):
        gains = np.stack([own_gains[rows], unrelated_gains[rows]])
        bins = np.searchsorted(np.quantile(gains, np.arange(1, _GAIN_BINS) / _GAIN_BINS), gains)
        own_counts, unrelated_counts = (np.bincount(values, minlength=_GAIN_BINS) + 1 for values in bins)
        evidence[rows] = np.log(unrelated_counts / own_counts)[bins[0]]
    # Lengths alone mislead in a list of terms, so a row can count only as much as its known words.
    return np.clip(evidence, -_MAX_MISMATCH_EVIDENCE, np.clip(alignment.expected_scores, 0, _MAX_MISMATCH_EVIDENCE))


def _correlate_lengths(table: PairTable) -> np.ndarray:
    """For each row: 1 if the lengths in its tile are uncorrelated, -1 if correlated, 0 if they vary too little."""
    tile_count = len(table) // _TILE_SIZE
    lengths = np.stack([table.get_byte_lengths(side)[: tile_count * _TILE_SIZE] for side in SIDES])
    lengths = lengths.reshape(2, tile_count, _TILE_SIZE)
    low, high = np.split(np.sort(lengths)[..., [_TILE_SIZE // 4, _TILE_SIZE * 3 // 4]], 2, axis=2)
    is_varied = (high > _MIN_SPREAD * low + 5).all(axis=(0, 2))
    # Clipping removes the effect of outliers, and differencing that of a slow trend.
    source, target = np.diff(np.clip(lengths, low, high).astype(np.float32))
    is_correlated = (source * target).mean(axis=1) > _MIN_CORRELATION * source.std(axis=1) * target.std(axis=1)
    evidence = np.zeros(len(table), dtype=np.int8)
    evidence[: tile_count * _TILE_SIZE] = np.repeat(np.where(is_correlated, -1, is_varied), _TILE_SIZE)
    return evidence
