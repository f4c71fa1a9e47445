import json
import unicodedata
from collections import Counter
from functools import cache

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import AutoTokenizer

from dragoman.pre_processor.tokenization.backends import pin_pipeline
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from tests.support.tiny_models import load_tiny_tokenizer

# One for each tokenizer class and model type: Rust unigram and BPE, SentencePiece unigram and BPE, and byte-level BPE.
TOKENIZER_TYPES = ("t5", "mbart", "mbart25", "nllb", "marian", "m2m100", "bart")
# Model-written.
TEXTS = [
    unicodedata.normalize("NFD", "Tôi học tiếng Việt ở đường này"),
    "tiê\u0301ng Vie\u0302\u0323t",  # partly composed, and marks in non-canonical order
    "e\u0323\u0301 o\u0323\u0300 ẹ\u0301 n\u0304",  # Yoruba
    unicodedata.normalize("NFD", "ᾅ ΐ 한국어 が й"),
    "Tu viens\u202f? Prix\u00a0: 5\u00a0euros \u00a0a\u2009b\u2000c\u1680d",
    "น้ำ ทำ ຄຳ ໜ",  # Thai and Lao sara am, and a Lao ligature
    "\u095b \u091c\u093c \u0995\u09c7\u09be \u0d28\u0d4d\u200d \u0f73 \u0f0c",  # nukta, a split vowel, a chillu
    "\ufefb \ufdf2 \u0627\u0653\u0651 \u0645\u200c\u06cc \u200f\ufb2a",  # presentation forms, ZWNJ, RLM
    "ﬁ ĳ ǆ ſ\u0307 m²\u0301 ª\u0301 ¨\u0301 ´ \u212b\u0323 \u037e",
    "Ａ１，\u3000ｶﾞ ㈱ \uf900 葛\U000e0100",
    "a\u00adb\u200bc\u2060d\ufeffe\ufffdf\x01g\x1fh",
    "👩\u200d💻 ❤\ufe0f ™\ufe0f ‼\ufe0f 1\ufe0f\u20e3 👍🏽 🇩🇪",
]


def to_nfc(texts):
    return [unicodedata.normalize("NFC", text) for text in texts]


def repair_tokenizer(pair_tokenizer, texts):
    return repair_vocabulary(pair_tokenizer, Counter("".join(texts)), texts)


def encode_and_decode(pair_tokenizer, texts):
    return to_nfc(pair_tokenizer.decode(pair_tokenizer.encode_targets(texts)))


@cache
def get_repaired_pair_tokenizer(family):
    return repair_tokenizer(load_tiny_tokenizer(family), TEXTS)


def assert_round_trip(pair_tokenizer, texts):
    assert encode_and_decode(pair_tokenizer, texts) == to_nfc(texts)
    assert all(pair_tokenizer.ids["source"]["<unk>"] not in row for row in pair_tokenizer.encode_sources(texts))
    plain_ids = pair_tokenizer.tokenizer.transformers_tokenizer(text_target=texts, add_special_tokens=False)[
        "input_ids"
    ]
    assert plain_ids == pair_tokenizer.backends["target"].encode(texts)
    # CTranslate2 returns token strings.
    tokens = [[pair_tokenizer.target_tokens[index] for index in row] for row in plain_ids]
    assert to_nfc(map(pair_tokenizer.tokenizer.transformers_tokenizer.convert_tokens_to_string, tokens)) == to_nfc(
        texts
    )


@pytest.mark.parametrize("family", TOKENIZER_TYPES)
@given(words=st.lists(st.sampled_from(" ".join(TEXTS).split(" ")), min_size=1), separator=st.sampled_from([" ", "x"]))
@example(words=TEXTS, separator=" ")
def test_corpus_words_round_trip(family, words, separator):
    assert_round_trip(get_repaired_pair_tokenizer(family), [f"a{separator.join(words)}."])


@pytest.mark.parametrize("family", ["t5", "nllb", "marian"])
def test_random_corpus_round_trips(family):
    """Repair is slow, so all generated texts form one corpus."""
    texts = []
    bases = st.sampled_from("aeoAuαиاªµ\u00a0 ") | st.characters(codec="utf-8", exclude_categories=["Cc", "Zl", "Zp"])
    marks = st.text(st.sampled_from("\u0300\u0301\u0302\u0308\u031b\u0323\u0345\u0653\u200d\ufe0f"), max_size=3)
    folded = st.sampled_from([chr(code) for code in range(0x3400) if unicodedata.decomposition(chr(code))])

    @given(st.lists(st.tuples((bases | folded).filter(lambda base: base != "▁"), marks).map("".join), min_size=10))
    def generate_text(clusters):
        texts.append(" ".join(filter(None, f"a{''.join(clusters)}.".split(" "))))

    generate_text()
    assert_round_trip(repair_tokenizer(load_tiny_tokenizer(family), texts), texts)


@pytest.mark.parametrize("family", ["t5", "nllb"])
def test_clusters_outside_the_sample_are_repaired(family):
    texts = ["Vie\u0323\u0302t", "r\u030ceka"]
    pair_tokenizer = repair_vocabulary(load_tiny_tokenizer(family), Counter("".join(texts)), [], [(["river"], texts)])
    assert encode_and_decode(pair_tokenizer, texts) == ["Việt", "řeka"]


def test_decomposed_text_uses_composed_pieces():
    pair_tokenizer = get_repaired_pair_tokenizer("t5")
    assert pair_tokenizer.encode_targets(TEXTS[:1]) == pair_tokenizer.encode_targets(to_nfc(TEXTS[:1]))


@pytest.mark.parametrize("family", ["t5", "mbart", "nllb"])
def test_saved_tokenizer_adds_same_special_tokens(family, tmp_path):
    pair_tokenizer = get_repaired_pair_tokenizer(family)
    pair_tokenizer.save(tmp_path)
    plain = AutoTokenizer.from_pretrained(tmp_path)([pair_tokenizer.prefix + text for text in TEXTS], text_target=TEXTS)
    assert set(plain) == {"input_ids", "attention_mask", "labels"}
    assert (plain["input_ids"], plain["labels"]) == (
        pair_tokenizer.encode_sources(TEXTS),
        pair_tokenizer.encode_targets(TEXTS),
    )


@pytest.mark.parametrize("family", ["t5", "marian", "nllb"])
def test_repair_is_idempotent(family):
    pair_tokenizer, texts = get_repaired_pair_tokenizer(family), ["Die  Fähre\tverlässt\nden Hafen."]
    assert repair_tokenizer(pair_tokenizer, TEXTS) is pair_tokenizer
    assert pair_tokenizer.encode_targets(texts)[0][:-1] == load_tiny_tokenizer(family).encode_targets(texts)[0][:-1]


def test_lossy_normalizer_is_replaced():
    pair_tokenizer, texts = load_tiny_tokenizer("t5"), ["Das ﬁ und m²"]
    normalizer = {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"}]}
    description = json.loads(pair_tokenizer.files["tokenizer.json"]) | {"normalizer": normalizer}
    tokenizer = pair_tokenizer.tokenizer.reload_files(pin_pipeline(pair_tokenizer.files, description))
    pair_tokenizer = pair_tokenizer.replace_tokenizer(tokenizer)
    assert encode_and_decode(pair_tokenizer, texts) == ["das fi und m2"]
    assert_round_trip(repair_tokenizer(pair_tokenizer, texts), texts)


def test_marian_encodes_consecutive_characters_of_other_side():
    pair_tokenizer = load_tiny_tokenizer("marian")
    assert pair_tokenizer.ids["source"]["<unk>"] in pair_tokenizer.encode_sources(["größer"])[0]
    assert_round_trip(repair_tokenizer(pair_tokenizer, ["größer"]), ["größer"])


def test_marian_splits_piece_missing_from_vocabulary():
    pair_tokenizer = load_tiny_tokenizer("marian")
    model = ModelProto.FromString(pair_tokenizer.files["target.spm"])
    model.pieces.add(piece="▁Hafenhund", score=-1)
    pair_tokenizer = PairTokenizer.from_settings(
        pair_tokenizer.settings, {**pair_tokenizer.files, "target.spm": model.SerializeToString()}
    )
    assert encode_and_decode(pair_tokenizer, ["Hafenhund"]) == [""]
    assert_round_trip(repair_tokenizer(pair_tokenizer, ["Hafenhund"]), ["Hafenhund"])
