"""Detects text that is not in the script of its language code, such as Cyrillic under `sr-Latn`."""

from collections.abc import Callable
from functools import cache

import langcodes
import numpy as np
import regex

from dragoman.pre_processor.corpus.table import PairTable, sample_even_rows
from dragoman.utils.languages import SIDES, normalize_tag

_SAMPLE_SIZE = 3000
_MAX_CHARACTERS = 300
_MAX_DECLARED_MISMATCH_RATIO = 0.005
# A code without a script allows any, as `sr` does. Only a mixture with its usual script is reported.
_MAX_UNDECLARED_MISMATCH_RATIO = 0.05
# Names and labels stay in their own script, so only texts with three words in a row or an unspaced clause count.
_PROSE = regex.compile(r"\w\w,? [^\W\d]+,? [^\W\d]{2}|[\p{Line_Break=SA}\p{Han}\p{Hiragana}\p{Katakana}]{6}")
# ISO 15924 codes that are no value of Unicode's Script property.
_UNICODE_SCRIPTS = {
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
    "Aran": ("Arab",),
}
_HAN_NAMES = {"Hans": "Simplified Han", "Hant": "Traditional Han"}
# Each variant of Han, as its own national character set and that of the other variant.
_HAN_ENCODINGS = {"Hans": ("gb2312", "big5hkscs"), "Hant": ("big5hkscs", "gb2312")}


def get_script_warnings(table: PairTable, languages: tuple[str, str]) -> list[str]:
    pairs = list(table.iter_pairs(sample_even_rows(np.arange(len(table)), _SAMPLE_SIZE)))
    warnings = []
    for side, code in zip(SIDES, languages, strict=True):
        tag = langcodes.Language.get(normalize_tag(code) or "und")
        script = tag.maximize().script or "Zzzz"
        is_declared = bool(tag.script) or (bool(tag.territory) and script in _HAN_ENCODINGS)
        is_other_script = _build_script_test(script)
        prose = [
            pair
            for pair in pairs
            if pair.source != pair.target and _PROSE.search(getattr(pair, side)[:_MAX_CHARACTERS])
        ]
        mismatches = [pair for pair in prose if is_other_script(getattr(pair, side)[:_MAX_CHARACTERS])]
        ratio = len(mismatches) / max(len(prose), 1)
        limit = _MAX_UNDECLARED_MISMATCH_RATIO
        if ratio > _MAX_DECLARED_MISMATCH_RATIO if is_declared else limit < ratio < 1 - limit:
            script_name = _HAN_NAMES.get(script) or langcodes.Language.make(script=script).script_name("en")
            warnings.append(
                f"In a sample, {len(mismatches):,} of {len(prose):,} {side}s are not in the {script_name} script that "
                f"{code} {'declares' if is_declared else 'implies'}, the first at {mismatches[0].file} line "
                f"{mismatches[0].line}. Convert or remove them, or correct --{side}_lang."
            )
    return warnings


@cache
def _build_script_test(script: str) -> Callable[[str], bool]:
    try:
        letter = regex.compile("|".join(rf"\p{{Script={name}}}" for name in _UNICODE_SCRIPTS.get(script, (script,))))
    except regex.error:  # a private or unencoded script
        return lambda text: False

    def is_other_script(text: str) -> bool:
        if not letter.search(text):
            return True
        if script not in _HAN_ENCODINGS:
            return False
        han_text = "".join(letter.findall(text))
        own_size, other_size = (len(han_text.encode(name, "ignore")) for name in _HAN_ENCODINGS[script])
        return other_size - own_size >= 4  # two characters

    return is_other_script
