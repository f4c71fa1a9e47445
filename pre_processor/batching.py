"""Groups pairs into batches and optimizer steps.

The batches depend only on the seed and the epoch, so every rank computes the same ones without communication, and a
resumed run needs only its step number.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

# Batches of exactly one length would leak the sequence length to the model, and repeat in every epoch.
_LENGTH_JITTER = 0.1


class PairDataset(Protocol):
    @property
    def source_lengths(self) -> np.ndarray: ...

    @property
    def target_lengths(self) -> np.ndarray: ...

    def take(self, indices: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]: ...


class FullSequenceDataset:
    """Includes the prompt in the loss of a decoder-only model: every token but the first is a target."""

    def __init__(self, pairs: PairDataset) -> None:
        self._pairs = pairs
        self.source_lengths = np.ones_like(pairs.source_lengths)
        self.target_lengths = pairs.source_lengths + pairs.target_lengths - 1

    def take(self, indices: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        sequences = [np.concatenate(pair) for pair in zip(*self._pairs.take(indices), strict=True)]
        return [ids[:1] for ids in sequences], [ids[1:] for ids in sequences]


@dataclass(frozen=True)
class Update:
    """The batches of one optimizer step. The counts cover all processes."""

    batches: list[np.ndarray]
    tokens: int
    target_tokens: int


class UpdateLoader:
    """Batches of similar length, of `batch_size` pairs or else of about `batch_tokens` tokens."""

    def __init__(
        self,
        pairs: PairDataset,
        batch_size: int | None,
        batch_tokens: int | None,
        accumulation_steps: int = 1,
        seed: int = 0,
    ) -> None:
        self.pairs = pairs
        self.lengths = pairs.source_lengths.astype(np.int32) + pairs.target_lengths
        self._batch_size, self._accumulation_steps, self._seed = batch_size, accumulation_steps, seed
        if batch_size:
            self._batch_count = math.ceil(len(self.lengths) / batch_size)
        else:
            assert batch_tokens
            self._batch_count = min(len(self.lengths), math.ceil(int(self.lengths.sum()) / batch_tokens))
        self._cached_epoch: tuple[int, list[np.ndarray]] | None = None

    def __len__(self) -> int:
        """Updates in an epoch, the same for every epoch."""
        return math.ceil(self._batch_count / self._accumulation_steps)

    def iter_updates(self, epoch: int, start: int = 0) -> Iterator[Update]:
        if self._cached_epoch is None or self._cached_epoch[0] != epoch:
            self._cached_epoch = epoch, self._build_batches(epoch)
        epoch_batches = self._cached_epoch[1]
        for offset in range(start * self._accumulation_steps, len(epoch_batches), self._accumulation_steps):
            batches = epoch_batches[offset : offset + self._accumulation_steps]
            indices = np.concatenate(batches)
            yield Update(batches, int(self.lengths[indices].sum()), int(self.pairs.target_lengths[indices].sum()))

    def split_microbatches(self, update: Update, max_tokens: int, rank: int, process_count: int) -> list[np.ndarray]:
        """Split the shard of `rank` into microbatches of at most about `max_tokens`.

        Every rank gets the same number of microbatches, some possibly empty, so that collective calls match.
        """
        microbatches = []
        for batch in update.batches:
            count = math.ceil(min(len(batch), self.lengths[batch].sum() / max_tokens) / process_count)
            microbatches += np.array_split(batch[rank::process_count], count)
        return microbatches

    def find_largest_microbatch(self, max_tokens: int, process_count: int) -> np.ndarray:
        """The longest pairs, about as many as the largest microbatch can hold."""
        size = min(self._batch_size or len(self.lengths), len(self.lengths), max_tokens * process_count)
        longest = np.argpartition(-self.lengths, size - 1)[:size]
        longest = longest[np.argsort(-self.lengths[longest], kind="stable")]
        batch_tokens = int(self.lengths[longest].sum() if self._batch_size else self.lengths.sum() / self._batch_count)
        token_count = min(max_tokens, batch_tokens // process_count)
        return longest[: max(1, np.searchsorted(self.lengths[longest].cumsum(), token_count, side="right"))]

    def _build_batches(self, epoch: int) -> list[np.ndarray]:
        generator = np.random.default_rng([self._seed, epoch])
        order = generator.permutation(len(self.lengths))
        jittered_lengths = self.lengths[order] * generator.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, len(order))
        # A stable sort of 16-bit keys is a radix sort, linear in the corpus.
        order = order[np.argsort(jittered_lengths.clip(max=2**16 - 1).astype(np.uint16), kind="stable")]
        batches = np.split(order, self._find_split_indices(order))
        return [batches[index] for index in generator.permutation(len(batches))]

    def _find_split_indices(self, order: np.ndarray) -> np.ndarray:
        batch_numbers = np.arange(1, self._batch_count)
        if self._batch_size:
            return batch_numbers * self._batch_size
        cumulative_lengths = np.cumsum(self.lengths[order], dtype=np.int64)
        split_indices = np.searchsorted(
            cumulative_lengths, batch_numbers * (cumulative_lengths[-1] / self._batch_count), side="right"
        )
        # A pair longer than a batch would leave the next batch empty: keep one pair or more in each.
        surplus = np.maximum.accumulate(split_indices - batch_numbers).clip(0, len(order) - self._batch_count)
        return surplus + batch_numbers
