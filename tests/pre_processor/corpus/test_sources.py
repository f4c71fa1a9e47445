import pytest

from dragoman.pre_processor.corpus.sources import open_sources, open_training_sources
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from tests.support.corpus_files import (
    PAIRS,
    format_tsv,
    get_texts,
    open_corpus,
    open_data_sources,
    read_languages,
    swap_sides,
    write_file,
)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_without_data_flags_the_example_is_used_in_either_direction():
    forward, backward = open_data_sources(), open_data_sources(source_lang="de")
    assert (forward.is_example, forward.source_lang, forward.target_lang) == (True, "en", "de")
    assert get_texts(*forward.train) and get_texts(*forward.test)
    assert get_texts(*backward.valid) == swap_sides(get_texts(*forward.valid))
    with pytest.raises(UserError, match=r"en to fr, .*--train_file"):
        open_data_sources(target_lang="fr")


def test_a_test_file_alone_leaves_training_empty():
    found = open_data_sources(test_file=(write_file("en-cs.tsv", "one\tjedna\n"),))
    assert (found.is_example, found.train, found.valid, found.target_lang) == (False, [], [], "cs")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, ("en", "de", True)),
        ({"target_lang": "en"}, ("de", "en", True)),
        ({"source_lang": "deu_Latn", "target_lang": "zh-TW"}, ("deu_Latn", "zh-TW", False)),
        ({"source_lang": "French", "target_lang": "no"}, ("fr", "no", False)),
        ({"model_languages": ("fr", "cs")}, ("fr", "cs", False)),
        ({"model_languages": ("fr", "cs"), "target_lang": "pl"}, ("fr", "pl", False)),
        ({"model_languages": ("fr", "cs"), "source_lang": "cs"}, ("cs", "fr", False)),
    ],
)
def test_language_flags_override_model_and_default(flags, expected):
    found = open_data_sources(write_file("a.tsv", format_tsv(PAIRS)), **flags)
    assert (found.source_lang, found.target_lang, found.languages_assumed) == expected


def test_model_languages_override_column_order_but_not_labels():
    path = write_file("a.tsv", "en\tde\none\teins\n")
    assert get_texts(*open_data_sources(path, model_languages=("de", "en")).train) == [("eins", "one")]
    with pytest.raises(UserError, match="--target_lang"):
        open_data_sources(path, model_languages=("en", "fr"))


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a.*"], ("en", "de")),
        (["b.de-en.*"], ("de", "en")),
        (["c.fr-cs.*"], ("fr", "cs")),
        (["a.de", "a.en"], ("de", "en")),
        (["*.de", "*.en"], ("de", "en")),
        (["nested.jsonl"], ("en", "de")),
        (["nested.de-en.jsonl"], ("de", "en")),
        (["flat.jsonl"], ("de", "en")),
    ],
)
def test_alphabetical_column_order_does_not_set_direction(paths, expected):
    for name in ("a.de", "a.en", "b.de-en.de", "b.de-en.en", "c.fr-cs.cs", "c.fr-cs.fr"):
        write_file(name, f"text in {name[-2:]}\n")
    record = '{"de": "text in de", "en": "text in en"}'
    write_file("flat.jsonl", record)
    for name in ("nested.jsonl", "nested.de-en.jsonl"):
        write_file(name, f'{{"translation": {record}}}')
    assert read_languages(*paths) == expected
    assert set(get_texts(*open_data_sources(*paths).train)) == {tuple(f"text in {language}" for language in expected)}
    assert read_languages(*paths, source_lang=expected[1]) == expected[::-1]


def test_inferred_direction_is_logged_with_reversing_flag(capsys):
    open_training_sources(Config(train_file=((write_file("a.tsv", "de\ten\neins\tone\n"),),)), None)
    assert "de to en (from the data; --source_lang en reverses the direction)" in capsys.readouterr().err


def test_a_column_of_row_numbers_headed_nr_is_not_ndebele():
    path = write_file("a.csv", "Nr;Englisch;Deutsch\r\n1;door;Tür\r\n2;oil;Öl\r\n")
    assert get_texts(open_corpus(path)) == [("door", "Tür"), ("oil", "Öl")]


def test_one_flag_takes_the_other_language_from_the_data():
    assert read_languages(write_file("a.tsv", "cs\tfr\njedna\tun\n"), source_lang="fr") == ("fr", "cs")


def test_later_files_follow_the_direction_of_the_first():
    config = Config(
        train_file=((write_file("a.tsv", "en\tfr\none\tun\n"),), (write_file("b.csv", "fr,en\ndeux,two\n"),)),
        valid_file=(write_file("v.fr", "trois\n"), write_file("v.en", "three\n")),
    )
    found = open_sources(config, None)
    assert get_texts(*found.train, *found.valid) == [("one", "un"), ("two", "deux"), ("three", "trois")]


def test_files_in_different_languages_are_refused():
    with pytest.raises(UserError, match=r"b\.tsv holds en, fr"):
        open_data_sources(write_file("a.tsv", "en\tde\none\teins\n"), write_file("b.tsv", "en\tfr\none\tun\n"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"valid_file": ("absent.tsv",)}, "--valid_file absent.tsv: there is no such file"),
        ({"test_file": ("*.csv",)}, "--test_file .*no such file"),
        ({"test_file": (".",)}, "is a directory"),
        ({"test_file": ("a.docx",)}, r"\.docx files are not read"),
        ({"source_lang": "xx"}, "--source_lang xx is not a language"),
        ({"encoding": "klingon"}, "--encoding klingon"),
    ],
)
def test_invalid_input_fails_when_sources_are_opened(flags, message):
    write_file("a.docx", "text")
    with pytest.raises(UserError, match=message):
        open_data_sources(write_file("a.tsv", format_tsv(PAIRS)), **flags)


def test_a_name_with_brackets_is_a_file_before_it_is_a_glob():
    assert get_texts(open_corpus(write_file("pairs[1].tsv", format_tsv(PAIRS)))) == PAIRS


def test_opening_reads_only_the_start_of_a_file():
    found = open_corpus(write_file("a.tsv", "door\tTür\n".encode() * 200_000 + b"door\tT\xfcr\n"))
    with pytest.raises(UserError, match="line 200001"):
        list(found)


def test_fingerprint_depends_on_content_and_read_options():
    path = write_file("a.tsv", "en\tde\none\teins\n")
    first = open_corpus(path).compute_fingerprint()
    assert open_corpus(path).compute_fingerprint() == first
    assert open_corpus(path, source_lang="de").compute_fingerprint() != first
    assert open_corpus(path, encoding="cp1252").compute_fingerprint() != first
    assert open_corpus(write_file(path, "en\tde\none\teine\n")).compute_fingerprint() != first
