"""Finds the languages in file names and headers, and matches them to the requested languages."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from dragoman.pre_processor.formats.base import Languages, ReadOptions
from dragoman.pre_processor.formats.streams import strip_compression_suffix
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES, compute_tag_distance, is_same_language, normalize_tag, parse_language

# Codes that are more often a word or an abbreviation. Valid beside an unambiguous code, or when requested.
_AMBIGUOUS_CODES = frozenset(
    "id in no nr to is it so hi be my or as am an he mt ts ab run per may mar cat fin est".split()  # noqa: SIM905
)
_TAG_IN_NAME = re.compile(
    r"[a-z]{2,3}(?:[-_][A-Z][a-z]{3}\b|[-_][A-Z][a-z]{3}(?=_))?(?:[-_][A-Z]{2}(?![A-Za-z]))?(?![^\W\d_])|[^\W\d_]+"
)
_POSIX_LOCALE = re.compile(r"([a-z]{2,3})(?:[-_]([A-Z]{2}))?(?:\.[\w-]+)?@(\w+)")
_SCRIPT_MODIFIERS = {
    "latin": "Latn",
    "latn": "Latn",
    "iqtelif": "Latn",
    "cyr": "Cyrl",
    "deva": "Deva",
    "arab": "Arab",
    "shaw": "Shaw",
}
_PAIR_SEPARATOR = re.compile(r"[-_.2 ]|[-_ ]to[-_ ]", re.IGNORECASE)


def convert_locale(label: str) -> str:
    """A POSIX locale as a language tag: sr_RS.UTF-8@latin gives sr-Latn-RS. Other labels are returned unchanged."""
    locale = _POSIX_LOCALE.fullmatch(label.strip()) if "@" in label else None
    if not locale:
        return label
    language, region, modifier = locale.groups()
    script = next((script for name, script in _SCRIPT_MODIFIERS.items() if name in modifier.lower()), None)
    return "-".join(filter(None, (language, script, region)))


def parse_label_language(label: str, options: ReadOptions) -> str | None:
    """The tag for a label that may be any word. A rare language counts only with a script, or when requested."""
    label = convert_locale(label)
    language = parse_language(label)
    if language is None:
        return None
    is_common = len(language) == 2 or language in ("fil", "yue") or re.fullmatch(r"[a-z]{3}_[A-Z][a-z]{3}", label)
    return normalize_tag(label) if is_common or is_requested_language(label, options) else None


def is_requested_language(label: str, options: ReadOptions) -> bool:
    return any(requested and is_same_language(requested, label) for requested in options.languages)


def is_ambiguous_label(label: str, options: ReadOptions) -> bool:
    return label.casefold() in _AMBIGUOUS_CODES and not is_requested_language(label, options)


def are_side_abbreviations(labels: Sequence[str], options: ReadOptions) -> bool:
    """SL and TL mean source and target language, and ST and TT source and target text, unless both are requested."""
    is_abbreviation = [label.casefold() for label in labels] in (["sl", "tl"], ["st", "tt"])
    return is_abbreviation and not all(is_requested_language(label, options) for label in labels)


def parse_pair_from_name(path: Path, options: ReadOptions) -> Languages:
    """The two languages of a name such as news.en-de.tsv, eng_Latn-deu_Latn.csv or English to German.xlsx."""
    return find_language_pair(strip_compression_suffix(path.name).rpartition(".")[0], options)


def find_pair_in_directory(path: Path, options: ReadOptions) -> Languages:
    """As in deu-eng/train.src. Directory names are seldom about languages, so a longer one must include English."""
    name = path.absolute().parent.name
    languages = find_language_pair(name, options)
    is_only_pair = re.fullmatch(r"[a-z]{2,3}([-_2])[a-z]{2,3}|\w+-\w+", name)
    return languages if is_only_pair or any(is_same_language(tag or "", "en") for tag in languages) else (None, None)


def find_table_languages(path: Path, options: ReadOptions) -> Languages:
    """A directory's name is often in alphabetical order, so it never reorders the columns of requested languages."""
    languages = parse_pair_from_name(path, options)
    return languages if any(languages) or all(options.languages) else find_pair_in_directory(path, options)


def find_language_pair(stem: str, options: ReadOptions) -> Languages:
    labels = [
        word
        for word in _TAG_IN_NAME.finditer(stem)
        if word[0].lower() != "to" and parse_label_language(word[0], options)
    ]
    pairs = [
        (normalize_tag(first[0]), normalize_tag(second[0]))
        for first, second in pairwise(labels)
        if _PAIR_SEPARATOR.fullmatch(stem[first.end() : second.start()])
        and not (is_ambiguous_label(first[0], options) and is_ambiguous_label(second[0], options))
        and not are_side_abbreviations((first[0], second[0]), options)
        and (not is_same_language(first[0], second[0]) or min(len(first[0]), len(second[0])) > 3)
    ]
    return pairs[0] if len(pairs) == 1 else (None, None)


def find_language_in_parts(parts: Sequence[str], options: ReadOptions) -> str | None:
    """The last label that names a language among the parts of a path, as in train.de, de/train or train_de."""
    for part in reversed(parts):
        words = [part] if parse_label_language(part, options) else _TAG_IN_NAME.findall(part)
        labels = [word for word in words if parse_label_language(word, options)]
        unambiguous_labels = [word for word in labels if not is_ambiguous_label(word, options)]
        if len(unambiguous_labels or labels) == 1:
            return (unambiguous_labels or labels)[0]
    return None


def choose_sides(labels: Sequence[str | None], options: ReadOptions, name: str) -> tuple[int, int]:
    """The indices of the source and the target in `labels`. Their order determines any language that is unset."""
    chosen: dict[int, int] = {}
    matches = sorted(
        (tag_distance, side, index)
        for side, requested in enumerate(options.languages)
        for index, label in enumerate(labels)
        if requested and label and (tag_distance := compute_tag_distance(requested, label)) is not None
    )
    for _, side, index in matches:
        if side not in chosen and index not in chosen.values():
            chosen[side] = index
    free_indices = [index for index in range(len(labels)) if index not in chosen.values()]
    open_sides = [side for side in (0, 1) if side not in chosen]
    available = ", ".join(label or "an unnamed language" for label in labels)
    for side, index in zip(open_sides, free_indices, strict=False):
        if options.languages[side] and labels[index]:
            raise UserError(
                f"{name} holds {available}, but the {SIDES[side]} language is {options.languages[side]}. "
                "Give other data, or set --source_lang and --target_lang to two of its languages."
            )
        chosen[side] = index
    if open_sides and len(free_indices) != len(open_sides):
        raise UserError(f"{name} holds {available}. Choose two languages with --source_lang and --target_lang.")
    return chosen[0], chosen[1]


def apply_direction(options: ReadOptions, labels: Languages, name_languages: Languages) -> ReadOptions:
    """For two sides in alphabetical order: the source is the language in the file name, else English."""
    if any(options.languages) or options.source_column or options.target_column:
        return options
    requested = filter(None, (name_languages[0], "en"))
    matches = (label for language in requested for label in labels if label and is_same_language(label, language))
    return replace(options, source_lang=next(matches, None))


def parse_suffix_language(path: str) -> str | None:
    """As in news.de or news.de.gz."""
    suffix = Path(strip_compression_suffix(path)).suffix[1:]
    is_plain_code = suffix.isalpha() and not is_ambiguous_label(suffix, ReadOptions())
    return parse_label_language(suffix, ReadOptions()) if is_plain_code else None


def find_suffix_language(name: str) -> str | None:
    """As in news.de.txt, and not in hr_manual.txt or news.en-de.txt, whose names leave the language open."""
    return next(
        filter(None, (parse_suffix_language(f"text{suffix}") for suffix in reversed(Path(name).suffixes))), None
    )


def find_language_in_name(path: str) -> str | None:
    """As in news.zh, news.en-zh.ref or news.zh.txt."""
    label = (
        parse_suffix_language(path)
        or parse_pair_from_name(Path(path), ReadOptions())[1]
        or find_language_in_parts(Path(path).name.split("."), ReadOptions())
    )
    return None if label and is_ambiguous_label(label, ReadOptions()) else label


def detect_file_language(path: Path, options: ReadOptions) -> str | None:
    """The language of a catalogue named like de.po, app.de.xlf or de/LC_MESSAGES/app.po."""
    name_languages = parse_pair_from_name(path, options)[1]
    name = path.parts[-3] if path.parts[-2:-1] == ("LC_MESSAGES",) and len(path.parts) > 2 else path.name
    parts = [convert_locale(part).partition("@")[0] for part in strip_compression_suffix(name).split(".")]
    if name == path.name:
        parts = parts[:-1]
    label = find_language_in_parts(parts, options)
    if label and label not in parts and is_ambiguous_label(label, options):
        label = None
    return label if label in parts else name_languages or label
