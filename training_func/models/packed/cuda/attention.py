"""Flash attention over packed rows, with T5's relative position bias and dropout.

A program takes a block of consecutive rows, whichever sentences they belong to, and masks the keys of other
sentences. So the launch grid depends on the row count alone, and not on the number or length of the sentences.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from dragoman.training_func.models.packed.cuda.dropout import Dropout, apply_dropout

BLOCK_ROWS = 32  # Row counts are multiples of this.
_LAUNCH_OPTIONS = {"num_warps": 2, "num_stages": 1}


class RelativeBias(NamedTuple):
    weight: Tensor  # [buckets, heads]
    buckets: Tensor  # [2 * max_distance + 1], by key position minus query position
    table: Tensor  # [heads, 2 * max_distance + 1]: `weight[buckets]`, transposed and detached


class VarlenAttention(NamedTuple):
    """Each side has `sentences`, the sentence index of each row, and `offsets`, the first row of each sentence."""

    query_side: dict[str, Any]
    key_side: dict[str, Any]
    head_count: int
    is_causal: bool
    bias: RelativeBias | None

    def attend(self, queries: Tensor, memory: Tensor | None, scale: float, dropout: Dropout) -> Tensor:
        """`memory` holds keys and values side by side. If it is None, they follow the queries in `queries`."""
        return _Attention.apply(queries, memory, self.bias and self.bias.weight, self, scale, dropout)


def _split_projections(queries: Tensor, memory: Tensor | None) -> tuple[Tensor, ...]:
    return queries.chunk(3, 1) if memory is None else (queries, *memory.chunk(2, 1))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        memory: Tensor | None,
        bias_weight: Tensor | None,
        plan: VarlenAttention,
        scale: float,
        dropout: Dropout,
    ) -> Tensor:
        query, key, value = _split_projections(queries, memory)
        head_size = query.shape[1] // plan.head_count
        output = query.new_empty(query.shape)
        log_sum_exp = query.new_empty(plan.head_count, len(query), dtype=torch.float32)
        ctx.plan = plan
        ctx.settings = (
            *(plan.bias and plan.bias.table, query.stride(0), key.stride(0), len(query), int(plan.is_causal), scale),
            *dropout,
            *(len(plan.bias.buckets) // 2 if plan.bias else 0, plan.head_count, head_size),
            *(max(16, triton.next_power_of_2(head_size)), BLOCK_ROWS),
        )
        _forward_kernel[plan.head_count, len(query) // BLOCK_ROWS](
            *(query, key, value, output, log_sum_exp, plan.query_side["sentences"], plan.key_side["offsets"]),
            *ctx.settings,
            **_LAUNCH_OPTIONS,
        )
        ctx.save_for_backward(queries, memory, output, log_sum_exp)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        queries, memory, output, log_sum_exp = ctx.saved_tensors
        plan, query_blocks = ctx.plan, len(queries) // BLOCK_ROWS
        grad_queries, grad_memory = torch.empty_like(queries), None if memory is None else torch.empty_like(memory)
        grad_query, grad_key, grad_value = _split_projections(grad_queries, grad_memory)
        delta = torch.empty_like(log_sum_exp)
        inputs = *_split_projections(queries, memory), grad_output.contiguous(), log_sum_exp, delta
        grad_bias, bucket_block = None, 0
        if ctx.needs_input_grad[2]:
            bucket_block = triton.next_power_of_2(len(plan.bias.weight))
            grad_bias = delta.new_empty(query_blocks, plan.head_count, bucket_block)
        _query_gradient_kernel[plan.head_count, query_blocks](
            *(*inputs, output, grad_query, grad_bias, plan.bias and plan.bias.buckets),
            *(plan.query_side["sentences"], plan.key_side["offsets"], *ctx.settings, bucket_block),
            **_LAUNCH_OPTIONS,
        )
        _key_gradient_kernel[plan.head_count, len(grad_key) // BLOCK_ROWS](
            *(*inputs, grad_key, grad_value, plan.key_side["sentences"], plan.query_side["offsets"], *ctx.settings),
            **_LAUNCH_OPTIONS,
        )
        if grad_bias is not None:
            grad_bias = grad_bias.sum(0).t()[: len(plan.bias.weight)].contiguous()
        return grad_queries, grad_memory, grad_bias, None, None, None


@triton.jit
def _load_row_range(sentences, offsets, rows):  # type: ignore[no-untyped-def]
    """For each row, the range of the other side's rows in the same sentence. It is empty for a padding row."""
    sentence = tl.load(sentences + rows)
    return tl.load(offsets + sentence), tl.load(offsets + sentence + 1)


@triton.jit
def clamp_distance(distance, MAX_DISTANCE: tl.constexpr):  # type: ignore[no-untyped-def]
    """The index into `RelativeBias.buckets`."""
    return tl.minimum(tl.maximum(distance, -MAX_DISTANCE), MAX_DISTANCE) + MAX_DISTANCE


@triton.jit
def _compute_scores(  # type: ignore[no-untyped-def]
    left, right, scale, bias_table, head, distance, is_visible, MAX_DISTANCE: tl.constexpr
):
    """In base 2, for `exp2`."""
    scores = tl.dot(left, tl.trans(right), input_precision="ieee") * scale
    if MAX_DISTANCE:
        scores += tl.load(bias_table + head * (2 * MAX_DISTANCE + 1) + clamp_distance(distance, MAX_DISTANCE))
    return tl.where(is_visible, scores * 1.4426950408889634, float("-inf"))


@triton.jit
def _compute_mask_index(query_rows, key_rows, head, HEAD_COUNT: tl.constexpr):  # type: ignore[no-untyped-def]
    return (query_rows * HEAD_COUNT + head).to(tl.uint32) * 4099 + key_rows.to(tl.uint32)


@triton.jit(do_not_specialize=["is_causal", "site"])
def _forward_kernel(  # type: ignore[no-untyped-def]
    query,
    key,
    value,
    output,
    log_sum_exp,
    sentences,
    key_offsets,
    bias_table,
    query_stride,
    key_stride,
    query_count,
    is_causal,
    scale,
    seed,
    rate_scale,
    rate,
    site,
    MAX_DISTANCE: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
):
    head, rows = tl.program_id(0), tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    columns, in_head = head * HEAD_SIZE + tl.arange(0, BLOCK_SIZE)[None, :], tl.arange(0, BLOCK_SIZE) < HEAD_SIZE
    start, end = _load_row_range(sentences, key_offsets, rows)
    end = tl.where(is_causal != 0, tl.minimum(end, rows + 1), end)
    last = tl.max(end)
    q = tl.load(query + rows[:, None] * query_stride + columns, in_head[None, :], 0.0)
    maximum = tl.full([BLOCK_ROWS], -1e30, tl.float32)
    total = tl.zeros([BLOCK_ROWS], tl.float32)
    result = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    for first in range(tl.min(start), last, BLOCK_ROWS):
        key_rows = first + tl.arange(0, BLOCK_ROWS)
        indices, mask = key_rows[:, None] * key_stride + columns, (key_rows < last)[:, None] & in_head[None, :]
        k, v = tl.load(key + indices, mask, 0.0), tl.load(value + indices, mask, 0.0)
        is_visible = (key_rows[None, :] >= start[:, None]) & (key_rows[None, :] < end[:, None])
        distance = key_rows[None, :] - rows[:, None]
        scores = _compute_scores(q, k, scale, bias_table, head, distance, is_visible, MAX_DISTANCE)
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights, correction = tl.exp2(scores - new_maximum[:, None]), tl.exp2(maximum - new_maximum)
        total, maximum = total * correction + tl.sum(weights, 1), new_maximum
        mask_index = _compute_mask_index(rows[:, None], key_rows[None, :], head, HEAD_COUNT)
        weights = apply_dropout(weights, mask_index, seed, rate_scale, rate, site)
        result = tl.dot(weights.to(v.dtype), v, result * correction[:, None], input_precision="ieee")
    total = tl.where(total > 0, total, 1.0)
    tl.store(output + rows[:, None] * (HEAD_COUNT * HEAD_SIZE) + columns, result / total[:, None], in_head[None, :])
    tl.store(log_sum_exp + head * query_count + rows, maximum + tl.log2(total))


@triton.jit(do_not_specialize=["is_causal", "site"])
def _query_gradient_kernel(  # type: ignore[no-untyped-def]
    query,
    key,
    value,
    grad_output,
    log_sum_exp,
    deltas,
    output,
    grad_query,
    grad_bias,
    buckets,
    sentences,
    key_offsets,
    bias_table,
    query_stride,
    key_stride,
    query_count,
    is_causal,
    scale,
    seed,
    rate_scale,
    rate,
    site,
    MAX_DISTANCE: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_BUCKETS: tl.constexpr,
):
    """Also writes `deltas`, the softmax gradient's row sums, and one partial sum of the bias gradient."""
    head, first_row, steps = tl.program_id(0), tl.program_id(1) * BLOCK_ROWS, tl.arange(0, BLOCK_ROWS)
    rows = first_row + steps
    columns, in_head = head * HEAD_SIZE + tl.arange(0, BLOCK_SIZE)[None, :], tl.arange(0, BLOCK_SIZE) < HEAD_SIZE
    start, end = _load_row_range(sentences, key_offsets, rows)
    end = tl.where(is_causal != 0, tl.minimum(end, rows + 1), end)
    last = tl.max(end)
    q = tl.load(query + rows[:, None] * query_stride + columns, in_head[None, :], 0.0)
    output_indices = rows[:, None] * (HEAD_COUNT * HEAD_SIZE) + columns
    grad_o = tl.load(grad_output + output_indices, in_head[None, :], 0.0)
    delta = tl.sum(grad_o.to(tl.float32) * tl.load(output + output_indices, in_head[None, :], 0.0).to(tl.float32), 1)
    tl.store(deltas + head * query_count + rows, delta)
    normalizer = tl.load(log_sum_exp + head * query_count + rows)
    grad_q = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    if BLOCK_BUCKETS:
        bucket_ids = tl.arange(0, BLOCK_BUCKETS)
        grad_buckets = tl.zeros([BLOCK_BUCKETS], tl.float32)
    for first in range(tl.min(start), last, BLOCK_ROWS):
        key_rows = first + steps
        indices, mask = key_rows[:, None] * key_stride + columns, (key_rows < last)[:, None] & in_head[None, :]
        k, v = tl.load(key + indices, mask, 0.0), tl.load(value + indices, mask, 0.0)
        is_visible = (key_rows[None, :] >= start[:, None]) & (key_rows[None, :] < end[:, None])
        distance = key_rows[None, :] - rows[:, None]
        scores = _compute_scores(q, k, scale, bias_table, head, distance, is_visible, MAX_DISTANCE)
        mask_index = _compute_mask_index(rows[:, None], key_rows[None, :], head, HEAD_COUNT)
        grad_weights = tl.dot(grad_o, tl.trans(v), input_precision="ieee")
        grad_weights = apply_dropout(grad_weights, mask_index, seed, rate_scale, rate, site)
        grad_scores = tl.exp2(scores - normalizer[:, None]) * (grad_weights - delta[:, None])
        grad_q = tl.dot(grad_scores.to(k.dtype), k, grad_q, input_precision="ieee")
        if BLOCK_BUCKETS:
            # Rotating row i left by i turns diagonals into columns. Each holds two distances, BLOCK_ROWS apart.
            shifted = steps[:, None] + steps[None, :]
            rotated = tl.gather(grad_scores, shifted % BLOCK_ROWS, 1)
            for wrap in tl.static_range(2):
                diagonals = tl.sum(tl.where(shifted // BLOCK_ROWS == wrap, rotated, 0.0), 0)
                bucket = tl.load(buckets + clamp_distance(key_rows - first_row - wrap * BLOCK_ROWS, MAX_DISTANCE))
                grad_buckets += tl.sum(tl.where(bucket[None, :] == bucket_ids[:, None], diagonals[None, :], 0.0), 1)
    tl.store(grad_query + rows[:, None] * query_stride + columns, grad_q * scale, in_head[None, :])
    if BLOCK_BUCKETS:
        tl.store(grad_bias + (tl.program_id(1) * HEAD_COUNT + head) * BLOCK_BUCKETS + bucket_ids, grad_buckets)


@triton.jit(do_not_specialize=["is_causal", "site"])
def _key_gradient_kernel(  # type: ignore[no-untyped-def]
    query,
    key,
    value,
    grad_output,
    log_sum_exp,
    deltas,
    grad_key,
    grad_value,
    sentences,
    query_offsets,
    bias_table,
    query_stride,
    key_stride,
    query_count,
    is_causal,
    scale,
    seed,
    rate_scale,
    rate,
    site,
    MAX_DISTANCE: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
):
    """Score tiles are [keys, queries] here."""
    head, key_rows = tl.program_id(0), tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    columns, in_head = head * HEAD_SIZE + tl.arange(0, BLOCK_SIZE)[None, :], tl.arange(0, BLOCK_SIZE) < HEAD_SIZE
    start, end = _load_row_range(sentences, query_offsets, key_rows)
    start = tl.where(is_causal != 0, tl.maximum(start, key_rows), start)
    last = tl.max(end)
    indices = key_rows[:, None] * key_stride + columns
    k, v = tl.load(key + indices, in_head[None, :], 0.0), tl.load(value + indices, in_head[None, :], 0.0)
    grad_k = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    grad_v = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    for first in range(tl.min(start), last, BLOCK_ROWS):
        rows = first + tl.arange(0, BLOCK_ROWS)
        mask = (rows < last)[:, None] & in_head[None, :]
        q = tl.load(query + rows[:, None] * query_stride + columns, mask, 0.0)
        grad_o = tl.load(grad_output + rows[:, None] * (HEAD_COUNT * HEAD_SIZE) + columns, mask, 0.0)
        normalizer = tl.load(log_sum_exp + head * query_count + rows, rows < last, 0.0)
        delta = tl.load(deltas + head * query_count + rows, rows < last, 0.0)
        is_visible = (rows[None, :] >= start[:, None]) & (rows[None, :] < end[:, None])
        distance = key_rows[:, None] - rows[None, :]
        scores = _compute_scores(k, q, scale, bias_table, head, distance, is_visible, MAX_DISTANCE)
        weights = tl.exp2(scores - normalizer[None, :])
        mask_index = _compute_mask_index(rows[None, :], key_rows[:, None], head, HEAD_COUNT)
        kept = apply_dropout(weights, mask_index, seed, rate_scale, rate, site)
        grad_v = tl.dot(kept.to(q.dtype), grad_o, grad_v, input_precision="ieee")
        grad_scores = kept * tl.dot(v, tl.trans(grad_o), input_precision="ieee") - weights * delta[None, :]
        grad_k = tl.dot(grad_scores.to(q.dtype), q, grad_k, input_precision="ieee")
    tl.store(grad_key + indices, grad_k * scale, in_head[None, :])
    tl.store(grad_value + indices, grad_v, in_head[None, :])
