"""Finds a table's header, and the columns that hold the source and the target."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dragoman.pre_processor.formats.base import Languages, ReadOptions
from dragoman.pre_processor.formats.headings import parse_heading
from dragoman.pre_processor.formats.labels import (
    are_side_abbreviations,
    choose_sides,
    is_ambiguous_label,
    is_requested_language,
    parse_label_language,
)
from dragoman.pre_processor.formats.language_columns import MAX_LABEL_LENGTH, find_language_columns
from dragoman.pre_processor.formats.row_languages import RowFilter, build_row_filter
from dragoman.utils.errors import UserError
from dragoman.utils.languages import compute_tag_distance, normalize_tag, parse_language

_MAX_LISTED_HEADINGS = 30
_NUMBER = re.compile(r"[\d\s.,:/+%-]*")
_LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}([-_]\w+)*")
_IDENTIFIER = re.compile(r"\S*[\d_]\S*|")
_COLUMN_FLAGS_HINT = "Name the two columns with --source_column and --target_column, by name or by number from 1."

Rows = Sequence[Sequence[str]]


class Heading(NamedTuple):
    column_index: int
    text: str
    language: str | None
    role: str | None
    """Either "source" or "target"; "first" or "second" for a numbered heading; "text" for a generic one."""


class Columns(NamedTuple):
    source: int
    target: int
    languages: Languages
    layout: str
    has_language_headings: bool
    is_reversed: bool
    """Whether the source column is the one that the header calls the target."""


def is_header(rows: Rows, index: int, options: ReadOptions) -> bool:
    """Whether the row at `index` names two sides. One known word is not enough: "No" and "Nein" are a pair."""
    cells, rows_below = rows[index], rows[index + 1 :]
    if has_named_column(cells, options):
        return True
    headings, other_rows = _parse_headings(cells, rows_below, options), [*rows[:index], *rows_below]
    # Two columns of language names without further columns of text are a glossary.
    accepts_names = sum(bool(heading.text) and not _NUMBER.fullmatch(heading.text) for heading in headings) >= 4
    return bool(
        _find_candidates(
            [heading for heading in headings if not _is_row_label(heading, other_rows, accepts_names, options)]
        )
    )


def has_named_column(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a cell equals --source_column or --target_column."""
    names = [value for value in (options.source_column, options.target_column) if value and not value.isdecimal()]
    return len(cells) > 1 and any(_find_index(name, cells) is not None for name in names)


def choose_columns(
    header: Sequence[str] | None, rows: Rows, options: ReadOptions, name: str, name_languages: Languages
) -> Columns:
    """`rows` are the first rows under the header, and `name_languages` the languages in the file's name."""
    width = max(map(len, [header or (), *rows]))
    headings = _parse_headings([*(header or ()), *[""] * (width - len(header or ()))], rows, options)
    candidates = _find_candidates(headings)
    if options.source_column or options.target_column:
        source, target = _choose_by_flags(headings, candidates or _find_text_columns(headings, rows), options, name)
    elif header and not candidates:
        raise UserError(
            f"{name} has no two columns named as languages or as source and target: {_format_headings(headings)}"
        )
    else:
        source, target = _choose_by_language(
            candidates or _choose_by_index(headings, rows, name), options, name, name_languages
        )
    layout = f"source in {_describe_column(source)}, target in {_describe_column(target)}"
    languages = source.language, target.language
    return Columns(
        source.column_index,
        target.column_index,
        languages,
        layout if header else f"no header, {layout}",
        has_language_headings=all(headings[side.column_index].language for side in (source, target)),
        is_reversed=source.role in ("target", "second") or target.role in ("source", "first"),
    )


def choose_labelled_columns(
    header: Sequence[str] | None, rows: Rows, options: ReadOptions, name: str, name_languages: Languages
) -> tuple[Columns, list[int], RowFilter | None]:
    """Also returns the indices of any columns that name each row's languages, and the filter that applies them."""
    language_columns, has_roles = find_language_columns(header or (), rows, options, name)
    if not language_columns:
        return choose_columns(header, rows, options, name, name_languages), [], None
    indices = list(language_columns.values())
    text_header, *text_rows = (
        ["" if index in indices else cell for index, cell in enumerate(row)] for row in (header or (), *rows)
    )
    columns = choose_columns(
        text_header, text_rows, options, name, name_languages if "either" in language_columns else (None, None)
    )
    if columns.has_language_headings:
        return columns, [], None
    sample = [[row[index] if index < len(row) else "" for index in indices] for row in rows]
    # Without roles, the language columns are in the order of the text columns.
    is_reversed = columns.is_reversed if has_roles else columns.source > columns.target
    row_filter = build_row_filter(list(language_columns), sample, is_reversed, options, name)
    headings = dict(enumerate(map(str.strip, header or ())))
    names = [headings.get(index) or f"column {index + 1}" for index in indices]
    layout = f"{columns.layout}, languages in {' and '.join(names)}"
    if any(row_filter.languages):
        columns = columns._replace(languages=row_filter.languages)
    # The layout is part of the fingerprint, and the same file gives other pairs for other languages.
    languages = " to ".join(filter(None, columns.languages if any(columns.languages) else options.languages))
    return columns._replace(layout=f"{layout} ({languages})" if languages else layout), indices, row_filter


def _parse_headings(cells: Sequence[str], rows: Rows, options: ReadOptions) -> list[Heading]:
    headings = [Heading(index, cell.strip(), *parse_heading(cell.strip(), options)) for index, cell in enumerate(cells)]
    headings = _resolve_abbreviations(headings, options)
    unambiguous_count = sum(
        1
        for heading in headings
        if heading.role or (heading.language and not is_ambiguous_label(heading.text, options))
    )

    def is_ordinary_word(heading: Heading) -> bool:
        """A column headed id, no or nr holds that language only if it holds text, and a side is missing."""
        if heading.text.casefold() in ("id", "no", "nr"):
            has_identifiers = rows and all(
                _IDENTIFIER.fullmatch(cell) for cell in _get_column(rows, heading.column_index)
            )
            return bool(has_identifiers) or (unambiguous_count != 1 and is_ambiguous_label(heading.text, options))
        return is_ambiguous_label(heading.text, options) and (heading.text.istitle() or not unambiguous_count)

    headings = [heading._replace(language=None) if is_ordinary_word(heading) else heading for heading in headings]
    return _resolve_weak_roles(_resolve_rare_language(headings), options)


def _resolve_weak_roles(headings: list[Heading], options: ReadOptions) -> list[Heading]:
    """Headings that name a side only in context: "from, to", "source, mt", and the "0, 1" that pandas writes."""
    texts = [heading.text.casefold() for heading in headings if heading.text]
    roles = {heading.role for heading in headings}
    weak_roles: dict[str, str] = {}
    if texts == ["0", "1"]:
        weak_roles = {"0": "first", "1": "second"}
    elif (
        "from" in texts
        and "to" in texts
        and not _find_candidates([heading for heading in headings if heading.text.casefold() != "to"])
    ):
        weak_roles = {"from": "source", "to": "target"}
    elif "source" in roles and "target" not in roles and not is_requested_language("mt", options):
        has_other_language = any(heading.language for heading in headings if heading.text.casefold() != "mt")
        weak_roles = {} if has_other_language else {"mt": "target"}
    return [
        heading._replace(language=None, role=role) if (role := weak_roles.get(heading.text.casefold())) else heading
        for heading in headings
    ]


def _is_row_label(heading: Heading, other_rows: Rows, accepts_names: bool, options: ReadOptions) -> bool:
    """In a row such as "en, de, Hello, Hallo" the codes are values, like the others in their columns."""
    cells = _get_column(other_rows, heading.column_index) if heading.language else []
    max_name_length = MAX_LABEL_LENGTH if accepts_names else 0
    labels = [cell for cell in cells if _LANGUAGE_CODE.fullmatch(cell) or len(cell) < max_name_length]
    label_count = sum(bool(parse_label_language(label, options)) for label in labels)
    # A header of a table of language names differs from its cells in being a code.
    is_same_form = len(heading.text) > 3 or any(map(_LANGUAGE_CODE.fullmatch, labels))
    return is_same_form and 2 * label_count > len(cells) and (label_count > 1 or heading.text in cells or accepts_names)


def _resolve_abbreviations(headings: list[Heading], options: ReadOptions) -> list[Heading]:
    labels = sorted(heading.text for heading in headings if heading.language)
    if not are_side_abbreviations(labels, options):
        return headings
    roles = dict(zip(labels, ("source", "target"), strict=True))
    return [
        heading._replace(language=None, role=roles[heading.text]) if heading.language else heading
        for heading in headings
    ]


def _resolve_rare_language(headings: list[Heading]) -> list[Heading]:
    """The name of a rare language may be any word, but in "English, Cebuano" it is the only other heading."""
    if len(headings) != 2 or not any(parse_language(heading.text) == "en" for heading in headings):
        return headings
    return [
        heading._replace(language=heading.language or normalize_tag(heading.text)) if len(heading.text) > 3 else heading
        for heading in headings
    ]


def _find_candidates(headings: Sequence[Heading]) -> list[Heading]:
    """Columns that may hold a side, the likely source first. Empty unless two different sides are named."""
    ordered = sorted(headings, key=lambda heading: {"source": 0, "target": 2}.get(heading.role or "", 1))
    languages = [heading for heading in ordered if heading.language]
    if len({heading.language for heading in languages}) > 1:
        return languages
    sources, targets, texts = (
        [heading for heading in headings if heading.role == role] for role in ("source", "target", "text")
    )
    other_headings = [heading for heading in languages if not heading.role] or texts
    if sources and targets:
        return sources + targets
    if other_headings and (sources or targets):
        return sources + other_headings if sources else other_headings + targets
    firsts, seconds = ([heading for heading in headings if heading.role == role] for role in ("first", "second"))
    return firsts + seconds if firsts and seconds else []


def _choose_by_language(
    candidates: Sequence[Heading], options: ReadOptions, name: str, name_languages: Languages
) -> Sequence[Heading]:
    has_languages = any(heading.language for heading in candidates)
    if len(candidates) > 2 and not all(heading.language for heading in candidates):
        raise UserError(f"{name} has several columns that could be a side: {_format_headings(candidates)}")
    if not has_languages:
        candidates = [
            heading._replace(language=label) for heading, label in zip(candidates, name_languages, strict=True)
        ]
    sides = choose_sides([heading.language for heading in candidates], options, name)
    chosen = [candidates[side] for side in sides]
    if sides != (0, 1) and not has_languages and candidates[0].role not in (None, "first"):
        raise UserError(
            f"The name of {name} says {name_languages[0]} to {name_languages[1]}, "
            f"which is the reverse of --source_lang and --target_lang. {_COLUMN_FLAGS_HINT}"
        )
    duplicates = [heading for heading in candidates if heading.language in (chosen[0].language, chosen[1].language)]
    if len(duplicates) > 2:
        raise UserError(f"{name} has several columns in one language: {_format_headings(duplicates)}")
    return chosen


def _choose_by_index(headings: Sequence[Heading], rows: Rows, name: str) -> list[Heading]:
    text_columns = _find_text_columns(headings, rows)
    # A first row such as "id, German" leaves one column of text, and must not be read as a pair.
    if len(text_columns) == 2 and len(rows) > 2 and len(_find_text_columns(text_columns, rows[1:])) == 1:
        text_columns = text_columns[:1]
    if len(text_columns) != 2:
        problem = "one column of text" if len(text_columns) < 2 else f"{len(text_columns)} columns of text"
        hint = "Give a table that holds both sides." if len(text_columns) < 2 else _COLUMN_FLAGS_HINT
        raise UserError(f"{name} has {problem}, and no header that names two languages or source and target. {hint}")
    return text_columns


def _find_text_columns(headings: Sequence[Heading], rows: Rows) -> list[Heading]:
    """Excludes columns that result from a stray separator, and numeric or empty ones."""
    present = [heading for heading in headings if len(_get_column(rows, heading.column_index)) * 2 >= len(rows)]
    text_columns = [
        heading
        for heading in present
        if not all(_NUMBER.fullmatch(cell) for cell in _get_column(rows, heading.column_index))
    ]
    if len(text_columns) > 2:
        return [heading for heading in text_columns if len(_get_column(rows, heading.column_index)) * 2 > len(rows)]
    return text_columns or present


def _choose_by_flags(
    headings: Sequence[Heading], candidates: Sequence[Heading], options: ReadOptions, name: str
) -> Sequence[Heading]:
    flags = {"source": options.source_column, "target": options.target_column}
    chosen = {side: _find_heading(value, headings, f"--{side}_column", name) for side, value in flags.items() if value}
    for side, requested in zip(flags, options.languages, strict=True):
        if side not in chosen:
            other_headings = [heading for heading in candidates if heading not in chosen.values()]
            other_headings = [
                heading for heading in other_headings if heading.role == side or _matches_language(heading, requested)
            ] or other_headings
            if len(other_headings) != 1:
                raise UserError(
                    f"--{side}_column is needed as well for {name}. Its columns are {_format_headings(headings)}"
                )
            chosen[side] = other_headings[0]
        if requested and chosen[side].language and not _matches_language(chosen[side], requested):
            raise UserError(
                f"The {side} language is {requested}, but {_describe_column(chosen[side])} of {name} holds "
                f"{chosen[side].language}. Change --{side}_lang or --{side}_column."
            )
    if chosen["source"] == chosen["target"]:
        raise UserError(f"--source_column and --target_column are the same column of {name}. Give two columns.")
    return chosen["source"], chosen["target"]


def _find_heading(value: str, headings: Sequence[Heading], flag: str, name: str) -> Heading:
    index = _find_index(value, [heading.text for heading in headings])
    if index is None and value.isdecimal():
        index = int(value) - 1
    if index is None or not 0 <= index < len(headings):
        raise UserError(f"{flag} {value} is not in {name}. Its columns are {_format_headings(headings)}")
    return headings[index]


def _find_index(name: str, cells: Sequence[str]) -> int | None:
    names = [cell.strip().casefold() for cell in cells]
    requested = name.strip().casefold().removeprefix("translation.")
    return names.index(requested) if requested in names else None


def _matches_language(heading: Heading, language: str | None) -> bool:
    return (
        bool(language and heading.language) and compute_tag_distance(language or "", heading.language or "") is not None
    )


def _get_column(rows: Rows, index: int) -> list[str]:
    return [row[index].strip() for row in rows if index < len(row)]


def _describe_column(heading: Heading) -> str:
    return f"column {heading.column_index + 1}" + (f" ({heading.text})" if heading.text else "")


def _format_headings(headings: Sequence[Heading]) -> str:
    names = [heading.text[:40] or str(heading.column_index + 1) for heading in headings[:_MAX_LISTED_HEADINGS]]
    return f"{', '.join(names)}{' and more' if len(headings) > len(names) else ''}. {_COLUMN_FLAGS_HINT}"
