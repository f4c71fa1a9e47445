import pytest

from dragoman.pre_processor.formats.base import Pair
from dragoman.utils.errors import UserError
from tests.support.corpus_files import open_corpus, open_data_sources, read_languages, read_pairs, write_file


@pytest.mark.parametrize("inside", ["\x85", "\u2028", "\r", "\x0c", "\t"])
def test_unicode_line_separators_preserve_alignment(inside):
    pairs = read_pairs(write_file("t.en", "one\ntwo\nthree\n"), write_file("t.de", f"eins\nzw{inside}ei\ndrei\n"))
    assert pairs == [("one", "eins"), ("two", f"zw{inside}ei"), ("three", "drei")]


def test_unequal_line_counts_are_refused_before_iteration():
    with pytest.raises(UserError, match=r"t\.en has 5 lines and t\.de has 6"):
        next(iter(open_corpus(write_file("t.en", "a\n" * 5), write_file("t.de", "b\n" * 6))))


def test_trailing_blank_lines_are_ignored():
    assert read_pairs(write_file("t.en", "one"), write_file("t.de", "eins\n\n\n")) == [("one", "eins")]


def test_blank_line_on_one_side_is_an_empty_side():
    pairs = list(open_corpus(write_file("t.en", "one\n\nthree\n"), write_file("t.de", "eins\nzwei\n drei \n")))
    assert pairs[1:] == [Pair("", "zwei", "t.en", 2), Pair("three", "drei", "t.en", 3)]


@pytest.mark.parametrize(
    ("english", "german"),
    [
        ("train.en", "train.de"),
        ("train.de-en.en", "train.de-en.de"),
        ("train.en.txt.gz", "train.de.txt.gz"),
        ("train_en.txt", "train_de.txt"),
        ("en/train.txt", "de/train.txt"),
        ("English.txt", "German.txt"),
        ("eng_Latn.dev", "deu_Latn.dev"),
        ("en-de.src.en", "en-de.ref.A.de"),
        ("train.src", "train.tgt"),
    ],
)
def test_file_names_determine_the_sides(english, german):
    paths = write_file(english, "one\n"), write_file(german, "eins\n")
    for order in (paths, paths[::-1]):
        assert read_pairs(*order, source_lang="en", target_lang="de") == [("one", "eins")]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("t.de", "t.en", ("de", "en")),
        ("t.en", "t.zh-TW", ("en", "zh-TW")),
        ("t.eng_Latn", "t.ace_Arab", ("eng_Latn", "ace_Arab")),
        ("t.en", "t.id", ("en", "id")),
        ("t.en", "t.ceb", ("en", "ceb")),
        ("t.fr-en.src", "t.fr-en.tgt", ("fr", "en")),
        ("train.src", "train.tgt", None),
        ("val.txt", "dev.txt", None),
        ("test.id", "test.ref", None),
        ("run_a.txt", "my_text.txt", None),
    ],
)
def test_languages_are_detected_in_file_names(first, second, expected):
    assert read_languages(write_file(first, "a\n"), write_file(second, "b\n")) == expected


@pytest.mark.parametrize("second", ["t.fr", "other.en"])
def test_flag_that_contradicts_a_name_is_an_error(second):
    with pytest.raises(UserError, match="target language is de"):
        open_data_sources(write_file("t.en", "a\n"), write_file(second, "b\n"), source_lang="en", target_lang="de")


@pytest.mark.parametrize("paths", [("*.en", "*.de"), ("*.de", "*.en"), ("*",), ("a.en", "b.en", "b.de", "a.de")])
def test_globs_pair_files_by_name(paths):
    for stem in "ab":
        for language in ("en", "de", "cs"):
            write_file(f"{stem}.{language}", f"{stem} {language}\n")
    assert read_pairs(*paths, source_lang="en", target_lang="de") == [("a en", "a de"), ("b en", "b de")]


def test_globs_without_languages_pair_in_order():
    for name in ("1.before", "2.before", "1.after", "2.after"):
        write_file(name, f"text {name}\n")
    assert read_pairs("*.before", "*.after") == [("text 1.before", "text 1.after"), ("text 2.before", "text 2.after")]


@pytest.mark.parametrize("sides", [("en", "de"), ("before", "after")])
def test_globs_whose_names_do_not_match_are_refused(sides):
    for name in (f"a.{sides[0]}", f"b.{sides[0]}", f"a.{sides[1]}", f"c.{sides[1]}"):
        write_file(name, "text\n")
    with pytest.raises(UserError, match=f"b.{sides[0]}"):
        open_data_sources(f"*.{sides[0]}", f"*.{sides[1]}")


def test_one_side_alone_is_refused():
    with pytest.raises(UserError, match=r"t\.en has one column"):
        open_data_sources(write_file("t.en", "one\n"), write_file("more.tsv", "two\tzwei\n"))


@pytest.mark.parametrize("suffix", ["tsv", "txt"])
def test_two_tables_are_two_corpora(suffix):
    paths = write_file(f"a.{suffix}", "one\teins\n"), write_file(f"b.{suffix}", "two\tzwei\n")
    assert read_pairs(*paths) == [("one", "eins"), ("two", "zwei")]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("deu-eng/train.src", "deu-eng/train.trg", ("deu", "eng")),
        ("wmt_fr_en/train.source", "wmt_fr_en/train.target", ("fr", "en")),
        ("my_data/train.src", "my_data/train.trg", None),
        ("corpus.it", "corpus.id", ("it", "id")),
        ("hi/train.txt", "be/train.txt", ("hi", "be")),
        ("corpus.ceb", "corpus.ilo", ("ceb", "ilo")),
        ("corpus.old", "corpus.new", None),
    ],
)
def test_directories_and_ambiguous_codes_name_the_languages(first, second, expected):
    assert read_languages(write_file(first, "a\n"), write_file(second, "b\n")) == expected


@pytest.mark.parametrize("stem", ["deu-eng/train", "train.de-en"])
def test_reversed_request_swaps_the_source_and_target_files(stem):
    paths = write_file(f"{stem}.src", "eins\n"), write_file(f"{stem}.trg", "one\n")
    assert read_pairs(*paths, source_lang="en", target_lang="de") == [("one", "eins")]
