from collections import Counter
from functools import cache

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.tokenization import corpus_encoder
from dragoman.pre_processor.tokenization.corpus_encoder import build_corpus_encoder
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.utils.languages import SIDES
from tests.support.synthetic_data import EXAMPLE, load_synthetic_tokenizer

FRAGMENTS = [*"  a.'s1\t\xa0\u0301\u200b\x01▁´猫", " the", "Haus ", " </s> ", "<mask>", "ü" * 40]
lines = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=12).map("".join)


def to_array(texts):
    return pa.array(texts, pa.large_string())


@cache
def build_pair_tokenizer(family):
    texts = ["Été\xa0: tiếng Việt\u200b ½"]
    return repair_vocabulary(load_synthetic_tokenizer(family), Counter(texts[0]), texts)


@cache
def build_encoder(family, side):
    return build_corpus_encoder(build_pair_tokenizer(family), side, line_count=10**6)


@pytest.mark.parametrize("family", ["t5", "bart", "nllb", "gpt2", "llama"])
@given(st.lists(lines, max_size=8))
def test_ids_match_pair_tokenizer(family, texts):
    pair_tokenizer = build_pair_tokenizer(family)
    for side, encode in zip(SIDES, (pair_tokenizer.encode_sources, pair_tokenizer.encode_targets), strict=True):
        assert build_encoder(family, side)(to_array(texts)).to_pylist() == encode(texts)


@pytest.mark.parametrize("max_cached_words", [10, 10_000])
def test_repeated_word_is_encoded_once_per_position(monkeypatch, max_cached_words):
    monkeypatch.setattr(corpus_encoder, "_MAX_CACHED_WORDS", max_cached_words)
    pair_tokenizer, texts, probes = load_synthetic_tokenizer(), [source for source, _ in EXAMPLE[:200]], []
    encode = pair_tokenizer.encode_sources
    monkeypatch.setattr(pair_tokenizer, "encode_sources", lambda batch: probes.extend(batch) or encode(batch))
    encoder = build_corpus_encoder(pair_tokenizer, "source", line_count=10**6)
    for batch in texts[:100], texts * 20:
        assert encoder(to_array(batch)).to_pylist() == encode(batch)
    assert len(probes) < sum(len(text.split()) for text in texts)
