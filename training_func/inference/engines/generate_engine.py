"""Search with transformers' `generate`, for the devices and models that CTranslate2 does not serve."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList

from dragoman.training_func.inference.engines.base import (
    GenerationConstraints,
    GenerationRequest,
    Hypothesis,
    batch_by_length,
)
from dragoman.training_func.inference.options import GenerationOptions
from dragoman.training_func.models.devices import is_out_of_memory
from dragoman.utils.errors import UserError

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_CPU_BATCH_TOKENS = 4096  # source tokens times beams
_GPU_BATCH_TOKENS = 32768


def search_with_halving(
    search_batch: Callable[[list[GenerationRequest]], list[list[Hypothesis]]], requests: list[GenerationRequest]
) -> list[list[Hypothesis]]:
    """How much memory a batch needs depends on how long its outputs turn out, so halve one that does not fit."""
    try:
        return search_batch(requests)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        if len(requests) == 1:
            raise UserError(
                f"Out of memory in translating one sentence of {len(requests[0].source_ids):,} tokens. "
                "Lower --num_beams or --max_target_length, or give --device cpu."
            ) from error
    half = len(requests) // 2
    return search_with_halving(search_batch, requests[:half]) + search_with_halving(search_batch, requests[half:])


def _force_prefixes(prefixes: torch.Tensor, decoder_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """A logits processor like `forced_bos_token_id`, with a row of `prefixes` for each request."""
    if (position := decoder_ids.shape[1] - 1) >= prefixes.shape[1]:
        return scores
    forced_ids = prefixes[:, position, None].repeat_interleave(len(scores) // len(prefixes), 0)
    return torch.full_like(scores, -torch.inf).scatter_(1, forced_ids, 0)


class GenerateEngine:
    def __init__(self, model: "PreTrainedModel", constraints: GenerationConstraints) -> None:
        # A shallow copy shares the weights. It drops the mixed-precision `forward` that Accelerate puts on a model,
        # and settings such as a forced last token, which would hide that a translation was cut.
        self._model = copy.copy(model)
        vars(self._model).pop("forward", None)
        self._model.generation_config = GenerationConfig()
        # Beam search reads `vocab_size`, which is the source's where Marian has two vocabularies.
        if hasattr(model.config, "decoder_vocab_size"):
            self._model.config = copy.copy(model.config)
            self._model.config.vocab_size = len(model.get_output_embeddings().weight)
        self._padding = getattr(model.config, "pad_token_id", None) or 0
        self._batch_tokens = _CPU_BATCH_TOKENS if model.device.type == "cpu" else _GPU_BATCH_TOKENS
        self._batches_sampled = 0
        self.constraints = constraints
        self.name = f"transformers {str(model.dtype).removeprefix('torch.')} on {model.device.type}"

    def generate(
        self, requests: Sequence[GenerationRequest], options: GenerationOptions
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        search_batch = partial(self._search_batch, options=options)
        for batch in batch_by_length(requests, self._batch_tokens // max(options.num_beams, options.n_best)):
            with self._preserve_training_state(options):
                results = search_with_halving(search_batch, [requests[index] for index in batch])
            yield from zip(batch, results, strict=True)

    def close(self) -> None:
        if self._model.device.type == "cuda":
            torch.cuda.empty_cache()
        del self._model

    @contextmanager
    def _preserve_training_state(self, options: GenerationOptions) -> Iterator[None]:
        """Evaluate, then put back what training relies on. Layer drop draws random numbers even in eval mode."""
        device = self._model.device
        modes = [(module, module.training) for module in self._model.modules()]
        with (
            torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
            torch.autocast(device.type, enabled=False),
            torch.no_grad(),
        ):
            if options.temperature:
                self._batches_sampled += 1
                torch.manual_seed(hash((options.seed, self._batches_sampled)))
            try:
                self._model.eval()
                yield
            finally:
                for module, training in modes:
                    module.training = training

    def _search_batch(self, requests: list[GenerationRequest], options: GenerationOptions) -> list[list[Hypothesis]]:
        sources = [request.source_ids for request in requests]
        inputs = self._pad_rows(sources, self._padding)
        prefixes = torch.tensor([request.target_prefix for request in requests], device=inputs.device)
        rows = self._model.generate(
            input_ids=inputs,
            attention_mask=self._pad_rows([[1] * len(source) for source in sources], 0),
            generation_config=self._build_generation_config(options),
            logits_processor=LogitsProcessorList([partial(_force_prefixes, prefixes)] if prefixes.numel() else []),
        )[:, inputs.shape[1] if self.constraints.is_decoder_only else 1 :].tolist()
        results = []
        for request, hypothesis_rows in zip(requests, batched(rows, options.n_best), strict=True):
            outputs = [self._strip_padding(row) for row in hypothesis_rows]
            scores = [self._compute_score(request, ids, options) if options.needs_scores else None for ids in outputs]
            results.append(list(map(partial(self.constraints.build_hypothesis, request), outputs, scores)))
        return results

    def _build_generation_config(self, options: GenerationOptions) -> GenerationConfig:
        # Stopping once num_beams translations are finished is what CTranslate2 does.
        beams = {"length_penalty": options.length_penalty, "early_stopping": True} if options.num_beams > 1 else {}
        sampling = {"do_sample": True, "temperature": options.temperature, "top_k": 0} if options.temperature else {}
        return GenerationConfig(
            decoder_start_token_id=self.constraints.start,
            eos_token_id=self.constraints.ends,
            pad_token_id=self._padding,
            bad_words_ids=self.constraints.banned or None,
            max_new_tokens=self.constraints.get_output_limit(options),
            num_beams=options.num_beams,
            num_return_sequences=options.n_best,
            use_cache=True,
            **beams,
            **sampling,
        )

    def _strip_padding(self, row: list[int]) -> list[int]:
        return next((row[: index + 1] for index, id_ in enumerate(row) if id_ in self.constraints.ends), row)

    def _compute_score(self, request: GenerationRequest, output: list[int], options: GenerationOptions) -> float:
        """Score in a pass of its own: `generate` would keep the logits of every step of the whole batch."""
        source = request.source_ids
        inputs = {"input_ids": source, "decoder_input_ids": [self.constraints.start, *output[:-1]]}
        if self.constraints.is_decoder_only:
            inputs = {"input_ids": source + output[:-1]}
        logits = self._model(**{name: self._pad_rows([ids], 0) for name, ids in inputs.items()}).logits[
            0, -len(output) :
        ]
        chosen = logits.float().log_softmax(-1)[range(len(output)), output]
        return chosen[len(request.target_prefix) :].sum().item() / len(output) ** options.length_penalty

    def _pad_rows(self, rows: list[list[int]], padding: int) -> torch.Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        side = "left" if self.constraints.is_decoder_only else "right"  # A translation must follow its prompt at once.
        return pad_sequence(tensors, batch_first=True, padding_value=padding, padding_side=side).to(self._model.device)
