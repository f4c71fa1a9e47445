"""The translations of an evaluation set, with their sources and references."""

import re
from dataclasses import dataclass

from dragoman.utils.sampling import sample_even_indices

# The repeated part is bounded so that the search stays linear in the length of the text.
REPETITION_PATTERN = re.compile(r"(\D.{1,79}?)\1{3}")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MAX_TERMINAL_LENGTH = 300
_EXAMPLE_COUNT = 3


@dataclass
class TranslationOutputs:
    sources: list[str]
    references: list[str]
    translations: list[str]
    is_truncated: list[bool]
    baseline: list[str] | None = None

    def get_example(self, row: int) -> dict[str, str]:
        if self.baseline is None:
            versions = {"Output": self.translations[row]}
        else:
            versions = {"Before": self.baseline[row], "After": self.translations[row]}
        return {"Source": self.sources[row], **versions, "Reference": self.references[row]}


def format_examples(outputs: TranslationOutputs) -> list[str]:
    """Sample evenly from the changed lines, whatever their score, so that the examples are unbiased."""
    all_rows = list(range(len(outputs.sources)))
    rows = [
        row for row in all_rows if outputs.baseline and outputs.baseline[row] != outputs.translations[row]
    ] or all_rows
    lines = []
    for index in sample_even_indices(len(rows), _EXAMPLE_COUNT):
        example = outputs.get_example(rows[index])
        lines += ["", *(f"  {label:<9}  {_sanitize_text(text)}" for label, text in example.items())]
    return lines[1:]


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _sanitize_text(text: str) -> str:
    text = _CONTROL_CHARACTERS.sub(" ", text)
    if repetition := REPETITION_PATTERN.search(text):
        text = f"{text[: repetition.end(1)]}{repetition[1]}".rstrip() + " … (repeats)"
    return truncate_text(text, _MAX_TERMINAL_LENGTH)
