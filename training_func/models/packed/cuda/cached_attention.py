"""Attention of one new token per row to cached keys and values, which it finds through a table of cache rows.

Beam search then reorders that table, and never moves the cache.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dragoman.training_func.models.packed.cuda.attention import RelativeBias, clamp_distance

_BLOCK_KEYS = 16


def attend_to_cache(
    queries: Tensor, cache: Tensor, cache_rows: Tensor, head_count: int, scale: float, bias: RelativeBias | None
) -> Tensor:
    """`cache` holds keys and values side by side. `cache_rows` is [rows, keys], padded on the right with -1.

    With `bias`, each query is at the position of its last key.
    """
    output = torch.empty(queries.shape, dtype=queries.dtype, device=queries.device)
    head_size = queries.shape[1] // head_count
    _cached_attention_kernel[len(queries), head_count](
        *(queries, cache, cache_rows, output, bias and bias.table, queries.stride(0), cache_rows.shape[1], scale),
        *(len(bias.buckets) // 2 if bias else 0, head_count, head_size, triton.next_power_of_2(head_size), _BLOCK_KEYS),
        num_warps=1,
    )
    return output


@triton.jit(do_not_specialize=["key_count"])
def _cached_attention_kernel(  # type: ignore[no-untyped-def]
    queries,
    cache,
    cache_rows,
    output,
    bias_table,
    query_stride,
    key_count,
    scale,
    MAX_DISTANCE: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
):
    row, head = tl.program_id(0), tl.program_id(1)
    columns, in_head = head * HEAD_SIZE + tl.arange(0, BLOCK_SIZE), tl.arange(0, BLOCK_SIZE) < HEAD_SIZE
    query = tl.load(queries + row * query_stride + columns, in_head, 0.0).to(tl.float32) * scale
    maximum, total = -1e30, 0.0
    result = tl.zeros([BLOCK_SIZE], tl.float32)
    for first in range(0, key_count, BLOCK_KEYS):
        positions = first + tl.arange(0, BLOCK_KEYS)
        rows = tl.load(cache_rows + row * key_count + positions, positions < key_count, -1)
        keys = cache + rows.to(tl.int64)[:, None] * (2 * HEAD_COUNT * HEAD_SIZE) + columns[None, :]
        mask = (rows >= 0)[:, None] & in_head[None, :]
        scores = tl.sum(tl.load(keys, mask, 0.0).to(tl.float32) * query[None, :], 1)
        values = tl.load(keys + HEAD_COUNT * HEAD_SIZE, mask, 0.0).to(tl.float32)
        if MAX_DISTANCE:
            distance = clamp_distance(positions + 1 - key_count, MAX_DISTANCE)
            scores += tl.load(bias_table + head * (2 * MAX_DISTANCE + 1) + distance)
        scores = tl.where(rows >= 0, scores, float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores))
        weights, correction = tl.exp(scores - new_maximum), tl.exp(maximum - new_maximum)
        total, maximum = total * correction + tl.sum(weights), new_maximum
        result = result * correction + tl.sum(weights[:, None] * values, 0)
    tl.store(output + row * (HEAD_COUNT * HEAD_SIZE) + columns, result / total, in_head)
