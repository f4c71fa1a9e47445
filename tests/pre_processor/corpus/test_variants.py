import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.corpus.variants import generate_variants
from dragoman.utils.errors import UserError

UNTOUCHED = ["{name}", "%(count)d", "<b>bold</b>", "www.example.org/path", "mail@example.org", "42", "of", "don't"]


def list_variants(lines, count=1, language="en", seed=0):
    return list(generate_variants(lambda: enumerate(lines, 1), language, count, seed))


def test_rarest_word_is_replaced():
    variants = list_variants(["The dog runs."] * 30 + ["The Zebra runs."], count=20)
    word_lists = [line.split() for number, line in variants if number == 31]
    assert {(first, last) for first, _, last in word_lists} == {("The", "runs.")}
    assert len({word for _, word, _ in word_lists}) > 15 and all(word.istitle() for _, word, _ in word_lists)


def test_variants_are_seeded_and_prefix_stable():
    lines = ["A man rides a bicycle.", "Two women are cooking rice."]
    assert list_variants(lines, 3)[:2] == list_variants(lines) != list_variants(lines, seed=1)


@given(st.lists(st.sampled_from([*UNTOUCHED, "house", "किताब", "Straße"]), max_size=12))
def test_only_plain_words_are_replaced(words):
    words = [*words, "tree"]
    for _, line in list_variants([" ".join(words)], count=3, language="qaa"):
        changed = [(old, new) for old, new in zip(words, line.split(), strict=True) if old != new]
        assert changed and all(old not in UNTOUCHED for old, _ in changed)
        assert {new.lower() for _, new in changed} <= {"house", "किताब", "straße", "tree"}


def test_text_without_spaces_is_refused():
    with pytest.raises(UserError, match="between spaces"):
        list_variants(["一个男人在骑自行车。", "两个女人在做饭。"], language="zh")
