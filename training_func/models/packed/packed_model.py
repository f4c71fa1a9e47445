"""The forward pass over packed rows, for every family that `layout` can describe, on any device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dragoman.pre_processor.model_families import get_model_family
from dragoman.training_func.models.packed.kernels import AttentionFunction, Kernels
from dragoman.training_func.models.packed.layout import Attention, Block, Stack, get_layer_stacks
from dragoman.training_func.models.packed.packing import Side

# (layer, hidden states) -> the attention's result before its output projection
Attend = Callable[[Attention, Tensor], Tensor]


class PackedModel:
    def __init__(self, model: Any, kernels: Kernels, checkpointing: bool = False) -> None:
        self.kernels, self._checkpointing = kernels, checkpointing
        self.encoder, self.decoder = get_layer_stacks(model)
        self.family = get_model_family(model.config.model_type)
        self.is_training = False
        self._output_scale = self.family.get_output_scale(model.config)

    def encode(self, embedded: Tensor, source: Side) -> Tensor:
        assert self.encoder
        plan = self.kernels.plan_attention(self.encoder, source, None, is_causal=False)
        return self._run_stack(self.encoder, embedded, source, partial(self._self_attend, plan, None), None)

    def decode(self, embedded: Tensor, target: Side, memory: Tensor | None, source: Side | None) -> Tensor:
        """With teacher forcing. `memory` is the encoder's output for `source`."""
        stack, cross_attend = self.decoder, None
        if memory is not None:
            plan = self.kernels.plan_attention(stack, target, source, is_causal=False)
            cross_attend = partial(self._cross_attend, plan, memory)
        angles = stack.rotary and [each[0, :, None] for each in stack.rotary(embedded, target["positions"][None])]
        plan = self.kernels.plan_attention(stack, target, None, is_causal=True)
        return self.run_decoder(embedded, target, partial(self._self_attend, plan, angles), cross_attend)

    def run_decoder(self, embedded: Tensor, target: Side, attend: Attend, cross_attend: Attend | None) -> Tensor:
        """Return the input of the output projection."""
        hidden = self._run_stack(self.decoder, embedded, target, attend, cross_attend)
        return hidden if self._output_scale == 1 else hidden * self._output_scale

    def _run_stack(
        self, stack: Stack, embedded: Tensor, side: Side, attend: Attend, cross_attend: Attend | None
    ) -> Tensor:
        kernels = self.kernels
        residual = self._add_positions(stack, embedded, side)  # [rows, hidden size], fp32
        state: tuple[Tensor, Any] = residual, None if stack.is_pre_norm else residual
        for block in stack.blocks:
            run: Callable[..., Any] = partial(self._run_block, stack, block, attend, cross_attend)
            if self.is_training and self._checkpointing:
                run = partial(kernels.recompute, run)
            rate = self._get_rate(stack.layer_drop)
            state = kernels.drop_layer(run, state, rate) if rate else run(*state)
        if stack.is_pre_norm:
            state = kernels.add_and_normalize(*state, self._get_rate(stack.dropout), stack.final_norm, True)
        return kernels.drop(state[1].to(kernels.dtype), self._get_rate(stack.final_dropout))

    def _add_positions(self, stack: Stack, embedded: Tensor, side: Side) -> Tensor:
        residual = embedded if stack.token_scale == 1 else embedded * stack.token_scale
        if stack.positions:
            residual = residual + self.kernels.look_up_rows(stack.positions(side["max_length"]), side["positions"])
        if stack.embedding_norm:
            residual = stack.embedding_norm(residual)
        rate = stack.dropout if stack.embedding_dropout is None else stack.embedding_dropout
        return self.kernels.drop(residual, self._get_rate(rate))

    def _run_block(
        self, stack: Stack, block: Block, attend: Attend, cross_attend: Attend | None, residual: Tensor, carried: Any
    ) -> tuple[Tensor, Tensor]:
        """With pre-norm, `carried` is the last sublayer's output, which the next norm adds to `residual`.
        With post-norm, it is the last norm's output. Either way each add and its norm are one kernel call."""
        kernels, rate, feed_forward = self.kernels, self._get_rate(stack.dropout), block.feed_forward
        sublayers: list[tuple[Any, Callable[[Tensor], Tensor]]] = [
            (attention.norm, partial(self._run_attention, function, attention))
            for attention, function in ((block.self_attention, attend), (block.cross_attention, cross_attend))
            if attention and function
        ]
        inner_rate = self._get_rate(feed_forward.dropout)
        sublayers.append((feed_forward.norm, partial(kernels.feed_forward, feed_forward, rate=inner_rate)))
        for norm, sublayer in sublayers:
            if stack.is_pre_norm:
                residual, hidden = kernels.add_and_normalize(residual, carried, rate, norm, True)
                carried = sublayer(hidden)
            else:
                residual, carried = kernels.add_and_normalize(residual, sublayer(carried), rate, norm, False)
        return residual, carried

    def _run_attention(self, attend: Attend, attention: Attention, hidden: Tensor) -> Tensor:
        return self.kernels.project(attend(attention, hidden), (attention.output,))

    def _self_attend(self, plan: AttentionFunction, angles: Any, attention: Attention, hidden: Tensor) -> Tensor:
        projected = self.kernels.project(hidden, attention.inputs)
        if angles:
            projected = self._apply_rotary(attention, projected, *angles)
        return plan(projected, None, attention.scale, self._get_rate(attention.dropout))

    def _cross_attend(self, plan: AttentionFunction, memory: Tensor, attention: Attention, hidden: Tensor) -> Tensor:
        queries = self.kernels.project(hidden, attention.inputs[:1])
        keys_and_values = self.kernels.project(memory, attention.inputs[1:])
        return plan(queries, keys_and_values, attention.scale, self._get_rate(attention.dropout))

    def _apply_rotary(self, attention: Attention, projected: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
        """Rotate queries and keys by their positions, and repeat shared keys and values for each query head."""
        size, head_count = cosine.shape[-1], self.decoder.heads
        heads = projected.view(len(projected), -1, size)
        key_head_count = (heads.shape[1] - head_count) // 2
        *rotated, value = heads.split([head_count, key_head_count, key_head_count], 1)
        for index, norm in enumerate(attention.head_norms):
            rotated[index] = self.kernels.normalize(rotated[index].flatten(0, 1).float(), norm).view_as(rotated[index])
        signed_sine = torch.cat([-sine[..., : size // 2], sine[..., size // 2 :]], -1)
        query, key = (torch.addcmul(each * cosine, each.roll(size // 2, -1), signed_sine).to(value) for each in rotated)
        repeated = torch.cat([key, value], 1).repeat_interleave(head_count // key_head_count, 1)
        return torch.cat([query, repeated], 1).flatten(1)

    def _get_rate(self, dropout: float) -> float:
        return dropout if self.is_training else 0.0
