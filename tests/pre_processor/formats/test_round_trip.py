"""Each reader returns the text that a standard writer wrote."""

import csv
import io
import json
from pathlib import Path
from xml.sax.saxutils import escape

import polib
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.corpus_files import format_tsv, read_pairs, write_archive, write_file

LETTERS = st.characters(exclude_categories=["Cs", "Cc", "Cn", "Zs"], exclude_characters="\ufeff")
WORDS = st.text(
    LETTERS | st.sampled_from(['"', "'", ",", ";", "\\", "<", "&", "\x85", "\u2028"]), min_size=1, max_size=8
)
TEXTS = st.lists(WORDS, min_size=1, max_size=4).map(" ".join).map(str.strip).filter(bool)
ROWS = st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=6)


def write_aligned(rows):
    return [
        write_file(f"a.{code}", "".join(row[side] + "\n" for row in rows)) for side, code in enumerate(("en", "de"))
    ]


def write_tsv(rows):
    # The bare quote shows that this file's quotes are text.
    return [write_file("a.tsv", format_tsv([("en", "de", '12" note'), *rows]))]


def write_csv(rows):
    text = io.StringIO()
    csv.writer(text, delimiter=";").writerows([("en", "de"), *rows])
    return [write_file("a.csv", text.getvalue(), "utf-16")]


def write_json_lines(rows):
    return [write_file("a.jsonl", "\n".join(json.dumps({"en": en, "de": de}, ensure_ascii=False) for en, de in rows))]


def write_json(rows):
    return [write_file("a.json.gz", json.dumps([{"translation": {"en": en, "de": de}} for en, de in rows]))]


def write_tmx(rows):
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    return [write_file("a.tmx", f"<tmx><body>{''.join(unit.format(*map(escape, row)) for row in rows)}</body></tmx>")]


def write_po(rows):
    return [write_file("de.po", "\n".join('msgid "{}"\nmsgstr "{}"\n'.format(*map(polib.escape, row)) for row in rows))]


def write_escaped_po(rows):
    escaped_rows = [["".join(f"\\{byte:03o}" for byte in text.encode()) for text in row] for row in rows]
    return [write_file("de.po.bz2", "".join('msgid "{}"\nmsgstr "{}"\n'.format(*row) for row in escaped_rows))]


def write_xliff(rows):
    unit = "<trans-unit><source>{}</source><target>{}</target></trans-unit>"
    return [
        write_file("a.xlf.xz", f"<xliff>{''.join(unit.format(*map(escape, row)) for row in rows)}</xliff>", "utf-16")
    ]


def format_segments(rows, side):
    return "".join(f'<seg id="{index}">{escape(row[side])}</seg>\n' for index, row in enumerate(rows))


def write_wmt_sgml(rows):
    return [
        write_file(f"a.{tag}.sgm", f"<{tag}><doc>{format_segments(rows, side)}</doc></{tag}>")
        for side, tag in enumerate(("srcset", "refset"))
    ]


def write_wmt_xml(rows):
    sides = f'<src lang="en">{format_segments(rows, 0)}</src><ref lang="de">{format_segments(rows, 1)}</ref>'
    return [write_file("a.xml", f"<dataset><doc>{sides}</doc></dataset>")]


def write_tar(rows):
    return [write_archive("a.tar.zst", {path: Path(path).read_bytes() for path in write_aligned(rows)})]


def write_row_languages(rows):
    text = io.StringIO()
    labelled_rows = [("de-en", de, en) if index % 2 else ("en-de", en, de) for index, (en, de) in enumerate(rows)]
    csv.writer(text, lineterminator="\r").writerows([("lp", "source", "target"), *labelled_rows])
    return [write_archive("a.zip", {"a.csv": text.getvalue()})]


WRITERS = [write_aligned, write_tsv, write_csv, write_json_lines, write_json, write_tmx, write_po]
WRITERS += [write_escaped_po, write_xliff, write_wmt_sgml, write_wmt_xml, write_tar, write_row_languages]


@pytest.mark.parametrize("write_rows", WRITERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(rows=ROWS)
def test_pairs_round_trip(write_rows, rows):
    assert read_pairs(*write_rows(rows)) == rows
