import csv
import io

import pytest

from dragoman.pre_processor.formats.base import Pair
from dragoman.utils.errors import UserError
from tests.support.corpus_files import PAIRS, format_tsv, get_texts, open_corpus, read_pairs, write_file


def format_delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "delimiter"),
    [("a.csv", ","), ("a.csv", ";"), ("a.CSV.gz", "\t"), ("a.txt", "\t"), ("a.txt", ";"), ("a.tsv", ";")],
)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_excel_dialects_are_parsed(encoding, name, delimiter, quoting):
    rows = [
        ("Manual", ""),
        ("Exported", "3 May"),
        ("", ""),
        ("English", "German"),
        *PAIRS[:2],
        (),
        *PAIRS[2:],
        ("", ""),
    ]
    assert read_pairs(write_file(name, format_delimited(rows, delimiter=delimiter, quoting=quoting), encoding)) == PAIRS


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
def test_separator_is_found_without_a_header(delimiter):
    rows = [("Yes, please", "Ja, bitte"), ("No, thanks", "Nein, danke")]
    assert read_pairs(write_file("a.csv", format_delimited(rows, delimiter=delimiter))) == rows


def test_excel_separator_line_is_skipped():
    assert read_pairs(write_file("a.csv", "sep=;\none;eins\n")) == [("one", "eins")]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_null_and_numeric_cells_stay_text(name):
    rows = [(cell, cell) for cell in ("null", "NA", "None", "007", "1.50")]
    assert (
        read_pairs(write_file(name, format_tsv([("en", "de"), *rows]).replace("\t", "," if name == "a.csv" else "\t")))
        == rows
    )


@pytest.mark.parametrize(
    "rows",
    [
        [('"Unclosed', "Offen"), ("two", "zwei"), ("three", "drei")],
        [('"It starts', '"Es beginnt'), ("goes on", "geht weiter"), ('and ends"', 'und endet"')],
        [("one", '"eins'), ('two"', "zwei")],
        [("one", "eins"), ('"Hello"', '"Hallo"'), ('"Bye"', '"Tschüss"')],
        [("Well, yes", "Nun, ja"), ('"No, sir."', '"Nein, mein Herr."')],
        [('"Go," he said.', '"Geh", sagte er.')],
    ],
)
def test_plain_tsv_quotes_are_literal(rows):
    assert read_pairs(write_file("a.tsv", format_tsv(rows))) == rows


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_multiline_cell_after_the_sample_is_joined(name, delimiter):
    rows = [*[("one", "eins")] * 500, ("two\r\n\r\nlines", 'zwei "Zeilen"'), ("last", "letzte")]
    corpus = list(open_corpus(write_file(name, format_delimited(rows, delimiter=delimiter))))
    assert corpus[-2:] == [Pair("two lines", 'zwei "Zeilen"', name, 501), Pair("last", "letzte", name, 504)]


def test_unclosed_quote_in_a_csv_is_refused_with_its_line():
    with pytest.raises(UserError, match=r"a\.csv, line 3"):
        read_pairs(write_file("a.csv", 'en,de\none,eins\n"two,zwei\nthree,drei\n'))


@pytest.mark.parametrize("header", ["", "en\tde\n"])
def test_row_with_extra_cell_is_skipped(header):
    corpus = open_corpus(write_file("a.tsv", header + "one\teins\ntw\to\tzwei\nthree\tdrei\nfour\n"))
    for _ in range(2):
        assert get_texts(corpus) == [("one", "eins"), ("three", "drei"), ("four", "")]
        assert corpus.skipped == {"too many cells": 1}
    assert corpus.skipped_entries[0][1].line == 2 + bool(header)


def test_repeated_headers_are_skipped():
    assert read_pairs(write_file("a.tsv", "en\tde\none\teins\n" * 2)) == [("one", "eins")] * 2


@pytest.mark.parametrize(
    ("content", "problem"), [("", "is empty"), ("\n\n", "is empty"), ("one\ntwo\na;b\n", "one column")]
)
@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_table_without_two_sides_is_refused(name, content, problem):
    with pytest.raises(UserError, match=problem):
        read_pairs(write_file(name, content))


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize(
    "rows", ['"Wait|Warte\none|eins\nScreen 15"|Bildschirm', 'Wait|"Warte\none|eins"', '"Wait|Warte\none|15"']
)
def test_rows_between_two_stray_quotes_are_refused(rows, separator):
    with pytest.raises(UserError, match=r"line 2: a quote opens a cell"):
        read_pairs(write_file("a.csv", f"en|de\n{rows}\ntwo|zwei\n".replace("|", separator)))


def test_multiline_cell_with_commas_is_one_pair():
    rows = [("id", "en", "de"), ("1", "Dear Sir,\nyes, thanks", "Ja"), ("2", "a\nb", "c")]
    assert read_pairs(write_file("a.csv", format_delimited(rows))) == [("Dear Sir, yes, thanks", "Ja"), ("a b", "c")]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.txt", "\t")])
def test_cr_ends_rows_whose_cells_hold_lf(name, delimiter):
    rows = [("en", "de"), ("one\nline", "eins"), *PAIRS]
    assert read_pairs(write_file(name, format_delimited(rows, delimiter=delimiter, lineterminator="\r"))) == [
        ("one line", "eins"),
        *PAIRS,
    ]


def test_row_past_the_column_limit_is_refused():
    with pytest.raises(UserError, match=r"line 1 has 20,001 columns, and the limit is 16,384"):
        read_pairs(write_file("a.tsv", "a\t" * 20_000 + "a\n"))
