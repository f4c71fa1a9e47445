"""The activation, the gate and dropout of a feed-forward layer in one pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from dragoman.training_func.models.packed.cuda.dropout import Dropout, apply_dropout

# By transformers' names.
ACTIVATIONS = {
    "linear": "linear",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_BLOCK_SIZE = 2048


def apply_activation(inputs: Tensor, name: str, is_gated: bool, dropout: Dropout) -> Tensor:
    """`inputs` is [rows, size]. If `is_gated`, it is [rows, 2 * size], with the gate in the second half."""
    return _Activation.apply(inputs.contiguous(), ACTIVATIONS[name], is_gated, dropout)


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, name: str, is_gated: bool, dropout: Dropout) -> Tensor:
        outputs = inputs.new_empty(len(inputs), inputs.shape[1] // (1 + is_gated))
        _launch_kernel(inputs, outputs, None, name, is_gated, dropout)
        ctx.settings = name, is_gated, dropout
        # ReLU's output has the sign of its input wherever dropout kept it, and the next layer saves it anyway.
        ctx.save_for_backward(outputs if name in ("linear", "relu") and not is_gated else inputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,) = ctx.saved_tensors
        grad_inputs = torch.empty_like(inputs)
        _launch_kernel(inputs, grad_outputs.contiguous(), grad_inputs, *ctx.settings)
        return grad_inputs, None, None, None


def _launch_kernel(
    inputs: Tensor, outputs: Tensor, grad_inputs: Tensor | None, name: str, is_gated: bool, dropout: Dropout
) -> None:
    count, size = outputs.numel(), outputs.shape[1]
    _activation_kernel[(triton.cdiv(count, _BLOCK_SIZE),)](
        inputs, outputs, grad_inputs, count, *dropout, name, size if is_gated else 0, _BLOCK_SIZE, num_warps=8
    )


@triton.jit(do_not_specialize=["site"])
def _activation_kernel(  # type: ignore[no-untyped-def]
    inputs,
    outputs,
    grad_inputs,
    count,
    seed,
    rate_scale,
    rate,
    site,
    NAME: tl.constexpr,
    GATE_OFFSET: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """Writes `outputs`. With `grad_inputs`, reads `outputs` as their gradient and writes `grad_inputs`."""
    indices = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = indices < count
    input_indices, gate = indices, 1.0
    if GATE_OFFSET:
        input_indices = indices // GATE_OFFSET * (2 * GATE_OFFSET) + indices % GATE_OFFSET
        gate = tl.load(inputs + input_indices + GATE_OFFSET, mask).to(tl.float32)
    x = tl.load(inputs + input_indices, mask).to(tl.float32)
    # Each activation is x * factor(x), and `slope` is the derivative of that factor.
    factor, slope = 1.0, 0.0
    if NAME == "relu":
        factor = tl.where(x > 0, 1.0, 0.0)
    elif NAME == "silu":
        factor = tl.sigmoid(x)
        slope = factor * (1 - factor)
    elif NAME == "gelu":
        factor = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
        slope = 0.3989422804014327 * tl.exp(-0.5 * x * x)
    elif NAME == "gelu_tanh":
        factor = tl.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
        slope = factor * (1 - factor) * 1.5957691216057308 * (1 + 0.134145 * x * x)
    if grad_inputs is None:
        tl.store(outputs + indices, apply_dropout(x * factor * gate, indices, seed, rate_scale, rate, site), mask)
    else:
        grad = apply_dropout(tl.load(outputs + indices, mask).to(tl.float32), indices, seed, rate_scale, rate, site)
        tl.store(grad_inputs + input_indices, grad * gate * (factor + x * slope), mask)
        if GATE_OFFSET:
            tl.store(grad_inputs + input_indices + GATE_OFFSET, grad * x * factor, mask)
