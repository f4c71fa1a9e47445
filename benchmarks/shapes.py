"""Published model shapes with random weights, so that speed can be measured with no download."""

__lazy_modules__ = [
    "tokenizers",
    "transformers",
    "dragoman.pre_processor.tokenization.training",
    "dragoman.training_func.models.loading",
]

import json
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

import main as _main  # noqa: F401 (registers the checkout as the dragoman package)
from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.tokenization.training import train_tokenizer
from dragoman.training_func.models.loading import create_random_model


def _build_t5_config(layers: int, width: int, heads: int, ffn: int, vocabulary: int, **more: Any) -> dict[str, Any]:
    return {"num_layers": layers, "d_model": width, "num_heads": heads, "d_ff": ffn, "vocab_size": vocabulary, **more}


def _build_bart_config(layers: int, width: int, heads: int, ffn: int, vocabulary: int, **more: Any) -> dict[str, Any]:
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": ffn, "layerdrop": 0.0}
    stacks = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()}
    return {"d_model": width, "vocab_size": vocabulary, "dropout": 0.1, **stacks, **more}


_GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
SHAPES = {
    "t5-small": ("t5", _build_t5_config(6, 512, 8, 2048, 32128)),
    "flan-t5-small": ("t5", _build_t5_config(8, 512, 6, 1024, 32128, **_GATED)),
    "mt5-small": ("mt5", _build_t5_config(8, 512, 6, 1024, 250112, **_GATED)),
    "opus-mt": (
        "marian",
        _build_bart_config(6, 512, 8, 2048, 58101, activation_function="swish", scale_embedding=True),
    ),
    "bart-base": ("bart", _build_bart_config(6, 768, 12, 3072, 50265, attention_dropout=0.1, activation_dropout=0.1)),
    "mbart-large": (
        "mbart",
        _build_bart_config(12, 1024, 16, 4096, 250054, activation_function="relu", scale_embedding=True),
    ),
    "nllb-600m": ("m2m_100", _build_bart_config(12, 1024, 16, 4096, 256206, attention_dropout=0.1)),
}


def pad_vocabulary(tokenizer: Any, size: int) -> Any:
    """Add tokens that no text produces, so that the tokenizer fits the embedding table."""
    parts = json.loads(tokenizer.backend_tokenizer.to_str())
    parts["model"]["vocab"] |= {f"Ġunused{index}": index for index in range(len(tokenizer), size)}
    backend = Tokenizer.from_str(json.dumps(parts))
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map)


def build_model(shape: str, vocabulary: str, directory: Path) -> None:
    """`vocabulary` is a tokenizer's Hub id, or text to learn one from. The tables keep their full size."""
    model_type, sizes = SHAPES[shape]
    if Path(vocabulary).is_file():
        tokenizer = train_tokenizer(Path(vocabulary).read_text(encoding="utf-8").split("\n"), 8000)
        tokenizer = pad_vocabulary(tokenizer, sizes["vocab_size"])
    else:
        tokenizer = AutoTokenizer.from_pretrained(vocabulary)
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(model_type, decoder_start_token_id=tokenizer.eos_token_id, **ids, **sizes)
    create_random_model(config, get_model_family(model_type)).save_pretrained(directory)
    tokenizer.save_pretrained(directory)


if __name__ == "__main__":
    build_model(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
