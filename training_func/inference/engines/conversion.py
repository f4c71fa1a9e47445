"""Write a model that is in memory as a CTranslate2 directory.

CTranslate2's own converter reloads a model from disk, edits its config, assumes that Marian's pad embedding is zero
and guesses the vocabulary from the tokenizer's class. So only its layer-by-layer copying is used here.
"""

import gc
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctranslate2.converters import transformers as loaders
from ctranslate2.specs import Activation, TransformerSpec

from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.inference.engines.base import GenerationConstraints
from dragoman.training_func.inference.engines.ctranslate2_engine import CONSTRAINTS_KEY
from dragoman.training_func.models.lora import has_adapters
from dragoman.training_func.models.weights import copy_with_shared_storage

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class _M2M100Loader(loaders.M2M100Loader):
    def set_position_encodings(self, spec: Any, module: Any) -> None:
        """Positions count from the pad token's id, which the stock loader takes to be 1."""
        first_position = module.padding_idx + 1
        spec.encodings = module.get_embedding(
            first_position + len(module.weights) - module.offset, module.embedding_dim
        )[first_position:]


_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_new": Activation.GELUTanh,
    "gelu_pytorch_tanh": Activation.GELUTanh,
    "silu": Activation.SWISH,
    "swish": Activation.SWISH,
}


def can_convert(model: "PreTrainedModel") -> bool:
    config, family = model.config, get_model_family(model.config.model_type)
    if has_adapters(model):  # Only the base weights would be copied.
        return False
    if family.layer_layout == "gpt2":
        has_standard_scaling = config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx
        return has_standard_scaling and config.activation_function in ("gelu", "gelu_new", "relu")
    if family.layer_layout == "llama":
        has_standard_head_dim = model.model.layers[0].self_attn.q_proj.out_features == config.hidden_size
        return (
            config.hidden_act == "silu"
            and config.rope_parameters["rope_type"] in ("default", "llama3")
            and not getattr(config, "sliding_window", None)
            and (has_standard_head_dim or family.converter_reads_head_dim)
        )
    if family.layer_layout == "t5":
        return config.dense_act_fn in _ACTIVATIONS
    return (
        family.layer_layout == "bart"
        and config.activation_function in _ACTIVATIONS
        and config.encoder_attention_heads == config.decoder_attention_heads
    )


def convert_model(
    model: "PreTrainedModel", pair_tokenizer: PairTokenizer, directory: Path, quantization: str = "float32"
) -> None:
    """Fill `directory`. float32 leaves `model` unchanged; int8 overwrites its weights."""
    constraints = GenerationConstraints.from_model(model, pair_tokenizer)
    config = model.config
    if constraints.is_decoder_only:
        spec = _build_decoder_spec(model)
        target_tokens = _pad_vocabulary(pair_tokenizer.target_tokens, spec.get_vocabulary_size())
        spec.register_vocabulary(target_tokens)
    else:
        is_t5 = pair_tokenizer.family.layer_layout == "t5"
        spec = _create_loader(model).get_model_spec(model) if is_t5 else _build_bart_spec(model)
        target_tokens = _pad_vocabulary(pair_tokenizer.target_tokens, spec.get_target_vocabulary_size())
        spec.register_source_vocabulary(
            _pad_vocabulary(pair_tokenizer.source_tokens, spec.get_source_vocabulary_size()[0])
        )
        spec.register_target_vocabulary(target_tokens)
        spec.config.decoder_start_token = target_tokens[constraints.start]
    spec.config.layer_norm_epsilon = getattr(config, "rms_norm_eps", getattr(config, "layer_norm_epsilon", 1e-5))
    spec.config.bos_token = target_tokens[constraints.start]
    spec.config.eos_token = target_tokens[constraints.end]
    # CTranslate2 adds an unknown token to a vocabulary that has none, and the table has no row for it.
    spec.config.unk_token = pair_tokenizer.settings.special_tokens["unk"] or target_tokens[constraints.start]
    spec.config.add_attribute(CONSTRAINTS_KEY, asdict(constraints))
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(directory))


def _create_loader(model: "PreTrainedModel") -> Any:
    loader_class = getattr(loaders, get_model_family(model.config.model_type).converter_loader)
    return _M2M100Loader() if loader_class is loaders.M2M100Loader else loader_class()


def _build_decoder_spec(model: "PreTrainedModel") -> Any:
    if get_model_family(model.config.model_type).layer_layout == "gpt2":
        return _create_loader(model).get_model_spec(model)
    # These loaders delete each layer's modules and call `gc.collect`, which is slow unless other objects are frozen.
    gc.freeze()
    try:
        return _create_loader(model).get_model_spec(copy_with_shared_storage(model))
    finally:
        gc.unfreeze()


def _build_bart_spec(model: "PreTrainedModel") -> TransformerSpec:
    config, encoder = model.config, model.model.encoder
    spec = TransformerSpec.from_config(
        (config.encoder_layers, config.decoder_layers),
        config.encoder_attention_heads,
        pre_norm=hasattr(encoder, "layer_norm"),
        activation=_ACTIVATIONS[config.activation_function],
        layernorm_embedding=hasattr(encoder, "layernorm_embedding"),
    )
    loader = _create_loader(model)
    loader.set_encoder(spec.encoder, encoder)
    loader.set_decoder(spec.decoder, model.model.decoder)
    loader.set_linear(spec.decoder.projection, model.lm_head)
    if hasattr(model, "final_logits_bias"):
        spec.decoder.projection.bias = model.final_logits_bias[0]
    return spec


def _pad_vocabulary(tokens: list[str], row_count: int) -> list[str]:
    """A distinct name for each row of an embedding table, which may have more rows than the tokenizer has tokens."""
    names = {id_: token for token, id_ in {token: id_ for id_, token in enumerate(tokens) if token}.items()}
    return [names.get(id_, f"<unused row {id_}>") for id_ in range(row_count)]
