"""Matches a language, however it is spelled, to the token that a multilingual model has for it."""

import difflib
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from langcodes import Language

from dragoman.pre_processor.model_families import ModelFamily
from dragoman.pre_processor.tokenization.language_varieties import find_matching_code, get_variety_name, parse_variety
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES, get_english_name

_SUGGESTION_COUNT = 4


def find_language_tokens(family: ModelFamily, tokens: Iterable[str]) -> dict[str, str]:
    """The language tokens among `tokens`, by their codes."""
    if family.language_pattern is None:
        return {}
    matches = map(re.compile(family.language_pattern).fullmatch, tokens)
    return {match[1]: match[0] for match in matches if match}


def get_selected_tokens(family: ModelFamily, settings: Mapping[str, Any]) -> dict[str, str]:
    """The language tokens in a tokenizer's `prefix` and `frames`, by side."""
    if family.language_in_prefix:
        tokens = {"target": [*settings["frames"]["source"][0], *settings["prefix"].split()[:1]]}
    else:
        tokens = {side: list(chain(*settings["frames"][side])) for side in SIDES}
    return {side: token for side in tokens for token in find_language_tokens(family, tokens[side]).values()}


def select_language_token(
    family: ModelFamily, language_tokens: dict[str, str], language: str, flag: str, allow_new_token: bool
) -> str:
    """The model's token for `language`, or with `allow_new_token` a new one."""
    code = find_matching_code(language_tokens, language)
    if code is not None:
        return language_tokens[code]
    if not allow_new_token:
        nearest = ", ".join(
            f"{code} ({get_variety_name(code)})" for code in _find_nearest_codes(language_tokens, language)
        )
        raise UserError(
            f"{flag} {language}: the model has no such language. The nearest it has: {nearest}. "
            "Give one of its codes, or train with --add_language."
        )
    variety = parse_variety(language)
    if variety is None:
        raise UserError(f"{flag} {language} is not a language code. Give an ISO 639 code, such as gsw or gsw_Latn.")
    alpha3 = Language.make(variety.language).to_alpha3()
    return family.language_template.format(code=variety.language, alpha3=alpha3, script=variety.script or "Latn")


def _find_nearest_codes(codes: Iterable[str], language: str) -> list[str]:
    def measure_similarity(code: str) -> float:
        spellings = (
            (language, code),
            (language, code.partition("_")[0]),
            (get_english_name(language), get_english_name(code)),
        )
        return max(difflib.SequenceMatcher(None, a.lower(), b.lower()).ratio() for a, b in spellings)

    return sorted(sorted(codes), key=measure_similarity, reverse=True)[:_SUGGESTION_COUNT]
