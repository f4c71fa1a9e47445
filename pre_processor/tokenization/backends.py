"""Text to ids and back, directly with the libraries that underlie a transformers tokenizer.

They are several times faster than its own calls, and load without transformers or torch. Text that spells a special
token, such as `</s>`, stays text.
"""

__lazy_modules__ = ["sentencepiece", "tokenizers", "transformers"]

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from transformers import AutoTokenizer

TokenizerFiles = Mapping[str, bytes]


class TokenizerBackend(Protocol):
    tokens: list[str]  # by id

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Ids without special tokens."""

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        """Texts without special tokens."""

    def normalize(self, text: str) -> str:
        """The output of the normalizer alone. A space may be returned as the word boundary marker `▁`."""


class RustBackend:
    def __init__(self, description: bytes, unknown_token: str | None = None) -> None:
        pipeline = json.loads(description) | {"post_processor": None, "truncation": None, "padding": None}
        _correct_unknown_id(pipeline["model"], unknown_token)  # for the files of runs that 0.3.0 stored
        vocabulary = pipeline["model"]["vocab"]
        is_unigram = isinstance(vocabulary, list)
        ids = {piece: index for index, (piece, _) in enumerate(vocabulary)} if is_unigram else vocabulary
        self.tokens = _list_tokens_by_id(ids | {added["content"]: added["id"] for added in pipeline["added_tokens"]})
        for added in pipeline["added_tokens"]:
            if is_unigram and added["special"] and added["id"] < len(vocabulary):
                # A unigram model would match the token as an ordinary piece, but no word holds a space.
                added["content"] = vocabulary[added["id"]][0] = f" {added['content']}"
        self.backend = Tokenizer.from_str(json.dumps(pipeline))
        self.backend.encode_special_tokens = True

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [row.ids for row in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return self.backend.decode_batch(rows, skip_special_tokens=True)

    def normalize(self, text: str) -> str:
        return self.backend.normalizer.normalize_str(text) if self.backend.normalizer else text


class SentencePieceBackend:
    """Marian and M2M100 split with SentencePiece, and take the ids from vocab.json."""

    def __init__(self, model: bytes, ids: dict[str, int], special_tokens: Sequence[str], unknown_token: str) -> None:
        self.backend = SentencePieceProcessor(model_proto=model)
        self.tokens = _list_tokens_by_id(ids)
        self._ids, self._unknown_id = ids, ids[unknown_token]
        self._text_token_ids = set(ids.values()) - {ids.get(token) for token in special_tokens}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        get_id, unknown_id = self._ids.get, self._unknown_id
        return [[get_id(piece, unknown_id) for piece in row] for row in self.backend.encode(list(texts), out_type=str)]

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        pieces = ([self.tokens[index] for index in row if index in self._text_token_ids] for row in rows)
        # A piece of the other side's model decodes with its word boundary marker.
        return [self.backend.decode_pieces(row).replace("▁", " ") for row in pieces]

    def normalize(self, text: str) -> str:
        return self.backend.normalize(text)

    def get_pieces(self) -> set[str]:
        """The pieces that the SentencePiece model can emit, whether or not vocab.json has ids for them."""
        model = self.backend
        reserved = (model.is_unused, model.is_control, model.is_unknown)
        return {model.id_to_piece(i) for i in range(len(model)) if not any(is_reserved(i) for is_reserved in reserved)}


class TransformersBackend:
    """For any other tokenizer, such as ByT5's."""

    def __init__(self, tokenizer: Any, side: str) -> None:
        self._tokenizer, self._argument = tokenizer, "text" if side == "source" else "text_target"
        self.tokens = _list_tokens_by_id(tokenizer.get_vocab())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if not texts:
            return []
        return self._tokenizer(**{self._argument: list(texts)}, add_special_tokens=False)["input_ids"]

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return [self._tokenizer.decode(row, skip_special_tokens=True) for row in rows]

    def normalize(self, text: str) -> str:
        return text


def find_sentencepiece_files(files: TokenizerFiles, side: str) -> tuple[str, str] | None:
    """The names of a side's SentencePiece model and of its vocab.json, if the tokenizer has them."""
    for model in (f"{side}.spm", "sentencepiece.bpe.model"):
        if model in files and "vocab.json" in files:
            return model, f"{side}_vocab.json" if f"{side}_vocab.json" in files else "vocab.json"
    return None


def serialize_tokenizer(tokenizer: Any) -> TokenizerFiles:
    """The files that `tokenizer` saves, corrected so that an unknown character gets the id of its `unk_token`."""
    with tempfile.TemporaryDirectory() as directory:
        tokenizer.save_pretrained(directory)
        files = {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir()) if path.is_file()}
    if "tokenizer.json" in files:
        description = json.loads(files["tokenizer.json"])
        if _correct_unknown_id(description["model"], tokenizer.unk_token):
            return serialize_tokenizer(deserialize_tokenizer(pin_pipeline(files, description)))
    return files


def deserialize_tokenizer(files: TokenizerFiles) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        return AutoTokenizer.from_pretrained(directory, trust_remote_code=False)


def pin_pipeline(files: TokenizerFiles, description: Mapping[str, Any]) -> TokenizerFiles:
    """Store `description` as tokenizer.json, under the generic class, which loads that file unchanged.

    A model's own class, such as T5Tokenizer, rebuilds the normalizer, the pre-tokenizer and `unk_id` on load.
    """
    config = json.loads(files["tokenizer_config.json"]) | {"tokenizer_class": "TokenizersBackend"}
    contents = {"tokenizer.json": description, "tokenizer_config.json": config}
    return {**files, **{name: json.dumps(content).encode() for name, content in contents.items()}}


def _correct_unknown_id(model: dict[str, Any], unknown_token: str | None) -> bool:
    """Point a unigram model's `unk_id` at `unknown_token`, and return whether that changed it.

    T5Tokenizer hard-codes `unk_id=2`, which is `</s>` in MADLAD's vocabulary.
    """
    if not isinstance(model["vocab"], list):
        return False
    previous_id = model["unk_id"]
    model["unk_id"] = next((i for i, (piece, _) in enumerate(model["vocab"]) if piece == unknown_token), previous_id)
    return model["unk_id"] != previous_id


def get_special_token_ids(tokenizer: Any) -> dict[str, int]:
    return getattr(tokenizer, "lang_token_to_id", {}) | tokenizer.get_added_vocab()


def get_external_token_ids(tokenizer: Any) -> dict[str, int]:
    """A tokenizer.json holds all of its tokens. A SentencePiece tokenizer stores the special ones separately."""
    return {} if tokenizer.is_fast else dict(sorted(get_special_token_ids(tokenizer).items(), key=lambda item: item[1]))


def _list_tokens_by_id(ids: Mapping[str, int]) -> list[str]:
    tokens = {index: token for token, index in ids.items()}
    return [tokens.get(index, f"<unused_{index}>") for index in range(max(tokens) + 1)]
