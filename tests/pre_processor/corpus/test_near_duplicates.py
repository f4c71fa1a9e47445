import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.corpus.near_duplicates import hash_sentence


@pytest.mark.parametrize(
    "texts",
    [
        ("Title", "_Title", "Ti~tle", "&Title:", "TITLE.", "<Title>", "Title >", "\ufeffTi\xadtle", "Ｔｉｔｌｅ"),
        ("Organizer", "Organizer...", "Organizer…", "“Organizer”", "(Organizer)"),
        ("Back", "<< Back", "Back >>", "← Back", "Back *", "Back: *", "* Back"),
        ("Find & Replace", "Find && Replace", "&Find && Replace..."),
        ("Yes, we'll e-mail it!", "Yes we’ll email it."),
        ("Quoi\u202f?", "« Quoi ? »"),
        ("¿Dónde?", "Dónde"),
        ("保存", "保存(_S)", "保存(~S)...", "「保存」。"),
        ("यह घर है।", "यह घर है"),
        ("می\u200cخواهم؟", "میخواهم"),
    ],
)
def test_near_duplicates_have_one_hash(texts):
    assert len(set(map(hash_sentence, texts))) == 1


@pytest.mark.parametrize(
    "texts",
    [
        ("schon", "schön"),
        ("ma", "má", "mà", "mả", "mã", "mạ"),
        ("कम", "काम", "कमी", "किम"),
        ("ไม้", "ไม่", "ไม"),
        ("かき", "かぎ"),
        ("ビル", "ビール"),
        ("عَلِمَ", "عَلَم"),
        ("15", "1.5", "1,5", "1:5", "1/5", "-15", "+15", "15%", "$15", "<15", ">15", "15*", "<<15", "16"),
        ("C", "C++", "C#"),
        ("a = b", "a != b", "a & b", "a < b", "a b"),
        ("We'll go.", "Well, go."),
        ("Good 👍", "Good 👎"),
        ("", ":", "?", "...", "_", "()"),
    ],
)
def test_different_sentences_have_different_hashes(texts):
    assert len(set(map(hash_sentence, texts))) == len(texts)


@given(st.text(st.characters(codec="utf-8")) | st.just("Tiếng Việt 한국어 がぎ"))
def test_canonically_equivalent_texts_have_one_hash(text):
    assert len({hash_sentence(unicodedata.normalize(form, text)) for form in ("NFC", "NFD")}) == 1
