"""Detects pairs whose sides are swapped, and corpora that are not in the declared languages.

A language identifier is too slow for every row. So the byte trigrams that separate this corpus's two languages are
learned from a sample, with no labels, and score all rows at array speed. The identifier only labels the two classes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dragoman.pre_processor.corpus.diagnostics.blocks import Block, find_blocks
from dragoman.pre_processor.corpus.diagnostics.identify import contradicts_language, create_language_identifier
from dragoman.pre_processor.corpus.diagnostics.threads import map_in_threads
from dragoman.pre_processor.corpus.held_out import TextPairs
from dragoman.pre_processor.corpus.table import PairTable, sample_even_rows
from dragoman.utils.languages import SIDES, get_english_name, is_same_language

_SAMPLE_SIZE = 2000
_BATCH_SIZE = 4096
_MIN_SAMPLE_SIZE = 5
_MAX_PREFIX_BYTES = 96
_FEATURE_BITS = 14
_ITERATION_COUNT = 6
_SMOOTHING = 2
_MIN_CONFIDENT_SCORE = 4.0
_MIN_BLOCK_ROWS = 4
_MIN_SCATTERED_COUNT = 3
_MIN_SCATTERED_RATIO = 0.005


def detect_swapped_sides(
    table: PairTable, languages: tuple[str, str], scored_sets: Mapping[str, TextPairs]
) -> tuple[list[str], list[Block]]:
    """The warnings, and the swapped blocks among them."""
    identify_language = create_language_identifier()
    sample = [
        (pair.source, pair.target)
        for pair in table.iter_pairs(sample_even_rows(np.arange(len(table)), _SAMPLE_SIZE))
        if pair.source and pair.target and pair.source != pair.target
    ]
    if len(sample) < _MIN_SAMPLE_SIZE:
        return [], []
    sources, targets = zip(*sample, strict=True)
    weights = _compute_trigram_log_odds(sources, targets)
    directions = _classify_directions(weights, sources, targets)
    ordered = [pair[::direction] for pair, direction in zip(sample, directions.tolist(), strict=True) if direction]
    if len(ordered) < len(sample) / 2:
        return [], []  # the sides are indistinguishable, as in a corpus of paraphrases
    detected = list(map(identify_language, zip(*ordered, strict=True)))
    if _count_language_matches(detected[::-1], languages) > _count_language_matches(detected, languages):
        weights = -weights
        detected.reverse()
    warnings = _get_language_warnings(detected, languages)
    if detected[0] == detected[1]:
        return warnings, []  # one language on both sides, or too little text to identify
    swap_warnings, blocks = _find_swapped_rows(table, weights, languages)
    warnings += swap_warnings
    for name, pairs in scored_sets.items():
        directions = _classify_directions(weights, pairs.sources, pairs.references)
        if _has_many_swaps(directions):
            warnings.append(
                f"The {name} set looks swapped in {np.count_nonzero(directions < 0):,} of {len(pairs):,} pairs. "
                "Check the order of its files or columns."
            )
    return warnings, blocks


def _find_swapped_rows(
    table: PairTable, weights: np.ndarray, languages: tuple[str, str]
) -> tuple[list[str], list[Block]]:
    def classify_batch(start: int) -> np.ndarray:
        return _classify_directions(weights, *(table.get_texts(side, start, start + _BATCH_SIZE) for side in SIDES))

    directions = np.concatenate(map_in_threads(classify_batch, range(0, len(table), _BATCH_SIZE)))
    if np.count_nonzero(directions > 0) <= np.count_nonzero(directions < 0) / 100:
        source, target = map(get_english_name, languages)
        return [
            f"The sides of the training data look swapped: it should go from {source} to {target}. "
            "Exchange the files or columns, or --source_lang and --target_lang."
        ], []
    blocks = find_blocks(table, np.select([directions < 0, directions > 0], [1.0, -3.0], -0.125), _MIN_BLOCK_ROWS)
    warnings = [f"{block.format_location(table)} look swapped: source and target are exchanged." for block in blocks]
    for block in blocks:
        directions[block.start : block.stop] = 0
    if _has_many_swaps(directions):
        rows = np.flatnonzero(directions < 0)
        first = table.get_pair(rows[0])
        warnings.append(f"{len(rows):,} scattered pairs look swapped, the first at {first.file} line {first.line}.")
    return warnings, blocks


def _has_many_swaps(directions: np.ndarray) -> bool:
    swapped_count, confident_count = int(np.count_nonzero(directions < 0)), int(np.count_nonzero(directions))
    return swapped_count >= max(
        _MIN_SCATTERED_COUNT, _MIN_SCATTERED_RATIO * confident_count
    ) or 0 < swapped_count == len(directions)


class _Trigrams(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    row_count: int

    @classmethod
    def from_texts(cls, texts: Sequence[str] | pa.Array) -> "_Trigrams":
        prefixes = pc.binary_slice(
            pc.ascii_lower(pa.array(texts, pa.large_string())).cast(pa.large_binary()), 0, _MAX_PREFIX_BYTES
        )
        lengths = pc.binary_length(prefixes).to_numpy()
        data = np.frombuffer(prefixes.buffers()[2], dtype=np.uint8)[: lengths.sum()].astype(np.uint32)
        rows = np.repeat(np.arange(len(texts)), lengths)
        is_within_row = rows[:-2] == rows[2:]
        codes = (data[:-2] << 16 | data[1:-1] << 8 | data[2:])[is_within_row]
        return cls(rows[2:][is_within_row], codes * np.uint32(2654435761) >> (32 - _FEATURE_BITS), len(texts))

    def compute_scores(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, weights[self.features], minlength=self.row_count)

    def count_features(self, row_mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.features, row_mask[self.rows], minlength=1 << _FEATURE_BITS)


def _compute_trigram_log_odds(sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
    """Log odds of each trigram, positive for the language that most sources are in."""
    source, target = _Trigrams.from_texts(sources), _Trigrams.from_texts(targets)
    rows = np.arange(len(sources))
    # Initializing from all pairs fails if about half are swapped. Initializing from a single pair then works.
    initial_masks = (rows >= 0, rows == np.argsort([len(text) for text in sources])[len(sources) // 2])
    candidates = [_refine_weights(source, target, is_forward) for is_forward in initial_masks]
    return max(
        candidates, key=lambda weights: np.abs(source.compute_scores(weights) - target.compute_scores(weights)).sum()
    )


def _refine_weights(source: _Trigrams, target: _Trigrams, is_forward: np.ndarray) -> np.ndarray:
    """Hard EM: alternate between counting each language's trigrams and assigning each pair a direction."""
    is_swapped = np.zeros_like(is_forward)
    for _ in range(_ITERATION_COUNT):
        source_counts = source.count_features(is_forward) + target.count_features(is_swapped) + _SMOOTHING
        target_counts = target.count_features(is_forward) + source.count_features(is_swapped) + _SMOOTHING
        weights = np.log(source_counts / source_counts.sum()) - np.log(target_counts / target_counts.sum())
        is_forward = source.compute_scores(weights) >= target.compute_scores(weights)
        is_swapped = ~is_forward
    return weights if is_forward.mean() >= 0.5 else -weights


def _classify_directions(
    weights: np.ndarray, sources: Sequence[str] | pa.Array, targets: Sequence[str] | pa.Array
) -> np.ndarray:
    """1 where each side is clearly in its own language, -1 where each is in the other's, else 0."""
    source, target = (
        _Trigrams.from_texts(sources).compute_scores(weights),
        -_Trigrams.from_texts(targets).compute_scores(weights),
    )
    return (np.minimum(source, target) > _MIN_CONFIDENT_SCORE).astype(np.int8) - (
        np.maximum(source, target) < -_MIN_CONFIDENT_SCORE
    )


def _count_language_matches(detected: Sequence[str | None], languages: tuple[str, str]) -> int:
    return sum(
        code is not None and is_same_language(code, expected)
        for code, expected in zip(detected, languages, strict=True)
    )


def _get_language_warnings(detected: Sequence[str | None], languages: tuple[str, str]) -> list[str]:
    return [
        f"The {side}s look like {get_english_name(code)}, not {get_english_name(expected)}. "
        f"Check the data and --{side}_lang."
        for side, code, expected in zip(SIDES, detected, languages, strict=True)
        if code is not None and contradicts_language(code, expected)
    ]
