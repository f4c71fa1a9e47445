"""Checks a workbook's size before it is loaded: calamine allocates 32 bytes for each cell in a sheet's range."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO

from lxml import etree

from dragoman.pre_processor.formats.streams import check_expansion
from dragoman.utils.errors import UserError

MAX_CELL_COUNT = 20_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
# An empty cell element has only a style, and is no part of the range.
_XLSX_CELL_REFERENCE = re.compile(rb"""c\s(?:[^<>]*?\s)??r=["']([A-Z]{1,3}+)(\d{1,9}+)["'][^<>]*+(?<!/)>(?!\s*</)""")
_DISTANT_REFERENCE = re.compile(rb"""r=["'](?:[Q-Z]\d|[A-Z]{2}|[A-Z]\d{7})""")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"

Extent = tuple[int, int]
"""The numbers of the last row and the last column that hold a value."""


def check_workbook_size(content: bytes, name: str) -> None:
    """An .xls file is no zip, and its format limits a sheet to 16.8 million cells."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    archive = zipfile.ZipFile(io.BytesIO(content))
    unpacked_size = sum(member.file_size for member in archive.infolist())
    check_expansion(unpacked_size, len(content), name)
    if unpacked_size > MAX_UNPACKED_BYTES:
        raise UserError(f"{name} unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB, the limit. Save it as CSV.")
    cell_count = 0
    for row_count, column_count in _measure_sheets(archive):
        cell_count += row_count * column_count
        if cell_count > MAX_CELL_COUNT:
            raise UserError(
                f"{name} has values down to row {row_count:,} and across to column {column_count:,}, so it spans more "
                f"than the limit of {MAX_CELL_COUNT:,} cells. Delete stray cells, or save the pairs as CSV."
            )


def _measure_sheets(archive: zipfile.ZipFile) -> Iterator[Extent]:
    member_names = archive.namelist()
    if "content.xml" in member_names:
        with archive.open("content.xml") as stream:
            yield from _measure_ods_sheets(stream)
    sheet_names = [name for name in member_names if "sheet" in name.lower() and name.lower().endswith(".xml")]
    # One sheet within 16 columns and a million rows is below the limit, and that search is much faster.
    if len(sheet_names) != 1 or any(map(_DISTANT_REFERENCE.search, _read_blocks(archive, sheet_names[0]))):
        yield from (_measure_xlsx_sheet(_read_blocks(archive, name)) for name in sheet_names)


def _read_blocks(archive: zipfile.ZipFile, member_name: str) -> Iterator[bytes]:
    """The blocks overlap, so that each start tag is whole in one of them."""
    overlap = b""
    with archive.open(member_name) as stream:
        while block := stream.read(1 << 20):
            yield overlap + block
            overlap = block[-256:]


def _measure_xlsx_sheet(blocks: Iterator[bytes]) -> Extent:
    """The declared dimension is unreliable, and counts empty cells with a style."""
    row_count, last_column = 0, b""
    for references in filter(None, map(_XLSX_CELL_REFERENCE.findall, blocks)):
        columns, rows = zip(*references, strict=True)
        row_count = max(row_count, *map(int, set(rows)))
        last_column = max(last_column, *set(columns), key=lambda letters: (len(letters), letters))
    return row_count, sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last_column)))


def _measure_ods_sheets(stream: IO[bytes]) -> Iterator[Extent]:
    row_number = row_count = column_count = 0
    tags = f"{_ODS_TABLE}table", f"{_ODS_TABLE}table-row"
    for _, element in etree.iterparse(stream, tag=tags, resolve_entities=False):
        if element.tag == tags[0]:
            yield row_count, column_count
            row_number = row_count = column_count = 0
            continue
        row_number += int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
        column_number = 0
        for cell in element:
            column_number += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
            if cell.get(_ODS_VALUE_TYPE) or cell.get(f"{_ODS_TABLE}formula"):
                row_count, column_count = row_number, max(column_count, column_number)
        element.clear()
