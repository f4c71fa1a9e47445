from types import SimpleNamespace

import pytest

from dragoman.pre_processor.transforms.capitals import CapitalRecoveringDecoder

UNKNOWN = "?"


def decode_text(text, source="", language="de", tokens=("Ä", "Ö")):
    """Decode one token per character. `tokens` are the vocabulary's non-ASCII tokens."""

    def decode_rows(rows):
        return ["".join(map(chr, ids)).replace(UNKNOWN, "") for ids in rows]

    def encode_texts(texts):
        return [[ord(character if character in tokens else UNKNOWN) for character in text] for text in texts]

    backend = SimpleNamespace(encode=encode_texts, decode=decode_rows, tokens=list(map(chr, range(0x250))))
    pair_tokenizer = SimpleNamespace(
        target_lang=language,
        decode=decode_rows,
        backends={"target": backend},
        ids={"target": {token: ord(token[0]) for token in (UNKNOWN, "x", *tokens)}},
        settings=SimpleNamespace(special_tokens={"unk": UNKNOWN}),
    )
    return CapitalRecoveringDecoder(pair_tokenizer).decode([list(map(ord, text))], [source])[0]


GERMAN_WORDS = (
    "Ärzte Äpfel Ägypten Ähnlichkeit Änderungen Äthiopien Äquator Ära Ärmel Ängste Ärger Ästhetik Ältere Älteste Ägäis "
    "Äste Ästen Äußerung Ämter Äxte Ächtung Ähre Äffchen Äderchen Öl Öltanker Ölterminal Öffne Öfen Ökologie "
    "Österreich Östrogen Örtliche Ödem Ösen ÖPNV"
)


@pytest.mark.parametrize(("initial", "tokens"), [(UNKNOWN, ""), (UNKNOWN, "ÄÖ"), ("Ä", "ÄÖ"), ("Ö", "ÄÖ"), ("Ö", "Ö")])
def test_stem_determines_capital(initial, tokens):
    generated = " ".join(initial + word[1:] for word in GERMAN_WORDS.split())
    assert decode_text(generated, tokens=tuple(tokens)) == GERMAN_WORDS


@pytest.mark.parametrize(
    ("generated", "expected"),
    [
        ("Fehler: Ö Datei nicht gefunden.", "Fehler: Datei nicht gefunden."),
        ("Fehler: ÖÖÖÖÖÖ", "Fehler:"),
        ("Ö Hallo Ä", "Hallo"),
        ("DvoÄak kam", "Dvoak kam"),
        ("ÖÖnderung", "Änderung"),
    ],
)
def test_added_capital_outside_word_is_deleted(generated, expected):
    assert decode_text(generated) == expected


@pytest.mark.parametrize("text", ["Die SPÖ und die FPÖ", "GRÖSSE ÄNDERN", "Herr Özil", "Radio Ö1", "Text-Änderung"])
def test_added_capital_inside_word_is_kept(text):
    assert decode_text(text) == text


@pytest.mark.parametrize(
    ("source", "generated", "expected"),
    [
        ("The letter Ö", "Der Buchstabe Ö", "Der Buchstabe Ö"),
        ("Özil's goal", "Äzils Tor", "Özils Tor"),
        ("Özil scored", "?zil traf", "Özil traf"),
        ("In Älmhult", "In Älmhult", "In Älmhult"),
    ],
)
def test_source_spelling_overrides_stem(source, generated, expected):
    assert decode_text(generated, source) == expected


def test_pretrained_capitals_are_unchanged():
    assert decode_text("Ö Älmhult ?l", tokens=("Ä", "Ö", "Änderung", "Öl")) == "Ö Älmhult l"


@pytest.mark.parametrize(
    ("language", "tokens", "generated", "expected"),
    [
        ("fr", "ÀÊÂÇ", "Àtre, ?a, Àge, Ê la fin, À « Paris »", "Être, Ça, Âge, À la fin, À « Paris »"),
        ("ro", ("Ș", "Ț", "Î", "În"), "Ți el, Șara, ?tiu, Ți-am, Și-a", "Și el, Țara, Știu, Ți-am, Și-a"),
    ],
)
def test_stem_determines_capital_in_other_languages(language, tokens, generated, expected):
    assert decode_text(generated, language=language, tokens=tuple(tokens)) == expected
