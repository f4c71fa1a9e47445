"""The `Kernels` interface on top of the Triton kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dragoman.training_func.models.packed.cuda.activation import ACTIVATIONS, apply_activation
from dragoman.training_func.models.packed.cuda.attention import RelativeBias, VarlenAttention
from dragoman.training_func.models.packed.cuda.dropout import Dropout
from dragoman.training_func.models.packed.cuda.linear import WeightCache, apply_linear
from dragoman.training_func.models.packed.cuda.residual_norm import add_and_normalize
from dragoman.training_func.models.packed.cuda.vocabulary import VOCABULARY_MULTIPLE, HeadLoss, add_rows
from dragoman.training_func.models.packed.kernels import AttentionFunction, Kernels
from dragoman.training_func.models.packed.layout import FeedForward, Stack
from dragoman.training_func.models.packed.packing import Side, get_bucket_size, pack_varlen
from dragoman.training_func.models.packed.vocabulary_layers import LookUp


class TritonKernels(Kernels):
    """Frozen parameters must not change during the life of an instance, which keeps copies of them."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(dtype)
        self.dropout_scale: Tensor = torch.ones((), device=device)
        self._weights = WeightCache(dtype)
        self._seed, self._dropout_site = torch.zeros((), dtype=torch.int32, device=device), 0
        self._buckets: dict[Any, Tensor] = {}
        self._head_bias: Tensor | None = None

    def pack(self, sentences: Sequence[Any]) -> Side:
        side = pack_varlen(sentences)
        return side | {"max_length": max(self.min_positions, side["max_length"])}

    def round_row_count(self, row_count: int) -> int:
        return get_bucket_size(row_count)

    def begin_forward(self, is_training: bool) -> None:
        self._weights.refresh_copies()
        if is_training:
            self._seed, self._dropout_site = torch.randint_like(self._seed, 2**31 - 1), 0

    def set_dropout_scale(self, scale: float) -> None:
        self.dropout_scale.fill_(scale)

    def apply_linear(self, inputs: Tensor, layers: Sequence[Any]) -> Tensor:
        return apply_linear(inputs, layers, self._weights)

    def feed_forward(self, layer: FeedForward, hidden: Tensor, rate: float) -> Tensor:
        if layer.activation_name not in ACTIVATIONS:
            return super().feed_forward(layer, hidden, rate)
        inner, is_gated = self.project(hidden, layer.inputs), len(layer.inputs) > 1
        inner = apply_activation(inner, layer.activation_name, is_gated, self._create_dropout(rate))
        return self.project(inner, (layer.output,))

    def add_and_normalize(
        self, residual: Tensor, branch: Tensor | None, rate: float, norm: Any, is_pre_norm: bool
    ) -> tuple[Tensor, Tensor]:
        branch = torch.zeros_like(residual, dtype=self.dtype) if branch is None else branch
        return add_and_normalize(residual, branch, norm, is_pre_norm, self._create_dropout(rate))

    def drop(self, values: Tensor, rate: float) -> Tensor:
        return apply_activation(values, "linear", False, self._create_dropout(rate)) if rate else values

    def drop_layer(self, run: Callable[..., Any], state: tuple[Tensor, Any], rate: float) -> tuple[Tensor, Any]:
        """The layer always runs, so that the host need not know the draw."""
        is_dropped = torch.rand((), device=state[0].device) < rate
        residual, other = (
            torch.where(is_dropped, 0 if old is None else old, new) for old, new in zip(state, run(*state), strict=True)
        )
        return residual, other

    def recompute(self, run: Callable[..., Any], *inputs: Any) -> Any:
        first_site = self._dropout_site

        def run_with_same_masks(*inputs: Any) -> Any:
            self._dropout_site = first_site
            return run(*inputs)

        return checkpoint(run_with_same_masks, *inputs, use_reentrant=False, preserve_rng_state=False)

    def plan_attention(self, stack: Stack, side: Side, memory_side: Side | None, is_causal: bool) -> AttentionFunction:
        bias = None if memory_side else self.build_relative_bias(stack)
        plan = VarlenAttention(side, memory_side or side, stack.heads, is_causal, bias)
        return lambda queries, memory, scale, rate: plan.attend(queries, memory, scale, self._create_dropout(rate))

    def build_relative_bias(self, stack: Stack) -> RelativeBias | None:
        if not (bias := stack.position_bias):
            return None
        if bias not in self._buckets:
            self._buckets[bias] = bias.compute_buckets().int()
        buckets = self._buckets[bias]
        return RelativeBias(bias.weight, buckets, bias.weight.detach().index_select(0, buckets).t().contiguous())

    def add_rows(self, table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
        return add_rows(table, ids, rows)

    def look_up_rows(self, table: Tensor, ids: Tensor) -> Tensor:
        return LookUp.apply(table, ids, None, add_rows)[0]

    def get_padded_head(self, model: Any) -> tuple[Tensor, Tensor | None]:
        """The output projection's weight and bias, with zeros for the padding of the vocabulary."""
        weight = self._weights.get_copy((model.lm_head.weight,), VOCABULARY_MULTIPLE)
        if self._head_bias is None and (bias := getattr(model, "final_logits_bias", None)) is not None:
            self._head_bias = F.pad(bias[0], (0, len(weight) - bias.shape[1])).to(self.dtype)
        return weight, self._head_bias

    def compute_head_loss(
        self, model: Any, hidden: Tensor, weight: Tensor, labels: Tensor, smoothing: float, scale: float | Tensor
    ) -> tuple[Tensor, Tensor]:
        head = self.get_padded_head(model)
        return HeadLoss.apply(hidden, weight, *head, labels, smoothing, scale, torch.is_grad_enabled())

    def _create_dropout(self, rate: float) -> Dropout:
        self._dropout_site += 1
        return Dropout(self._seed, self.dropout_scale, float(rate), self._dropout_site)
