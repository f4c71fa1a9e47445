"""The common words of a language, from wordfreq."""

__lazy_modules__ = ["wordfreq"]

from itertools import chain

import wordfreq

from dragoman.utils.languages import parse_language

# wordfreq groups words into bands of one centibel. This many bands reach a frequency of 1 in 2 million.
_FREQUENCY_BAND_COUNT = 630


def load_common_words(language: str) -> list[str]:
    """Case-folded, by descending frequency. Empty where wordfreq would fall back to a related language."""
    code = parse_language(language)
    if code not in wordfreq.available_languages():
        return []
    return list(chain.from_iterable(wordfreq.get_frequency_list(code)[:_FREQUENCY_BAND_COUNT]))
