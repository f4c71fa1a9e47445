"""Tokenizes a corpus to the ids that `PairTokenizer` gives, but runs the tokenizer only once for each distinct word.

A word's ids are sliced from a probe text in which it is adjacent to an anchor word. A line is tokenized whole if one of
its words changes the anchor's ids, or could interact with a neighbour in another way.
"""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer

Encode = Callable[[Sequence[str]], list[list[int]]]

_IDS = pa.list_(pa.int32())
_ANCHOR = "a"
_MIN_LINES = 10_000  # below this, too few words repeat
_MAX_CACHED_WORDS = 400_000
_MAX_TEXTS_PER_CALL = 2048  # the tokenizer's results take far more memory than the ids
# Longer words are clauses of a script without spaces, and do not repeat.
_MAX_MEAN_WORD_BYTES = 30
# A normalizer may merge these characters with an adjacent space.
_UNSAFE_WORD = r"^$|^[\pZ\pC\pM▁\x{fffd}]|[\pZ\pC▁\x{fffd}]$"
_TOKEN_ACROSS_WORDS = re.compile(r"[^\s▁ĠĊĉč][ ▁Ġ]")


def build_corpus_encoder(
    pair_tokenizer: PairTokenizer, side: str, line_count: int
) -> Callable[[pa.Array], pa.ListArray]:
    """A function from texts to their ids, for one side of a corpus of `line_count` lines."""
    encode = pair_tokenizer.encode_sources if side == "source" else pair_tokenizer.encode_targets
    # SentencePiece scores a whole line at once, so rounding can break ties differently for a word alone.
    is_separable = "tokenizer.json" in pair_tokenizer.files
    if line_count < _MIN_LINES or not is_separable or any(map(_TOKEN_ACROSS_WORDS.search, pair_tokenizer.ids[side])):
        return lambda texts: _encode_texts(encode, texts.to_pylist())
    return _WordEncoder(encode).encode_lines


class _WordEncoder:
    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        one_word, two_words = encode([_ANCHOR, f"{_ANCHOR} {_ANCHOR}"])
        head = [left for left, _ in takewhile(lambda ids: ids[0] == ids[1], zip(one_word, two_words, strict=False))]
        before, after = (f"{_ANCHOR} ", head), (f" {_ANCHOR}", two_words[len(head) :])
        # The ids of a line's first and last word include the prefix, the suffix and the special tokens.
        self._first, self._inner, self._last = (
            _WordCache(encode, *context) for context in ((("", []), after), (before, after), (before, ("", [])))
        )

    def encode_lines(self, texts: pa.Array) -> pa.ListArray:
        split = pc.split_pattern(texts, " ")
        word_counts, byte_counts = pc.list_value_length(split).to_numpy(), pc.binary_length(texts).to_numpy()
        rows = np.flatnonzero((word_counts > 1) & (byte_counts <= _MAX_MEAN_WORD_BYTES * word_counts))
        ids, is_valid = self._join_words(split if len(rows) == len(texts) else split.take(rows))
        indices = np.full(len(texts), -1)
        indices[rows[is_valid]] = np.flatnonzero(is_valid)
        remaining_rows = np.flatnonzero(indices < 0)
        indices[remaining_rows] = len(ids) + np.arange(len(remaining_rows))
        remaining_ids = _encode_texts(self._encode, texts.take(remaining_rows).to_pylist())
        return pa.concat_arrays([ids, remaining_ids]).take(indices)

    def _join_words(self, lines: pa.ListArray) -> tuple[pa.ListArray, np.ndarray]:
        """The ids of lines of two or more words, and whether all words of each line could be encoded alone."""
        offsets, words = lines.offsets.to_numpy(), lines.flatten().dictionary_encode()
        word_indices = words.indices.to_numpy()
        is_inner = np.ones(len(words), dtype=bool)
        is_inner[offsets[:-1]] = is_inner[offsets[1:] - 1] = False
        entries: list[pa.ListArray] = []
        entry_indices = np.empty(len(words), dtype=np.int32)
        for cache, positions in (self._first, offsets[:-1]), (self._inner, is_inner), (self._last, offsets[1:] - 1):
            used_indices = word_indices[positions]
            is_used = np.bincount(used_indices, minlength=len(words.dictionary)) > 0
            entry_indices[positions] = (np.cumsum(is_used) - 1 + sum(map(len, entries)))[used_indices]
            entries.append(cache.get_word_ids(words.dictionary.filter(is_used)))
        word_ids = pa.concat_arrays(entries).take(entry_indices)
        id_offsets = word_ids.offsets.to_numpy()
        is_valid = np.logical_and.reduceat(np.diff(id_offsets) > 0, offsets[:-1])
        return pa.ListArray.from_arrays(id_offsets[offsets], word_ids.values), is_valid


class _WordCache:
    """The ids of words between two contexts, each a text and its ids. A word that depends on them has no ids."""

    def __init__(self, encode: Encode, before: tuple[str, list[int]], after: tuple[str, list[int]]) -> None:
        self._encode, self._before, self._after = encode, before, after
        self._words, self._ids = pa.array([], pa.large_string()), pa.array([], _IDS)

    def get_word_ids(self, distinct_words: pa.Array) -> pa.ListArray:
        indices = pc.index_in(distinct_words, self._words).fill_null(-1).to_numpy().copy()
        is_new = indices < 0
        indices[is_new] = len(self._words) + np.arange(is_new.sum())
        new_words = distinct_words.filter(is_new)
        ids = pa.concat_arrays([self._ids, _encode_texts(self._encode_words, new_words.to_pylist())])
        # Frequent words occur early, so the first ones are the ones to keep.
        if len(self._words) < _MAX_CACHED_WORDS:
            self._words, self._ids = pa.concat_arrays([self._words, new_words]), ids
        return ids.take(indices)

    def _encode_words(self, words: Sequence[str]) -> list[list[int]]:
        (text_before, head), (text_after, tail) = self._before, self._after
        is_unsafe = pc.match_substring_regex(pa.array(words, pa.string()), _UNSAFE_WORD).to_pylist()
        word_ids = []
        for ids, is_skipped in zip(
            self._encode([text_before + word + text_after for word in words]), is_unsafe, strict=True
        ):
            end = len(ids) - len(tail)
            word_ids.append(
                ids[len(head) : end] if not is_skipped and ids[: len(head)] == head and ids[end:] == tail else []
            )
        return word_ids


def _encode_texts(encode: Encode, texts: Sequence[str]) -> pa.ListArray:
    chunks = (texts[start : start + _MAX_TEXTS_PER_CALL] for start in range(0, len(texts), _MAX_TEXTS_PER_CALL))
    return pa.chunked_array([pa.array(encode(chunk), _IDS) for chunk in chunks], _IDS).combine_chunks()
