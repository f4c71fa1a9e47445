"""Detect a translation that omits a part of its source."""

import re
import unicodedata
from dataclasses import dataclass, replace

from dragoman.training_func.inference.translation import Candidates, Generate, Translation

# The approximate length of a text relative to English, where it is not close to 1.
_RELATIVE_LENGTHS = (
    dict.fromkeys(("de", "el", "fr"), 1.15)
    | dict.fromkeys(("es", "it", "nl", "ro"), 1.1)
    | {"am": 0.65, "ar": 0.85, "he": 0.75}
)
_WIDE_CHARACTER_LENGTH = 2.5  # the letters that one Chinese, Japanese or Korean character corresponds to
_MIN_OMITTED_LENGTH = 20
_MIN_LENGTH_RATIO = 0.62
_MIN_LIST_LENGTH_RATIO = 0.82
_MIN_LIST_CLAUSES = 5
_MIN_LENGTH_GAIN = 1.15
_MIN_OMITTED_FRACTION, _MIN_RECOVERED_FRACTION = 0.4, 0.7  # of the length of a last sentence
_MAX_RARE_COUNT, _MAX_RARE_FRACTION = 4, 0.05
_FINAL_PUNCTUATION = ".,:;!? "
_POSSIBLY_WIDE = re.compile(r"[^\0-\u10ff]")
_CLAUSE_SEPARATOR = re.compile(r"[,;]\s|[，、；،]")


@dataclass(frozen=True)
class OmissionDetector:
    source_lang: str
    target_lang: str

    def may_omit_text(self, source: str, translation: str) -> bool:
        """Whether `translation` is far shorter than expected, or shorter with fewer of the source's many clauses."""
        source_length = _measure_length(source, self.source_lang)
        translation_length = _measure_length(translation, self.target_lang)
        if source_length - translation_length < _MIN_OMITTED_LENGTH:
            return False
        ratio = translation_length / source_length
        return ratio < _MIN_LENGTH_RATIO or (
            ratio < _MIN_LIST_LENGTH_RATIO and _has_missing_clauses(source, translation)
        )

    def may_omit_last_part(self, parts: list[str], translation: str) -> bool:
        """Whether `translation` is shorter than expected by a large fraction of the last of the source's `parts`."""
        lengths = [_measure_length(part, self.source_lang) for part in parts]
        missing_length = sum(lengths) - _measure_length(translation, self.target_lang)
        return missing_length >= _MIN_OMITTED_FRACTION * lengths[-1]

    def is_under_half_length(self, source: str, translation: str) -> bool:
        return 2 * _measure_length(translation, self.target_lang) < _measure_length(source, self.source_lang)

    def is_more_complete(self, sources: list[str], whole: Translation, parts: list[Translation]) -> bool:
        """Whether `parts`, the translations of `sources`, add enough to `whole` to justify their worse grammar."""
        # An undertrained model gives different parts the same translation.
        length = sum(_measure_length(text, self.target_lang) for text in {part.text for part in parts})
        whole_length = 0 if whole.is_truncated else _measure_length(whole.text, self.target_lang)
        min_gain = (_MIN_LENGTH_GAIN - 1) * whole_length
        if sources[-2].endswith(".") and any(map(str.islower, sources[-1].split())):  # a short last sentence
            min_gain = min(min_gain, _MIN_RECOVERED_FRACTION * _measure_length(parts[-1].text, self.target_lang))
        max_length = 2 * _measure_length(" ".join(sources), self.source_lang)
        return not any(part.is_truncated for part in parts) and whole_length + min_gain < length < max_length


def is_rare(failure_count: int, total_count: int) -> bool:
    """A model that fails often is untrained. Retries would multiply its cost."""
    return failure_count <= max(_MAX_RARE_COUNT, _MAX_RARE_FRACTION * total_count)


def retry_empty_translations(texts: list[str], results: list[Candidates], generate: Generate) -> list[Candidates]:
    """Translate again with other final punctuation where a result is empty. If it still is, it stays empty."""
    indices = [index for index, (best, *_) in enumerate(results) if not (best.text or best.is_truncated)]
    if not indices or not is_rare(len(indices), len(texts)):
        return results
    stems = [texts[index].rstrip(_FINAL_PUNCTUATION) for index in indices]
    variants = [stem if texts[index].endswith(".") else f"{stem}." for index, stem in zip(indices, stems, strict=True)]
    results = list(results)
    for index, stem, candidates in zip(indices, stems, generate(variants), strict=True):
        punctuation = texts[index][len(stem) :]
        results[index] = [_replace_final_punctuation(candidate, punctuation) for candidate in candidates]
    return results


def _replace_final_punctuation(translation: Translation, punctuation: str) -> Translation:
    stem = translation.text.rstrip(_FINAL_PUNCTUATION)
    return replace(translation, text=stem and stem + punctuation, is_untranslated=not stem)


def _has_missing_clauses(source: str, translation: str) -> bool:
    source_count, translation_count = (len(_CLAUSE_SEPARATOR.findall(text)) + 1 for text in (source, translation))
    return source_count >= _MIN_LIST_CLAUSES and translation_count < source_count


def _measure_length(text: str, language: str) -> float:
    """Return the length that `text` would have in English."""
    wide_count = list(map(unicodedata.east_asian_width, _POSSIBLY_WIDE.findall(text))).count("W")
    return (len(text) + (_WIDE_CHARACTER_LENGTH - 1) * wide_count) / _RELATIVE_LENGTHS.get(language, 1)
