"""Line breaks inside a sentence. The model reads a space, and the translation is wrapped at a similar position."""

import re
from dataclasses import dataclass

from dragoman.pre_processor.transforms.spans import (
    Patterns,
    Span,
    SpanKind,
    find_pattern_spans,
    mask_spans_with_nul,
    replace_spans,
)

_ESCAPES = (r"\n", r"\r")
_LINE_BREAK = re.compile(r"(?<! ) *+(?:(?:\r?\n|\\r\\n|\\n) *)+")

LineBreaks = list[tuple[float, str]]  # the relative position and the text of each


@dataclass(frozen=True)
class LineBreakTransform:
    custom_patterns: Patterns = ()

    def apply(self, text: str) -> tuple[str, LineBreaks]:
        if "\n" not in text and r"\n" not in text:
            return text, []
        protected = [span for span in find_pattern_spans(text, self.custom_patterns) if span.text not in _ESCAPES]
        matches = _LINE_BREAK.finditer(mask_spans_with_nul(text, protected))
        spans = [Span(*match.span(), match[0], SpanKind.PLACEHOLDER) for match in matches]
        return replace_spans(text, spans, " " * len(spans)), [(span.start / len(text), span.text) for span in spans]

    def restore(self, text: str, context: LineBreaks) -> str:
        if not context:
            return text
        blanked = mask_spans_with_nul(text, find_pattern_spans(text, self.custom_patterns))
        parts, start = [], 0
        for position, line_break in context:
            target = max(start, round(position * len(text)))
            spaces = [index for index in (blanked.rfind(" ", start, target), blanked.find(" ", target)) if index >= 0]
            end = min(spaces, key=lambda index: abs(index - target), default=len(text))
            parts += [text[start:end], line_break]
            start = end + 1
        return "".join(parts) + text[start:]
