"""The only table of model types: everything that differs between model families."""

__lazy_modules__ = ["transformers.models.auto.modeling_auto"]

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
)

from dragoman.pre_processor.tokenization.language_varieties import get_variety_name
from dragoman.utils.errors import UserError


@dataclass(frozen=True)
class ModelFamily:
    name: str
    learning_rate: float
    lora_learning_rate: float = 3e-4
    is_decoder_only: bool = False
    # Multiplies `learning_rate` when the vocabulary gained subwords for a new language.
    new_language_learning_rate_factor: float = 1.0
    allows_fp16: bool = True
    prefix_template: str = ""
    dropout_keys: tuple[str, ...] = ("dropout", "dropout_rate")  # the config keys that --dropout sets
    # Name suffixes of sinusoidal position embeddings, which load as trainable but are not saved.
    frozen_parameter_suffixes: tuple[str, ...] = ()
    # Trained tensors that transformers fills with zeros, and does not report, if the weights lack them.
    unreported_tensors: tuple[str, ...] = ()
    # The regex of language tokens, with the code as group 1, and the format of a new token.
    language_pattern: str | None = None
    language_template: str = ""
    # Marian and MADLAD name only the target language, and do so at the start of the source text.
    language_in_prefix: bool = False
    # MADLAD's language tokens are ordinary pieces, and its tokenizer puts a word boundary before them.
    language_token_is_text: bool = False
    # The original T5 lists its language pairs in `task_specific_params`. flan-T5 copied the list and knows more.
    lists_tasks: Callable[[dict[str, Any]], bool] = lambda config: False
    # Hub ids of checkpoints that were not fine-tuned, so that their list is complete.
    original_id_pattern: str = ""
    # mbart-large-en-ro lists its pair there too, but so does the multilingual checkpoint that others start from.
    may_inherit_tasks: bool = False
    # T5Gemma has the tokenizer of a decoder-only model, which adds no end token, and its encoder reads a prompt.
    encoder_reads_prompt: bool = False
    # Marian's tokenizer_config.json lists the model's languages.
    tokenizer_names_languages: bool = False
    # Marian starts decoding from its pad token, which it must never generate.
    bans_pad: bool = False
    # mBART's decoder starts from the last token of its target.
    starts_from_last_label: bool = False
    # T5Gemma's decoder starts from its BOS token, and its config names no start token.
    starts_from_bos: bool = False
    # M2M100 extends its position embeddings on demand.
    extends_positions: bool = False
    # T5 configs report a tied head even when it is untied. Only the output scale distinguishes the two.
    misstates_tying: bool = False
    # Aligned embedding tables multiply faster, but CTranslate2 accepts padding rows only from T5.
    row_multiple: int = 1
    # A model outside the table is checked on load for equal logits in training and in `generate`.
    needs_decoding_check: bool = False
    # The module structure, for the packed forward pass and the CTranslate2 conversion. None if neither knows it.
    layer_layout: Literal["t5", "bart", "gpt2", "llama"] | None = None
    # UMT5 has T5's layout, but a position bias in every layer.
    supports_packing: bool = True
    # The name of the loader class in ctranslate2.converters.transformers.
    converter_loader: str = ""
    # Of the Llama-like loaders, only Qwen3's reads `head_dim`.
    converter_reads_head_dim: bool = False
    # The config.json keys that CTranslate2's converter reads and transformers 5 no longer writes, by start token.
    get_converter_config: Callable[[str | None], dict[str, Any]] = lambda start_token: {}

    @property
    def uses_prompt(self) -> bool:
        return self.is_decoder_only or self.encoder_reads_prompt

    def format_default_prefix(self, source_lang: str, target_lang: str) -> str:
        if not self.prefix_template:
            return ""
        return self.prefix_template.format(source=get_variety_name(source_lang), target=get_variety_name(target_lang))

    def check_precision(self, precision: str) -> None:
        if precision == "fp16" and not self.allows_fp16:
            raise UserError(f"A {self.name} model can overflow in fp16. Give --precision bf16 or fp32.")

    def get_output_scale(self, model_config: Any) -> float:
        """The factor on the decoder's output before the head."""
        return model_config.d_model**-0.5 if getattr(model_config, "scale_decoder_outputs", False) else 1.0

    def get_positions_per_side(self, model_config: Any) -> int | None:
        """None without position embeddings. A decoder-only model splits them between source and target."""
        positions = getattr(model_config.get_text_config(), "max_position_embeddings", None)
        return positions // 2 if positions and self.is_decoder_only else positions

    def get_max_tokens_per_side(self, model_config: Any) -> int | None:
        return None if self.extends_positions else self.get_positions_per_side(model_config)

    def has_untied_head(self, model_config: Any) -> bool:
        """Whether the architecture has a separate output head."""
        if self.misstates_tying:
            return self.get_output_scale(model_config) == 1.0
        return not getattr(model_config, "tie_word_embeddings", True)


_T5 = ModelFamily(
    "t5",
    learning_rate=1e-3,
    lora_learning_rate=4e-3,
    new_language_learning_rate_factor=4.0,
    allows_fp16=False,
    prefix_template="translate {source} to {target}: ",
    language_pattern=r"<2([a-z]{2,3}(?:_[A-Za-z]+)*)>",  # Only MADLAD's vocabulary has these.
    language_template="<2{code}>",
    language_in_prefix=True,
    language_token_is_text=True,
    lists_tasks=lambda config: config.get("feed_forward_proj", "relu") == "relu",
    original_id_pattern=r"(?:google-t5/)?t5-(?:small|base|large|3b|11b)",
    misstates_tying=True,
    row_multiple=64,
    layer_layout="t5",
    converter_loader="T5Loader",
)

# Many of these were trained in bf16, and overflow in fp16.
_DECODER_ONLY = ModelFamily(
    "decoder-only",
    learning_rate=1e-4,
    is_decoder_only=True,
    allows_fp16=False,
    prefix_template="Translate {source} to {target}:\n",
    dropout_keys=("attention_dropout",),
)

# NLLB has M2M100's architecture and model type. Only its language tokens differ.
_M2M100 = ModelFamily(
    "m2m100",
    learning_rate=5e-5,
    language_pattern=r"(?:__)?((?<=__)[a-z]{2,3}(?=__)|[a-z]{3}_[A-Z][a-z]{3})(?:__)?",
    language_template="{alpha3}_{script}",
    extends_positions=True,
)

_T5GEMMA = ModelFamily(
    "t5gemma",
    learning_rate=5e-5,
    allows_fp16=False,
    prefix_template=_DECODER_ONLY.prefix_template,
    encoder_reads_prompt=True,
    starts_from_bos=True,
)

# An unknown model may be a T5 variant, which overflows in fp16.
_GENERIC = ModelFamily("generic", learning_rate=5e-5, allows_fp16=False, needs_decoding_check=True)
_GENERIC_DECODER_ONLY = replace(_DECODER_ONLY, needs_decoding_check=True)

FAMILIES_BY_MODEL_TYPE = {
    "t5": _T5,
    "mt5": replace(_T5, converter_loader="MT5Loader"),
    "umt5": replace(_GENERIC, layer_layout="t5", supports_packing=False, converter_loader="UMT5Loader"),
    "marian": ModelFamily(
        "marian",
        learning_rate=5e-5,
        frozen_parameter_suffixes=("embed_positions.weight",),
        unreported_tensors=("final_logits_bias",),
        language_pattern=r">>(\w+)<<",
        language_template=">>{alpha3}<<",
        language_in_prefix=True,
        tokenizer_names_languages=True,
        bans_pad=True,
        layer_layout="bart",
        converter_loader="BartLoader",
    ),
    "bart": ModelFamily(
        "bart",
        learning_rate=5e-5,
        layer_layout="bart",
        converter_loader="BartLoader",
        get_converter_config=lambda start_token: {"normalize_before": False},
    ),
    "mbart": ModelFamily(
        "mbart",
        learning_rate=3e-5,
        language_pattern=r"([a-z]{2,3}_[A-Z]{2})",
        language_template="{code}_XX",
        may_inherit_tasks=True,
        starts_from_last_label=True,
        layer_layout="bart",
        converter_loader="BartLoader",
        get_converter_config=lambda start_token: {
            "normalize_before": True,
            "tokenizer_class": "MBartTokenizer" if start_token else "MBart50Tokenizer",
        },
    ),
    "m2m_100": replace(_M2M100, layer_layout="bart", converter_loader="M2M100Loader"),
    "nllb-moe": _M2M100,
    "t5gemma": _T5GEMMA,
    "t5gemma2": _T5GEMMA,
    "gpt2": replace(
        _DECODER_ONLY,
        name="gpt2",
        allows_fp16=True,
        dropout_keys=("resid_pdrop", "embd_pdrop", "attn_pdrop"),
        layer_layout="gpt2",
        converter_loader="GPT2Loader",
    ),
    "llama": replace(_DECODER_ONLY, layer_layout="llama", converter_loader="LlamaLoader"),  # SmolLM too
    "qwen2": replace(_DECODER_ONLY, layer_layout="llama", converter_loader="Qwen2Loader"),
    "qwen3": replace(
        _DECODER_ONLY, layer_layout="llama", converter_loader="Qwen3Loader", converter_reads_head_dim=True
    ),
}

_UNSUPPORTED_REASONS = {
    "fsmt": "cannot be trained or scored in transformers, whose tokenizer encodes targets with the source vocabulary",
}


def get_model_family(model_type: str) -> ModelFamily:
    if model_type in FAMILIES_BY_MODEL_TYPE:
        return FAMILIES_BY_MODEL_TYPE[model_type]
    return _GENERIC if model_type in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES else _GENERIC_DECODER_ONLY


def get_unsupported_reason(config: dict[str, Any]) -> str | None:
    """`config` is the content of config.json. Only a model type outside the table imports transformers."""
    model_type, architectures = config.get("model_type", ""), config.get("architectures") or ()
    if model_type in _UNSUPPORTED_REASONS:
        return _UNSUPPORTED_REASONS[model_type]
    if model_type in FAMILIES_BY_MODEL_TYPE or model_type in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return None
    # transformers can also build a decoder from BERT and its like, but their weights were never trained as one.
    is_causal = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in architectures)
    # Gemma 3 and Qwen3.5 are causal language models that also read images.
    is_multimodal = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(model_type) in architectures
    if model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and (is_causal or is_multimodal):
        return None
    return "is neither a text-to-text encoder-decoder nor a causal language model that transformers can load"
