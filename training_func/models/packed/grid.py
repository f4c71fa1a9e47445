"""The padded grid [sentences, heads, length, size] that torch's attention needs, as a view of packed rows.

Moving between the two is one gather each way, in the backward pass too. That holds because there is always a padding
row and a padding cell, both with a gradient of exactly zero, for the other view's unused entries to read from.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dragoman.training_func.models.packed.packing import Side


@dataclass(frozen=True)
class _GatherIndices:
    to_grid: Tensor
    to_rows: Tensor


class Grid:
    """One side of a batch, on the device."""

    def __init__(self, side: Side, heads: int) -> None:
        self._rows, self._cells, self._heads = side["rows"], side["cells"], heads
        self.sentences, self.length = self._rows.shape
        self._indices: dict[int, _GatherIndices] = {}

    def get_padding_mask(self) -> Tensor:
        return self._rows == len(self._cells) - 1

    def split_heads(self, packed: Tensor, count: int) -> tuple[Tensor, ...]:
        """[rows, count * heads * size] -> `count` tensors [sentences, heads, length, size]."""
        indices = self._get_indices(count)
        head_rows = packed.view(len(indices.to_rows), -1)
        grid = _Gather.apply(head_rows, indices.to_grid, indices.to_rows)
        if count == 1:
            return (grid.view(self.sentences, self._heads, self.length, -1),)
        return grid.view(count, self.sentences, self._heads, self.length, -1).unbind()

    def join_heads(self, grid: Tensor) -> Tensor:
        """[sentences, heads, length, size] -> [rows, heads * size]."""
        indices = self._get_indices(1)
        return _Gather.apply(grid.flatten(0, 2), indices.to_rows, indices.to_grid).view(len(self._cells), -1)

    def _get_indices(self, count: int) -> _GatherIndices:
        if count not in self._indices:
            heads, length = self._heads, self.length
            tensor = torch.arange(count, device=self._rows.device)[:, None, None]
            head = torch.arange(heads, device=self._rows.device)
            to_grid = (self._rows * count + tensor)[:, :, None, :] * heads + head[:, None]
            sentence, position = self._cells[:, None, None] // length, self._cells[:, None, None] % length
            to_rows = ((tensor[:, 0] * self.sentences + sentence) * heads + head) * length + position
            self._indices[count] = _GatherIndices(to_grid.flatten(), to_rows.flatten())
        return self._indices[count]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, head_rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return head_rows.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        return grad_output.index_select(0, ctx.inverse), None, None
