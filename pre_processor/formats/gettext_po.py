"""gettext PO catalogues."""

import copy
import gettext
import re
from collections.abc import Iterator
from functools import partial

from dragoman.pre_processor.formats.base import Corpus, Languages, ReadOptions
from dragoman.pre_processor.formats.labels import convert_locale, detect_file_language
from dragoman.pre_processor.formats.memory import FUZZY, Unit, create_bilingual_unit, open_memory
from dragoman.pre_processor.formats.po_syntax import parse_entries
from dragoman.pre_processor.formats.text import InputFile, is_known_encoding
from dragoman.utils.languages import is_same_language, normalize_tag

_CREDIT_MESSAGES = ("translator-credits", "translator_credits")
_CHARSET = re.compile(rb'"Content-Type:[^\n]*?charset=([\w.:-]+)', re.IGNORECASE)


def open_po(file: InputFile, options: ReadOptions) -> list[Corpus]:
    file = copy.copy(file)
    file.encoding = file.encoding or _read_declared_charset(file)
    header = _read_header(file)
    units = partial(_read_units, file, _find_labels(header, file, options), _find_singular_index(header))
    return open_memory(file, units, options, "PO")


def _read_declared_charset(file: InputFile) -> str | None:
    with file.open() as stream:
        head = stream.read(1 << 16)
    declaration = _CHARSET.search(head)
    # A BOM is newer than the declaration: an editor added it when it saved the file as UTF-8.
    if not declaration or head.startswith("\ufeff".encode()):
        return None
    # Templates say charset=CHARSET.
    return declaration[1].decode() if is_known_encoding(declaration[1].decode()) else None


def _read_header(file: InputFile) -> dict[str, str]:
    entries = (entry.fields for entry in parse_entries(file) if not entry.is_obsolete)
    header = next((fields for fields in entries if not fields["msgid"] and "msgctxt" not in fields), {})
    lines = (line.partition(":") for line in header.get("msgstr", "").split("\n"))
    return {key.strip(): value.strip() for key, _, value in lines}


def _find_labels(header: dict[str, str], file: InputFile, options: ReadOptions) -> Languages:
    target, source = (
        normalize_tag(convert_locale(header.get(key, "")).partition(".")[0])
        for key in ("Language", "X-Source-Language")
    )
    # sr@latin.po often has the header "Language: sr".
    language_in_path = detect_file_language(file.path, options)
    if not target or ("@" in file.name and (language_in_path or "").startswith(f"{target}-")):
        target = language_in_path
    # A msgid is English by convention only, so it may be any language that is translated into the catalogue's.
    is_reversed = target and options.source_lang and is_same_language(target, options.source_lang)
    return source or (None if is_reversed else options.source_lang) or "en", target


def _read_units(file: InputFile, labels: Languages, singular_index: int) -> Iterator[Unit]:
    for entry in parse_entries(file):
        reason = "obsolete" if entry.is_obsolete else FUZZY if entry.is_fuzzy else None
        if entry.fields["msgid"] in _CREDIT_MESSAGES:
            reason = "translators' names"
        if entry.fields["msgid"]:
            for texts in _pair_plural_forms(entry.fields, singular_index):
                yield create_bilingual_unit(entry.line, labels, texts, reason)


def _pair_plural_forms(fields: dict[str, str], singular_index: int) -> list[tuple[str, str]]:
    singular, plural = fields["msgid"], fields.get("msgid_plural")
    forms = {keyword: text for keyword, text in fields.items() if keyword.startswith("msgstr")}
    if len(forms) == 1:
        return [(source, text) for source in (singular, plural) if source for text in forms.values()]
    return [(singular if key == f"msgstr[{singular_index}]" else plural or "", text) for key, text in forms.items()]


def _find_singular_index(header: dict[str, str]) -> int:
    """The form used for one item. It is not always the first: Arabic starts with the form for none."""
    rule = re.search(r"\bplural\s*=([^;]+)", header.get("Plural-Forms", ""))
    try:
        return gettext.c2py(rule[1].strip())(1) if rule else 0
    except (ValueError, ZeroDivisionError):
        return 0
