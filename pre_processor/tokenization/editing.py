"""Adds pieces to a tokenizer's own vocabulary, or removes them.

`add_tokens` is unsuitable: it splits words at the added token, and they decode with inner spaces. transformers also
rebuilds a tokenizer on load, and reads only its vocabulary, merges and character map from the files.
"""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

from dragoman.pre_processor.tokenization.backends import TokenizerFiles, find_sentencepiece_files
from dragoman.pre_processor.tokenization.subwords import Merge
from dragoman.pre_processor.tokenization.tokenizer import Tokenizer
from dragoman.utils.languages import SIDES


@dataclass(frozen=True)
class VocabularyExtension:
    characters: list[str]
    merges: list[Merge] = field(default_factory=list)
    frequencies: Mapping[str, float] = field(default_factory=dict)  # each piece's count per word of the training text

    def get_pieces(self, include_intermediate: bool) -> list[str]:
        """BPE reaches a long piece only through the shorter ones; a unigram model needs just those that are used."""
        merged_pieces = ["".join(pair) for pair in self.merges]
        return list(
            dict.fromkeys(
                self.characters
                + [piece for piece in merged_pieces if include_intermediate or piece in self.frequencies]
            )
        )

    def compute_score(self, piece: str, min_score: float) -> float:
        # Rounded, so that no reader parses it to a neighbouring float.
        return round(max(math.log(self.frequencies[piece]), min_score) if piece in self.frequencies else min_score, 3)


def is_editable(tokenizer: Tokenizer) -> bool:
    if "tokenizer.json" not in tokenizer.files:
        return find_sentencepiece_files(tokenizer.files, "source") is not None
    model = json.loads(tokenizer.files["tokenizer.json"])["model"]
    has_subword_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    return model["type"] in ("Unigram", "BPE") and not has_subword_affixes


def add_pieces(tokenizer: Tokenizer, extension: VocabularyExtension) -> TokenizerFiles:
    if "tokenizer.json" in tokenizer.files:
        description = json.loads(tokenizer.files["tokenizer.json"])
        _extend_rust_model(description["model"], tokenizer.backends["source"].tokens, extension)
        return {**tokenizer.files, "tokenizer.json": _serialize_json(description)}
    files = dict(tokenizer.files)
    for model_name, vocabulary_name in sorted(
        {names for side in SIDES if (names := find_sentencepiece_files(files, side))}
    ):
        model = ModelProto.FromString(files[model_name])
        _extend_sentencepiece_model(model, extension)
        files[model_name] = model.SerializeToString()
        # Marian's vocab.json can lack rare pieces that its SentencePiece model emits.
        new_characters = set(extension.characters)
        required_pieces = [
            piece.piece
            for piece in model.pieces
            if piece.type == piece.NORMAL and not new_characters.isdisjoint(piece.piece)
        ]
        files[vocabulary_name] = _serialize_json(
            _extend_vocabulary(json.loads(files[vocabulary_name]), required_pieces)
        )
    return _renumber_added_tokens(files, tokenizer)


def restrict_vocabulary(tokenizer: Tokenizer, kept_tokens: Collection[str]) -> TokenizerFiles:
    """The tokens keep their order, and get consecutive ids."""
    files = dict(tokenizer.files)
    if "tokenizer.json" in files:
        return {**files, **_restrict_rust_vocabulary(tokenizer, kept_tokens)}
    names = {names for side in SIDES if (names := find_sentencepiece_files(files, side))}
    for model_name in {model for model, _ in names}:
        model = ModelProto.FromString(files[model_name])
        pieces = [piece for piece in model.pieces if piece.type != piece.NORMAL or piece.piece in kept_tokens]
        model.ClearField("pieces")
        model.pieces.extend(pieces)
        files[model_name] = model.SerializeToString()
    for vocabulary_name in {name for _, name in names}:
        ids = json.loads(files[vocabulary_name])
        files[vocabulary_name] = _serialize_json(
            _assign_ids(token for token in sorted(ids, key=ids.__getitem__) if token in kept_tokens)
        )
    return _renumber_added_tokens(files, tokenizer)


def _restrict_rust_vocabulary(tokenizer: Tokenizer, kept_tokens: Collection[str]) -> TokenizerFiles:
    description, config = (json.loads(tokenizer.files[name]) for name in ("tokenizer.json", "tokenizer_config.json"))
    model, old_tokens = description["model"], tokenizer.backends["source"].tokens
    ids = _assign_ids(token for token in old_tokens if token in kept_tokens)
    if model["type"] == "BPE":
        model["vocab"] = {token: ids[token] for token in model["vocab"] if token in kept_tokens}
        model["merges"] = [
            pair for pair in model["merges"] if all(part in kept_tokens for part in (*pair, "".join(pair)))
        ]
    else:
        model["unk_id"] = model["unk_id"] and ids[old_tokens[model["unk_id"]]]
        model["vocab"] = [entry for entry in model["vocab"] if entry[0] in kept_tokens]
    for added in description["added_tokens"]:
        added["id"] = ids[added["content"]]
    processor = description["post_processor"] or {}
    for step in processor.get("processors", [processor]):
        for special in step.get("special_tokens", {}).values():
            special["ids"] = [ids[token] for token in special["tokens"]]
        step.update({role: [step[role][0], ids[step[role][0]]] for role in ("cls", "sep") if role in step})
    config.pop("added_tokens_decoder", None)  # It repeats those of tokenizer.json, under their old ids.
    return {"tokenizer.json": _serialize_json(description), "tokenizer_config.json": _serialize_json(config)}


def align_sentencepiece_models(files: TokenizerFiles, characters: Collection[str]) -> TokenizerFiles:
    """Make each SentencePiece model split text of `characters` only into pieces that its vocab.json has.

    A model fuses consecutive characters that it lacks into one piece, and Marian's vocab.json omits a model's rarest
    pieces. Both would become `<unk>`. No id changes, nor the tokens of any text that had no `<unk>`.
    """
    edited_files, alphabet = dict(files), {"▁", *characters}
    for model_name, vocabulary_name in {names for side in SIDES if (names := find_sentencepiece_files(files, side))}:
        model, ids = ModelProto.FromString(files[model_name]), json.loads(files[vocabulary_name])
        for piece in model.pieces:
            is_subword = piece.type == piece.NORMAL and len(piece.piece) > 1
            if is_subword and piece.piece not in ids and alphabet.issuperset(piece.piece):
                piece.type = piece.UNUSED
        _extend_sentencepiece_model(model, VocabularyExtension(sorted(ids.keys() & characters)))
        edited_files[model_name] = model.SerializeToString()
    return edited_files


def _extend_rust_model(model: dict[str, Any], tokens: list[str], extension: VocabularyExtension) -> None:
    # Added tokens are numbered after the model's pieces. They keep their ids only if the model includes them first.
    is_bpe, existing = model["type"] == "BPE", set(tokens)
    new_pieces = [piece for piece in extension.get_pieces(include_intermediate=is_bpe) if piece not in existing]
    if is_bpe:
        model["vocab"] = {token: index for index, token in enumerate(tokens + new_pieces)}
        model["merges"] += extension.merges
    else:
        min_score = min(score for _, score in model["vocab"])
        model["vocab"] += [(token, 0.0) for token in tokens[len(model["vocab"]) :]]
        model["vocab"] += [(piece, extension.compute_score(piece, min_score)) for piece in new_pieces]


def _extend_sentencepiece_model(model: Any, extension: VocabularyExtension) -> None:
    is_bpe, existing = model.trainer_spec.model_type == TrainerSpec.BPE, {piece.piece: piece for piece in model.pieces}
    min_score = min(piece.score for piece in model.pieces)
    for rank, piece in enumerate(extension.get_pieces(include_intermediate=is_bpe), start=1):
        if piece not in existing:
            model.pieces.add(
                piece=piece, score=min_score - rank if is_bpe else extension.compute_score(piece, min_score)
            )
        elif existing[piece].type == existing[piece].UNUSED:
            existing[piece].type = existing[piece].NORMAL


def _extend_vocabulary(ids: dict[str, int], pieces: Iterable[str]) -> dict[str, int]:
    tokens = sorted(ids, key=ids.__getitem__)
    # CTranslate2 takes Marian's last token for the pad token.
    pad_tokens = [tokens.pop()] if tokens[-1] == "<pad>" else []
    return _assign_ids([*tokens, *pieces, *pad_tokens])


def _assign_ids(tokens: Iterable[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def _renumber_added_tokens(files: dict[str, bytes], tokenizer: Tokenizer) -> TokenizerFiles:
    """Tokens outside vocab.json, such as M2M100's languages, are numbered from its end."""
    vocabulary = json.loads(files["vocab.json"])
    id_offset = len(vocabulary) - len(json.loads(tokenizer.files["vocab.json"]))
    config = json.loads(files["tokenizer_config.json"])
    config["added_tokens_decoder"] = {
        vocabulary.get(token["content"], int(index) + id_offset): token
        for index, token in config["added_tokens_decoder"].items()
    }
    files.pop("added_tokens.json", None)
    return files | {"tokenizer_config.json": _serialize_json(config)}


def _serialize_json(content: Any) -> bytes:
    return json.dumps(content, ensure_ascii=False).encode()
