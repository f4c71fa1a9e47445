from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.corpus import filters
from dragoman.pre_processor.corpus.filters import PairStatus, select_pairs
from dragoman.pre_processor.corpus.near_duplicates import hash_sentence
from dragoman.pre_processor.formats.base import Corpus, Pair
from dragoman.utils.config.schema import Config
from tests.support.synthetic_data import EXAMPLE, make_corpus, make_numbered_pairs

LONG = "Dieser Satz ist sehr viel länger als seine Vorlage und kann darum keine Übersetzung von ihr sein."

texts = st.sampled_from(["", "a", "A", "a b", "ab", "ß", "猫", LONG]) | st.text(st.characters(codec="utf-8")).map(
    lambda text: text.replace("\n", "").strip()
)
corpora = st.lists(st.tuples(texts, texts), max_size=60)


def run_selection(pairs, reserved=(), hold_out=False, **flags):
    return select_pairs(Config(**flags), [make_corpus(pairs)], reserved, hold_out)


def get_pairs(selection, status):
    return [pair[:2] for pair in selection.table.iter_pairs(selection.find_rows(status))]


FAULTY = [("Yes.", "Ja."), ("", "Leer."), ("Yes.", "Ja."), ("Yes.", "Doch."), ("No.", LONG), ("SEEN  it", "Gesehen")]


def test_drop_reasons():
    statuses = [PairStatus(status).label for status in run_selection(FAULTY, ["Seen it"]).statuses]
    assert statuses == ["kept", "empty", "duplicate", "kept", "length_ratio", "overlap"]


def test_no_clean_keeps_duplicates_and_ratio_outliers():
    statuses = [PairStatus(status).label for status in run_selection(FAULTY, ["Seen it"], clean=False).statuses]
    assert statuses == ["kept", "empty", "kept", "kept", "kept", "overlap"]


def test_duplicates_respect_case_and_side_boundary():
    pairs = [("ab", "c"), ("a", "bc"), ("Ab", "c")]
    assert get_pairs(run_selection(pairs), PairStatus.KEPT) == pairs


def test_duplicates_are_found_across_files():
    selection = select_pairs(
        Config(), [make_corpus(make_numbered_pairs(3), "a"), make_corpus(make_numbered_pairs(4), "b")], [], False
    )
    assert [pair[2:] for pair in selection.table.iter_pairs(selection.find_rows(PairStatus.KEPT))][-2:] == [
        ("a", 3),
        ("b", 4),
    ]


def test_valid_pairs_are_kept():
    pairs = [
        *EXAMPLE,
        ("OK", "In Ordnung"),
        ("FAQ", "Häufig gestellte Fragen"),
        ("Terms and conditions", "AGB"),
        ("The shop is closed on public holidays.", "本店节假日休息。"),
    ]
    assert get_pairs(run_selection(pairs), PairStatus.KEPT) == pairs


def test_length_ratio_is_relative_to_corpus():
    verbose_pairs = [(source, " ".join([target] * 5)) for source, target in EXAMPLE[:50]]
    ordinary = max(EXAMPLE[50:], key=lambda pair: len(pair[0]))
    assert get_pairs(run_selection([*verbose_pairs, ordinary]), PairStatus.LENGTH_RATIO) == [ordinary]


@given(corpora, st.lists(texts, max_size=3))
def test_kept_pairs_are_unique_unseen_and_ordered(pairs, reserved):
    selection = run_selection(pairs, reserved)
    seen = set(map(hash_sentence, reserved))
    expected = [pair for pair in dict.fromkeys(pairs) if all(pair) and hash_sentence(pair[0]) not in seen]
    outliers = get_pairs(selection, PairStatus.LENGTH_RATIO)
    assert get_pairs(selection, PairStatus.KEPT) == [pair for pair in expected if pair not in outliers]


@given(corpora, st.integers(0, 2**32 - 1), st.booleans())
def test_hold_out_is_disjoint_from_training(pairs, seed, clean):
    selection = run_selection(pairs, hold_out=True, seed=seed, clean=clean)
    held_out, kept = (
        [hash_sentence(source) for source, _ in get_pairs(selection, status)]
        for status in (PairStatus.HELD_OUT, PairStatus.KEPT)
    )
    distinct = {hash_sentence(source) for source, _ in get_pairs(run_selection(pairs), PairStatus.KEPT)}
    assert len(held_out) == len(set(held_out)) == (max(1, len(distinct) // 20) if len(distinct) > 1 else 0)
    assert not set(held_out) & set(kept)
    assert distinct <= {*held_out, *kept}


@given(corpora, st.integers(1, 40), st.booleans())
def test_n_samples_is_a_subset_of_kept_pairs(pairs, sample_count, hold_out):
    full, sampled = (
        run_selection(pairs, hold_out=hold_out),
        run_selection(pairs, hold_out=hold_out, n_samples=sample_count),
    )
    assert set(get_pairs(sampled, PairStatus.KEPT)) <= set(get_pairs(full, PairStatus.KEPT))
    assert len(sampled.find_rows(PairStatus.KEPT)) == min(sample_count, len(full.find_rows(PairStatus.KEPT)))
    assert get_pairs(sampled, PairStatus.HELD_OUT) == get_pairs(full, PairStatus.HELD_OUT)


def test_n_samples_is_seeded_and_uniform():
    pairs = [(f"s{number}", f"t{number}") for number in range(1000)]
    first, repeated, other = (
        run_selection(pairs, n_samples=100, seed=seed).find_rows(PairStatus.KEPT).tolist() for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert {row // 250 for row in first} == {0, 1, 2, 3}


def test_debug_limits_pairs_read(monkeypatch):
    monkeypatch.setattr(filters, "MAX_DEBUG_PAIRS", 100)
    infinite_corpus = Corpus("endless", [], lambda skip: (Pair(f"s{n}", "t", "endless", n) for n in count()), "")
    selection = select_pairs(Config(n_samples=30, debug=True), [infinite_corpus], [], hold_out=True)
    assert (len(selection.find_rows(PairStatus.KEPT)), len(selection.table)) == (30, 100)


@pytest.mark.parametrize(("size", "expected_count"), [(2, 1), (39, 1), (800, 40), (21_000, 1000)])
def test_hold_out_size(size, expected_count):
    assert len(run_selection(make_numbered_pairs(size), hold_out=True).find_rows(PairStatus.HELD_OUT)) == expected_count


def test_hold_out_ignores_seed_and_order():
    def get_hold_out(pairs, **flags):
        return set(get_pairs(run_selection(pairs, hold_out=True, **flags), PairStatus.HELD_OUT))

    assert get_hold_out(EXAMPLE) == get_hold_out(EXAMPLE[::-1]) == get_hold_out(EXAMPLE * 2, clean=False)
    assert get_hold_out(EXAMPLE) == get_hold_out(EXAMPLE, seed=43)


def test_held_out_source_variants_are_dropped():
    pairs = [(source, f"{target} {variant}") for source, target in make_numbered_pairs(40) for variant in "abc"]
    selection = run_selection(pairs, hold_out=True)
    assert [
        len(selection.find_rows(status))
        for status in (PairStatus.KEPT, PairStatus.HELD_OUT, PairStatus.HELD_OUT_SOURCE)
    ] == [114, 2, 4]
