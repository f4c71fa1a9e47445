"""The interface of all engines. They work on token ids, and know nothing of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.inference.options import GenerationOptions

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class GenerationRequest(NamedTuple):
    source_ids: list[int]
    target_prefix: tuple[int, ...] = ()  # forced first tokens of an encoder-decoder's output, such as a language token


class Hypothesis(NamedTuple):
    ids: list[int]  # without the start token, the target prefix and the end token
    is_truncated: bool
    score: float | None  # log-probability / length ** length_penalty


@dataclass(frozen=True)
class GenerationConstraints:
    """A model's special token ids and limits, shared by all engines. Exports store the fields under these names."""

    start: int
    forced_first: int | None  # the language token of the model's own pair
    end: int
    banned: list[list[int]]
    positions: int | None  # the size of the position table, where there is one
    other_ends: list[int] = field(default_factory=list)
    is_decoder_only: bool = False
    shared_start: int = 0  # the length of the prefix that all of a decoder-only model's prompts have

    @classmethod
    def from_model(cls, model: "PreTrainedModel", pair_tokenizer: PairTokenizer) -> Self:
        settings, ids = model.generation_config, pair_tokenizer.ids["target"]
        positions = pair_tokenizer.family.get_positions_per_side(model.config)
        if pair_tokenizer.family.is_decoder_only:
            (end, *other_ends), shared = settings.eos_token_id, len(pair_tokenizer.settings.frames["source"][0])
            return cls(end, None, end, [], positions, other_ends, is_decoder_only=True, shared_start=shared)
        return cls(
            start=ids[pair_tokenizer.start_token] if pair_tokenizer.start_token else settings.decoder_start_token_id,
            forced_first=ids[pair_tokenizer.target_token] if pair_tokenizer.target_token else None,
            end=ids[pair_tokenizer.eos_token] if pair_tokenizer.eos_token else settings.eos_token_id,
            banned=settings.bad_words_ids or [],
            positions=positions,
        )

    @property
    def ends(self) -> list[int]:
        return [self.end, *self.other_ends]

    @property
    def default_target_prefix(self) -> tuple[int, ...]:
        return () if self.forced_first is None else (self.forced_first,)

    def get_output_limit(self, options: GenerationOptions) -> int:
        return min(options.max_length, self.positions - 1) if self.positions else options.max_length

    def build_hypothesis(self, request: GenerationRequest, output_ids: list[int], score: float | None) -> Hypothesis:
        has_ended = bool(output_ids) and output_ids[-1] in self.ends
        # The other end tokens stay, as one token may hold both a full stop and a line break.
        ids = output_ids[len(request.target_prefix) : -1 if output_ids[-1:] == [self.end] else None]
        return Hypothesis(ids, not has_ended, score)


class Engine(Protocol):
    name: str
    constraints: GenerationConstraints

    def generate(
        self, requests: Sequence[GenerationRequest], options: GenerationOptions
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        """Yield the index of each request with its `n_best` hypotheses, in any order."""

    def close(self) -> None: ...


def batch_by_length(
    requests: Sequence[GenerationRequest], max_tokens: int, may_pad: bool = True
) -> Iterator[list[int]]:
    """Yield indices in batches of at most `max_tokens` with padding, and with target prefixes of one length.

    The longest sources go first, so that workers end together.
    """
    lengths = [(len(request.target_prefix), len(request.source_ids)) for request in requests]
    order = sorted(range(len(requests)), key=lengths.__getitem__, reverse=True)
    for _, group in groupby(order, lambda index: lengths[index][0] if may_pad else lengths[index]):
        indices, start = list(group), 0
        while start < len(indices):
            size = max(1, max_tokens // max(1, lengths[indices[start]][1]))
            yield indices[start : start + size]
            start += size
