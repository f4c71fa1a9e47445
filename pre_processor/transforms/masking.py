"""Replace spans with masks: short artificial words that a model copies instead of translating."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dragoman.pre_processor.transforms.spans import Span, SpanKind, replace_spans

MASK_FORMATS = ("X{}", "[{}]", "_{}_")  # in the order in which they are tried
_COUNT_PLACEHOLDER = re.compile(r"[$%#]\d+|%\S*(?<![a-km-z])[diu]|\W+n\W*|.*(?:count|num).*", re.IGNORECASE)


class MaskedSpan(NamedTuple):
    text: str
    touches_previous: bool
    touches_next: bool
    is_count: bool  # a placeholder for a number, before a space


@dataclass(frozen=True)
class MaskTransform:
    spans: Sequence[Span]
    mask_format: str

    def apply(self, text: str) -> tuple[str, dict[str, MaskedSpan]]:
        """The context maps each mask to the text that it replaces. Adjacent spans share a mask."""
        runs: list[Span] = []
        for span in self.spans:
            previous = runs.pop() if runs and runs[-1].end == span.start else span
            runs.append(span._replace(start=previous.start))
        reserved = {match[1] for match in self._compile_pattern().finditer(text)}
        masks = (mask for mask in map(self.mask_format.format, itertools.count(1)) if mask not in reserved)
        context = {mask: _describe_span(text, span) for span, mask in zip(runs, masks, strict=False)}
        # A mask that touches a word would be tokenized as part of it.
        padded = (" " * span.touches_previous + mask + " " * span.touches_next for mask, span in context.items())
        return replace_spans(text, runs, padded), context

    def restore(self, text: str, context: dict[str, MaskedSpan]) -> str:
        parts = self._compile_pattern().split(text)
        for index in range(1, len(parts), 2):
            if span := context.get(parts[index]):
                parts[index] = span.text
                if span.touches_previous:
                    parts[index - 1] = parts[index - 1].removesuffix(" ")
                if span.touches_next:
                    parts[index + 1] = parts[index + 1].removeprefix(" ")
                # A model takes a mask for a name, and writes X1-Dateien for X1 files.
                if span.is_count and parts[index + 1].startswith("-"):
                    parts[index + 1] = " " + parts[index + 1][1:]
        return "".join(parts)

    def has_same_masks(self, masked_text: str, translation: str) -> bool:
        """Whether `translation` neither dropped, repeated nor added a mask."""
        pattern = self._compile_pattern()
        return sorted(pattern.findall(masked_text)) == sorted(pattern.findall(translation))

    def _compile_pattern(self) -> re.Pattern[str]:
        prefix, suffix = map(re.escape, self.mask_format.split("{}"))
        return re.compile(rf"({prefix}[0-9]+{suffix})")


def _describe_span(text: str, span: Span) -> MaskedSpan:
    previous, original, following = (
        text[span.start - 1 : span.start],
        text[span.start : span.end],
        text[span.end : span.end + 1],
    )
    if span.kind is SpanKind.NUMBER:  # The model may translate or drop a suffix, as in 1990s.
        return MaskedSpan(original, False, False, False)
    is_count = span.kind is SpanKind.PLACEHOLDER and following == " " and _COUNT_PLACEHOLDER.fullmatch(original)
    return MaskedSpan(original, previous.isalnum(), following.isalnum(), bool(is_count))
