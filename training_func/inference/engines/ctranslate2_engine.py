"""Search with CTranslate2 on the CPU. Nothing here imports torch."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2

from dragoman.training_func.inference.engines.base import (
    GenerationConstraints,
    GenerationRequest,
    Hypothesis,
    batch_by_length,
)
from dragoman.training_func.inference.options import GenerationOptions
from dragoman.utils.host import prefer_avx512, release_freed_memory

CONSTRAINTS_KEY = "dragoman_rules"  # in the directory's config.json


def read_vocabularies(directory: Path) -> tuple[list[str], list[str]]:
    """A converted model's source and target tokens, by id."""
    for shared in filter(Path.exists, (directory / "shared_vocabulary.json", directory / "vocabulary.json")):
        tokens = json.loads(shared.read_bytes())
        return tokens, tokens
    source, target = (json.loads((directory / f"{side}_vocabulary.json").read_bytes()) for side in ("source", "target"))
    return source, target


def read_constraints(directory: Path) -> GenerationConstraints:
    return GenerationConstraints(**json.loads((directory / "config.json").read_bytes())[CONSTRAINTS_KEY])


def build_search_options(
    constraints: GenerationConstraints, target_tokens: list[str], options: GenerationOptions
) -> dict[str, Any]:
    """The arguments of `translate_batch` or `generate_batch` that make it search as `generate` does."""
    arguments: dict[str, Any] = {"beam_size": options.num_beams, "length_penalty": options.length_penalty}
    limit = constraints.get_output_limit(options)
    if constraints.is_decoder_only:
        return arguments | {"max_length": limit, "end_token": constraints.ends, "include_prompt_in_result": False}
    arguments |= {"max_decoding_length": limit, "max_input_length": 0, "min_decoding_length": 0}
    if constraints.banned:
        arguments["suppress_sequences"] = [[target_tokens[id_] for id_ in sequence] for sequence in constraints.banned]
    return arguments


def _start_workers(directory: Path, count: int, threads_each: int = 1) -> Any:
    # CTranslate2 sets this thread's OpenMP team to a worker's, and torch, which shares it, would train on one core.
    torch = sys.modules.get("torch")
    torch_threads = torch and torch.get_num_threads()
    kind = ctranslate2.Generator if read_constraints(directory).is_decoder_only else ctranslate2.Translator
    workers = kind(str(directory), inter_threads=count, intra_threads=threads_each)
    if torch:
        torch.set_num_threads(torch_threads)
    return workers


class CTranslate2Engine:
    def __init__(self, directory: Path, threads: int, batch_tokens: int) -> None:
        """`batch_tokens` counts the source tokens of one worker's greedy batch."""
        prefer_avx512()
        self._workers = _start_workers(directory, threads)
        self.constraints = read_constraints(directory)
        self._directory, self._threads, self._batch_tokens = directory, threads, batch_tokens
        self._source_tokens, self._target_tokens = read_vocabularies(directory)
        self._target_ids = {token: id_ for id_, token in enumerate(self._target_tokens)}
        self._seed: int | None = None
        self.name = f"CTranslate2 {self._workers.compute_type.split('_')[0]}"

    def generate(
        self, requests: Sequence[GenerationRequest], options: GenerationOptions
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        if options.temperature and options.seed != self._seed:
            self._restart_for_sampling(options.seed)
        # Memory grows with the hypotheses in a batch, so past 16 a sentence the batch shrinks in proportion.
        hypothesis_count = max(options.num_beams, options.n_best)
        batch_tokens = self._batch_tokens // max(hypothesis_count**0.5, hypothesis_count / 4)
        # A few sentences are still shared among all workers.
        tokens = min(batch_tokens, max(256, sum(len(it.source_ids) for it in requests) // self._threads))
        pending: list[tuple[list[int], list[Any]]] = []
        # A decoder alone would take the rest of a longer prompt token by token, as a part of its output.
        for batch in batch_by_length(requests, int(tokens), may_pad=not self.constraints.is_decoder_only):
            # This waits while the workers' queue is full, so an interrupt leaves little work behind.
            pending.append((batch, self._submit_batch([requests[index] for index in batch], options)))
            while pending and pending[0][1][-1].done():
                yield from self._collect_results(requests, *pending.pop(0))
        for batch, results in pending:
            yield from self._collect_results(requests, batch, results)

    def close(self) -> None:
        del self._workers  # which ends their threads, and frees their buffers with the weights
        release_freed_memory()

    def _restart_for_sampling(self, seed: int) -> None:
        """A worker reads the seed once, and several would take batches in no fixed order. So start a single new one."""
        self.close()
        ctranslate2.set_random_seed(seed)
        self._seed = seed
        self._workers = _start_workers(self._directory, 1, self._threads)

    def _submit_batch(self, requests: list[GenerationRequest], options: GenerationOptions) -> list[Any]:
        sources, shared = [request.source_ids for request in requests], self.constraints.shared_start
        if self.constraints.is_decoder_only:
            start = [self._source_tokens[id_] for id_ in sources[0][:shared]]  # read once, and kept
            search = partial(self._workers.generate_batch, static_prompt=start or None)
        else:
            prefixes = [[self._target_tokens[id_] for id_ in request.target_prefix] for request in requests]
            search = partial(self._workers.translate_batch, target_prefix=prefixes if prefixes[0] else None)
        return search(
            [[self._source_tokens[id_] for id_ in source[shared:]] for source in sources],
            num_hypotheses=options.n_best,
            sampling_topk=0 if options.temperature else 1,
            sampling_temperature=options.temperature or 1,
            return_scores=options.needs_scores,
            return_end_token=True,
            asynchronous=True,
            **build_search_options(self.constraints, self._target_tokens, options),
        )

    def _collect_results(
        self, requests: Sequence[GenerationRequest], batch: list[int], futures: list[Any]
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        for index, future in zip(batch, futures, strict=True):
            result, build_hypothesis = future.result(), partial(self.constraints.build_hypothesis, requests[index])
            sequences = result.sequences if self.constraints.is_decoder_only else result.hypotheses
            outputs = ([self._target_ids[token] for token in tokens] for tokens in sequences)
            yield index, list(map(build_hypothesis, outputs, result.scores or [None] * len(sequences)))
