import pytest

from dragoman.utils.errors import UserError
from dragoman.utils.logging import logger
from tests.support.corpus_files import (
    PAIRS,
    format_tsv,
    open_corpus,
    open_data_sources,
    read_languages,
    read_pairs,
    swap_sides,
    write_file,
)

EN_DE = {"source_lang": "en", "target_lang": "de"}


@pytest.mark.parametrize(
    "header",
    [
        ("en", "de"),
        ("EN", "DE"),
        ("en-US", "de_DE"),
        ("eng_Latn", "deu_Latn"),
        ("English", "german"),
        ("Englisch", "Deutsch"),
        ("English (US)", "German (Germany)"),
        ("text_en", "text_de"),
        ("Source (en-GB)", "Target (de-CH)"),
        ("source", "target"),
        (" Source Text ", "targetText"),
        ("src", "tgt"),
        ("text", "translation"),
        ("Source", "German"),
    ],
)
def test_columns_are_found_by_heading_in_either_order(header):
    rows = [header, *PAIRS]
    assert read_pairs(write_file("a.tsv", format_tsv(rows))) == PAIRS
    assert read_pairs(write_file("b.tsv", format_tsv(swap_sides(rows))), **EN_DE) == PAIRS


@pytest.mark.parametrize(
    "first_row",
    [
        ("No", "Nein"),
        ("Hi", "Hallo"),
        ("It", "Es"),
        ("German", "Deutsch"),
        ("Source", "Quelle"),
        ("Text", "Text"),
        ("English is easy", "Deutsch ist schwer"),
        ("Run", "Lauf"),
        ("in", "in"),
        ("Target", "Ziel"),
    ],
)
@pytest.mark.parametrize("flags", [{}, EN_DE])
def test_first_row_of_text_is_kept(first_row, flags):
    assert read_pairs(write_file("a.tsv", format_tsv([first_row, *PAIRS])), **flags) == [first_row, *PAIRS]


def test_final_row_is_no_header():
    rows = [*PAIRS, ("English", "German")]
    assert read_pairs(write_file("a.tsv", format_tsv(rows))) == rows


@pytest.mark.parametrize("extra", ["id", "ID", "No", "comment", "German comment", "source_lang", "ref", "source", ""])
def test_metadata_columns_are_ignored(extra):
    rows = [(extra, "en", "de"), *((f"key {number}", *pair) for number, pair in enumerate(PAIRS))]
    assert read_pairs(write_file("a.tsv", format_tsv(rows))) == PAIRS


def test_id_is_indonesian_only_when_it_holds_text():
    assert read_languages(write_file("a.tsv", "en\tid\nGood morning\tSelamat pagi\n")) == ("en", "id")
    with pytest.raises(UserError, match="one column of text"):
        open_data_sources(write_file("b.tsv", "id\tde\n1\teins\n2\tzwei\n3\tdrei\n"))


def test_without_a_header_numbers_are_not_a_side():
    assert (
        read_pairs(write_file("a.tsv", format_tsv((str(number), *pair, "0.9") for number, pair in enumerate(PAIRS))))
        == PAIRS
    )


@pytest.mark.parametrize(
    ("header", "hint"),
    [
        (("en", "de", "fr"), "--source_lang"),
        (("en", "de", "German"), "--source_lang"),
        (("source", "target", "reference"), "--source_column"),
        (("One", "Eins", "Un"), "--source_column"),
    ],
)
def test_ambiguous_table_requires_flags(header, hint):
    path = write_file("a.tsv", format_tsv([header, ("Two", "Zwei", "Deux")]))
    with pytest.raises(UserError, match=hint):
        open_data_sources(path)
    assert read_pairs(path, source_column="1", target_column="3")[-1] == ("Two", "Deux")


def test_two_columns_in_the_target_language_are_ambiguous():
    with pytest.raises(UserError, match="several columns in one language"):
        open_data_sources(write_file("a.tsv", "en\tde\tGerman\na\tb\tc\n"), **EN_DE)


def test_nearest_variant_is_chosen_and_another_script_is_refused():
    path = write_file("a.tsv", "en\tzh-CN\tzh-TW\ncar\t汽车\t汽車\n")
    assert read_pairs(path, source_lang="en", target_lang="zho_Hant") == [("car", "汽車")]
    assert read_pairs(path, source_lang="en", target_lang="zh") == [("car", "汽车")]
    with pytest.raises(UserError, match="zh-TW"):
        open_data_sources(write_file("b.tsv", "en\tzh-CN\ncar\t汽车\n"), target_lang="zh-TW")


def test_flags_name_any_columns():
    path = write_file("a.tsv", "Report\nkey\tBefore\tAfter\nk\tone\teins\n")
    assert read_pairs(path, source_column="before", target_column="After") == [("one", "eins")]
    with pytest.raises(UserError, match=r"--target_column later .* key, Before, After"):
        open_data_sources(path, source_column="before", target_column="later")
    with pytest.raises(UserError, match="--target_column is needed"):
        open_data_sources(path, source_column="before")


@pytest.mark.parametrize("flags", [{"target_lang": "fr"}, {"source_lang": "en", "source_column": "de"}])
def test_flag_that_contradicts_the_header_is_an_error(flags):
    with pytest.raises(UserError, match="language is"):
        open_data_sources(write_file("a.tsv", "en\tde\none\teins\n"), **flags)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("news.fr-en.tsv.gz", ("fr", "en")),
        ("train_en_cs.tsv", ("en", "cs")),
        ("en2it.tsv", ("en", "it")),
        ("English to French.tsv", ("en", "fr")),
        ("en-US_zh-TW.tsv", ("en-US", "zh-TW")),
        ("eng_Latn-deu_Latn.tsv", ("eng_Latn", "deu_Latn")),
        ("dev_test.tsv", None),
        ("my_id.tsv", None),
        ("all-new.tsv", None),
        ("pt-BR.tsv", None),
    ],
)
def test_pair_in_the_name_gives_the_languages(name, expected):
    assert read_languages(write_file(name, format_tsv(PAIRS))) == expected


def test_file_name_orders_only_unlabelled_columns():
    assert read_pairs(write_file("de-en.tsv", format_tsv(swap_sides(PAIRS))), **EN_DE) == PAIRS
    assert read_pairs(write_file("a.de-en.tsv", format_tsv([("en", "de"), *PAIRS]))) == PAIRS
    with pytest.raises(UserError, match="reverse of --source_lang"):
        open_data_sources(write_file("b.de-en.tsv", format_tsv([("source", "target"), *PAIRS])), **EN_DE)


def test_notes_show_the_encoding_and_the_columns():
    corpus = open_corpus(write_file("a.tsv", format_tsv([("English", "German"), *PAIRS]), "cp1252"))
    assert corpus.notes == [
        "encoding cp1252",
        "separated by tabs, source in column 1 (English), target in column 2 (German)",
    ]


@pytest.mark.parametrize(
    "header",
    [
        ("Original", "Übersetzung"),
        ("Ausgangstext", "Zieltext"),
        ("Texte source", "Texte cible"),
        ("原文", "译文"),
        ("SL", "TL"),
        ("ST", "TT"),
        ("sentence1", "sentence2"),
        ("Column A", "Column B"),
        ("from", "to"),
        ("orig", "mt"),
        ("Begriff", "Entsprechung"),
    ],
)
def test_translated_and_abbreviated_headings_name_no_language(header):
    path = write_file("a_sl_tl.tsv", format_tsv(swap_sides([header, *PAIRS])))
    assert (read_pairs(path), read_languages(path)) == (PAIRS, None)


def test_sl_and_tl_are_languages_on_request():
    assert read_pairs(write_file("a.tsv", "sl\ttl\nena\tisa\n"), source_lang="tl", target_lang="sl") == [("isa", "ena")]


def test_rare_language_beside_english_is_a_header():
    assert read_languages(write_file("a.tsv", "English\tCebuano\none\tusa\n")) == ("en", "ceb")


@pytest.mark.parametrize("gap", [[], [()]])
def test_title_block_above_the_header_is_counted(gap):
    titles = [(f"Field {number}", "Value") for number in range(12)]
    table = open_corpus(
        write_file("a.tsv", format_tsv([*titles, *gap, ("German", "English"), *swap_sides(PAIRS)])), **EN_DE
    )
    assert [pair[:2] for pair in table] == PAIRS
    assert table.skipped == {"above the header": 12}


@pytest.mark.parametrize("entry", [("it", "es"), ("in", "en")])
def test_glossary_entry_of_two_language_codes_is_no_header(entry):
    rows = [*PAIRS, entry, *PAIRS]
    assert read_pairs(write_file("a.tsv", format_tsv(rows))) == rows


def test_directory_names_the_languages_of_a_table_but_reorders_no_columns():
    assert read_languages(write_file("fr-en/train.tsv", format_tsv(PAIRS))) == ("fr", "en")
    assert read_pairs(write_file("de-en/train.tsv", format_tsv(PAIRS)), **EN_DE) == PAIRS


@pytest.mark.parametrize("flags", [{}, EN_DE])
@pytest.mark.parametrize("index", [1, 2, 3])
@pytest.mark.parametrize("entry", [("to", "zu"), ("in", "en"), ("da", "ja"), ("Original", "Übersetzung")])
def test_glossary_entry_below_the_first_row_is_no_header(entry, index, flags):
    rows = [("the", "der"), ("of", "von"), ("and", "und"), ("house", "Haus")]
    rows.insert(index, entry)
    assert read_pairs(write_file("a.tsv", format_tsv(rows)), **flags) == rows


@pytest.mark.parametrize(
    ("title", "header", "body"),
    [
        (("Project", "Manual"), ("en", "de"), PAIRS),
        (("Project", "Manual"), ("Source", "Target"), [("house", "Haus")]),
        (("Project", "Manual"), ("English", "German"), [("house", "Haus")]),
        (("Exported", "2024-05-03"), ("Original", "Übersetzung"), [("house", "Haus")]),
    ],
)
def test_header_follows_a_title_of_the_same_width(title, header, body):
    assert read_pairs(write_file("a.tsv", format_tsv([title, header, *body]))) == body


def test_default_pandas_header_is_recognized():
    rows = [("", "0", "1"), *((str(index), *pair) for index, pair in enumerate(PAIRS))]
    assert read_pairs(write_file("a.tsv", format_tsv(rows))) == PAIRS


def test_single_words_above_sentences_cause_a_warning(monkeypatch):
    warnings = []
    monkeypatch.setattr(logger, "warning", warnings.append)
    read_pairs(write_file("a.tsv", format_tsv([("house", "Haus")] * 4)))
    path = write_file("a.tsv", format_tsv([("question", "answer"), *PAIRS]))
    assert read_pairs(path, source_column="question", target_column="answer") == PAIRS
    assert not warnings
    read_pairs(path)
    assert "--source_column 'question' --target_column 'answer'" in warnings[0]
