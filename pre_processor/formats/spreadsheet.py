"""Excel and OpenDocument workbooks. Each sheet that holds the two languages is a corpus."""

import datetime
import io
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.sheet_limits import check_workbook_size
from dragoman.pre_processor.formats.table import Row, find_header, open_table, read_sample
from dragoman.pre_processor.formats.text import MAX_LINE_LENGTH, InputFile, check_length
from dragoman.utils.errors import UserError


def open_workbook(file: InputFile, options: ReadOptions) -> list[Corpus]:
    sheets = [sheet for sheet in _load_visible_sheets(file) if sheet.height]
    if not sheets:
        raise UserError(f"{file.name} is empty. Give a workbook with one pair in each row.")
    sheets_with_header = [
        sheet for sheet in sheets if find_header(read_sample(_read_rows(sheet, file), file.name), options) is not None
    ]
    corpora: list[Corpus] = []
    errors, unread_names = [], [sheet.name for sheet in sheets]
    # Without a header, a sheet of notes looks like a sheet of pairs, so only the largest is read.
    for sheet in sheets_with_header or [max(sheets, key=lambda sheet: sheet.height)]:
        name = f"{file.name} [{sheet.name}]" if len(sheets) > 1 else file.name
        options = options.fill_languages_from(corpora)
        try:
            corpora.append(open_table(file, partial(_read_rows, sheet, file), options, name, f"sheet {sheet.name}"))
            unread_names.remove(sheet.name)
        except UserError as error:
            errors.append(error)
    if not corpora:
        raise errors[0]
    if unread_names:
        corpora[0].layout += f"; sheets not read, as no header names these two sides: {', '.join(unread_names)}"
    return corpora


def _load_visible_sheets(file: InputFile) -> list[CalamineSheet]:
    with file.open() as stream:
        content = stream.read()
    try:
        check_workbook_size(content, file.name)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        return [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError, ValueError) as error:
        raise UserError(
            f"Cannot read {file.name} as a workbook ({error}). Save it again as CSV, or with no password."
        ) from None


def _read_rows(sheet: CalamineSheet, file: InputFile) -> Iterator[Row]:
    # calamine omits empty columns on the left, but column numbers count them.
    padding = [""] * (sheet.start or (0, 0))[1]
    for row_number, values in enumerate(sheet.iter_rows(), 1):
        if values.count("") == len(values):
            continue
        cells = [value if isinstance(value, str) else _format_cell(value) for value in values]
        if len("".join(cells)) > MAX_LINE_LENGTH:
            check_length(max(cells, key=len), file.name, row_number)
        yield row_number, padding + cells if padding else cells


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)
