"""TSV and CSV."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.table import (
    MAX_COLUMN_COUNT,
    SAMPLE_SIZE,
    Row,
    find_header,
    get_modal_width,
    open_table,
    read_sample,
)
from dragoman.pre_processor.formats.text import MAX_LINE_LENGTH, InputFile
from dragoman.utils.errors import UserError

# In order of precedence for a tie: sentences often contain commas, and seldom the others.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_EXCEL_HINT = re.compile(r"sep=.")
_OPEN_CELL = re.compile(r'"(?:[^"\t]|"")*+')
_TSV_CELL = re.compile(r'(?:"(?P<quoted>(?:[^"]|"")*+)"|(?P<plain>[^"\t\n]*+))[\t\n]')


def open_tsv(file: InputFile, options: ReadOptions) -> list[Corpus]:
    """Another separator counts only if it reveals a header: one column of sentences has commas too."""
    separator, has_header = _detect_separator(file, options)
    return _open_delimited(file, separator if has_header and not _has_tab_columns(file) else "\t", options)


def open_csv(file: InputFile, options: ReadOptions) -> list[Corpus]:
    return _open_delimited(file, _detect_separator(file, options)[0], options)


def open_with_header(file: InputFile, header: Sequence[str], separator: str, options: ReadOptions) -> list[Corpus]:
    """For a file whose column names are declared elsewhere. They become its line 0."""

    def read_rows() -> Iterator[Row]:
        return chain([(0, list(header))], _read_rows(file.iter_lines(is_table=True), separator, file.name))

    return [open_table(file, read_rows, options, file.name, f"separated by {separator!r}")]


def is_table(file: InputFile, options: ReadOptions) -> bool:
    """Distinguishes a table from one side of an aligned text, which may contain occasional tabs."""
    # In train.en, "English, German" is a sentence and not a header.
    return _has_tab_columns(file) or (file.suffix in (".txt", "") and _detect_separator(file, options)[1])


def _has_tab_columns(file: InputFile) -> bool:
    lines = [line.strip() for line in islice(file.iter_lines(is_table=True), SAMPLE_SIZE) if line.strip()]
    return 2 * sum("\t" in line for line in lines) > len(lines)


def _open_delimited(file: InputFile, separator: str, options: ReadOptions) -> list[Corpus]:
    kind = f"separated by {_SEPARATORS[separator]}"
    return [
        open_table(
            file, lambda: _read_rows(file.iter_lines(is_table=True), separator, file.name), options, file.name, kind
        )
    ]


def _detect_separator(file: InputFile, options: ReadOptions) -> tuple[str, bool]:
    """The likeliest separator, and whether it reveals a header."""
    head = list(islice(file.iter_lines(is_table=True), SAMPLE_SIZE))
    scores = {separator: _score_separator(head, separator, options) for separator in _SEPARATORS}
    best = max(scores, key=lambda separator: scores[separator])
    return best, scores[best][0]


def _score_separator(head: list[str], separator: str, options: ReadOptions) -> tuple[bool, int]:
    """Whether `separator` reveals a header, and how many lines it splits into the modal number of cells."""
    if any(line.count(separator) >= MAX_COLUMN_COUNT for line in head):
        # It is chosen only if no other separator fits, and reading then reports the limit.
        return False, 1
    rows: list[Row] = []
    with suppress(UserError):
        rows.extend(_read_rows(iter(head), separator, ""))
    sample = read_sample((row for row in rows if len(row[1]) <= MAX_COLUMN_COUNT), "")
    multi_cell_rows = [cells for _, cells in sample if len(cells) > 1]
    width = get_modal_width(multi_cell_rows)
    return bool(multi_cell_rows) and find_header(sample, options) is not None, sum(
        len(cells) == width for cells in multi_cell_rows
    )


def _read_rows(lines: Iterator[str], separator: str, name: str) -> Iterator[Row]:
    return _read_tsv_rows(lines, name) if separator == "\t" else _read_csv_rows(lines, separator, name)


def _read_csv_rows(lines: Iterable[str], separator: str, name: str, first_line: int = 1) -> Iterator[Row]:
    csv.field_size_limit(MAX_LINE_LENGTH)
    # The csv module would end a row at a lone CR.
    terminated_lines = (line.replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(terminated_lines, delimiter=separator, strict=True, skipinitialspace=True)
    line, max_width = first_line, 2
    try:
        for cells in reader:
            next_line = first_line + reader.line_num
            if len(cells) > max_width:
                max_width = len(cells)
            if next_line > line + 1 and _has_merged_rows(cells, separator, max_width):
                raise UserError(
                    f"{name}, line {line}: a quote opens a cell that runs to line {next_line - 1}, but these lines "
                    'look like separate rows. Remove the quote, or quote its cell and write the quote as "".'
                )
            if line > 1 or not _EXCEL_HINT.fullmatch(separator.join(cells)):
                yield line, cells
            line = next_line
    except csv.Error as error:
        raise UserError(
            f"{name}, line {line}: a quoted cell does not end properly ({error}). "
            'Put the whole cell in quotes, and write each quote inside it as "".'
        ) from None


def _has_merged_rows(cells: Sequence[str], separator: str, width: int) -> bool:
    """Whether the lines of a multi-line row are whole rows, as between two stray quotes.

    In a sentence, a space follows a comma or a semicolon, so only a separator without one counts.
    """
    lines = separator.join(cells).split("\n")
    is_whole_row = [len(re.findall(f"{re.escape(separator)}(?=[^ ])", line)) >= width - 1 for line in lines]
    return is_whole_row[0] and is_whole_row[-1] and 2 * sum(is_whole_row) > sum(map(bool, lines))


def _read_tsv_rows(lines: Iterator[str], name: str) -> Iterator[Row]:
    """Quotes are text in a TSV file, unless the lines around the first one show that a spreadsheet wrote them."""
    previous_lines: deque[str] = deque(maxlen=SAMPLE_SIZE)
    for line_number, line in enumerate(lines, 1):
        if '"' in line:
            next_lines = [line, *islice(lines, SAMPLE_SIZE)]
            if _is_spreadsheet_quoting([*previous_lines, *next_lines], len(next_lines) > SAMPLE_SIZE):
                yield from _read_csv_rows(chain(next_lines, lines), "\t", name, line_number)
            else:
                yield from enumerate((next_line.split("\t") for next_line in chain(next_lines, lines)), line_number)
            return
        previous_lines.append(line)
        yield line_number, line.split("\t")


def _is_spreadsheet_quoting(lines: list[str], is_truncated: bool) -> bool:
    """A spreadsheet quotes whole cells only and doubles the quotes in them. It quotes all text, or
    only cells with special characters."""
    text = "\n".join(lines) + "\n"
    cells, offset = [], 0
    while cell := _TSV_CELL.match(text, offset):
        cells.append(cell)
        offset = cell.end()
    quoted = [cell["quoted"] for cell in cells if cell["quoted"] is not None]
    plain = "".join(cell["plain"] or "" for cell in cells)
    if not quoted or (offset < len(text) and not (is_truncated and _OPEN_CELL.fullmatch(text, offset))):
        return False
    lines_are_whole_rows = len({line.count("\t") for line in lines if line}) == 1
    if any("\n" in cell and ("\t" in cell or lines_are_whole_rows) for cell in quoted):
        return False
    special_characters = ['"', "\t", "\n", *(mark for mark in ",;" if mark not in plain)]
    all_text_is_quoted = len(quoted) > 2 and not any(map(str.isalpha, plain))
    return all_text_is_quoted or all(any(character in cell for character in special_characters) for cell in quoted)
