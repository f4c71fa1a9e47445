"""Markdown formatting that escapes user text."""

import re
from collections.abc import Iterable, Sequence

_MARKUP = re.compile(r"[\\`*_{}\[\]<>&|#!~$]|^[-+=]|(?<=\d)\.(?=\s)")


def escape_text(text: str) -> str:
    """Use character references, which unlike backslashes mean the same in every dialect and inside tables."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([escape_text(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
