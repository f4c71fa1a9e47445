"""The fast path's forward pass one token at a time, with a key-value cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dragoman.training_func.models.loss import send_batch
from dragoman.training_func.models.packed.cuda.cached_attention import attend_to_cache
from dragoman.training_func.models.packed.cuda.kernels import TritonKernels
from dragoman.training_func.models.packed.cuda.linear import multiply_to_fp32
from dragoman.training_func.models.packed.layout import Attention
from dragoman.training_func.models.packed.packed_model import PackedModel

_CHUNK_LOGITS = 2**27
_CACHE_GROWTH = 1.5


class IncrementalDecoder:
    """For one batch of an encoder-decoder model. Each step appends to the cache, so it holds no padding."""

    def __init__(
        self, model: Any, kernels: TritonKernels, sources: Sequence[list[int]], max_length: int, banned_ids: list[int]
    ) -> None:
        self._model, self._kernels, self._device = model, kernels, model.device
        self._packed = packed = PackedModel(model, kernels)
        self._max_length, self._banned_ids = max_length, torch.tensor(banned_ids, device=self._device).long()
        self._bias = kernels.build_relative_bias(packed.decoder)
        assert packed.encoder
        source = send_batch(kernels.pack(sources), self._device)
        memory = packed.encode(packed.encoder.tokens.weight.index_select(0, source["ids"]), source)
        # Caches are [rows, keys and values], by the layer's output projection.
        self._caches: dict[Any, Tensor] = {}
        for block in packed.decoder.blocks:
            assert block.cross_attention
            cache = self._caches[block.cross_attention.output] = kernels.project(
                memory, block.cross_attention.inputs[1:]
            )
            self._caches[block.self_attention.output] = torch.empty_like(cache)
        self._used_rows = 0
        # For each hypothesis, its rows in the caches of the source and of the target.
        starts, ends = source["offsets"][: len(sources), None], source["offsets"][1 : len(sources) + 1, None]
        rows = starts + torch.arange(source["max_length"], dtype=torch.int32, device=self._device)
        self._source_rows, self._target_rows = rows.masked_fill_(rows >= ends, -1), rows[:, :0]

    def decode_step(self, parents: np.ndarray, tokens: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """See `DecodeStep`."""
        start, position = self._used_rows, self._target_rows.shape[1]
        self._used_rows += len(tokens)
        columns = parents, tokens, np.full_like(tokens, position), np.arange(start, self._used_rows)
        indices, ids, positions, new_rows = send_batch(np.stack(columns, dtype=np.int32), self._device)
        self._source_rows = self._source_rows.index_select(0, indices)
        self._target_rows = torch.cat([self._target_rows.index_select(0, indices), new_rows[:, None]], 1)
        embedded = self._packed.decoder.tokens.weight.index_select(0, ids)
        side = {"positions": positions, "max_length": self._max_length}
        return self._find_top_tokens(self._packed.run_decoder(embedded, side, self._self_attend, self._cross_attend), k)

    def _self_attend(self, attention: Attention, hidden: Tensor) -> Tensor:
        projected, cache = self._kernels.project(hidden, attention.inputs), self._caches[attention.output]
        size, start = projected.shape[1] // 3, self._used_rows - len(hidden)
        if len(cache) < self._used_rows:
            grown = cache.new_empty(int(self._used_rows * _CACHE_GROWTH), cache.shape[1])
            grown[:start] = cache[:start]
            cache = self._caches[attention.output] = grown
        cache[start : self._used_rows] = projected[:, size:]
        heads = self._packed.decoder.heads
        return attend_to_cache(projected[:, :size], cache, self._target_rows, heads, attention.scale, self._bias)

    def _cross_attend(self, attention: Attention, hidden: Tensor) -> Tensor:
        queries, cache = self._kernels.project(hidden, attention.inputs[:1]), self._caches[attention.output]
        return attend_to_cache(queries, cache, self._source_rows, self._packed.decoder.heads, attention.scale, None)

    def _find_top_tokens(self, hidden: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        weight, size = self._kernels.get_padded_head(self._model)[0], len(self._model.lm_head.weight)
        bias, results = getattr(self._model, "final_logits_bias", None), []
        for chunk in hidden.split(max(1, _CHUNK_LOGITS // size)):
            # Logits stay in fp32: rounded to 16 bits, near ties would be decided by the rounding.
            logits = multiply_to_fp32(chunk, weight.t())[:, :size]
            log_probabilities = (logits if bias is None else logits + bias).log_softmax(1)
            if len(self._banned_ids):
                log_probabilities.index_fill_(1, self._banned_ids, -torch.inf)
            if k == 1:
                results.append(log_probabilities.max(1, keepdim=True))
            else:
                results.append(log_probabilities.topk(min(k, size - len(self._banned_ids))))
        scores, ids = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
        if self._kernels.dtype == torch.float16 and not np.isfinite(scores).all():
            raise FloatingPointError("the model overflows in fp16")
        return scores, ids
