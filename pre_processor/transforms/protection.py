"""Find every span of a sentence that must be preserved for one model, and check a translation against them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dragoman.pre_processor.transforms.characters import Alphabet
from dragoman.pre_processor.transforms.numbers import NUMBER, SIGNED_NUMBER, find_changed_numbers
from dragoman.pre_processor.transforms.placeholders import (
    PLACEHOLDER,
    PLACEHOLDER_HINT,
    PRINTF_PLACEHOLDER,
    find_broken_placeholders,
)
from dragoman.pre_processor.transforms.spans import (
    Patterns,
    Span,
    SpanKind,
    find_pattern_spans,
    mask_spans_with_nul,
    match_spans,
    merge_spans,
    replace_spans,
)
from dragoman.utils.unicode import normalize_nfc

# snake_case, #hashtag and @mention
_IDENTIFIER = re.compile(r"(?<!\w)(?:[A-Za-z\d]++(?:_++[A-Za-z\d]++)+|[#@][A-Za-z\d]\w*)", re.ASCII)
_IDENTIFIER_HINT = re.compile("[_#@]")
_MAX_PATH_LENGTH = 1024
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\s\0]+")
_PRICE = re.compile(r"\$(?:[4-9]|\d\d)")
_AMOUNT = re.compile(r"[$%](\d+)")  # also a price, and a percentage in Turkish


@dataclass(frozen=True)
class SpanChecker:
    alphabet: Alphabet
    custom_patterns: Patterns
    source_lang: str

    def compose_known_words(self, sentence: str) -> str:
        """Convert to NFC each word whose composed form is in the vocabulary, so that it is not masked as unknown."""
        if unicodedata.is_normalized("NFC", sentence):
            return sentence
        blanked = mask_spans_with_nul(sentence, find_pattern_spans(sentence, self.custom_patterns))
        words = match_spans(_WORD, blanked, SpanKind.VERBATIM)
        words = [word for word in words if self.alphabet.is_known(normalize_nfc(word.text))]
        return replace_spans(sentence, words, (normalize_nfc(word.text) for word in words))

    def find_spans(self, sentence: str) -> list[Span]:
        spans = find_pattern_spans(sentence, self.custom_patterns)
        blanked = mask_spans_with_nul(sentence, spans)
        # English has no accented letters, so a word with one is a name or a foreign term.
        others = self.alphabet.find_spans(sentence, spans, includes_names=self.source_lang == "en")
        if _IDENTIFIER_HINT.search(blanked):
            others += match_spans(_IDENTIFIER, blanked, SpanKind.VERBATIM)
        numbers = match_spans(SIGNED_NUMBER, blanked, SpanKind.NUMBER) if _DIGIT.search(blanked) else []
        if not others:
            return sorted(spans + numbers)
        bounds = merge_spans(sentence, others + numbers)
        # A number that overlaps a symbol, as in 1.5×, is verbatim text.
        overlapping = {span for span in bounds if span.kind is SpanKind.NUMBER} - set(numbers)
        return sorted(
            spans + [span._replace(kind=SpanKind.VERBATIM) if span in overlapping else span for span in bounds]
        )

    def find_damaged_spans(self, sentence: str, spans: Sequence[Span], translation: str) -> list[Span]:
        """Return the `spans` of `sentence` that `translation` lost, changed or repeated."""
        if not spans:
            return []
        actual = find_pattern_spans(translation, self.custom_patterns)
        expected_counts, actual_counts = _count_spans(spans), _count_spans(actual)
        has_extra_percent_sign = translation.count("%") > sentence.count("%")  # printf would read a conversion there
        broken = find_broken_placeholders(
            [span.text for span in spans if span.kind is SpanKind.PLACEHOLDER],
            [span.text for span in actual if span.kind is SpanKind.PLACEHOLDER and span.text in expected_counts],
        )
        numbers = [span for span in spans if span.kind is SpanKind.NUMBER]
        changed_numbers = find_changed_numbers(numbers, sentence, translation) if numbers else []

        def is_damaged(span: Span) -> bool:
            match span.kind:
                case SpanKind.PLACEHOLDER:
                    return span.text in broken or bool(
                        has_extra_percent_sign and PRINTF_PLACEHOLDER.fullmatch(span.text)
                    )
                case SpanKind.NUMBER:
                    return span in changed_numbers
                case SpanKind.VERBATIM:
                    return translation.count(span.text) != sentence.count(span.text)
                case SpanKind.NAME:  # Another script spells it with its own letters.
                    is_missing = normalize_nfc(span.text).lower() not in normalize_nfc(translation).lower()
                    return is_missing and _is_latin_script(translation)
            return actual_counts[span.text] != expected_counts[span.text]

        return list(filter(is_damaged, spans))

    def remove_invented_placeholders(self, sentence: str, translation: str) -> str:
        """Delete the placeholders that `sentence` lacks. A program would have no value for them."""
        if not PLACEHOLDER_HINT.search(translation):
            return translation
        allowed = {*PLACEHOLDER.findall(sentence), *NUMBER.findall(sentence)}
        if "$" not in sentence:  # twenty dollars as $20
            allowed.update(_PRICE.findall(translation))
        invented = [
            span
            for span in find_pattern_spans(translation, self.custom_patterns)
            if span.kind is SpanKind.PLACEHOLDER and not {span.text, _AMOUNT.sub(r"\1", span.text)} & allowed
        ]
        if not invented:
            return translation
        return re.sub(" {2,}", " ", replace_spans(translation, invented, [""] * len(invented))).strip()


def _count_spans(spans: Sequence[Span]) -> Counter[str]:
    """Count each text. A path also counts up to each space, because it absorbs a following capitalized word."""
    counts = Counter(span.text for span in spans)
    for span in spans:
        if span.kind is SpanKind.ADDRESS:
            counts.update(span.text[: space.start()] for space in re.finditer(" ", span.text[:_MAX_PATH_LENGTH]))
    return counts


def _is_latin_script(text: str) -> bool:
    letters = list(filter(str.isalpha, text))
    return 2 * sum(map(str.isascii, letters)) >= len(letters)
