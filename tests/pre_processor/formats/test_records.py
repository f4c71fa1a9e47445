import json

import pyarrow
import pyarrow.parquet
import pytest

from dragoman.utils.errors import UserError
from tests.support.corpus_files import PAIRS, get_texts, open_corpus, read_languages, read_pairs, write_file

FLAT = [{"id": number, "en": source, "de": target} for number, (source, target) in enumerate(PAIRS)]
NESTED = [{"id": "7", "translation": {"en": source, "de": target}} for source, target in PAIRS]
LISTED = [{"translation": {"language": ["en", "de"], "translation": list(pair)}} for pair in PAIRS]
LAYOUTS = {
    "lines": lambda records: "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records),
    "list": json.dumps,
    "indented": lambda records: json.dumps(records, indent=2, ensure_ascii=False),
    "wrapped": lambda records: json.dumps({"version": 1, "data": records}, indent=2),
}


@pytest.mark.parametrize("records", [FLAT, NESTED, LISTED, [list(pair) for pair in PAIRS]])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "encoding"), [("a.json", "utf-16"), ("a.jsonl.gz", "utf-8-sig")])
def test_json_is_read_in_any_layout(records, layout, name, encoding):
    assert read_pairs(write_file(name, LAYOUTS[layout](records), encoding)) == PAIRS


@pytest.mark.parametrize("records", [FLAT, NESTED, LISTED])
def test_parquet_is_read_flat_or_nested(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "a.parquet")
    assert read_pairs("a.parquet") == PAIRS


@pytest.mark.parametrize(("name", "template"), [("a.jsonl", "{}\n{}"), ("a.json", "[{},{}]")])
def test_numbers_stay_text_and_null_is_empty(name, template):
    content = template.format('{"en": 1.50, "de": "null"}', '{"en": "a\\nb", "de": null}')
    assert read_pairs(write_file(name, content)) == [("1.50", "null"), ("a b", "")]


def test_incomplete_first_record_keeps_the_direction():
    assert read_languages(write_file("a.jsonl", '{"de": "eins"}\n{"en": "two", "de": "zwei"}\n')) == ("en", "de")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": "a",\n', "line 2: not valid JSON"),
        ("a.json", '[{"en": "a", "de": "b"}, {"en": "a",', "record 2: not valid JSON"),
        ("a.jsonl", '{"en": "a", "de": ["b", "c"]}', "de is not a text"),
        ("a.jsonl", '{"en": "a", "de": "\\ud83d"}', "surrogate"),
        ("a.jsonl", '{"before": "a", "after": "b"}', r"before, after\. .*--source_column"),
        ("a.json", '["a", "b"]', "expected an object"),
        ("a.json", "", "is empty"),
        ("a.parquet", "en,de\n", "as Parquet"),
    ],
)
def test_invalid_records_report_their_location(name, content, message):
    with pytest.raises(UserError, match=message):
        read_pairs(write_file(name, content))


def test_several_lists_of_pairs_are_refused_with_their_keys():
    with pytest.raises(UserError, match="keys test, train"):
        read_pairs(write_file("a.json", json.dumps({"test": FLAT[:1], "train": FLAT[1:]})))


def test_lists_without_pairs_are_ignored():
    assert (
        read_pairs(write_file("a.json", json.dumps({"authors": [{"name": "Ann"}], "data": {"pairs": FLAT}}))) == PAIRS
    )
    records = (json.dumps({"tags": [{"name": "a"}], **record}, indent=1) for record in FLAT)
    assert read_pairs(write_file("b.json", "\n".join(records))) == PAIRS


def test_further_texts_in_one_language_are_counted():
    record = {"translation": {"language": ["de", "de", "en", "fr", "fr"], "translation": ["a", "b", "c", "d", "e"]}}
    dataset = open_corpus(write_file("a.jsonl", json.dumps(record)), source_lang="en", target_lang="de")
    assert get_texts(dataset) == [("c", "a")]
    assert [(reason, *pair[:2]) for reason, pair in dataset.skipped_entries] == [("alternative translation", "c", "b")]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_nesting_past_the_limit_is_refused(name, opening):
    with pytest.raises(UserError, match="limit of 100 levels"):
        read_pairs(write_file(name, opening * 100_000))


@pytest.mark.parametrize("padding", range(5))
def test_brackets_in_strings_are_no_nesting(padding):
    text = "x" * padding + '["\\' * 60_000
    assert read_pairs(write_file("a.json", json.dumps([{"en": text, "de": "[" * 200}]))) == [(text, "[" * 200)]


def test_dictionary_encoded_parquet_past_the_expansion_limit_is_refused(monkeypatch):
    monkeypatch.setattr("dragoman.pre_processor.formats.streams.EXPANSION_ALLOWANCE_BYTES", 1_000_000)
    pyarrow.parquet.write_table(pyarrow.table({"en": ["a" * 5000] * 1000, "de": ["b"] * 1000}), "a.parquet")
    with pytest.raises(UserError, match="200 times its size"):
        read_pairs("a.parquet")


@pytest.mark.parametrize("layout", ["list", "wrapped"])
def test_size_limit_applies_to_each_record(layout, monkeypatch):
    monkeypatch.setattr("dragoman.pre_processor.formats.json_structure.MAX_RECORD_BYTES", 100_000)
    assert len(read_pairs(write_file("a.json", LAYOUTS[layout]([{"en": "a" * 9000, "de": "b"}] * 100)))) == 100
    with pytest.raises(UserError, match="a record exceeds the limit"):
        read_pairs(write_file("a.json", LAYOUTS[layout]([{"en": "a", "de": "b", "tags": ["c" * 90] * 10_000}])))
