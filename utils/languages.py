"""Language codes and names, as flags, file names, headers and models spell them."""

import re
from collections.abc import Container
from functools import cache, lru_cache

import langcodes
from language_data.names import load_trie, normalize_name
from language_data.util import data_filename

SIDES = ("source", "target")

_CODE_PATTERN = re.compile(r"[a-z]{2,3}([-_][a-z0-9]{2,8})*", re.IGNORECASE)
# ISO 639 assigns most three-letter strings to a language. In a corpus these mean something else.
_NON_LANGUAGE_CODES = frozenset(
    "src tgt trg ref hyp txt tsv csv val dev tst trn tok bpe spm raw out inp key doc seg und mul mis zxx".split()  # noqa: SIM905
)
# Codes that M2M100 and OPUS-MT use and ISO 639 does not. In a corpus, `ns` is more often a namespace.
MODEL_CODE_ALIASES = {"ns": "nso", "pob": "pt-BR", "jap": "ja"}
# NLLB's varieties of these macrolanguages, for which CLDR prefers others.
_MACROLANGUAGES = {"pbt": "ps", "quy": "qu", "fuv": "ff"}


def parse_language(label: str) -> str | None:
    """Return the primary language subtag: "DE", "de-DE", "deu_Latn", "German" and "Deutsch" all give "de"."""
    parsed = _parse_label(label)
    return parsed.language if parsed else None


def normalize_tag(label: str) -> str | None:
    """Return a tag with the script and region of `label`: "zh-tw" gives "zh-TW", and "German" gives "de"."""
    if _parse_code(label):
        return re.sub(r"[^-_]+", _normalize_subtag_case, label.strip())
    parsed = _parse_label(label)
    return parsed.to_tag() if parsed else None


def is_same_language(a: str, b: str) -> bool:
    """Whether two labels name one language, whatever their script and region."""
    first, second = (parse_language(label) or label.casefold() for label in (a, b))
    return first == second or {first, second} == {"no", "nb"}


def compute_tag_distance(requested: str, available: str) -> int | None:
    """Return 0 for equal tags, more for other variants, and None for another language or script."""
    first, second = _parse_label(requested), _parse_label(available)
    if not first or not second or not is_same_language(requested, available):
        return None
    if first == second:
        return 0
    are_both_specific = all(tag.script or tag.territory for tag in (first, second))
    if are_both_specific and first.maximize().script != second.maximize().script:
        return None
    return 1 + first.distance(second)


def get_english_name(code: str) -> str:
    language = parse_language(code)
    return langcodes.Language.make(language).display_name("en") if language else code


@lru_cache(maxsize=4096)
def _parse_label(label: str) -> langcodes.Language | None:
    parsed = _parse_code(label) or _parse_name(label)
    if parsed and parsed.language in _MACROLANGUAGES:
        return parsed.update_dict({"language": _MACROLANGUAGES[parsed.language]})
    return parsed.prefer_macrolanguage() if parsed else None


def _parse_code(label: str) -> langcodes.Language | None:
    code = label.strip()
    if not _CODE_PATTERN.fullmatch(code) or not langcodes.tag_is_valid(code):
        return None
    parsed = langcodes.Language.get(code)
    # With an extended language subtag, my_app would parse as Burmese.
    return parsed if parsed.language and parsed.language not in _NON_LANGUAGE_CODES and not parsed.extlangs else None


def _parse_name(label: str) -> langcodes.Language | None:
    name = normalize_name(label)
    # langcodes.find alone also matches the start of a text, and takes "German cars are fast" for a language.
    is_name = (len(name) > 3 or not name.isascii()) and name in _load_language_names()
    return langcodes.find(label) if is_name else None


@cache
def _load_language_names() -> Container[str]:
    return load_trie(data_filename("trie/und/name_to_language.marisa"))


def _normalize_subtag_case(subtag: re.Match[str]) -> str:
    if subtag.start() == 0 or len(subtag[0]) > 4:
        return subtag[0].lower()
    return subtag[0].title() if len(subtag[0]) == 4 else subtag[0].upper()
