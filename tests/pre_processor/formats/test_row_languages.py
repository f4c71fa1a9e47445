import json

import pytest

from dragoman.utils.errors import UserError
from tests.support.corpus_files import (
    format_tsv,
    get_texts,
    open_corpus,
    read_languages,
    read_pairs,
    swap_sides,
    write_file,
)

EN_DE = {"source_lang": "en", "target_lang": "de"}
ROWS = [("en", "de", "one", "eins"), ("en", "fr", "two", "deux"), ("de-DE", "English", "drei", "three")]
EXPECTED = [("one", "eins"), ("three", "drei")]


def write_rows(suffix, header, rows):
    if suffix == "tsv":
        return write_file("a.tsv", format_tsv([header, *rows]))
    return write_file("a.jsonl", "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows))


@pytest.mark.parametrize("suffix", ["tsv", "jsonl"])
@pytest.mark.parametrize(
    "header",
    [
        ("source_lang", "target_lang", "source", "target"),
        ("Source Language", "Target Language", "Source Text", "Target Text"),
        ("srcLang", "tgtLang", "src", "tgt"),
        ("sl", "tl", "text", "translation"),
        ("lang1", "lang2", "sentence1", "sentence2"),
        ("source_language_name", "target_language_name", "source", "target"),
        ("from_code", "to_code", "source", "target"),
        ("Quellsprache", "Zielsprache", "Ausgangstext", "Übersetzung"),
        ("source", "target", "source_text", "target_text"),
        ("source_lang", "kieli", "source", "target"),
        ("x", "y", "source", "target"),
    ],
)
def test_rows_are_reversed_or_skipped_by_their_languages(suffix, header):
    table = open_corpus(write_rows(suffix, header, ROWS), **EN_DE)
    assert (get_texts(table), table.skipped) == (EXPECTED, {"in other languages": 1})


@pytest.mark.parametrize("separator", ["-", "_", "2", "->"])
def test_one_column_may_hold_the_language_pair(separator):
    rows = [
        (f"en{separator}de", "one", "eins"),
        (f"en{separator}fr", "two", "deux"),
        (f"de{separator}en", "drei", "three"),
    ]
    assert read_pairs(write_rows("tsv", ("lp", "source", "target"), rows), **EN_DE) == EXPECTED


@pytest.mark.parametrize("heading", ["target_lang", "language"])
def test_one_language_column_filters_rows(heading):
    path = write_rows("tsv", (heading, "source", "target"), [row[1:] for row in ROWS[:2]])
    assert read_pairs(path, **EN_DE) == read_pairs(path, target_lang="de") == [("one", "eins")]
    with pytest.raises(UserError, match=r"de, fr\. .*--target_lang"):
        read_pairs(path)


def test_rows_decide_the_languages_only_if_they_hold_one_pair():
    header = ("source_lang", "target_lang", "source", "target")
    path = write_rows("tsv", header, ROWS[::-2])
    assert (read_pairs(path), read_languages(path)) == (swap_sides(EXPECTED)[::-1], ("de-DE", "en"))
    with pytest.raises(UserError, match=r"en, de, fr\. .*--source_lang"):
        read_pairs(write_rows("tsv", header, ROWS))


def test_swapped_column_flags_keep_each_text_with_its_language():
    path = write_rows("tsv", ("source_lang", "target_lang", "source", "target"), ROWS)
    assert read_pairs(path, source_column="target", target_column="source", **EN_DE) == EXPECTED


def test_fingerprint_depends_on_the_selected_languages():
    path = write_rows("tsv", ("source_lang", "target_lang", "source", "target"), ROWS)
    assert (
        open_corpus(path, **EN_DE).compute_fingerprint()
        != open_corpus(path, source_lang="en", target_lang="fr").compute_fingerprint()
    )


@pytest.mark.parametrize("headings", [("source_lang", "target_lang"), ("src_iso", "tgt_iso")])
def test_labels_are_normalized_and_unknown_ones_skipped(headings):
    rows = [("ｅｎ", " DE.", "one", "eins"), ("en", "unknown", "two", "deux"), ("", "", "three", "drei")]
    path = write_rows("tsv", (*headings, "source", "target"), [*rows, ("en", "fr", "four", "quatre")])
    assert read_pairs(path, **EN_DE) == EXPECTED


def test_language_columns_are_never_read_as_text():
    with pytest.raises(UserError, match="--source_column"):
        read_pairs(write_rows("tsv", ("source_lang", "target_lang", "target"), [row[:3] for row in ROWS]))


@pytest.mark.parametrize("names", [{}, {"en": "English", "de": "German", "fr": "French", "de-DE": "German"}])
def test_language_columns_need_no_header(names):
    rows = [[names.get(cell, cell) for cell in row] for row in ROWS]
    path = write_file("a.tsv", format_tsv(rows))
    assert read_pairs(path, **EN_DE) == read_pairs(path, source_column="4", target_column="3", **EN_DE) == EXPECTED
    path = write_file("a.tsv", format_tsv(rows[:1] * 2))
    assert (read_pairs(path), read_languages(path)) == (EXPECTED[:1] * 2, ("en", "de"))


def test_headings_override_the_order_of_language_columns():
    rows = [(target, source, *texts) for source, target, *texts in ROWS]
    assert read_pairs(write_rows("tsv", ("tgt_iso", "src_iso", "src", "tgt"), rows), **EN_DE) == EXPECTED


def test_single_language_column_is_detected_by_its_cells():
    rows = [(f"translate {source[:2]} to {target}: ", *texts) for source, target, *texts in ROWS]
    assert read_pairs(write_rows("tsv", ("prefix", "source", "target"), rows), **EN_DE) == EXPECTED
    path = write_rows("tsv", ("kieli", "source", "target"), [row[1:] for row in ROWS[:2]])
    assert read_pairs(path, **EN_DE) == EXPECTED[:1]


def test_three_language_columns_without_roles_are_refused():
    with pytest.raises(UserError, match=r"columns x, y, z, .*source_lang"):
        read_pairs(write_rows("tsv", ("x", "y", "z", "source", "target"), [(row[0], *row) for row in ROWS]), **EN_DE)


@pytest.mark.parametrize("cells", [("AB", "MS"), ("no", "no"), ("Books.de-en", "News.en-de")])
def test_metadata_is_no_language_column(cells):
    rows = [(cell, cell, *pair) for cell, pair in zip(cells, EXPECTED, strict=True)]
    assert read_pairs(write_rows("tsv", ("x", "y", "source", "target"), rows), **EN_DE) == EXPECTED


@pytest.mark.parametrize("header", [("en", "de"), ("source", "target")])
def test_language_names_may_be_the_text(header):
    pairs = [("French", "Französisch"), ("Polish", "Polnisch"), ("Czech", "Tschechisch")]
    rows = [(*pair, "noun", "checked") for pair in pairs]
    assert read_pairs(write_rows("tsv", (*header, "class", "status"), rows), **EN_DE) == pairs
