"""Spans of a text that its translation must contain unchanged, and the model-independent search for them."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from dragoman.pre_processor.transforms.addresses import ADDRESS_HINT, compile_address_pattern
from dragoman.pre_processor.transforms.placeholders import PLACEHOLDER, PLACEHOLDER_HINT


class SpanKind(Enum):
    PLACEHOLDER = auto()
    CUSTOM = auto()  # a match of --placeholder_pattern
    ADDRESS = auto()  # a URL, an e-mail address, a path or inline code
    VERBATIM = auto()  # a symbol, an identifier or a word with out-of-vocabulary letters
    NAME = auto()  # a foreign name that the vocabulary can spell
    NUMBER = auto()


class Span(NamedTuple):
    start: int
    end: int
    text: str
    kind: SpanKind


Patterns = Sequence[re.Pattern[str]]


def find_pattern_spans(text: str, custom_patterns: Patterns = ()) -> list[Span]:
    """Return the placeholders, addresses and matches of `custom_patterns`, in order and without overlap."""
    spans = [span for pattern in custom_patterns for span in match_spans(pattern, text, SpanKind.CUSTOM)]
    if PLACEHOLDER_HINT.search(text):
        spans += match_spans(PLACEHOLDER, text, SpanKind.PLACEHOLDER)
    if ADDRESS_HINT.search(text):
        spans += match_spans(compile_address_pattern(), text, SpanKind.ADDRESS)
    return merge_spans(text, spans) if spans else spans


def match_spans(pattern: re.Pattern[str], text: str, kind: SpanKind) -> list[Span]:
    return [Span(*match.span(), match[0], kind) for match in pattern.finditer(text) if match[0]]


def merge_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """Sort `spans`, and replace overlapping ones with their union, which has the kind of the first."""
    bounds: list[tuple[int, int, SpanKind]] = []
    for start, end, _, kind in sorted(spans, key=lambda span: (span.start, -span.end)):
        if bounds and start < bounds[-1][1]:
            bounds[-1] = (bounds[-1][0], max(end, bounds[-1][1]), bounds[-1][2])
        else:
            bounds.append((start, end, kind))
    return [Span(start, end, text[start:end], kind) for start, end, kind in bounds]


def split_at_spans(text: str, spans: Sequence[Span]) -> list[str]:
    """Return the `len(spans) + 1` substrings around `spans`."""
    starts, ends = [0, *(span.end for span in spans)], [*(span.start for span in spans), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def replace_spans(text: str, spans: Sequence[Span], replacements: Iterable[str]) -> str:
    first, *others = split_at_spans(text, spans)
    return first + "".join(replacement + other for replacement, other in zip(replacements, others, strict=True))


def mask_spans_with_nul(text: str, spans: Sequence[Span]) -> str:
    """Overwrite `spans` with NUL characters, so that a search skips them and its indices are valid in `text`."""
    return replace_spans(text, spans, ("\0" * len(span.text) for span in spans)) if spans else text
