"""Selects how references are tokenized for BLEU and TER, from the Unicode properties of their text."""

import unicodedata
from collections.abc import Sequence

import langcodes
import regex

from dragoman.utils.languages import parse_language

# Line_Break classes (UAX #14) of scripts that break lines without spaces: SA is Thai, Lao, Khmer, Myanmar and the Tai
# scripts; AK is Javanese, Balinese and their relatives; ID and CJ are ideographs, kana and Yi. Tibetan marks syllables
# only, and a space-delimited unit of Hangul is a word with its particles. Fullwidth Latin letters are ID too.
_UNSEGMENTED = r"[[\p{lb=SA}\p{lb=AK}\p{lb=ID}\p{lb=CJ}\p{Han}\p{Tibetan}\p{Hangul}]&&\p{L}--\p{Latin}]"
_CJK = r"[\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}]"
_UNSEGMENTED_LETTER = regex.compile(_UNSEGMENTED, regex.V1)
_DELIMITED_WORD = regex.compile(rf"[\p{{L}}--{_UNSEGMENTED}][[\p{{L}}\p{{M}}]--{_UNSEGMENTED}]*", regex.V1)
_HAN_LETTER = regex.compile(r"[\p{Han}&&\p{L}]", regex.V1)
# Scripts that are written with or without spaces, although UAX #14 classifies them as alphabetic.
_OPTIONALLY_SPACED = r"[\p{Bugi}\p{Maka}\p{Batk}\p{Sund}\p{Rjng}\p{Cham}\p{Tglg}\p{Hano}\p{Buhd}\p{Tagb}]"
# Too long for one word, in those scripts or in any other caseless script.
_UNSPACED_PHRASE = regex.compile(rf"[\p{{Lo}}\p{{M}}]{{30,}}|{_OPTIONALLY_SPACED}{{12,}}")
_NON_CJK_GRAPHEME = regex.compile(rf"(?=[{_UNSEGMENTED}--{_CJK}]|{_OPTIONALLY_SPACED})\X", regex.V1)
_ETHIOPIC_WORDSPACE = "\u1361"
# Chinese text may quote kana, and Japanese prose is far below this ratio.
_MIN_CHINESE_HAN_RATIO = 0.9


def select_bleu_tokenizer(references: Sequence[Sequence[str]], target_lang: str) -> str:
    """Return the name of a sacrebleu tokenizer that needs no download.

    `target_lang` only distinguishes Chinese from Japanese or Korean that is written in Han characters alone.
    """
    text = unicodedata.normalize("NFC", "\n".join(line for lines in references for line in lines))
    letter_count = len(_UNSEGMENTED_LETTER.findall(text))
    if not letter_count or letter_count < len(_DELIMITED_WORD.findall(text)):
        if 2 * sum(map(len, _UNSPACED_PHRASE.findall(text))) > len(text):
            return "char"
        return "intl" if text.count(_ETHIOPIC_WORDSPACE) > text.count(" ") else "13a"
    is_han = len(_HAN_LETTER.findall(text)) >= _MIN_CHINESE_HAN_RATIO * letter_count
    usual_script = langcodes.Language.make(parse_language(target_lang)).maximize().script
    return "zh" if is_han and usual_script not in ("Jpan", "Kore") else "char"


def split_unsegmented_graphemes(text: str) -> str:
    """Put spaces around each grapheme cluster of the unsegmented scripts that Tercom's Asian support ignores."""
    return _NON_CJK_GRAPHEME.sub(r" \g<0> ", text)
