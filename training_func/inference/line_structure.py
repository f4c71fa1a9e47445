"""The structure of a line, which the model does not read: whitespace, tab-separated cells, emoji and ICU branches."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dragoman.pre_processor.transforms.icu import find_icu_arguments
from dragoman.pre_processor.transforms.spans import (
    Patterns,
    Span,
    SpanKind,
    find_pattern_spans,
    mask_spans_with_nul,
    replace_spans,
)
from dragoman.training_func.inference.segmentation import INVISIBLE_CHARACTERS, find_sentence_bounds

_MAX_ICU_DEPTH = 16
_CELL = re.compile(r"[^\t]+")
_NUMBER_SIGN = re.compile(r"(?<!['&])#")
# In an ICU message, an ASCII apostrophe before a brace starts a quotation: l'{name} would lose its argument.
_ELISION = re.compile(r"(?<=[^\W\d])'(?=\{(?!')|$)")
_ARGUMENT_NAME = re.compile(r"\{_icu\d+(?:_count)?\}")


class Template(NamedTuple):
    """The literal text around some sentences. A placeholder in a sentence may stand for a nested template."""

    parts: list["str | Template | None"]  # None is a sentence
    arguments: dict[str, "Template"]
    is_icu: bool = False

    def render(self, sentences: Iterator[str]) -> str:
        """Consume one of `sentences` for each sentence that the parser found, in the same order."""
        text = "".join(
            next(sentences) if part is None else part if isinstance(part, str) else part.render(sentences)
            for part in self.parts
        )
        if self.is_icu:
            text = _ELISION.sub("’", text)
        if not self.arguments:
            return text
        values = {name: template.render(sentences) for name, template in self.arguments.items()}
        return _ARGUMENT_NAME.sub(lambda match: values.get(match[0], match[0]), text)


@dataclass(frozen=True)
class LineParser:
    language: str
    separator: str  # between two sentences of the target language
    custom_patterns: Patterns

    def parse_line(self, line: str) -> tuple[Template, list[str]]:
        """Return the line's template and its sentences."""
        sentences: list[str] = []
        if "{" not in line:
            return Template(self._parse_cells(line, sentences), {}), sentences
        return self._parse_message(line, sentences), sentences

    def _parse_message(self, message: str, sentences: list[str], depth: int = 0, in_plural: bool = False) -> Template:
        arguments = find_icu_arguments(message) if depth < _MAX_ICU_DEPTH else []
        spans = [Span(start, end, message[start:end], SpanKind.PLACEHOLDER) for start, end, *_ in arguments]
        if in_plural:
            signs = _NUMBER_SIGN.finditer(mask_spans_with_nul(message, spans))
            spans = sorted(spans + [Span(*sign.span(), "#", SpanKind.PLACEHOLDER) for sign in signs])
        reserved = set(_ARGUMENT_NAME.findall(message))
        prefixes = (f"{{_icu{index}" for index in itertools.count())
        unused = (prefix for prefix in prefixes if reserved.isdisjoint((prefix + "}", prefix + "_count}")))
        names = [next(unused) + ("_count}" if span.text == "#" else "}") for span in spans]
        parts = self._parse_cells(replace_spans(message, spans, names), sentences)
        by_start = {argument.start: argument for argument in arguments}
        templates = {}
        for name, span in zip(names, spans, strict=True):
            nested: list[str | Template | None] = []
            index = span.start
            if argument := by_start.get(span.start):
                for start, end in argument.branches:
                    branch = self._parse_message(
                        message[start:end], sentences, depth + 1, in_plural or argument.is_plural
                    )
                    nested += [message[index:start], branch]
                    index = end
            templates[name] = Template([*nested, message[index : span.end]], {})
        return Template(parts, templates, is_icu=bool(depth or arguments))

    def _parse_cells(self, text: str, sentences: list[str]) -> list[str | Template | None]:
        searched = text
        if r"\t" in text:  # An escaped tab separates cells too, except in a path.
            tabs = [span for span in find_pattern_spans(text, self.custom_patterns) if span.text == r"\t"]
            searched = replace_spans(text, tabs, ["\t\t"] * len(tabs))
        parts: list[str | Template | None] = []
        index = 0
        for cell in _CELL.finditer(searched):
            for sentence_index, (start, end) in enumerate(
                find_sentence_bounds(cell[0], self.language, self.custom_patterns)
            ):
                gap = text[index : cell.start() + start]
                if sentence_index and gap.strip(INVISIBLE_CHARACTERS) in ("", " "):
                    gap = gap.replace(" ", "") + self.separator
                parts += [gap, None]
                sentences.append(cell[0][start:end])
                index = cell.start() + end
        return [*parts, text[index:]]
