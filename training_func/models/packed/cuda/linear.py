"""Linear layers on copies of their weights in the compute dtype, with fp32 weight gradients."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class WeightCache:
    """Concatenated copies of parameters at fixed addresses. One multi-tensor copy refreshes all that are trained."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._copies: dict[tuple[Tensor, ...], Tensor] = {}
        self._trained: list[Tensor] = []
        self._trained_copies: list[Tensor] = []

    def get_copy(self, parameters: tuple[Tensor, ...], row_multiple: int = 1) -> Tensor:
        """The parameters concatenated along dimension 0, and padded with zeros to a multiple of `row_multiple`."""
        if (copy := self._copies.get(parameters)) is None:
            sizes = [len(parameter) for parameter in parameters]
            shape = sum(sizes) + -sum(sizes) % row_multiple, *parameters[0].shape[1:]
            copy = self._copies[parameters] = parameters[0].new_zeros(shape, dtype=self._dtype)
            for part, parameter in zip(copy[: sum(sizes)].split(sizes), parameters, strict=True):
                part.copy_(parameter.detach())
                if parameter.requires_grad:
                    self._trained.append(parameter)
                    self._trained_copies.append(part)
        return copy

    @torch.no_grad()
    def refresh_copies(self) -> None:
        if self._trained:
            torch._foreach_copy_(self._trained_copies, self._trained)


def multiply_to_fp32(left: Tensor, right: Tensor, total: Tensor | None = None) -> Tensor:
    """`left @ right` without rounding the accumulator, added in place to `total` if that is given."""
    options: dict[str, Any] = {} if left.dtype == torch.float32 else {"out_dtype": torch.float32}
    return torch.mm(left, right, **options) if total is None else torch.addmm(total, left, right, out=total, **options)


def apply_linear(inputs: Tensor, layers: Sequence[Any], cache: WeightCache) -> Tensor:
    """The outputs of all `layers`, side by side."""
    weights = tuple(layer.weight for layer in layers)
    biases = tuple(layer.bias for layer in layers if layer.bias is not None)
    weight, bias = cache.get_copy(weights), cache.get_copy(biases) if biases else None
    is_transposed = not isinstance(layers[0], torch.nn.Linear)  # GPT-2's Conv1D
    if not torch.is_grad_enabled():
        return F.linear(inputs, weight.t() if is_transposed else weight, bias)
    return _Linear.apply(inputs, weight, bias, is_transposed, list(map(len, weights)), *weights, *biases)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, is_transposed: bool, sizes: list[int], *_: Tensor
    ) -> Tensor:
        """The last arguments are the parameters behind `weight` and `bias`, which receive the gradients."""
        ctx.weight, ctx.is_transposed, ctx.sizes = weight.t() if is_transposed else weight, is_transposed, sizes
        ctx.save_for_backward(inputs if any(ctx.needs_input_grad[5:]) else None)
        return F.linear(inputs, ctx.weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,), count = ctx.saved_tensors, len(ctx.sizes)
        needs_grad = ctx.needs_input_grad[5:]
        gradients: list[Tensor | None] = [None] * len(needs_grad)
        if any(needs_grad[:count]):
            left, right = (inputs, grad_output) if ctx.is_transposed else (grad_output, inputs)
            gradients[:count] = multiply_to_fp32(left.t(), right).split(ctx.sizes)
        if any(needs_grad[count:]):
            grad_bias = grad_output.sum(0, dtype=torch.float32)
            gradients[count:] = [grad_bias] if ctx.is_transposed else grad_bias.split(ctx.sizes)
        return grad_output @ ctx.weight if ctx.needs_input_grad[0] else None, None, None, None, None, *gradients
