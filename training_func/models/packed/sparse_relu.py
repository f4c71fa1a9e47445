"""A ReLU feed-forward layer on a CPU that exploits activation sparsity.

In a trained T5 about 4% of the units are active for a token. Four of the layer's six products then become weighted
sums of a few rows, which `embedding_bag` computes about four times as fast as the dense product, with the same result.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.training_func.models.packed.products import has_avx, multiply_matrices

_MAX_ACTIVE_FRACTION = 0.08
_MIN_WEIGHT_COUNT = 2**19
# Finding the active units is single-threaded, so with more threads the dense products are faster.
_MAX_THREADS = {torch.bfloat16: 4, torch.float32: 8}


def should_use_sparse_kernel(weight: Tensor, dtype: torch.dtype) -> bool:
    """`embedding_bag` has its fast kernels on x86, where only AMX's bf16 products outrun them."""
    return (
        weight.numel() >= _MIN_WEIGHT_COUNT
        and torch.get_num_threads() <= _MAX_THREADS.get(dtype, 0)
        and has_avx()
        and not (dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported())
    )


def find_active_indices(inner: Tensor) -> np.ndarray | None:
    """Flat positions of the positive values, or None if there are too many to gain from."""
    # numpy lacks bf16, but a float is positive where the integer of the same bits is.
    is_active = inner.detach().view(torch.int16 if inner.itemsize == 2 else torch.int32).numpy().reshape(-1) > 0
    if np.count_nonzero(is_active) > _MAX_ACTIVE_FRACTION * len(is_active):
        return None
    # Groups of four first: flatnonzero is three times as fast on arrays that are over a tenth full.
    packed_groups = is_active.view(np.uint32)
    groups = np.flatnonzero(packed_groups != 0)
    offsets = np.flatnonzero(packed_groups.take(groups).view(bool))
    return groups.take(offsets >> 2) << 2 | offsets & 3


class SparsityPattern:
    """The nonzero indices of a sparse matrix [rows, units], by which its values multiply a dense one."""

    def __init__(self, indices: np.ndarray, rows: int, units: int) -> None:
        self.indices, self._unit_count = torch.from_numpy(indices), units
        self._rows = indices // units
        self.units = torch.from_numpy(indices - self._rows * units)
        self._row_starts = torch.from_numpy(np.searchsorted(self._rows, np.arange(rows)))

    def gather_values(self, dense: Tensor) -> Tensor:
        return dense.view(-1).index_select(0, self.indices)

    def multiply(self, values: Tensor, dense: Tensor) -> Tensor:
        """[rows, units] @ [units, width]"""
        return _compute_weighted_sums(dense, self.units, self._row_starts, values)

    def multiply_transposed(self, values: Tensor, dense: Tensor) -> Tensor:
        """[units, rows] @ [rows, width]"""
        order, rows, starts = self._transposed_indices
        return _compute_weighted_sums(dense, rows, starts, values.index_select(0, order))

    @cached_property
    def _transposed_indices(self) -> list[Tensor]:
        units = self.units.numpy()
        # numpy sorts 16-bit keys by radix.
        order = np.argsort(units.astype(np.min_scalar_type(self._unit_count)), kind="stable")
        counts = np.bincount(units, minlength=self._unit_count)
        return list(map(torch.from_numpy, (order, self._rows.take(order), counts.cumsum() - counts)))


def _compute_weighted_sums(table: Tensor, indices: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    # Detached, or torch would prepare for a backward pass of its own.
    return F.embedding_bag(indices, table.detach(), starts, mode="sum", per_sample_weights=weights)


class SparseFeedForward(torch.autograd.Function):
    """`values` are the first layer's outputs for `rows` at the active indices, as is `dropout_mask`."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        up_weight: Tensor,
        up_bias: Tensor | None,
        down_weight: Tensor,
        down_bias: Tensor | None,
        pattern: SparsityPattern,
        values: Tensor,
        dropout_mask: Tensor | None,
    ) -> Tensor:
        ctx.pattern = pattern
        values = values if dropout_mask is None else values * dropout_mask
        ctx.save_for_backward(rows, up_weight, down_weight, values, dropout_mask)
        output = pattern.multiply(values, down_weight.to(rows.dtype).t().contiguous())
        return output if down_bias is None else output.add_(down_bias.to(rows.dtype))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        rows, up_weight, down_weight, values, dropout_mask = ctx.saved_tensors
        pattern, needs_grad, grad_output = ctx.pattern, ctx.needs_input_grad, grad_output.contiguous()
        # torch has no fast way to compute only selected elements of this product.
        grad_values = pattern.gather_values(multiply_matrices(grad_output, down_weight.to(rows.dtype)))
        grad_values = grad_values if dropout_mask is None else grad_values.mul_(dropout_mask)
        return (
            pattern.multiply(grad_values, up_weight.to(rows.dtype)) if needs_grad[0] else None,
            pattern.multiply_transposed(grad_values, rows) if needs_grad[1] else None,
            up_weight.new_zeros(len(up_weight)).index_add_(0, pattern.units, grad_values.float())
            if needs_grad[2]
            else None,
            pattern.multiply_transposed(values, grad_output).t().contiguous() if needs_grad[3] else None,
            grad_output.sum(0) if needs_grad[4] else None,
            *[None] * 3,
        )
