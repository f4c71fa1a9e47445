"""Maps the modules of a transformers model to common names, so that one forward pass serves every family."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from dragoman.pre_processor.model_families import get_model_family


@dataclass(frozen=True)
class Attention:
    norm: nn.Module
    inputs: tuple[nn.Module, ...]  # query, key and value, or one layer for all three
    output: nn.Module
    scale: float
    dropout: float
    head_norms: tuple[nn.Module, ...] = ()  # for the query and the key


@dataclass(frozen=True)
class FeedForward:
    norm: nn.Module
    inputs: tuple[nn.Module, ...]  # two when gated
    activation_name: str
    activation: Callable[[Tensor], Tensor]
    output: nn.Module
    dropout: float


@dataclass(frozen=True)
class PositionBias:
    """T5's learned attention bias, by the distance from a query to a key."""

    attention: Any

    @property
    def weight(self) -> Tensor:
        """[buckets, heads]"""
        return self.attention.relative_attention_bias.weight

    def compute_grid(self, length: int) -> Tensor:
        """[1, heads, queries, keys]"""
        return self.attention.compute_bias(length, length)

    def compute_buckets(self) -> Tensor:
        """The bucket of each distance from `-max_distance` to `max_distance`. Further ones share the outermost."""
        module, max_distance = self.attention, self.attention.relative_attention_max_distance
        distances = torch.arange(-max_distance, max_distance + 1, device=self.weight.device)
        return module._relative_position_bucket(distances, not module.is_decoder, len(self.weight), max_distance)


@dataclass(frozen=True)
class Block:
    self_attention: Attention
    cross_attention: Attention | None
    feed_forward: FeedForward


@dataclass(frozen=True)
class Stack:
    """An encoder or a decoder."""

    tokens: nn.Embedding
    blocks: list[Block]
    heads: int
    dropout: float
    is_pre_norm: bool
    final_norm: nn.Module | None
    token_scale: float = 1.0
    positions: Callable[[int], Tensor] | None = None  # length -> [length, hidden_size]
    position_bias: PositionBias | None = None
    rotary: nn.Module | None = None  # hidden states, positions -> cosines and sines
    embedding_dropout: float | None = None  # where it differs from `dropout`
    embedding_norm: nn.Module | None = None
    final_dropout: float = 0.0
    layer_drop: float = 0.0


def is_supported(model_config: Any) -> bool:
    family = get_model_family(model_config.model_type)
    return bool(family.layer_layout) and family.supports_packing and not getattr(model_config, "sliding_window", None)


def is_capturable(model_config: Any) -> bool:
    """These rotary embeddings read the largest position on the host, which a CUDA graph cannot."""
    return (getattr(model_config, "rope_parameters", None) or {}).get("rope_type") not in ("dynamic", "longrope")


def get_layer_stacks(model: Any) -> tuple[Stack | None, Stack]:
    """The encoder, if there is one, and the decoder."""
    builders = {
        "t5": _build_t5_stack,
        "bart": _build_bart_stack,
        "gpt2": _build_gpt2_stack,
        "llama": _build_llama_stack,
    }
    build_stack = builders[get_model_family(model.config.model_type).layer_layout or ""]
    if not model.config.is_encoder_decoder:
        return None, build_stack(model.base_model)
    return build_stack(model.get_encoder()), build_stack(model.get_decoder())


def _build_t5_stack(stack: Any) -> Stack:
    dropout = stack.dropout.p

    def build_attention(norm: nn.Module, module: Any) -> Attention:
        return Attention(norm, (module.q, module.k, module.v), module.o, 1.0, module.dropout)

    def build_block(layers: Any) -> Block:
        dense = layers[-1].DenseReluDense
        inputs = (dense.wi_0, dense.wi_1) if stack.config.is_gated_act else (dense.wi,)
        activation = _get_activation(stack.config.dense_act_fn, dense.act)
        return Block(
            build_attention(layers[0].layer_norm, layers[0].SelfAttention),
            build_attention(layers[1].layer_norm, layers[1].EncDecAttention) if stack.is_decoder else None,
            FeedForward(layers[-1].layer_norm, inputs, *activation, dense.wo, dropout),
        )

    return Stack(
        stack.embed_tokens,
        [build_block(block.layer) for block in stack.block],
        stack.config.num_heads,
        dropout,
        is_pre_norm=True,
        final_norm=stack.final_layer_norm,
        position_bias=PositionBias(stack.block[0].layer[0].SelfAttention),
        final_dropout=dropout,
    )


def _build_bart_stack(stack: Any) -> Stack:
    def build_attention(norm: nn.Module, module: Any) -> Attention:
        inputs = module.q_proj, module.k_proj, module.v_proj
        return Attention(norm, inputs, module.out_proj, module.scaling, module.dropout)

    def build_block(layer: Any) -> Block:
        activation = _get_activation(stack.config.activation_function, layer.activation_fn)
        return Block(
            build_attention(layer.self_attn_layer_norm, layer.self_attn),
            build_attention(layer.encoder_attn_layer_norm, layer.encoder_attn)
            if hasattr(layer, "encoder_attn")
            else None,
            FeedForward(layer.final_layer_norm, (layer.fc1,), *activation, layer.fc2, layer.activation_dropout),
        )

    table = stack.embed_positions

    def slice_positions(length: int) -> Tensor:
        return table.weight[getattr(table, "offset", 0) :][:length]

    # Cached, because M2M100 reallocates its table on demand, and a CUDA graph keeps the address.
    @lru_cache(maxsize=1)
    def compute_positions(length: int) -> Tensor:
        return table(torch.full((1, length), table.padding_idx + 1, device=table.weights.device))[0]

    final_norm = getattr(stack, "layer_norm", None)
    return Stack(
        stack.embed_tokens,
        [build_block(layer) for layer in stack.layers],
        stack.layers[0].self_attn.num_heads,
        stack.dropout,
        is_pre_norm=final_norm is not None,
        final_norm=final_norm,
        token_scale=stack.config.d_model**0.5 if stack.config.scale_embedding else 1.0,
        positions=slice_positions if isinstance(table, nn.Embedding) else compute_positions,
        embedding_norm=getattr(stack, "layernorm_embedding", None),
        layer_drop=stack.layerdrop,
    )


def _build_gpt2_stack(stack: Any) -> Stack:
    def build_block(layer: Any) -> Block:
        attention, dense = layer.attn, layer.mlp
        activation = _get_activation(stack.config.activation_function, dense.act)
        scale = attention.head_dim**-0.5 if attention.scale_attn_weights else 1.0
        scale /= attention.layer_idx + 1 if attention.scale_attn_by_inverse_layer_idx else 1
        return Block(
            Attention(layer.ln_1, (attention.c_attn,), attention.c_proj, scale, attention.attn_dropout.p),
            None,
            FeedForward(layer.ln_2, (dense.c_fc,), *activation, dense.c_proj, 0.0),
        )

    return Stack(
        stack.wte,
        [build_block(layer) for layer in stack.h],
        stack.config.n_head,
        stack.h[0].mlp.dropout.p,
        is_pre_norm=True,
        final_norm=stack.ln_f,
        positions=lambda length: stack.wpe.weight[:length],
        embedding_dropout=stack.drop.p,
    )


def _build_llama_stack(stack: Any) -> Stack:
    def build_block(layer: Any) -> Block:
        module, dense = layer.self_attn, layer.mlp
        inputs = module.q_proj, module.k_proj, module.v_proj
        norms = (module.q_norm, module.k_norm) if hasattr(module, "q_norm") else ()
        activation = _get_activation(stack.config.hidden_act, dense.act_fn)
        return Block(
            Attention(layer.input_layernorm, inputs, module.o_proj, module.scaling, module.attention_dropout, norms),
            None,
            FeedForward(
                layer.post_attention_layernorm, (dense.gate_proj, dense.up_proj), *activation, dense.down_proj, 0.0
            ),
        )

    return Stack(
        stack.embed_tokens,
        [build_block(layer) for layer in stack.layers],
        stack.config.num_attention_heads,
        dropout=0.0,
        is_pre_norm=True,
        final_norm=stack.norm,
        rotary=stack.rotary_emb,
    )


def _get_activation(name: str, module: nn.Module) -> tuple[str, Callable[[Tensor], Tensor]]:
    # transformers computes gelu_new in eight operations, and torch in one.
    return name, nn.GELU("tanh") if name == "gelu_new" else module
