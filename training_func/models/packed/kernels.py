"""The operations of a Transformer layer. `Kernels` uses torch's own, and serves a GPU that Triton does not.
`CpuKernels` replaces those that torch runs slowly on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dragoman.training_func.models.lora import get_lora_factors, is_adapted
from dragoman.training_func.models.packed.grid import Grid
from dragoman.training_func.models.packed.layout import FeedForward, Stack
from dragoman.training_func.models.packed.packing import ROW_MULTIPLE, Side, pack_side, round_up
from dragoman.training_func.models.packed.products import multiply_matrices
from dragoman.training_func.models.packed.sparse_relu import (
    SparseFeedForward,
    SparsityPattern,
    find_active_indices,
    should_use_sparse_kernel,
)
from dragoman.training_func.models.packed.vocabulary_layers import compute_head_loss
from dragoman.utils.host import limit_kernel_caches

_MASK_OFFSETS = 2**20

# (queries, memory, scale, dropout rate) -> [rows, heads * size]. `memory` holds keys and values side by side.
# For self-attention it is None, and they follow the queries in `queries`.
AttentionFunction = Callable[[Tensor, Tensor | None, float, float], Tensor]


class Kernels:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.dropout_scale: Any = 1.0  # multiplies every dropout rate
        self.min_positions = 0  # a lower bound of `max_length`, for kernels that need static shapes

    def pack(self, sentences: Sequence[np.ndarray]) -> Side:
        return pack_side(sentences)

    def round_row_count(self, row_count: int) -> int:
        return round_up(row_count, ROW_MULTIPLE)

    def begin_forward(self, is_training: bool) -> None:
        """Called before each forward pass."""

    def set_dropout_scale(self, scale: float) -> None:
        self.dropout_scale = scale

    def project(self, inputs: Tensor, layers: Sequence[Any]) -> Tensor:
        """Several linear layers and their adapters on the same input as one product, their outputs side by side."""
        inputs = inputs.to(self.dtype)
        if not any(map(is_adapted, layers)):
            return self.apply_linear(inputs, layers)
        linears = [getattr(layer, "base_layer", layer) for layer in layers]
        projected = self.apply_linear(inputs, linears)
        downs, ups = zip(*map(get_lora_factors, layers, map(_get_weight, linears)), strict=True)
        up = ups[0] if len(ups) == 1 else torch.block_diag(*ups)
        return projected.addmm_(_Project.apply(inputs, None, *downs), up.to(self.dtype).t())

    def apply_linear(self, inputs: Tensor, layers: Sequence[Any]) -> Tensor:
        biases: list[Tensor] = [layer.bias for layer in layers if layer.bias is not None]
        bias = torch.cat(biases).to(self.dtype) if biases else None
        return _Project.apply(inputs, bias, *map(_get_weight, layers))

    def feed_forward(self, layer: FeedForward, hidden: Tensor, rate: float) -> Tensor:
        hidden = hidden.to(self.dtype)
        inner, *gate = (self.project(hidden, (linear,)) for linear in layer.inputs)
        if layer.activation_name == "relu" and not gate:
            return self.finish_relu_layer(hidden, inner, layer.inputs[0], layer.output, rate)
        inner = layer.activation(inner) * gate[0] if gate else layer.activation(inner)
        return self.project(self.drop(inner, rate), (layer.output,))

    def finish_relu_layer(self, inputs: Tensor, inner: Tensor, up_layer: Any, down_layer: Any, rate: float) -> Tensor:
        """The rest of a ReLU feed-forward layer, whose `up_layer` computed `inner` from `inputs`."""
        # The two commute, and in this order the backward pass keeps one wide tensor, not two.
        return self.project(self.drop(inner, rate).relu_(), (down_layer,))

    def add_and_normalize(
        self, residual: Tensor, branch: Tensor | None, rate: float, norm: Any, is_pre_norm: bool
    ) -> tuple[Tensor, Tensor]:
        """Add `branch` after dropout. Return the new residual, and the normalized input of the next sublayer."""
        total = residual if branch is None else residual + self.drop(branch, rate)
        hidden = self.normalize(total, norm)
        return total if is_pre_norm else hidden, hidden

    def normalize(self, inputs: Tensor, norm: Any) -> Tensor:
        if isinstance(norm, nn.LayerNorm):
            return norm(inputs)
        return F.rms_norm(inputs, norm.weight.shape, norm.weight, norm.variance_epsilon)

    def drop(self, values: Tensor, rate: float) -> Tensor:
        return F.dropout(values, rate * self.dropout_scale)

    def drop_layer(self, run: Callable[..., Any], state: tuple[Tensor, Any], rate: float) -> tuple[Tensor, Any]:
        return state if torch.rand(()) < rate else run(*state)

    def recompute(self, run: Callable[..., Any], *inputs: Any) -> Any:
        """Gradient checkpointing."""
        return checkpoint(run, *inputs, use_reentrant=False)

    def plan_attention(self, stack: Stack, side: Side, memory_side: Side | None, is_causal: bool) -> AttentionFunction:
        """What all layers of `stack` share: self-attention within `side`, or cross-attention to `memory_side`."""
        grid = Grid(side, stack.heads)
        key_grid = Grid(memory_side, stack.heads) if memory_side else grid
        if is_causal:
            # Padding follows each sentence, so masking the future masks it too.
            index = torch.arange(grid.length, device=side["ids"].device)
            is_masked = (index[:, None] < index)[None, None]
        else:
            is_masked = key_grid.get_padding_mask()[:, None, None, :]
        bias = torch.zeros_like(is_masked, dtype=torch.float32).masked_fill_(is_masked, -torch.inf)
        if stack.position_bias and not memory_side:
            bias = bias + stack.position_bias.compute_grid(grid.length)

        def attend(queries: Tensor, memory: Tensor | None, scale: float, rate: float) -> Tensor:
            if memory is None:
                query, key, value = grid.split_heads(queries, 3)
            else:
                query, key, value = *grid.split_heads(queries, 1), *key_grid.split_heads(memory, 2)
            return grid.join_heads(self.attend(query, key, value, bias, scale, rate))

        return attend

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float, rate: float) -> Tensor:
        mask = bias.to(self.dtype).contiguous()
        return F.scaled_dot_product_attention(query, key, value, mask, dropout_p=rate * self.dropout_scale, scale=scale)

    def look_up_rows(self, table: Tensor, ids: Tensor) -> Tensor:
        return F.embedding(ids, table)

    def add_rows(self, table: Tensor, ids: Tensor, inputs: Tensor) -> Tensor:
        return table.index_add_(0, ids, inputs)

    def compute_head_loss(
        self, model: Any, hidden: Tensor, weight: Tensor, labels: Tensor, smoothing: float, scale: float | Tensor
    ) -> tuple[Tensor, Tensor]:
        """`scale` times the summed, smoothed loss, and the summed plain cross-entropy, which has no gradient."""
        return compute_head_loss(hidden, weight, getattr(model, "final_logits_bias", None), labels, smoothing, scale)


class CpuKernels(Kernels):
    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        super().__init__(dtype)
        limit_kernel_caches()
        self._seed = seed
        self._masks: dict[tuple[float, torch.dtype], Tensor] = {}

    def finish_relu_layer(self, inputs: Tensor, inner: Tensor, up_layer: Any, down_layer: Any, rate: float) -> Tensor:
        is_plain = isinstance(up_layer, nn.Linear) and isinstance(down_layer, nn.Linear)
        indices = (
            find_active_indices(inner) if is_plain and should_use_sparse_kernel(up_layer.weight, self.dtype) else None
        )
        if indices is None:
            return super().finish_relu_layer(inputs, inner, up_layer, down_layer, rate)
        pattern = SparsityPattern(indices, *inner.shape)
        dropout_mask = pattern.gather_values(self._sample_mask(inner, rate)) if rate else None
        weights = up_layer.weight, up_layer.bias, down_layer.weight, down_layer.bias
        return SparseFeedForward.apply(inputs, *weights, pattern, pattern.gather_values(inner.detach()), dropout_mask)

    def normalize(self, inputs: Tensor, norm: Any) -> Tensor:
        if isinstance(norm, nn.LayerNorm):
            return norm(inputs)
        return _RmsNorm.apply(inputs, norm.weight, norm.variance_epsilon)

    def drop(self, values: Tensor, rate: float) -> Tensor:
        return values * self._sample_mask(values, rate) if rate else values

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float, rate: float) -> Tensor:
        # Softmax over rows as short as a sentence is four times as fast in fp32 as in bf16.
        scores = torch.add(bias, (query @ key.mT).float(), alpha=scale)
        return self.drop(scores.softmax(-1), rate).to(self.dtype) @ value

    def set_dropout_scale(self, scale: float) -> None:
        super().set_dropout_scale(scale)
        self._masks.clear()

    def _sample_mask(self, like: Tensor, rate: float) -> Tensor:
        """A window, at a random offset, on one long seeded sequence of independent draws.

        torch draws a mask one value at a time, on one core. A window costs one draw and no memory of its own.
        """
        min_length, rate = _MASK_OFFSETS + like.numel(), rate * self.dropout_scale
        sequence = self._masks.get((rate, like.dtype))
        if sequence is None or len(sequence) < min_length:
            # A longer sequence starts with the shorter one, so masks do not depend on the batches seen so far.
            samples = np.random.default_rng(self._seed).random(min_length * 3 // 2, dtype=np.float32)
            sequence = torch.from_numpy(samples >= rate).to(like.dtype).div_(1 - rate)
            self._masks[rate, like.dtype] = sequence
        offset = int(torch.randint(_MASK_OFFSETS, ()))
        return sequence[offset : offset + like.numel()].view(like.shape)


def _get_weight(layer: Any) -> Tensor:
    """[outputs, inputs]. GPT-2's layers store the transpose."""
    return layer.weight if isinstance(layer, nn.Linear) else layer.weight.t()


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, bias: Tensor | None, *weights: Tensor) -> Tensor:
        ctx.sizes = [len(weight) for weight in weights]
        ctx.save_for_backward(inputs, *weights)
        return multiply_matrices(inputs, _concatenate_weights(weights, inputs.dtype).t(), bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs, *weights = ctx.saved_tensors
        needs_inputs, needs_bias, *needs_weights = ctx.needs_input_grad
        return (
            multiply_matrices(grad_output, _concatenate_weights(weights, inputs.dtype)) if needs_inputs else None,
            grad_output.sum(0) if needs_bias else None,
            *(
                multiply_matrices(grad_output.t(), inputs).split(ctx.sizes)
                if any(needs_weights)
                else [None] * len(weights)
            ),
        )


def _concatenate_weights(weights: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Cast just before use: it brings the weights into the cache, and no low-precision copy is kept or goes stale."""
    if len(weights) == 1:
        return weights[0].to(dtype)
    sizes = [len(weight) for weight in weights]
    joined = weights[0].new_empty((sum(sizes), weights[0].shape[1]), dtype=dtype)
    for part, weight in zip(joined.split(sizes), weights, strict=True):
        part.copy_(weight)
    return joined


class _RmsNorm(torch.autograd.Function):
    """torch has no fused RMS norm for the CPU, but its layer norm's backward pass differs by one term."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
        inverse_rms = length.square_().div_(inputs.shape[-1]).add_(epsilon).rsqrt_()
        ctx.save_for_backward(inputs, weight, inverse_rms)
        return (inputs * inverse_rms).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs, weight, inverse_rms = ctx.saved_tensors
        grad_inputs, grad_weight, _ = torch.ops.aten.native_layer_norm_backward(
            grad_output,
            inputs,
            weight.shape,
            torch.zeros_like(inverse_rms),
            inverse_rms,
            weight,
            None,
            [True, True, False],
        )
        # Layer norm also centres its input, which takes this from each row's gradient.
        centering = (grad_output @ weight)[:, None] * (inverse_rms / len(weight))
        return grad_inputs.add_(centering), grad_weight, None
