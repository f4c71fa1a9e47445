"""Dropout, the residual add, the norm and the cast to the compute dtype in one pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from dragoman.training_func.models.packed.cuda.dropout import Dropout, apply_dropout

_TILE_ELEMENTS = 2048
# Each program of the backward pass writes one partial sum of the parameters' gradients.
_MAX_BACKWARD_PROGRAMS = 512


def add_and_normalize(
    residual: Tensor, branch: Tensor, norm: Any, is_pre_norm: bool, dropout: Dropout
) -> tuple[Tensor, Tensor]:
    """Return the new fp32 residual, and `norm(residual + dropout(branch))` in the dtype of `branch`."""
    is_layer_norm = isinstance(norm, nn.LayerNorm)
    bias, epsilon = (norm.bias, norm.eps) if is_layer_norm else (None, norm.variance_epsilon)
    return _ResidualNorm.apply(residual, branch, norm.weight, bias, epsilon, is_layer_norm, is_pre_norm, dropout)


class _ResidualNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        residual: Tensor,
        branch: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        epsilon: float,
        is_centered: bool,
        is_pre_norm: bool,
        dropout: Dropout,
    ) -> tuple[Tensor, Tensor]:
        row_count, size = residual.shape
        block_size = triton.next_power_of_2(size)
        block_rows = max(1, _TILE_ELEMENTS // block_size)
        ctx.tile_count = triton.cdiv(row_count, block_rows)
        ctx.settings = *dropout, is_centered, is_pre_norm, size, block_rows, block_size
        ctx.has_bias = bias is not None
        new_residual, hidden, normalized = (torch.empty_like(like) for like in (residual, branch, branch))
        inverse_std = residual.new_empty(row_count)
        _forward_kernel[(ctx.tile_count,)](
            *(residual, branch, weight, bias, new_residual, hidden, normalized, inverse_std),
            *(epsilon, row_count, *ctx.settings),
        )
        ctx.save_for_backward(normalized, inverse_std, weight)
        return new_residual, hidden

    @staticmethod
    def backward(ctx: Any, grad_new_residual: Tensor, grad_hidden: Tensor) -> tuple[Tensor | None, ...]:
        normalized, inverse_std, weight = ctx.saved_tensors
        grad_outputs = grad_new_residual.contiguous(), grad_hidden.contiguous()
        grad_inputs = [torch.empty_like(like) for like in grad_outputs]
        program_count = min(ctx.tile_count, _MAX_BACKWARD_PROGRAMS)
        partial_sums = inverse_std.new_empty(program_count, 2, len(weight))
        _backward_kernel[(program_count,)](
            *grad_outputs, normalized, inverse_std, weight, *grad_inputs, partial_sums, len(normalized), *ctx.settings
        )
        grad_weight, grad_bias = partial_sums.sum(0) if any(ctx.needs_input_grad[2:4]) else (None, None)
        return *grad_inputs, grad_weight, grad_bias if ctx.has_bias else None, None, None, None, None


@triton.jit(do_not_specialize=["row_count", "site"])
def _forward_kernel(  # type: ignore[no-untyped-def]
    residual,
    branch,
    weight,
    bias,
    new_residual,
    hidden,
    normalized,
    inverse_std,
    epsilon,
    row_count,
    seed,
    rate_scale,
    rate,
    site,
    IS_CENTERED: tl.constexpr,
    IS_PRE_NORM: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    rows = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = tl.arange(0, BLOCK_SIZE)[None, :]
    indices, mask = rows * SIZE + columns, (rows < row_count) & (columns < SIZE)
    update = apply_dropout(tl.load(branch + indices, mask, 0.0).to(tl.float32), indices, seed, rate_scale, rate, site)
    total = tl.load(residual + indices, mask, 0.0) + update
    x = total
    if IS_CENTERED:
        x = tl.where(mask, x - tl.sum(x, 1, keep_dims=True) / SIZE, 0.0)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / SIZE + epsilon)
    x *= scale
    y = x * tl.load(weight + columns, columns < SIZE)
    if bias is not None:
        y += tl.load(bias + columns, columns < SIZE)
    tl.store(new_residual + indices, total if IS_PRE_NORM else y, mask)
    tl.store(hidden + indices, y, mask)
    tl.store(normalized + indices, x, mask)
    tl.store(inverse_std + rows, scale, rows < row_count)


@triton.jit(do_not_specialize=["row_count", "site"])
def _backward_kernel(  # type: ignore[no-untyped-def]
    grad_new_residual,
    grad_hidden,
    normalized,
    inverse_std,
    weight,
    grad_residual,
    grad_branch,
    partial_sums,
    row_count,
    seed,
    rate_scale,
    rate,
    site,
    IS_CENTERED: tl.constexpr,
    IS_PRE_NORM: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    columns = tl.arange(0, BLOCK_SIZE)[None, :]
    gain = tl.load(weight + columns, columns < SIZE, 0.0)
    grad_weight = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    grad_bias = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    for first_row in range(tl.program_id(0) * BLOCK_ROWS, row_count, tl.num_programs(0) * BLOCK_ROWS):
        rows = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
        indices, mask = rows * SIZE + columns, (rows < row_count) & (columns < SIZE)
        x = tl.load(normalized + indices, mask, 0.0).to(tl.float32)
        grad_y = tl.load(grad_hidden + indices, mask, 0.0).to(tl.float32)
        grad_stream = tl.load(grad_new_residual + indices, mask, 0.0)
        if not IS_PRE_NORM:
            grad_y += grad_stream
        grad_weight += grad_y * x
        grad_bias += grad_y
        grad_x = grad_y * gain
        grad = grad_x - x * (tl.sum(grad_x * x, 1, keep_dims=True) / SIZE)
        if IS_CENTERED:
            grad -= tl.sum(grad_x, 1, keep_dims=True) / SIZE
        grad *= tl.load(inverse_std + rows, rows < row_count, 0.0)
        if IS_PRE_NORM:
            grad += grad_stream
        tl.store(grad_residual + indices, grad, mask)
        tl.store(grad_branch + indices, apply_dropout(grad, indices, seed, rate_scale, rate, site), mask)
    partial_sums += tl.program_id(0) * 2 * SIZE + columns
    tl.store(partial_sums, tl.sum(grad_weight, 0, keep_dims=True), columns < SIZE)
    tl.store(partial_sums + SIZE, tl.sum(grad_bias, 0, keep_dims=True), columns < SIZE)
