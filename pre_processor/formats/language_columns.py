"""Finds the columns that name each row's languages, by their headings or by their cells."""

import re
import unicodedata
from collections.abc import Sequence

from dragoman.pre_processor.formats.base import Languages, ReadOptions
from dragoman.pre_processor.formats.headings import parse_heading
from dragoman.pre_processor.formats.labels import (
    find_language_pair,
    is_ambiguous_label,
    is_requested_language,
    parse_label_language,
)
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES, is_same_language, normalize_tag

MAX_LABEL_LENGTH = 50
_MIN_LABEL_FRACTION = 0.6
_LANGUAGE = r"(?:lang|language|locale|lng)(?:code|id)?"
# Matched against the lower-case heading without punctuation.
_HEADING = re.compile(
    rf"(?P<source>(?:source|src|from|input|original|orig){_LANGUAGE}|{_LANGUAGE}(?:source|src|from|1|a)|sl|from)"
    rf"|(?P<target>(?:target|tgt|trg|to|output|translation|dest){_LANGUAGE}|{_LANGUAGE}(?:target|tgt|trg|to|2|b)|tl|to)"
    rf"|(?P<pair>(?:{_LANGUAGE})?(?:pair|direction)|lp|langs|languages)|(?P<either>{_LANGUAGE})"
)
_SIDE_WORD = re.compile(r"\b(?:(?P<source>source|src|from\b)|(?P<target>target|tgt|trg|dest|(?:in)?to\b))")
# The whole cell, as a corpus name such as Europarl.de-en does not give the row's direction.
_PAIR_CELL = re.compile(r"(?:translate )?[^\W\d_]+(?:[\W_]{1,4}|2| to )[^\W\d_]+:?", re.IGNORECASE)

LanguageColumns = dict[str, int]
"""Column indices by kind: source, target, pair or either."""


def find_language_columns(
    header: Sequence[str], rows: Sequence[Sequence[str]], options: ReadOptions, name: str
) -> tuple[LanguageColumns, bool]:
    """The columns, and whether headings give their roles. Otherwise the first one is called the source."""
    width = max(map(len, [header, *rows]))
    # With two columns, SL and TL head the texts, and a short word is often the code of some language.
    if width <= 2:
        return {}, False
    headings = [*map(str.strip, header), *[""] * (width - len(header))]
    cells = [[text for row in rows if index < len(row) and (text := row[index].strip())] for index in range(width)]
    columns = _find_by_heading(headings, cells, options)
    if len(columns) == 2 or "pair" in columns:
        return columns, True

    indices = [
        index
        for index in range(width)
        if index in columns.values() or _has_language_cells(index, headings[index], cells[index], options)
    ]
    text_column_count = sum(any(map(str.isalpha, "".join(cells[i][:20]))) for i in range(width) if i not in indices)
    if text_column_count < 2:
        return columns, True
    if len(indices) > 1:
        return _assign_sides(indices, headings, cells, name) or (columns, True)
    return columns or _find_single_column(indices, headings, cells, options), True


def parse_row_labels(cells: dict[str, str], options: ReadOptions) -> Languages:
    """`cells` holds one row's language cells by kind."""
    cells = {kind: _normalize_cell(cell) for kind, cell in cells.items()}
    if "pair" in cells:
        return find_language_pair(re.sub(r"\s*(?:-+>|[>→:|/])\s*", " to ", cells["pair"]), options)
    labels = cells.get("source", ""), cells.get("target") or cells.get("either", "")
    source, target = (parse_label_language(label, options) or normalize_tag(label) for label in labels)
    return source, target


def _find_by_heading(headings: Sequence[str], cells: Sequence[list[str]], options: ReadOptions) -> LanguageColumns:
    """Columns with a known heading, if half of their cells are languages."""
    columns: LanguageColumns = {}
    for index, heading in enumerate(headings):
        if match := _HEADING.fullmatch(re.sub(r"[\W_]", "", heading.casefold())):
            kind = str(match.lastgroup)
            label_count = sum(any(parse_row_labels({kind: cell}, options)) for cell in cells[index])
            if 2 * label_count >= len(cells[index]) > 0:
                columns.setdefault(kind, index)
    sides = {kind: index for kind, index in columns.items() if kind in SIDES}
    return sides or {kind: columns[kind] for kind in sorted(columns)[-1:]}


def _has_language_cells(index: int, heading: str, cells: list[str], options: ReadOptions) -> bool:
    flag_values = {value.casefold() for value in (options.source_column, options.target_column) if value}
    if flag_values & {heading.casefold(), str(index + 1)}:
        return False
    labels = [_normalize_cell(cell) for cell in cells if len(cell) < MAX_LABEL_LENGTH]
    labels = [label for label in labels if parse_label_language(label, options)]
    if len(labels) < _MIN_LABEL_FRACTION * len(cells) or parse_heading(heading, options)[0]:
        return False
    # Initials, countries and the word "no" are also language codes.
    return any(
        _get_side(heading)
        or is_requested_language(label, options)
        or label == "EN"
        or not (label.isupper() or is_ambiguous_label(label, options))
        for label in labels
    )


def _assign_sides(
    indices: list[int], headings: Sequence[str], cells: Sequence[list[str]], name: str
) -> tuple[LanguageColumns, bool] | None:
    """None if the columns do not describe translation directions."""
    sides = {side: index for index in reversed(indices) if (side := _get_side(headings[index]))}
    has_roles = bool(sides)
    other_indices = [index for index in indices if not _get_side(headings[index])]
    missing_sides = [side for side in SIDES if side not in sides]
    if missing_sides and len(other_indices) != len(missing_sides):
        if all(len(set(cells[index])) == 1 for index in indices):
            return None
        raise UserError(
            f"{name} has languages in columns {', '.join(headings[i] or str(i + 1) for i in indices)}, and their roles "
            "are ambiguous. Name two of them source_lang and target_lang in the header."
        )
    sides |= zip(missing_sides, other_indices, strict=False)
    # A table of language names has the same language on both sides.
    is_equal = list(map(is_same_language, cells[sides["source"]], cells[sides["target"]]))
    if all(is_equal) and len(set(cells[sides["source"]])) > 2:
        return None
    return {side: sides[side] for side in SIDES}, has_roles


def _find_single_column(
    indices: list[int], headings: Sequence[str], cells: Sequence[list[str]], options: ReadOptions
) -> LanguageColumns:
    """A column of language pairs, else the one in `indices`. A constant column selects nothing."""
    for index, column in enumerate(cells):
        pairs = [
            cell for cell in filter(_PAIR_CELL.fullmatch, column) if all(parse_row_labels({"pair": cell}, options))
        ]
        if len(set(pairs)) > 1 and len(pairs) >= _MIN_LABEL_FRACTION * len(column):
            return {"pair": index}
    return {_get_side(headings[index]) or "either": index for index in indices if len(set(cells[index])) > 1}


def _normalize_cell(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip(" .:")


def _get_side(heading: str) -> str | None:
    words = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", heading).casefold()
    if match := _SIDE_WORD.search(words):
        return match.lastgroup
    role = parse_heading(heading, ReadOptions())[1]
    return role if role in SIDES else None
