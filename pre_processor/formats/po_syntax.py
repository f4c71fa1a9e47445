"""A streaming parser for the syntax that msgfmt accepts. polib rejects some comments and ignores numeric escapes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError

_STRING = r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"'
_TOKEN = re.compile(rf"\s*(?:{_STRING}|(msgctxt|msgid_plural|msgid|msgstr(?:\s*\[\s*\d{{1,3}}\s*\])?|domain)|(#.*)|\S)")
_ESCAPE = re.compile(r"((?:\\[0-7]{1,3}|\\x[\da-fA-F]{1,2})+)|\\(.)")
# Control characters are no part of a sentence.
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\n", "t": "\t", "f": " ", "v": " ", "a": "", "b": "", '"': '"', "\\": "\\"}


@dataclass
class Entry:
    line: int = 0
    is_fuzzy: bool = False
    is_obsolete: bool = False
    fields: dict[str, str] = field(default_factory=dict)
    """By keyword, such as msgid or msgstr[1]."""


def parse_entries(file: InputFile) -> Iterator[Entry]:
    entry, keyword, has_translation, is_next_fuzzy = Entry(), "", False, False
    for line_number, line in enumerate(file.iter_lines(), 1):
        line = line.strip()
        is_obsolete = line.startswith("#~") and not line.startswith("#~|")
        if is_obsolete:
            line = line[2:].lstrip()
        if not line or line[0] == "#":
            is_next_fuzzy |= line.startswith(("#,", "#=", "#!")) and "fuzzy" in line[2:].replace(",", " ").split()
            continue
        for token in _TOKEN.finditer(line):
            string, next_keyword, comment = token.groups()
            if string is not None and keyword:
                entry.fields[keyword] += string
            elif next_keyword:
                keyword = "".join(next_keyword.split())
                if has_translation and not keyword.startswith("msgstr"):
                    yield _unescape_fields(entry, file)
                    entry = Entry()
                has_translation = keyword.startswith("msgstr")
                if keyword in entry.fields or (has_translation and "msgid" not in entry.fields):
                    raise _build_syntax_error(file, line_number, f"unexpected {keyword}")
                entry.fields[keyword] = ""
                if not entry.line:
                    entry.line, entry.is_fuzzy, entry.is_obsolete = line_number, is_next_fuzzy, is_obsolete
                    is_next_fuzzy = False
            elif comment is None and not is_obsolete:
                raise _build_syntax_error(file, line_number, "expected a keyword or a quoted string")
    if has_translation:
        yield _unescape_fields(entry, file)
    elif entry.fields:
        raise _build_syntax_error(file, entry.line, "the entry has no msgstr")


def _unescape_fields(entry: Entry, file: InputFile) -> Entry:
    for keyword, text in entry.fields.items():
        if "\\" in text:
            encoding = file.encoding or file.encoding_used or "utf-8"
            try:
                entry.fields[keyword] = _ESCAPE.sub(partial(_decode_escape, encoding), text)
            except UnicodeError:
                raise _build_syntax_error(file, entry.line, f"the escapes in {keyword} are not {encoding}") from None
    return entry


def _decode_escape(encoding: str, escape: re.Match[str]) -> str:
    """A numeric escape is one byte in the catalogue's charset."""
    if escape[1]:
        return escape[1].encode().decode("unicode_escape").encode("latin-1").decode(encoding)
    return _ESCAPED_CHARACTERS.get(escape[2], escape[0])


def _build_syntax_error(file: InputFile, line_number: int, problem: str) -> UserError:
    return UserError(
        f"{file.name}, line {line_number}: not valid PO syntax ({problem}). Correct it; `msgfmt --check` gives details."
    )
