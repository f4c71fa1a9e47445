"""Detects anomalous outputs. Behaviour that the reference shares, such as copying a name, is not an anomaly."""

import re
import unicodedata

from dragoman.training_func.reporting.outputs import REPETITION_PATTERN, TranslationOutputs

ANOMALY_DESCRIPTIONS = {
    "Empty": "Nothing was written.",
    "Looping": "The same text comes four times or more in a row.",
    "Copied": "The source came out untranslated.",
    "Cut": "The output reached --max_target_length.",
    "Numbers changed": "A number was lost, changed or invented.",
}

_GROUPING = re.compile(r"(?<=\d)[.,'’\s](?=\d{3}(?!\d))")
_DIGITS = re.compile(r"\d+")


def find_anomalies(outputs: TranslationOutputs) -> dict[str, list[int]]:
    """Return the row indices of each kind of anomaly."""
    rows: dict[str, list[int]] = {kind: [] for kind in ANOMALY_DESCRIPTIONS}
    sentences = zip(outputs.sources, outputs.references, outputs.translations, outputs.is_truncated, strict=True)
    for row, sentence in enumerate(sentences):
        for kind in classify_output(*sentence):
            rows[kind].append(row)
    return rows


def classify_output(source: str, reference: str, translation: str, is_truncated: bool) -> list[str]:
    if not translation.strip():
        return ["Empty"] if source.strip() else []
    checks = {
        "Looping": _has_repetition(translation) and not _has_repetition(source) and not _has_repetition(reference),
        "Copied": _extract_letters(translation) == _extract_letters(source) != _extract_letters(reference),
        "Cut": is_truncated,
        "Numbers changed": _has_number_mismatch(
            _extract_numbers(source), _extract_numbers(reference), _extract_numbers(translation)
        ),
    }
    return [kind for kind, is_present in checks.items() if is_present]


def _has_repetition(text: str) -> bool:
    return REPETITION_PATTERN.search(f" {text} ") is not None


def _extract_letters(text: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFC", text).casefold()))


def _extract_numbers(text: str) -> set[str]:
    """Digit runs in any script, so that 1,000.50 equals 1.000,50 and 05 equals 5."""
    runs = _DIGITS.findall(_GROUPING.sub("", text))
    return {"".join(str(unicodedata.digit(digit)) for digit in run).lstrip("0") for run in runs} - {""}


def _has_number_mismatch(source: set[str], reference: set[str], translation: set[str]) -> bool:
    missing, spurious = (source & reference) - translation, translation - source - reference
    return bool(missing or spurious)
