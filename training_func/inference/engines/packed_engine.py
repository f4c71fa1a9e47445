"""Search on a CUDA device with the fast path's kernels, in large batches and half precision."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from dragoman.training_func.inference.engines.base import (
    GenerationConstraints,
    GenerationRequest,
    Hypothesis,
    batch_by_length,
)
from dragoman.training_func.inference.engines.beam_search import run_beam_search
from dragoman.training_func.inference.engines.generate_engine import GenerateEngine, search_with_halving
from dragoman.training_func.inference.engines.incremental_decoder import IncrementalDecoder
from dragoman.training_func.inference.options import GenerationOptions
from dragoman.training_func.models.packed.cuda.kernels import TritonKernels
from dragoman.training_func.models.packed.layout import get_layer_stacks

# Of the total and not the free memory, so that batches, and with them the rounding, are the same on each run.
_CACHE_MEMORY_SHARE = 1 / 16
_MAX_BATCH_TOKENS = 2**20
_MAX_SOURCE_TOKENS = 2**17  # keeps the encoder's element indices within int32


class PackedEngine:
    def __init__(self, model: Any, constraints: GenerationConstraints, dtype: torch.dtype) -> None:
        self._model, self.constraints = model, constraints
        self._kernels = TritonKernels(dtype, model.device)
        self._sampler = GenerateEngine(model, constraints)
        self._batch_tokens = _MAX_BATCH_TOKENS
        if model.device.type == "cuda":
            layers: list[Any] = [block.self_attention.output for block in get_layer_stacks(model)[1].blocks]
            # Keys and values, of the source and of the target.
            token_bytes = 4 * sum(layer.in_features for layer in layers) * dtype.itemsize
            memory = torch.cuda.get_device_properties(model.device).total_memory
            self._batch_tokens = min(self._batch_tokens, int(memory * _CACHE_MEMORY_SHARE / token_bytes))
        self.name = f"Triton {str(dtype).removeprefix('torch.')} on {model.device.type}"

    def generate(
        self, requests: Sequence[GenerationRequest], options: GenerationOptions
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        if options.temperature:
            yield from self._sampler.generate(requests, options)
            return
        search_batch = partial(self._search_batch, options=options)
        for batch in batch_by_length(requests, min(self._batch_tokens // options.num_beams, _MAX_SOURCE_TOKENS)):
            yield from zip(batch, search_with_halving(search_batch, [requests[index] for index in batch]), strict=True)

    def close(self) -> None:
        del self._model, self._kernels
        self._sampler.close()

    @torch.no_grad()
    def _search_batch(self, requests: list[GenerationRequest], options: GenerationOptions) -> list[list[Hypothesis]]:
        device, banned_ids = self._model.device, [token_id for (token_id,) in self.constraints.banned]
        try:
            # Triton launches on the current device.
            with torch.autocast(device.type, enabled=False), torch.cuda.device_of(self._kernels.dropout_scale):
                sources, max_length = [it.source_ids for it in requests], self.constraints.get_output_limit(options)
                decoder = IncrementalDecoder(self._model, self._kernels, sources, max_length, banned_ids)
                return run_beam_search(decoder.decode_step, requests, self.constraints, options)
        except FloatingPointError:
            self._kernels = TritonKernels(torch.bfloat16, device)  # which has the range of fp32
        return self._search_batch(requests, options)
