import unicodedata
from collections import Counter
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.extension import find_missing_characters, repair_vocabulary
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from tests.support.tiny_models import (
    ENGLISH,
    FAMILIES,
    FOREIGN,
    GERMAN,
    VARIANTS,
    load_tiny_repaired_tokenizer,
    load_tiny_tokenizer,
)

RARE = ["Öl und Être", "Hallo {name}, das ist <b>fett</b> ~ 5 € \\ 🙂", "ein </s> und <pad> im Text"]
REWRITTEN = ["12 m² … ½ Dragoman™", "你好，世界（二）！", "می\u200cخواهم", "น้ำ"]


def repair_tokenizer(pair_tokenizer, texts):
    return repair_vocabulary(pair_tokenizer, Counter("".join(texts)), texts)


def encode_and_decode(pair_tokenizer, texts):
    return pair_tokenizer.decode(pair_tokenizer.encode_targets(texts))


@cache
def load_t5_small():
    return load_pair_tokenizer(find_model("google-t5/t5-small"), "en", "de")


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
def test_rare_characters_round_trip(family):
    before = load_tiny_tokenizer(family).compute_fingerprint()
    pair_tokenizer = repair_tokenizer(load_tiny_tokenizer(family), RARE)
    assert encode_and_decode(pair_tokenizer, RARE) == RARE
    assert all(pair_tokenizer.ids["source"]["<unk>"] not in row for row in pair_tokenizer.encode_sources(RARE))
    assert find_missing_characters(pair_tokenizer, Counter("".join(RARE))) == {}
    assert load_tiny_tokenizer(family).compute_fingerprint() == before


@pytest.mark.parametrize("family", ["mt5", "marian", "nllb"])
def test_normalized_characters_round_trip(family, capfd):
    assert encode_and_decode(load_tiny_tokenizer(family), ["12 m²"]) == ["12 m2"]
    pair_tokenizer = repair_tokenizer(load_tiny_tokenizer(family), REWRITTEN)
    assert encode_and_decode(pair_tokenizer, REWRITTEN) == REWRITTEN
    assert pair_tokenizer.tokenizer.transformers_tokenizer(text_target=REWRITTEN)[
        "input_ids"
    ] == pair_tokenizer.encode_targets(REWRITTEN)
    assert encode_and_decode(pair_tokenizer, ["m³"]) == ["m3"]
    assert "CharsMap" not in capfd.readouterr().err


def test_combining_marks_are_covered():
    text = unicodedata.normalize("NFD", "řeka")
    assert encode_and_decode(repair_tokenizer(load_tiny_tokenizer("t5"), [text]), [text]) == ["řeka"]


@pytest.mark.parametrize("family", FAMILIES)
def test_low_coverage_adds_subwords(family):
    pair_tokenizer, with_characters = (
        load_tiny_repaired_tokenizer(family),
        repair_tokenizer(load_tiny_tokenizer(family), FOREIGN),
    )
    assert encode_and_decode(pair_tokenizer, FOREIGN) == FOREIGN
    for short, long in zip(
        pair_tokenizer.encode_targets(FOREIGN), with_characters.encode_targets(FOREIGN), strict=True
    ):
        assert len(short) < 0.7 * len(long)


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
@given(text=st.lists(st.sampled_from([*"mukenaz .,!", "▁", "the", "Hund"]), max_size=20).map("".join))
def test_covered_text_keeps_its_segmentation(family, text):
    def list_pieces(pair_tokenizer):
        sources = [
            pair_tokenizer.source_tokens[index]
            for row in pair_tokenizer.encode_sources([text, *ENGLISH])
            for index in row
        ]
        return sources + [
            pair_tokenizer.target_tokens[index]
            for row in pair_tokenizer.encode_targets([text, *GERMAN])
            for index in row
        ]

    assert list_pieces(load_tiny_repaired_tokenizer(family)) == list_pieces(load_tiny_tokenizer(family))


@pytest.mark.parametrize("family", ["t5", "bart", "mbart", "nllb"])
def test_existing_tokens_keep_ids(family):
    old = load_tiny_tokenizer(family).source_tokens
    assert load_tiny_repaired_tokenizer(family).source_tokens[: len(old)] == old


@pytest.mark.parametrize("family", FAMILIES)
def test_covered_text_needs_no_repair(family):
    assert repair_tokenizer(load_tiny_tokenizer(family), ENGLISH + GERMAN) is load_tiny_tokenizer(family)


@pytest.mark.parametrize("family", ["t5", "marian", "m2m100", "nllb"])
def test_repair_can_be_repeated(family):
    once, greek = load_tiny_repaired_tokenizer(family), ["Η θάλασσα είναι ήσυχη."] * 25
    assert repair_tokenizer(once, FOREIGN * 25) is once
    twice = repair_tokenizer(once, greek)
    assert encode_and_decode(twice, [*FOREIGN, greek[0]]) == [*FOREIGN, greek[0]]
    assert list(map(len, twice.encode_targets(FOREIGN))) == list(map(len, once.encode_targets(FOREIGN)))


def test_repair_is_deterministic():
    assert (
        repair_tokenizer(load_tiny_tokenizer("t5"), FOREIGN * 25).compute_fingerprint()
        == load_tiny_repaired_tokenizer("t5").compute_fingerprint()
    )


def test_missing_characters_are_sorted_by_count():
    missing = find_missing_characters(load_t5_small(), Counter("Öl {x}\u00a0Öfen m²\t"))
    assert list(missing.items()) == [("Ö", 2), ("{", 1), ("}", 1), ("\u00a0", 1), ("²", 1)]


def test_german_adds_only_characters_to_t5_small():
    assert encode_and_decode(load_t5_small(), ["Öl", "Être"]) == ["l", "tre"]
    pair_tokenizer = repair_tokenizer(load_t5_small(), (ENGLISH + GERMAN) * 100 + ["Öl", "Être"] * 25)
    assert pair_tokenizer.target_tokens[32100:] == ["Ê", "Ö"]
    assert encode_and_decode(pair_tokenizer, ["Öl", "Être", "das Öl"]) == ["Öl", "Être", "das Öl"]
    assert pair_tokenizer.encode_sources(ENGLISH + GERMAN) == load_t5_small().encode_sources(ENGLISH + GERMAN)
