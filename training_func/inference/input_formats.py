"""Refuse a localization file as the input of translate, which would translate its syntax as text."""

import re
from collections.abc import Iterator
from pathlib import Path

from dragoman.utils.errors import UserError

_PO, _XLIFF = "a gettext PO file", "an XLIFF file"
_SUFFIX = re.compile(r"\.(?:(pot?)|xlf|(?:sdl|mq)?xliff|mxliff)(?:\.gz)?$", re.IGNORECASE)
_PO_ENTRY = re.compile(r'\s*(?:msgid|msgctxt)\s+"')
_PO_COMMENT = re.compile(r"#|$")
_XML_PROLOG = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*+(?:\[.*?\]\s*)?>)*+")
_XML_PROLOG_ITEM_START = re.compile(r"<\?|<!--|<!DOCTYPE(?:[^\[>]*\[)?")
_XLIFF_ROOT = re.compile(r"<(?:\w+:)?xliff\b")


def check_file_name(name: str) -> None:
    if suffix := _SUFFIX.search(Path(name).name):
        raise _build_error(f"--input {name}", _PO if suffix[1] else _XLIFF, "its extension")


def check_first_lines(lines: Iterator[str | None], name: str) -> Iterator[str | None]:
    """Yield `lines`. Raise UserError if the first one after any prolog or comments starts a PO or XLIFF file."""
    unclosed_item, line_number = "", 0  # the start of a declaration, comment or doctype that spans lines
    for line in lines:
        line_number += line is not None
        text = _XML_PROLOG.sub("", unclosed_item + (line or ""), count=1)
        if file_format := _PO if _PO_ENTRY.match(text) else _XLIFF if _XLIFF_ROOT.match(text) else None:
            raise _build_error(name, file_format, f"line {line_number}")
        yield line
        item_start = _XML_PROLOG_ITEM_START.match(text)
        unclosed_item = f"{item_start[0]} " if item_start else ""
        if not (unclosed_item or _PO_COMMENT.match(text)):
            break
    yield from lines


def _build_error(name: str, file_format: str, evidence: str) -> UserError:
    return UserError(
        f"{name} is {file_format} (by {evidence}). translate reads plain text and would corrupt its syntax. "
        "Give the source strings as a text file, one on each line."
    )
