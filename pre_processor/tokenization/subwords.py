"""Learns BPE merges, starting from the tokenizer's existing segmentation of each word."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

Merge = tuple[str, str]


@dataclass(frozen=True)
class Subwords:
    merges: list[Merge]  # in the order learned
    piece_counts: Counter[str]  # after all merges are applied


def learn_subwords(
    words: Sequence[tuple[list[str], int]], is_allowed: Callable[[str], bool], min_count: int, max_merges: int
) -> Subwords:
    """`words` are pieces with the word's count. Only pieces that `is_allowed` accepts are made."""
    splits, counts = [pieces for pieces, _ in words], [count for _, count in words]
    pair_counts: Counter[Merge] = Counter()
    word_indices_by_pair: defaultdict[Merge, set[int]] = defaultdict(set)
    queue: list[tuple[int, Merge]] = []

    def update_pair_counts(index: int, sign: int) -> list[Merge]:
        pairs = list(pairwise(splits[index]))
        for pair in pairs:
            pair_counts[pair] += sign * counts[index]
            word_indices_by_pair[pair].add(index)
        return pairs

    def enqueue_pairs(pairs: set[Merge]) -> None:
        for pair in pairs:
            if pair_counts[pair] >= min_count and is_allowed("".join(pair)):
                heapq.heappush(queue, (-pair_counts[pair], pair))

    enqueue_pairs({pair for index in range(len(splits)) for pair in update_pair_counts(index, 1)})
    merges: list[Merge] = []
    while queue and len(merges) < max_merges:
        negated_count, best_pair = heapq.heappop(queue)
        if -negated_count != pair_counts[best_pair]:  # stale: a later entry has the current count
            continue
        merges.append(best_pair)
        changed_pairs: set[Merge] = set()
        for index in list(word_indices_by_pair[best_pair]):
            changed_pairs.update(update_pair_counts(index, -1))
            splits[index] = _apply_merge(splits[index], best_pair)
            changed_pairs.update(update_pair_counts(index, 1))
        enqueue_pairs(changed_pairs)
    piece_counts: Counter[str] = Counter()
    for pieces, count in zip(splits, counts, strict=True):
        for piece in pieces:
            piece_counts[piece] += count
    return Subwords(merges, piece_counts)


def _apply_merge(pieces: list[str], pair: Merge) -> list[str]:
    result: list[str] = []
    for piece in pieces:
        if result and (result[-1], piece) == pair:
            result[-1] += piece
        else:
            result.append(piece)
    return result
