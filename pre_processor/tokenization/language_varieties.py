"""Compares language codes by language, script and region, and names them for prompts."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from langcodes import Language
from langcodes.data_dicts import LIKELY_SUBTAGS, MACROLANGUAGES

from dragoman.utils.languages import MODEL_CODE_ALIASES, normalize_tag, parse_language

# Individual languages that langcodes replaces with a variety of another one, such as prs with fa-AF.
_REPLACED_LANGUAGES = {"cnr": "cnr", "hbs": "sh", "sh": "sh", "mol": "mo", "mo": "mo", "prs": "prs", "swc": "swc"}
_EQUIVALENT_SCRIPTS = {"Hang": "Kore"}
# The bare names of these languages do not imply their likely script or region.
_ALWAYS_NAMED_SCRIPTS = ("zh", "sr")
_ALWAYS_NAMED_REGIONS = ("pt",)


class LanguagePair(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source} to {self.target}"


@dataclass(frozen=True)
class Variety:
    macrolanguage: str  # ak for both tw and ak
    language: str
    script: str | None  # as written, or else the likely one
    region: str | None
    has_script_subtag: bool
    is_script_required: bool  # written, or implied by the region, as in zh-TW


@cache
def parse_variety(code: str) -> Variety | None:
    tag = normalize_tag(MODEL_CODE_ALIASES.get(code, code))
    if tag is None:
        return None
    parsed, unnormalized = Language.get(tag), Language.get(tag, normalize=False)
    base = parse_language(tag) or ""
    language = _REPLACED_LANGUAGES.get(unnormalized.language or "", parsed.language or "")
    region = None if parsed.territory == "XX" else parsed.territory  # mBART's code for no region
    script = parsed.script or _get_likely_script(base, region)
    return Variety(
        macrolanguage="no" if base == "nb" else base,
        language="zh" if language == "cmn" else language,
        script=_EQUIVALENT_SCRIPTS.get(script or "", script),
        region=region,
        has_script_subtag=unnormalized.script is not None,
        is_script_required=parsed.script is not None or script != _get_likely_script(base, None),
    )


def parse_language_list(label: str) -> list[str]:
    """The codes in an OPUS-MT label such as `tl` or `fr+fr_BE+ca`. A group, such as `gem` or `ROMANCE`, gives none."""
    codes = []
    for code in label.split("+"):
        if code.isupper() or (variety := parse_variety(code)) is None:
            continue
        # ISO 639-5 groups are valid language subtags, and only their names tell them from languages.
        if len(variety.language) == 3 and "languages" in Language.make(variety.language).display_name("en"):
            return []
        # eng gives en, but tl stays as it is.
        codes.append(variety.language if len(code) == 3 and len(variety.language) == 2 and not variety.region else code)
    return [MODEL_CODE_ALIASES.get(code, code) for code in codes]


def find_matching_code(codes: Iterable[str], requested: str) -> str | None:
    """The code that is spelled as `requested`, or else the nearest variety of that language in a compatible script."""
    candidates, spelling = sorted(codes), requested.replace("-", "_")
    if exact := [code for code in candidates if code.lower() == spelling.lower()]:
        return spelling if spelling in exact else exact[0]
    if (expected := parse_variety(requested)) is None:
        return None
    distances = {code: _measure_distance(expected, parse_variety(code)) for code in candidates}
    return min(((distance, len(code), code) for code, distance in distances.items() if distance), default=[None])[-1]


def is_same_variety(first: str, second: str) -> bool:
    """True for de and deu_Latn. False for zh and zh-TW, and for pt and pt-BR."""
    one, other = parse_variety(first), parse_variety(second)
    if one is None or other is None:
        return first == second
    return (one.language, one.script, one.region) == (other.language, other.script, other.region)


def can_write(target_lang: str, requested: str) -> bool:
    """Whether text in `target_lang` is also text in `requested`: same language, and no conflicting script or region."""
    regions = {variety.region for variety in map(parse_variety, (target_lang, requested)) if variety}
    return len(regions - {None}) < 2 and find_matching_code([target_lang], requested) is not None


def can_read(source_lang: str, requested: str) -> bool:
    """Whether `source_lang` covers `requested`. A bare code covers all scripts, and a macrolanguage its members."""
    available, expected = parse_variety(source_lang), parse_variety(requested)
    if available and expected and (available.language == "sh" or not available.is_script_required):
        parents = (expected.macrolanguage, MACROLANGUAGES.get(expected.language))
        return available.language in parents or available.macrolanguage == expected.macrolanguage
    return find_matching_code([source_lang], requested) is not None


def covers_pair(available: tuple[str, str], requested: tuple[str, str]) -> bool:
    return can_read(available[0], requested[0]) and can_write(available[1], requested[1])


def get_variety_name(code: str) -> str:
    """The English name, with script and region unless they are implied: "German" for de-DE, "French (Canada)"."""
    if (variety := parse_variety(code)) is None:
        return code
    # Prompts say Arabic and Swahili, not Standard Arabic and "Swahili (individual language)".
    has_own_name = variety.language in ("tw", "nb", *_REPLACED_LANGUAGES)
    language = variety.language if has_own_name else variety.macrolanguage
    if language in _REPLACED_LANGUAGES:
        return Language.make(language, script=variety.script if variety.has_script_subtag else None).display_name("en")
    likely = Language.make(language).maximize()
    is_qualified = variety.has_script_subtag or variety.region is not None
    names_script = is_qualified and (variety.script != likely.script or language in _ALWAYS_NAMED_SCRIPTS)
    names_region = variety.region != likely.territory or language in _ALWAYS_NAMED_REGIONS
    return Language.make(
        language, script=variety.script if names_script else None, territory=variety.region if names_region else None
    ).display_name("en")


def _get_likely_script(language: str, region: str | None) -> str | None:
    """None where CLDR has no data, for which `maximize` would return Latn."""
    return Language.make(language, territory=region).maximize().script if language in LIKELY_SUBTAGS else None


def _measure_distance(expected: Variety, available: Variety | None) -> tuple[bool, ...] | None:
    """A sort key, or None if `available` cannot substitute for `expected`."""
    if available is None or available.macrolanguage != expected.macrolanguage:
        return None
    has_other_script = available.script != expected.script
    if has_other_script and expected.is_script_required and available.script is not None:
        return None
    has_other_region = available.region != expected.region
    return (
        has_other_script,
        has_other_region,
        has_other_region and available.region is not None,
        available.language != expected.language,
        not available.has_script_subtag,
    )
