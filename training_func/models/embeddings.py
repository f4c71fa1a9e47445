"""Resize a model's embedding matrices and output head for a vocabulary that has gained or lost tokens."""

import math
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from dragoman.pre_processor.tokenization.language_tokens import find_language_tokens
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.pre_processor.transforms.capitals import get_accented_capitals
from dragoman.utils.languages import SIDES

# A new row interpolates between the mean row and its similar tokens, so its logit is below theirs. The noise makes it
# distinct: a convex combination of other rows never has the highest logit.
_SIMILAR_TOKEN_WEIGHT = 0.6
_NOISE_SCALE = 0.7
# The row of a capital from `find_capitals_written_as_unknown` is that of `<unk>`, plus these multiples of the offsets
# from `<unk>` to the mean rows of four token sets. The capital then outscores `<unk>` where the model ranks its
# lowercase letter above the other accented letters, and not where the model copies an unknown source character.
# The weights are a logistic regression on t5-small's decoder states for WMT news training pairs.
_LOWERCASE_LETTER_WEIGHT = 1.0
_ACCENTED_LOWERCASE_WEIGHT = -1.9
_ACCENTED_UPPERCASE_WEIGHT = 0.5
_VOCABULARY_WEIGHT = 0.55


@dataclass(frozen=True)
class _ResizePlan:
    row_count: int
    kept_ids: dict[int, int]  # new id: old id
    similar_ids: dict[int, list[int]]  # new id: the old ids that initialize it
    language_ids: list[int]  # new ids of added languages


def get_input_embeddings(model: PreTrainedModel) -> dict[str, nn.Embedding]:
    """Return the input embedding layer of each side."""
    stacks = (model.get_encoder(), model.get_decoder()) if model.config.is_encoder_decoder else (model, model)
    return {side: stack.get_input_embeddings() for side, stack in zip(SIDES, stacks, strict=True)}


def get_vocabulary_matrices(model: PreTrainedModel) -> dict[Any, str]:
    """Map each distinct matrix with one row per token to the side whose token ids index it."""
    matrices = {layer.weight: side for side, layer in get_input_embeddings(model).items()}
    return matrices | {model.get_output_embeddings().weight: "target"}


def find_capitals_written_as_unknown(original: PairTokenizer, resized: PairTokenizer, side: str) -> list[str]:
    """Return the added capitals of the target language whose lowercase letter `original` has.

    Pretraining on that language had `<unk>` in their positions, so the model already predicts where they belong.
    """
    old_ids, new_ids = original.ids[side], resized.ids[side]
    if original.settings.special_tokens["unk"] not in old_ids:
        return []
    capitals = get_accented_capitals(resized.target_lang)
    return [
        capital for capital in capitals if capital in new_ids and capital not in old_ids and capital.lower() in old_ids
    ]


def resize_embeddings(
    model: PreTrainedModel, original: PairTokenizer, resized: PairTokenizer, added_languages: Collection[str] = ()
) -> None:
    """Move each token's rows to its id in `resized`, and initialize rows for the new tokens.

    `resize_token_embeddings` would overwrite an untied head, and cannot move Marian's pad token to the end.
    """
    layers = get_input_embeddings(model)
    old_tokens = {side: original.backends[side].tokens[: len(layers[side].weight)] for side in SIDES}
    plans = {side: _plan_resize(old_tokens[side], resized, side, added_languages) for side in SIDES}
    generator = torch.Generator().manual_seed(0)
    for weight, side in get_vocabulary_matrices(model).items():
        matrix = _resize_matrix(weight.detach(), plans[side], generator)
        for capital in find_capitals_written_as_unknown(original, resized, side):
            matrix[resized.ids[side][capital]] = _compute_capital_row(weight.detach(), original, side, capital)
        _replace_weight(model, weight, matrix, plans[side])
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias = _resize_bias(model.final_logits_bias[0], plans["target"])[None]
    if (head := model.get_output_embeddings()).bias is not None:
        head.bias = nn.Parameter(_resize_bias(head.bias.detach(), plans["target"]))
    new_ids = {old_id: new_id for new_id, old_id in plans["target"].kept_ids.items()}
    for config in {
        id(module.config): module.config for module in model.modules() if hasattr(module, "config")
    }.values():
        config.vocab_size = plans["source"].row_count
        if hasattr(config, "decoder_vocab_size"):
            config.decoder_vocab_size = plans["target"].row_count
        for name in ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"):
            if getattr(config, name, None) in new_ids:
                setattr(config, name, new_ids[getattr(config, name)])


def _plan_resize(
    old_tokens: Sequence[str], resized: PairTokenizer, side: str, added_languages: Collection[str]
) -> _ResizePlan:
    old_ids = {token: index for index, token in enumerate(old_tokens) if token not in added_languages}
    tokens = resized.backends[side].tokens
    kept_ids = {index: old_ids[token] for index, token in enumerate(tokens) if token in old_ids}
    similar_ids = {
        index: _find_similar_token_ids(token, old_ids) for index, token in enumerate(tokens) if index not in kept_ids
    }
    language_ids = [index for index in similar_ids if tokens[index] in added_languages]
    for index in language_ids:
        similar_ids[index] = [old_ids[token] for token in find_language_tokens(resized.family, old_ids).values()]
    multiple = resized.family.row_multiple
    row_count = math.ceil((len(tokens) + resized.settings.spare_rows) / multiple) * multiple
    return _ResizePlan(row_count, kept_ids, similar_ids, language_ids)


def _find_similar_token_ids(token: str, old_ids: Mapping[str, int]) -> list[int]:
    """Segment the closest spelling of `token` into old tokens: `▁muž` gives `▁mu` and `z`."""
    remainder, ids = "".join(_find_substitute(character, old_ids) for character in token), []
    while remainder:
        end = next(end for end in range(len(remainder), 0, -1) if remainder[:end] in old_ids)
        ids.append(old_ids[remainder[:end]])
        remainder = remainder[end:]
    return ids


def _find_substitute(character: str, old_ids: Mapping[str, int]) -> str:
    """Return the first that `old_ids` has of: `character`, its NFKC form, and its base letter in either case."""
    unaccented = unicodedata.normalize("NFKD", character)[0]
    candidates = (
        character,
        unicodedata.normalize("NFKC", character).replace(" ", "▁"),
        unaccented,
        unaccented.swapcase(),
    )
    return next((candidate for candidate in candidates if all(part in old_ids for part in candidate)), "")


def _resize_matrix(old_matrix: torch.Tensor, plan: _ResizePlan, generator: torch.Generator) -> torch.Tensor:
    mean, std = old_matrix.mean(dim=0), old_matrix.std(dim=0)
    matrix = mean.repeat(plan.row_count, 1)
    matrix[list(plan.kept_ids)] = old_matrix[list(plan.kept_ids.values())]
    for index, ids in plan.similar_ids.items():
        if ids:
            weight = 1.0 if index in plan.language_ids else _SIMILAR_TOKEN_WEIGHT
            matrix[index] = torch.lerp(mean, old_matrix[ids].mean(dim=0), weight)
        matrix[index] += _NOISE_SCALE * std * torch.randn(len(std), generator=generator).to(old_matrix.device)
    return matrix


def _compute_capital_row(old_matrix: torch.Tensor, original: PairTokenizer, side: str, capital: str) -> torch.Tensor:
    ids = original.ids[side]
    accented = [token for token in ids if len(token) == 1 and not unicodedata.is_normalized("NFD", token)]
    weighted_tokens = (
        (_LOWERCASE_LETTER_WEIGHT, [capital.lower()]),
        (_ACCENTED_LOWERCASE_WEIGHT, list(filter(str.islower, accented))),
        (_ACCENTED_UPPERCASE_WEIGHT, list(filter(str.isupper, accented))),
    )
    unknown_row = old_matrix[ids[original.settings.special_tokens["unk"] or ""]]
    row = torch.lerp(unknown_row, old_matrix.mean(dim=0), _VOCABULARY_WEIGHT)
    for weight, tokens in weighted_tokens:
        if tokens:
            row += weight * (old_matrix[[ids[token] for token in tokens]].mean(dim=0) - unknown_row)
    return row


def _resize_bias(old_bias: torch.Tensor, plan: _ResizePlan) -> torch.Tensor:
    bias = old_bias.median().repeat(plan.row_count)
    bias[list(plan.kept_ids)] = old_bias[list(plan.kept_ids.values())]
    return bias


def _replace_weight(model: PreTrainedModel, old_weight: nn.Parameter, matrix: torch.Tensor, plan: _ResizePlan) -> None:
    """Assign `matrix` to every module that shares `old_weight`, so that tied weights stay tied."""
    weight = nn.Parameter(matrix, requires_grad=old_weight.requires_grad)
    new_ids = {old_id: new_id for new_id, old_id in plan.kept_ids.items()}
    for module in model.modules():
        if getattr(module, "weight", None) is old_weight:
            module.weight = weight
            if isinstance(module, nn.Embedding):
                module.num_embeddings = plan.row_count
                module.padding_idx = None if module.padding_idx is None else new_ids[module.padding_idx]
            else:
                module.out_features = plan.row_count
