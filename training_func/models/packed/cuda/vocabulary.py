"""The output projection fused with cross-entropy, and a deterministic embedding gradient."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from dragoman.training_func.models.packed.cuda.linear import multiply_to_fp32

VOCABULARY_MULTIPLE = 64  # cuBLAS has no fast kernels for unaligned sizes.
_CHUNK_LOGITS = 2**28
_MAX_BLOCK_LOGITS = 8192
_BLOCK_ROWS, _BLOCK_COLUMNS = 16, 256


class HeadLoss(torch.autograd.Function):
    """Logits exist for one chunk of rows at a time, and are replaced in place by their gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        padded_weight: Tensor,
        padded_bias: Tensor | None,
        labels: Tensor,
        smoothing: float,
        scale: float | Tensor,
        is_training: bool,
    ) -> tuple[Tensor, Tensor]:
        row_count, padded_size = len(hidden), len(padded_weight)
        chunk_count = triton.cdiv(row_count * padded_size, _CHUNK_LOGITS)
        chunk_rows = triton.cdiv(row_count, chunk_count * 16) * 16
        block_size = min(triton.next_power_of_2(padded_size), _MAX_BLOCK_LOGITS)
        losses = hidden.new_empty(row_count, 2, dtype=torch.float32)
        ctx.grad_hidden, ctx.grad_weight, ctx.scale = torch.empty_like(hidden), None, scale
        for start in range(0, row_count, chunk_rows):
            rows = slice(start, start + chunk_rows)
            logits = F.linear(hidden[rows], padded_weight, padded_bias)
            _cross_entropy_kernel[(len(logits),)](
                *(logits, labels[rows], losses[rows], smoothing, int(is_training)),
                *(len(weight), padded_size, block_size),
                num_warps=max(1, block_size // 512),
            )
            if is_training:
                torch.mm(logits, padded_weight, out=ctx.grad_hidden[rows])
                if ctx.needs_input_grad[1]:
                    ctx.grad_weight = multiply_to_fp32(logits.t(), hidden[rows], ctx.grad_weight)
            del logits
        ctx.vocabulary_size = len(weight)
        smoothed, plain = losses.sum(0)
        plain = plain.clone()
        ctx.mark_non_differentiable(plain)
        return smoothed * scale, plain

    @staticmethod
    def backward(ctx: Any, grad_objective: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        factor = grad_objective * ctx.scale
        grad_hidden, grad_weight, ctx.grad_hidden, ctx.grad_weight = ctx.grad_hidden, ctx.grad_weight, None, None
        if grad_weight is not None:
            grad_weight = grad_weight[: ctx.vocabulary_size].mul_(factor)
        # A dimension on `factor` makes the product fp32, where a scalar would be rounded to the compute dtype first.
        return grad_hidden * factor[None], grad_weight, *[None] * 6


@triton.jit(do_not_specialize=["is_training"])
def _cross_entropy_kernel(  # type: ignore[no-untyped-def]
    logits,
    labels,
    losses,
    smoothing,
    is_training,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """Write one row's smoothed and plain loss and, if `is_training`, the gradient over its logits."""
    row = tl.program_id(0)
    logits += row.to(tl.int64) * PADDED_SIZE
    label = tl.load(labels + row)
    label_logit = tl.load(logits + tl.maximum(label, 0)).to(tl.float32)
    maximum, total = float("-inf"), 0.0
    logit_sums = tl.zeros([BLOCK_SIZE], tl.float32)
    for start in range(0, SIZE, BLOCK_SIZE):
        columns = start + tl.arange(0, BLOCK_SIZE)
        # The mask is by PADDED_SIZE, which is aligned and keeps the loads vectorized.
        x = tl.load(logits + columns, columns < PADDED_SIZE, 0.0).to(tl.float32)
        logit_sums += x
        x = tl.where(columns < SIZE, x, float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(x))
        total = total * tl.exp(maximum - new_maximum) + tl.sum(tl.exp(x - new_maximum))
        maximum = new_maximum
    normalizer = maximum + tl.log(total)
    plain = normalizer - label_logit
    smoothed = plain + smoothing * (label_logit - tl.sum(logit_sums) / SIZE)
    tl.store(losses + 2 * row, tl.where(label >= 0, smoothed, 0.0))
    tl.store(losses + 2 * row + 1, tl.where(label >= 0, plain, 0.0))
    if is_training != 0:
        tl.debug_barrier()  # Every thread must have read `label_logit` before one overwrites it.
        for start in range(0, PADDED_SIZE, BLOCK_SIZE):
            columns = start + tl.arange(0, BLOCK_SIZE)
            x = tl.load(logits + columns, columns < PADDED_SIZE, 0.0).to(tl.float32)
            grad = tl.exp(x - normalizer) - tl.where(columns == label, 1 - smoothing, 0.0) - smoothing / SIZE
            tl.store(logits + columns, tl.where((columns < SIZE) & (label >= 0), grad, 0.0), columns < PADDED_SIZE)


def add_rows(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    """`table.index_add_(0, ids, rows)`, with the sums in a fixed order."""
    sorted_ids, order = ids.sort(stable=True)
    size = table.shape[1]
    _add_rows_kernel[len(ids), triton.cdiv(size, _BLOCK_COLUMNS)](
        table, sorted_ids, order, rows.contiguous(), len(ids), size, _BLOCK_ROWS, _BLOCK_COLUMNS
    )
    return table


@triton.jit
def _add_rows_kernel(  # type: ignore[no-untyped-def]
    table, sorted_ids, order, rows, count, SIZE: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr
):
    """The program at the first occurrence of an id sums all of its rows."""
    start = tl.program_id(0)
    token = tl.load(sorted_ids + start)
    if token != tl.load(sorted_ids + start - 1, start > 0, -1):
        columns = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
        total = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float32)
        while tl.load(sorted_ids + start, start < count, -1) == token:
            indices = start + tl.arange(0, BLOCK_ROWS)
            is_match = tl.load(sorted_ids + indices, indices < count, -1) == token
            sources = tl.load(order + indices, is_match, 0)[:, None] * SIZE + columns[None, :]
            total += tl.load(rows + sources, is_match[:, None] & (columns < SIZE)[None, :], 0.0)
            start += BLOCK_ROWS
        target = table + token.to(tl.int64) * SIZE + columns
        tl.store(target, tl.load(target, columns < SIZE) + tl.sum(total, 0), columns < SIZE)
