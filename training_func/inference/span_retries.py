"""Translate sentences so that their protected spans are preserved: as written, then with masks, then in fragments.

Each stage is one batch for all sentences, so the number of engine calls does not depend on the input.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dragoman.pre_processor.transforms.masking import MASK_FORMATS, MaskTransform
from dragoman.pre_processor.transforms.numbers import is_negative
from dragoman.pre_processor.transforms.protection import SpanChecker
from dragoman.pre_processor.transforms.spans import Span, SpanKind, split_at_spans
from dragoman.training_func.inference.options import GenerationOptions
from dragoman.training_func.inference.translation import (
    Candidates,
    Generate,
    Translation,
    combine_candidates,
    copy_text,
)

# The text of a fragment, without the spaces and punctuation that tie it to the neighbouring spans.
_FRAGMENT = re.compile(r"[^\W_](?:.*[^\s\"'“”„‘’«»(\[/=+:;,-])?", re.DOTALL)
_SENTENCE_END = ".!?。"
_MAX_OPTIONAL_DIGITS = 2


@dataclass
class _Request:
    text: str
    spans: list[Span]
    masked: set[Span]
    candidates: Candidates
    damaged: list[Span]
    is_done: bool = False

    def get_mask_transform(self, mask_format: str) -> MaskTransform:
        return MaskTransform(sorted(self.masked), mask_format)

    def get_fragment_separators(self) -> list[Span]:
        """Return all spans except the short numbers that the model kept."""
        required = {*self.masked, *self.damaged}
        return [
            span for span in self.spans if span in required or span.kind is not SpanKind.NUMBER or _is_required(span)
        ]


def _is_required(span: Span) -> bool:
    """Whether `span` justifies fragments. A short positive number may be written as a word."""
    return len(span.text) > _MAX_OPTIONAL_DIGITS or is_negative(span.text)


class SpanPreservingDecoder:
    def __init__(
        self, checker: SpanChecker, options: GenerationOptions, fits_input_limit: Callable[[str], bool]
    ) -> None:
        """`fits_input_limit` returns whether a text is within the model's maximum input length."""
        self._checker, self._alphabet = checker, checker.alphabet
        self._options, self._fits_input_limit = options, fits_input_limit
        self._formats = [
            mask_format for mask_format in MASK_FORMATS if self._alphabet.is_known(mask_format.format(1234567890))
        ]

    def translate(self, sentences: Sequence[str], generate_first: Generate, generate: Generate) -> list[Candidates]:
        requests = list(map(self._create_request, sentences))
        # As written first, because a model that was trained on placeholders performs best with them unmasked.
        pending = [request for request in requests if not request.is_done and (self._formats or not request.masked)]
        self._translate_with_masks(pending, self._formats[:1] or MASK_FORMATS[:1], generate_first)
        for formats in (self._formats[:1], self._formats[1:]):
            pending = [request for request in pending if not request.is_done]
            self._translate_with_masks(
                [request for request in pending if self._extend_masks(request, formats)], formats, generate
            )
        self._translate_fragments(
            [request for request in requests if not request.is_done and self._needs_fragments(request)], generate
        )
        return [request.candidates for request in requests]

    def _create_request(self, text: str) -> _Request:
        text = self._checker.compose_known_words(text)
        spans = self._checker.find_spans(text)
        if not spans and any(map(str.isalpha, text)):
            return _Request(text, spans, set(), [], spans)
        masked = set(filter(self._needs_initial_mask, spans))
        untranslatable = [span for span in spans if span.kind is not SpanKind.NAME]
        if any(map(str.isalpha, "".join(split_at_spans(text, untranslatable)))):
            return _Request(text, spans, masked, [], spans)
        return _Request(text, spans, masked, copy_text(text, self._options), [], is_done=True)

    def _needs_initial_mask(self, span: Span) -> bool:
        if span.kind in (SpanKind.PLACEHOLDER, SpanKind.CUSTOM):
            return not self._alphabet.is_known(span.text)
        return span.kind is SpanKind.ADDRESS or not self._alphabet.is_transliterable(span.text)

    def _extend_masks(self, request: _Request, formats: Sequence[str]) -> bool:
        """Mask every placeholder and each damaged span. Return whether another attempt can succeed."""
        previous_count = len(request.masked)
        request.masked |= {*request.damaged, *(span for span in request.spans if span.kind is SpanKind.PLACEHOLDER)}
        if formats == self._formats[:1]:
            return len(request.masked) > previous_count
        # A model that generates no end token is untrained, and each attempt costs the maximum length.
        return not (request.candidates and request.candidates[0].is_truncated)

    def _translate_with_masks(self, requests: list[_Request], formats: Sequence[str], generate: Generate) -> None:
        attempts = []
        for request in requests:
            for transform in map(request.get_mask_transform, formats):
                masked_text, masks = transform.apply(request.text) if request.masked else (request.text, {})
                source, transliterations = self._alphabet.apply(masked_text)
                if source == request.text or self._fits_input_limit(source):
                    attempts.append((source, request, transform, masks, transliterations))
        results = generate([source for source, *_ in attempts])
        for (source, request, transform, masks, transliterations), candidates in zip(attempts, results, strict=True):
            if request.is_done:
                continue
            checked = []
            for candidate in candidates:
                text = self._alphabet.restore(candidate.text, transliterations)
                text = transform.restore(text, masks) if masks else text
                if request.spans or not candidate.is_truncated:  # A truncated translation is reported unmodified.
                    text = self._checker.remove_invented_placeholders(request.text, text)
                damaged = self._checker.find_damaged_spans(request.text, request.spans, text)
                if masks and not damaged and not transform.has_same_masks(source, candidate.text):
                    damaged = list(request.masked)
                checked.append((candidate.replace_text(text), damaged))
            _, damaged = checked[0]
            if not damaged:
                valid = [candidate for candidate, damaged in checked if not damaged]
                request.candidates, request.is_done = valid + valid[-1:] * (len(checked) - len(valid)), True
            elif not request.candidates:
                request.candidates, request.damaged = [candidate for candidate, _ in checked], damaged

    def _needs_fragments(self, request: _Request) -> bool:
        """Fragments degrade the grammar, so they are used only for a placeholder or a required span."""
        if not request.candidates or any(span.kind not in (SpanKind.NUMBER, SpanKind.NAME) for span in request.masked):
            return True
        return not request.candidates[0].is_truncated and any(map(_is_required, request.damaged))

    def _translate_fragments(self, requests: list[_Request], generate: Generate) -> None:
        """Translate the text between the spans, and join it with the spans in their source order."""
        layouts = []
        for request in requests:
            fragments = split_at_spans(request.text, request.get_fragment_separators())
            matches = [
                _FRAGMENT.search(fragment) if any(map(str.isalpha, fragment)) else None for fragment in fragments
            ]
            layouts.append((fragments, matches))
        sources = [self._alphabet.apply(match[0]) for _, matches in layouts for match in matches if match]
        results = zip(sources, generate([source for source, _ in sources]), strict=True)
        for request, (fragments, matches) in zip(requests, layouts, strict=True):
            parts = []
            for fragment, match in zip(fragments, matches, strict=True):
                if not match:
                    parts.append(copy_text(fragment, self._options))
                    continue
                (_, transliterations), candidates = next(results)
                parts.append([self._restore_fragment(candidate, match, transliterations) for candidate in candidates])
            suffixes = [*(span.text for span in request.get_fragment_separators()), ""]
            joined = combine_candidates(parts, lambda texts: "".join(map(str.__add__, texts, suffixes)), self._options)  # noqa: B023
            request.candidates = [self._mark_fragmented(request, candidate) for candidate in joined]

    def _restore_fragment(self, candidate: Translation, match: re.Match[str], context: dict[str, str]) -> Translation:
        text = self._checker.remove_invented_placeholders("", self._alphabet.restore(candidate.text, context))
        if match[0][-1] not in _SENTENCE_END:  # The model punctuates a fragment as a sentence.
            text = text.rstrip(_SENTENCE_END + " ")
        return candidate.replace_text(match.string[: match.start()] + text + match.string[match.end() :])

    def _mark_fragmented(self, request: _Request, candidate: Translation) -> Translation:
        damaged = self._checker.find_damaged_spans(request.text, request.spans, candidate.text)
        broken = tuple(dict.fromkeys(span.text for span in damaged if span.kind is SpanKind.PLACEHOLDER))
        return replace(candidate, broken_placeholders=broken, is_fragmented=True)
