import zipfile
from pathlib import Path

import openpyxl
import pytest

from dragoman.pre_processor.formats.base import Pair
from dragoman.utils.errors import UserError
from tests.support.corpus_files import (
    PAIRS,
    get_texts,
    open_corpus,
    open_data_sources,
    read_pairs,
    swap_sides,
    write_archive,
    write_file,
)


def write_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def test_rows_and_columns_are_numbered_as_in_the_sheet():
    path = write_workbook(
        Pairs=[[], [], [None, "Manual"], [None, "English", "German"], [], [None, "one\ntwo", "eins zwei"]]
    )
    assert list(open_corpus(path)) == [Pair("one two", "eins zwei", path, 6)]
    assert read_pairs(path, source_column="3", target_column="2") == [("eins zwei", "one two")]


def test_typed_cells_are_formatted_as_text():
    rows = [("en", "de"), ("007", "NA"), (7, 1.5), (True, None)]
    assert read_pairs(write_workbook(Pairs=rows)) == [("007", "NA"), ("7", "1.5"), ("TRUE", "")]


def test_visible_sheets_with_both_languages_are_read():
    corpora = open_data_sources(
        write_workbook(
            Notes=[("Made by", "the agency")],
            Empty=[],
            First=[("en", "de"), *PAIRS[:2]],
            Second=swap_sides([("en", "de"), *PAIRS[2:]]),
            French=[("en", "fr"), ("one", "un")],
            hidden=[("en", "de"), ("old", "alt")],
        )
    ).train
    assert get_texts(*corpora) == PAIRS
    assert corpora[0].notes[0].endswith("Notes, French")


def test_invalid_workbook_is_refused():
    with pytest.raises(UserError, match="as a workbook"):
        open_data_sources(write_file("book.xlsx", "en,de\n"))


def test_workbook_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("dragoman.pre_processor.formats.streams.EXPANSION_ALLOWANCE_BYTES", 1000)
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 1_000_000)
    with pytest.raises(UserError, match="200 times"):
        open_data_sources("book.xlsx")


def test_cell_limit_counts_values_but_not_styles():
    book = openpyxl.load_workbook(write_workbook(Pairs=[("en", "de"), *PAIRS]))
    book.active["CQ1048576"].number_format = "0.0"
    book.save("style.xlsx")
    assert read_pairs("style.xlsx") == PAIRS
    book.active["CQ1048576"] = "x"
    book.save("value.xlsx")
    with pytest.raises(UserError, match=r"row 1,048,576 .* column 95, .* 20,000,000 cells"):
        open_data_sources("value.xlsx")


def write_ods(last_cell):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in PAIRS)
    rows += (
        '<table:table-row table:number-rows-repeated="1000000"><table:table-cell table:number-columns-repeated="90"/>'
        f"{last_cell and cell.format(last_cell)}</table:table-row>"
    )
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    content = f'<office:document-content {namespaces}><table:table table:name="A">{rows}</table:table>'
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"{content}</office:document-content>",
    }
    return Path(write_archive("book.zip", members)).replace("book.ods").name


def test_ods_repeats_count_towards_the_cell_limit_only_with_a_value():
    assert read_pairs(write_ods("")) == PAIRS
    with pytest.raises(UserError, match="20,000,000 cells"):
        open_data_sources(write_ods("x"))
