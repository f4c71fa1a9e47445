"""Scores how well each source matches its own target and the neighbouring ones, in one window of a corpus.

The score adds a term for the two lengths and a term for the words, from a lexicon that is learned in the window.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_OFFSET = 5
OFFSETS = np.arange(-MAX_OFFSET, MAX_OFFSET + 1)

_MAX_WORDS_PER_TEXT = 60
_STEM_LENGTH = 6
_PUNCTUATION = ".,;:!?¿¡\"'„“”‚‘’«»()[]…"
_UNSPACED_CHARACTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*"
_MAX_WORD_PAIRS = 1_000_000
_MIN_COOCCURRENCES = 3
_MIN_DICE = 0.2


class AlignmentScores(NamedTuple):
    scores: np.ndarray  # (offsets, rows): the source of a row against the target at row + offset, roughly in nats
    expected_scores: np.ndarray  # (rows,): the score that a true translation of the source should have


class _WordOccurrences(NamedTuple):
    """Each distinct word of each row, ordered by row."""

    rows: np.ndarray
    ids: np.ndarray


def score_alignments(sources: pa.Array, targets: pa.Array) -> AlignmentScores:
    length_scores = _score_lengths(sources, targets)
    word_scores, expected_scores = _score_words(sources, targets)
    return AlignmentScores(length_scores + word_scores, expected_scores + np.median(length_scores[MAX_OFFSET]))


def _score_lengths(sources: pa.Array, targets: pa.Array) -> np.ndarray:
    # Square roots, because the variance of a translation's length grows with the length.
    source, target = (np.sqrt(pc.binary_length(texts).to_numpy() + 1, dtype=np.float32) for texts in (sources, targets))
    target *= np.median(source) / np.median(target)
    errors = np.abs(np.stack([np.roll(target, -offset) for offset in OFFSETS]) - source)
    # The best offset sets the scale, since most of the window may be shifted.
    scale = max(0.25, 1.48 * float(np.median(errors, axis=1).min()))
    return -2.5 * np.log1p((errors / scale) ** 2 / 4)  # Student's t


def _score_words(sources: pa.Array, targets: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    row_count = len(sources)
    source, target, vocabulary_size = _split_words(sources, targets)
    translations = _learn_translations(source, target, row_count, vocabulary_size)[source.ids]
    frequencies = np.bincount(target.ids, minlength=vocabulary_size) / row_count
    is_known = frequencies[translations] > 0
    rows, ids, translations = source.rows[is_known], source.ids[is_known], translations[is_known]
    # A word that many targets contain is weak evidence.
    weights = np.minimum(-0.6 * np.log(frequencies[translations]), 2.5)
    matches = _match_neighbours(_WordOccurrences(rows, translations), target, row_count)
    scores = np.stack([np.bincount(rows[is_match], weights[is_match], minlength=row_count) for is_match in matches])
    # Leave-one-out, so that a row's own target does not affect what is expected of it.
    own_matches = matches[MAX_OFFSET]
    match_rates = (np.bincount(ids, own_matches)[ids] - own_matches + 0.5) / np.bincount(ids)[ids]
    expected_scores = np.bincount(rows, weights * match_rates, minlength=row_count)
    return scores.astype(np.float32), expected_scores


def _match_neighbours(queries: _WordOccurrences, target: _WordOccurrences, row_count: int) -> np.ndarray:
    """(offsets, queries): whether the target at the query's row + offset contains the query's word."""
    stride = row_count + MAX_OFFSET
    keys = np.sort(target.ids * stride + target.rows)
    query_keys = queries.ids * stride + queries.rows
    active_indices = np.argsort(query_keys)  # sorted queries are searched several times faster
    indices = np.searchsorted(keys, query_keys[active_indices] - MAX_OFFSET)
    matches = np.zeros((len(OFFSETS), len(query_keys)), dtype=bool)
    keys = np.append(keys, np.iinfo(np.int64).max // 2)
    while len(active_indices):
        offsets = keys[indices] - query_keys[active_indices]
        is_near = offsets <= MAX_OFFSET
        active_indices, indices = active_indices[is_near], indices[is_near] + 1
        matches[offsets[is_near] + MAX_OFFSET, active_indices] = True
    return matches


def _split_words(sources: pa.Array, targets: pa.Array) -> tuple[_WordOccurrences, _WordOccurrences, int]:
    splits = [_split_texts(texts) for texts in (sources, targets)]
    words = pa.chunked_array([split.flatten() for split in splits]).dictionary_encode()
    stems = pc.utf8_trim(pc.utf8_lower(words.chunks[-1].dictionary), _PUNCTUATION)
    stems = pc.utf8_slice_codeunits(pc.replace_substring_regex(stems, "[_~&]", ""), 0, _STEM_LENGTH).dictionary_encode()
    vocabulary_size, stem_ids = len(stems.dictionary), stems.indices.to_numpy()
    sides = []
    for split, chunk in zip(splits, words.chunks, strict=True):
        keys = np.sort(pc.list_parent_indices(split).to_numpy() << 32 | stem_ids[chunk.indices.to_numpy()])
        keys = keys[np.diff(keys, prepend=-1) > 0]
        sides.append(_WordOccurrences(keys >> 32, keys & 0xFFFFFFFF))
    return sides[0], sides[1], vocabulary_size


def _split_texts(texts: pa.Array) -> pa.ListArray:
    """In scripts without spaces, each character counts as a word."""
    if pc.any(pc.match_substring_regex(texts[::50], _UNSPACED_CHARACTER)).as_py():
        texts = pc.replace_substring_regex(pc.utf8_slice_codeunits(texts, 0, 300), _UNSPACED_CHARACTER, r" \0 ")
    return pc.ascii_split_whitespace(texts, max_splits=_MAX_WORDS_PER_TEXT)


def _learn_translations(
    source: _WordOccurrences, target: _WordOccurrences, row_count: int, vocabulary_size: int
) -> np.ndarray:
    """For each word, the target word with the highest Dice coefficient. Names and numbers map to themselves."""
    target_sizes = np.bincount(target.rows, minlength=row_count)
    step = int(target_sizes[source.rows].sum()) // _MAX_WORD_PAIRS + 1
    is_sampled = np.arange(row_count) % step == 0
    rows, ids = (values[is_sampled[source.rows]] for values in source)
    repeats = target_sizes[rows]
    # For each sampled source word, the indices of all target words of its row.
    indices = np.repeat(np.cumsum(target_sizes)[rows] - np.cumsum(repeats), repeats)
    indices += np.arange(len(indices))
    keys = target.ids[indices]
    del indices
    keys += np.repeat(ids * vocabulary_size, repeats)
    keys.sort()
    # In sorted keys, a key that occurs n times equals the one 2 further on n - 2 times.
    lag = _MIN_COOCCURRENCES - 1
    keys, counts = np.unique(keys[lag:][keys[lag:] == keys[:-lag]], return_counts=True)
    words, candidates = np.divmod(keys, vocabulary_size)
    word_counts = np.bincount(ids, minlength=vocabulary_size)
    candidate_counts = np.bincount(target.ids[is_sampled[target.rows]], minlength=vocabulary_size)
    dice = 2 * (counts + lag) / (word_counts[words] + candidate_counts[candidates])
    order = np.flatnonzero(dice >= _MIN_DICE)
    order = order[np.argsort(-dice[order], kind="stable")]
    known_words, best_indices = np.unique(words[order], return_index=True)
    translations = np.arange(vocabulary_size)
    translations[known_words] = candidates[order[best_indices]]
    return translations
