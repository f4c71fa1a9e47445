"""Samples the validation sources of a run that has no validation set."""

import numpy as np
from xxhash import xxh3_64_intdigest

from dragoman.pre_processor.corpus.near_duplicates import match_hashes
from dragoman.pre_processor.corpus.source_history import SourceHistory

HELD_OUT_PERCENT = 5
MAX_HELD_OUT = 1000
# Where few sources are new to the model, a smaller hold-out than this could not select the best model.
_MIN_REDUCED_SIZE = 20
# Not --seed: runs that differ only in their seed must be comparable, and must not train on each other's hold-out.
_RANK_SEED = 42


def sample_hold_out(
    source_hashes: np.ndarray, history: SourceHistory, languages: tuple[str, str], legacy_seed: int | None
) -> np.ndarray:
    """Indices of the first pairs of some distinct sources. Empty if too few sources are eligible.

    Sources that `history` trained on are never chosen, and those that it validated on are chosen first.
    """
    distinct_hashes, first_indices = np.unique(source_hashes, return_index=True)
    if len(distinct_hashes) < 2:
        return first_indices[:0]
    order = np.argsort(_compute_ranks(distinct_hashes, _RANK_SEED if legacy_seed is None else legacy_seed))
    is_trained, is_validated, is_unverified = (
        match_hashes(distinct_hashes, history.get_hashes(role, languages))[order]
        for role in ("trained", "validated", "unverified")
    )
    reused, unseen = order[is_validated & ~is_trained], order[~is_validated & ~is_trained]
    # Only the usual fraction of the unseen sources, so that pairs added to a corpus are trained on.
    unseen_count = _compute_hold_out_size(len(unseen), minimum=0 if len(reused) else 1)
    if is_unverified.sum() > len(history.get_hashes("unverified", languages)) / 2:
        unseen_count = 0  # This is the corpus of a run that may have trained on any other of its sources.
    size = _compute_hold_out_size(len(distinct_hashes), minimum=1)
    selected = np.concatenate([reused, unseen[:unseen_count]])[:size]
    return first_indices[selected] if len(selected) >= min(size // 10, _MIN_REDUCED_SIZE) else first_indices[:0]


def _compute_hold_out_size(source_count: int, minimum: int) -> int:
    return min(MAX_HELD_OUT, max(minimum, source_count * HELD_OUT_PERCENT // 100))


def _compute_ranks(hashes: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64's finalizer. A rank depends on the source alone, so the hold-out is stable under edits."""
    ranks = hashes ^ np.uint64(xxh3_64_intdigest(b"", seed))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        ranks = (ranks ^ (ranks >> np.uint64(shift))) * np.uint64(factor)
    return ranks
