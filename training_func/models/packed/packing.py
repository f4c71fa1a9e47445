"""Batches as rows packed end to end, with the indices that attention needs to find each sentence."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dragoman.training_func.models.loss import IGNORE_INDEX, build_causal_sequences

# `ids` and `positions` have an entry for each row, and `max_length` is an int. The rest depends on the kernels.
Side = dict[str, Any]
Packer = Callable[[Sequence[np.ndarray]], Side]

# oneDNN compiles and keeps a kernel for each new shape, so sizes are rounded up to make them few.
ROW_MULTIPLE = 32
_LENGTH_MULTIPLE = 4
_MIN_BUCKET_STEP = 256
_BUCKETS_PER_OCTAVE = 8


def pack_side(sentences: Sequence[np.ndarray]) -> Side:
    """For attention on a padded grid. `cells` has an entry a row; `rows` is the grid [sentences, length]."""
    lengths = np.array([len(sentence) for sentence in sentences])
    count = int(lengths.sum())
    longest = int(lengths.max()) + int(lengths.min() == lengths.max())
    is_token = np.arange(round_up(longest, _LENGTH_MULTIPLE)) < lengths[:, None]
    cells = np.full(round_up(count + 1, ROW_MULTIPLE), is_token.argmin())
    cells[:count] = np.flatnonzero(is_token)
    rows = np.full(is_token.shape, len(cells) - 1)
    rows[is_token] = np.arange(count)
    ids, positions = np.zeros((2, len(cells)), dtype=np.int64)
    ids[:count] = np.concatenate(sentences)
    positions[:count] = cells[:count] % is_token.shape[1]
    return {"ids": ids, "positions": positions, "cells": cells, "rows": rows, "max_length": is_token.shape[1]}


def pack_varlen(sentences: Sequence[np.ndarray]) -> Side:
    """For variable-length attention. All shapes follow from the bucket of the token count.

    `sentences` is each row's sentence index, and `offsets` each sentence's first row. The padding rows belong to one
    further sentence of length 0.
    """
    lengths = np.fromiter(map(len, sentences), np.int32, len(sentences))
    count = int(lengths.sum())
    row_count = get_bucket_size(count + 1)
    offsets = np.full(row_count + ROW_MULTIPLE, count, dtype=np.int32)
    offsets[: len(lengths)] = lengths.cumsum() - lengths
    ids, positions, indices = np.zeros((3, row_count), dtype=np.int32)
    ids[:count] = np.concatenate(sentences)
    indices[:count], indices[count:] = np.arange(len(lengths)).repeat(lengths), len(lengths)
    positions[:count] = np.arange(count) - offsets[indices[:count]]
    max_length = int(lengths.max())
    return {"ids": ids, "positions": positions, "sentences": indices, "offsets": offsets, "max_length": max_length}


def get_bucket_size(row_count: int) -> int:
    """Round up to one of a few sizes, each of which needs its own CUDA graph."""
    return round_up(row_count, max(_MIN_BUCKET_STEP, 2 ** (row_count.bit_length() - 1) // _BUCKETS_PER_OCTAVE))


def pack_pairs(
    sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], start: int | None, pack: Packer
) -> dict[str, Any]:
    """The decoder reads each target after `start`, or after the target's own last token where that is None."""
    target = pack(targets)
    ends = np.cumsum([len(each) for each in targets])
    labels = target["ids"]
    target["ids"] = np.roll(labels, 1)
    target["ids"][np.r_[0, ends[:-1]]] = labels[ends - 1] if start is None else start
    labels[ends[-1] :] = IGNORE_INDEX
    return {"source": pack(sources), "target": target, "labels": labels}


def pack_continuations(
    sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], pack: Packer, round_row_count: Callable[[int], int]
) -> dict[str, Any]:
    """For a decoder alone. `scored` picks the rows that predict a target token, so the head skips the prompts."""
    sequences, labels = build_causal_sequences(sources, targets)
    packed = pack([ids[:-1] for ids in sequences])
    following, dtype = np.concatenate([ids[1:] for ids in labels]), packed["ids"].dtype
    scored = np.flatnonzero(following != IGNORE_INDEX)
    padding = 0, round_row_count(len(scored)) - len(scored)
    return {
        "target": packed,
        "scored": np.pad(scored, padding, constant_values=len(packed["ids"]) - 1).astype(dtype),
        "labels": np.pad(following[scored], padding, constant_values=IGNORE_INDEX).astype(dtype),
    }


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
