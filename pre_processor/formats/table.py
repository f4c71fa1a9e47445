"""Converts rows of cells to pairs, for formats whose header is an ordinary row."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, islice

from dragoman.pre_processor.formats.base import Corpus, Pair, ReadOptions, SkipCallback, join_lines
from dragoman.pre_processor.formats.columns import Columns, choose_labelled_columns, has_named_column, is_header
from dragoman.pre_processor.formats.headings import parse_heading
from dragoman.pre_processor.formats.labels import find_table_languages, is_ambiguous_label, is_requested_language
from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError
from dragoman.utils.logging import logger

SAMPLE_SIZE = 200
MAX_COLUMN_COUNT = 16_384
_MAX_TITLE_ROWS = 30
_MAX_NARROW_TITLE_ROWS = 2
_MIN_SENTENCE_FRACTION = 0.9
_SENTENCE = re.compile(r"\s\S++\s++\S|[.!?。！？]\s*+$")
_SINGLE_WORD = re.compile(r"[\w-]{1,40}")
_ENGLISH_SIDES = re.compile(r"\bsource.*\btarget", re.IGNORECASE)
# As in "Project:, Manual" or "Exported, 2024-05-03".
_TITLE_MARK = re.compile(r":$|\d{4}")

Row = tuple[int, list[str]]
"""A line number and the cells on it."""


def open_table(
    file: InputFile, read_rows: Callable[[], Iterator[Row]], options: ReadOptions, name: str, kind: str
) -> Corpus:
    sample = read_sample(read_rows(), name)
    if not sample:
        raise UserError(f"{name} is empty. Give a file with one pair in each row.")
    header_index = find_header(sample, options)
    header_line, header = (0, None) if header_index is None else sample[header_index]
    body = [cells for line, cells in sample if line > header_line]
    name_languages = find_table_languages(file.path, options)
    columns, language_indices, row_filter = choose_labelled_columns(header, body, options, name, name_languages)
    if header is None and not (options.source_column or options.target_column):
        _warn_about_unknown_header(body, columns, name)
    source, target = columns.source, columns.target
    min_width = max(source, target, *language_indices) + 1
    width = max(min_width, len(header) if header else get_modal_width(body))
    # These may be pairs, if a file with a header was appended to one without.
    title_pairs = [
        Pair(join_lines(cells[source]), join_lines(cells[target]), name, line)
        for line, cells in sample[: header_index or 0]
        if len(cells) >= min_width and cells[source].strip() and cells[target].strip()
    ]

    def read_pairs(skip: SkipCallback) -> Iterator[Pair]:
        for title_pair in title_pairs:
            skip("above the header", title_pair)
        for line, cells in dropwhile(lambda row: row[0] <= header_line, read_rows()):
            if len(cells) < min_width:
                cells = cells + [""] * min_width
            pair = Pair(join_lines(cells[source]), join_lines(cells[target]), name, line)
            if len(cells) > width and _has_text(cells[width:]):
                # A stray separator: the extra cell may belong to either side.
                skip("too many cells", pair._replace(target=join_lines(" | ".join(cells[target:]))))
            elif cells == header:
                skip("repeated header", pair)
            elif pair.source or _has_text(cells):
                if row_filter is None:
                    yield pair
                elif oriented := row_filter.orient_pair(pair, [cells[index] for index in language_indices], skip):
                    yield oriented

    title = f", header on line {header_line}" if header_index else ""
    return Corpus(name, [file], read_pairs, f"{kind}{title}, {columns.layout}", columns.languages)


def read_sample(rows: Iterator[Row], name: str) -> list[Row]:
    """The first rows that hold text."""
    sample = []
    for line, cells in islice((row for row in rows if _has_text(row[1])), SAMPLE_SIZE):
        check_column_count(len(cells), f"{name}, line {line}")
        sample.append((line, cells))
    return sample


def check_column_count(column_count: int, location: str) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise UserError(
            f"{location} has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. "
            "Give one pair in each row or record."
        )


def find_header(sample: Sequence[Row], options: ReadOptions) -> int | None:
    """The header's index in `sample`. The rows above it are titles."""
    rows = [cells for _, cells in sample]
    for index in range(min(len(rows), _MAX_TITLE_ROWS + 1)):
        if is_header(rows, index, options) and not _is_data_row(sample, index, options):
            return index
    return None


def get_modal_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], -width), default=0)


def _is_data_row(sample: Sequence[Row], index: int, options: ReadOptions) -> bool:
    """Whether the row at `index` is a pair that resembles a header, such as "to, zu" in a glossary."""
    line, cells = sample[index]
    headings = _get_texts(cells)
    rows_above = [texts for _, row in sample[:index] if len(texts := _get_texts(row)) > 1]
    rows_below = [row for _, row in sample[index + 1 :]]
    if len(rows_above) <= _MAX_NARROW_TITLE_ROWS and all(len(row) != len(headings) for row in rows_above):
        return False
    if get_modal_width(rows_below) != len(cells):
        return True
    languages = [heading for heading in headings if parse_heading(heading, options)[0]]
    is_requested = len(languages) > 1 and all(is_requested_language(heading, options) for heading in languages)
    if is_requested or has_named_column(cells, options):
        return False
    follows_blank_row = line > sample[index - 1][0] + 1
    if any(is_ambiguous_label(heading, options) for heading in headings if heading.casefold() != "id"):
        return not follows_blank_row or all(options.languages)
    is_unambiguous = sum(len(heading) > 3 for heading in languages) > 1 or _ENGLISH_SIDES.search(" ".join(headings))
    has_title = any(_TITLE_MARK.search(cell) for row in rows_above for cell in row)
    return not (follows_blank_row or is_unambiguous or has_title or _is_sentence_table(rows_below))


def _warn_about_unknown_header(body: Sequence[Sequence[str]], columns: Columns, name: str) -> None:
    sides = [[row[index].strip() for index in (columns.source, columns.target) if index < len(row)] for row in body]
    if len(sides) > 2 and sides[0] and all(map(_SINGLE_WORD.fullmatch, sides[0])) and _is_sentence_table(sides[1:]):
        logger.warning(
            f"{name}: the first row ({', '.join(sides[0])}) is read as a pair, but it may be a header. If it is, "
            f"give --source_column '{sides[0][0]}' --target_column '{sides[0][-1]}'."
        )


def _is_sentence_table(rows: Sequence[Sequence[str]]) -> bool:
    return sum(any(map(_SENTENCE.search, row)) for row in rows) >= _MIN_SENTENCE_FRACTION * len(rows)


def _get_texts(cells: Sequence[str]) -> list[str]:
    return list(filter(None, map(str.strip, cells)))


def _has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))
