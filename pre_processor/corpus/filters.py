"""Assigns each training pair a status: kept, held out, unused, or dropped for a reason.

No text is modified, and no filter depends on the tokenizer. Pairs are compared by 64-bit hashes: among 5 million, the
probability of any collision is below one in a million.
"""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain, islice, pairwise, starmap

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from dragoman.pre_processor.corpus.hold_out_sampling import sample_hold_out
from dragoman.pre_processor.corpus.near_duplicates import hash_sentence, match_hashes
from dragoman.pre_processor.corpus.source_history import SourceHistory
from dragoman.pre_processor.corpus.table import PairTable
from dragoman.pre_processor.formats.base import Corpus, Pair
from dragoman.utils.config.schema import PreprocessingOptions
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES
from dragoman.utils.logging import Progress

MAX_DEBUG_PAIRS = 50_000

_MAX_LENGTH_RATIO = 3.0
_MAX_DEVIATIONS = 5.0
# Added to both lengths, since "OK" for "In Ordnung" is a correct translation.
_SMOOTHING_BYTES = 15
# Pseudo-counts with ratio 1, so that one outlier in a tiny corpus does not shift the median.
_PRIOR_PAIR_COUNT = 5


class PairStatus(IntEnum):
    KEPT = 0
    HELD_OUT = 1
    UNUSED = 2
    EMPTY = 3
    DUPLICATE = 4
    OVERLAP = 5
    LENGTH_RATIO = 6
    HELD_OUT_SOURCE = 7
    TOO_LONG = 8

    @property
    def label(self) -> str:
        return self.name.lower()


DROP_STATUSES = tuple(status for status in PairStatus if status >= PairStatus.EMPTY)


@dataclass(frozen=True)
class SelectionRules:
    """The inputs of a selection that are neither flags nor data files."""

    languages: tuple[str, str] = ("", "")
    history: SourceHistory = field(default_factory=SourceHistory)  # of the starting model
    # Set for a run of version 0.3.0, which compared sources by `hash_sentence_v1` and drew its hold-out by --seed.
    legacy_seed: int | None = None

    @property
    def hash_function(self) -> Callable[[str], int]:
        return hash_sentence if self.legacy_seed is None else hash_sentence_v1


@dataclass
class Selection:
    table: PairTable
    statuses: np.ndarray  # a PairStatus for each row
    pair_hashes: np.ndarray
    source_hashes: np.ndarray
    rules: SelectionRules

    def find_rows(self, *statuses: PairStatus) -> np.ndarray:
        return np.flatnonzero(np.isin(self.statuses, statuses))

    def compute_fingerprint(self) -> str:
        """A hash of the kept pairs and their order, independent of the file names."""
        return xxh3_128_hexdigest(self.pair_hashes[self.find_rows(PairStatus.KEPT)].tobytes())


def select_pairs(
    options: PreprocessingOptions,
    corpora: Sequence[Corpus],
    reserved_sources: Iterable[str],
    hold_out: bool,
    general: Sequence[Corpus] = (),
    synthetic: Sequence[Corpus] = (),
    rules: SelectionRules | None = None,
) -> Selection:
    """Read and classify the training pairs. `reserved_sources` are those of the validation and test sets.

    General and synthetic pairs follow the others, and have no effect on which of those are kept or held out.
    """
    if not corpora:
        raise UserError("There is no training data. Give it with --train_file, or a --dataset that has a train split.")
    rules = rules or SelectionRules()
    reserved_hashes = np.fromiter(map(rules.hash_function, reserved_sources), dtype=np.uint64)
    table, group_slices = _read_groups(options, (corpora, general, synthetic))
    selection = _classify_pairs(options, rules, table, group_slices, reserved_hashes, hold_out)
    train_statuses, general_statuses, _ = (selection.statuses[group] for group in group_slices)
    if options.n_samples:
        _subsample_pairs(train_statuses, options.n_samples, options.seed)
    _subsample_pairs(
        general_statuses, math.ceil(options.general_ratio * np.sum(train_statuses == PairStatus.KEPT)), options.seed
    )
    if options.teacher_only and synthetic:
        train_statuses[train_statuses == PairStatus.KEPT] = PairStatus.UNUSED
    return selection


def _read_groups(options: PreprocessingOptions, groups: Sequence[Sequence[Corpus]]) -> tuple[PairTable, list[slice]]:
    """Return all pairs, and the row slice of each group."""
    max_pairs = max(MAX_DEBUG_PAIRS, 2 * (options.n_samples or 0)) if options.debug else None
    if max_pairs:
        for corpus in chain(*groups):  # a reader checks its files, line counts included, before its first pair
            next(iter(corpus), None)
    boundaries = [0]

    def iter_pairs() -> Iterator[Pair]:
        for corpora in groups:
            boundaries.append(boundaries[-1])
            for pair in islice(chain.from_iterable(corpora), max_pairs):
                boundaries[-1] += 1
                yield pair

    return PairTable(iter_pairs(), options.cache_directory), list(starmap(slice, pairwise(boundaries)))


def _subsample_pairs(statuses: np.ndarray, count: int, seed: int) -> None:
    # Corpora are ordered by topic, length or translator, so a prefix would be a biased sample.
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(statuses == PairStatus.KEPT))
    statuses[rows[count:]] = PairStatus.UNUSED


def _classify_pairs(
    options: PreprocessingOptions,
    rules: SelectionRules,
    table: PairTable,
    group_slices: list[slice],
    reserved_hashes: np.ndarray,
    hold_out: bool,
) -> Selection:
    source_hashes, pair_hashes = _hash_pairs(table, rules.hash_function)
    source_bytes, target_bytes = map(table.get_byte_lengths, SIDES)
    statuses = np.full(len(table), PairStatus.KEPT, dtype=np.uint8)

    def drop_pairs(mask: np.ndarray, reason: PairStatus) -> None:
        statuses[mask & (statuses == PairStatus.KEPT)] = reason

    drop_pairs((source_bytes == 0) | (target_bytes == 0), PairStatus.EMPTY)
    drop_pairs(match_hashes(source_hashes, reserved_hashes), PairStatus.OVERLAP)
    # --teacher_only discards the corpus's pairs, so a synthetic pair that equals one of them is not a duplicate.
    duplicate_scopes = (slice(group_slices[-1].start), group_slices[-1]) if options.teacher_only else (slice(None),)
    drop_pairs(np.concatenate([_find_duplicates(pair_hashes[rows]) for rows in duplicate_scopes]), PairStatus.DUPLICATE)
    outlier_masks = [
        _find_length_ratio_outliers(source_bytes[group], target_bytes[group], statuses[group] == PairStatus.KEPT)
        for group in group_slices
    ]
    drop_pairs(np.concatenate(outlier_masks), PairStatus.LENGTH_RATIO)
    # The hold-out is always drawn from the clean pairs, so that --no-clean is scored on the same validation set.
    candidates = np.flatnonzero(statuses[group_slices[0]] == PairStatus.KEPT)
    if not options.clean:
        statuses[np.isin(statuses, (PairStatus.DUPLICATE, PairStatus.LENGTH_RATIO))] = PairStatus.KEPT
    if hold_out:
        indices = sample_hold_out(source_hashes[candidates], rules.history, rules.languages, rules.legacy_seed)
        held_out = candidates[indices]
        statuses[held_out] = PairStatus.HELD_OUT
        drop_pairs(match_hashes(source_hashes, source_hashes[held_out]), PairStatus.HELD_OUT_SOURCE)
    return Selection(table, statuses, pair_hashes, source_hashes, rules)


def _hash_pairs(table: PairTable, hash_source: Callable[[str], int]) -> tuple[np.ndarray, np.ndarray]:
    source_hashes, pair_hashes = array("Q"), array("Q")
    with Progress("Cleaning", len(table)) as progress:
        for batch in table.iter_batches():
            sources, targets = (batch[side].to_pylist() for side in SIDES)
            source_hashes.extend(map(hash_source, sources))
            pair_hashes.extend(xxh3_64_intdigest(f"{s}\n{t}".encode()) for s, t in zip(sources, targets, strict=True))
            progress.advance(len(batch))
    return np.asarray(source_hashes), np.asarray(pair_hashes)


def hash_sentence_v1(text: str) -> int:
    """The hash of version 0.3.0, which its runs need to resume. It ignores case, spacing and byte order marks."""
    return xxh3_64_intdigest("".join(text.replace("\ufeff", "").casefold().split()).encode())


def _find_duplicates(hashes: np.ndarray) -> np.ndarray:
    is_duplicate = np.ones(len(hashes), dtype=bool)
    is_duplicate[np.unique(hashes, return_index=True)[1]] = False
    return is_duplicate


def _find_length_ratio_outliers(
    source_bytes: np.ndarray, target_bytes: np.ndarray, is_usable: np.ndarray
) -> np.ndarray:
    """Mask of pairs whose ratio exceeds both `_MAX_LENGTH_RATIO` and `_MAX_DEVIATIONS`, relative to the median."""
    prior = np.zeros(_PRIOR_PAIR_COUNT)
    scale = np.exp(np.median(np.append(np.log(target_bytes[is_usable] / source_bytes[is_usable]), prior)) / 2)
    distances = np.abs(np.log((target_bytes / scale + _SMOOTHING_BYTES) / (source_bytes * scale + _SMOOTHING_BYTES)))
    deviation = 1.48 * np.median(np.append(distances[is_usable], prior))
    return distances > max(np.log(_MAX_LENGTH_RATIO), _MAX_DEVIATIONS * deviation)
