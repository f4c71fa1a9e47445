"""The one path from text to translation, shared by validation, evaluate, translate and export."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any, Self

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.pre_processor.transforms import Transform
from dragoman.pre_processor.transforms.accelerators import AcceleratorTransform
from dragoman.pre_processor.transforms.capitals import CapitalRecoveringDecoder
from dragoman.pre_processor.transforms.characters import Alphabet, is_in_vocabulary
from dragoman.pre_processor.transforms.line_breaks import LineBreakTransform
from dragoman.pre_processor.transforms.protection import SpanChecker
from dragoman.pre_processor.transforms.spans import Patterns
from dragoman.training_func.inference.engines.base import Engine, GenerationRequest, Hypothesis
from dragoman.training_func.inference.line_structure import LineParser
from dragoman.training_func.inference.omissions import OmissionDetector, is_rare, retry_empty_translations
from dragoman.training_func.inference.options import GenerationOptions
from dragoman.training_func.inference.segmentation import (
    join_clauses,
    split_at_ambiguous_stops,
    split_clauses,
    split_in_half,
)
from dragoman.training_func.inference.span_retries import SpanPreservingDecoder
from dragoman.training_func.inference.translation import Candidates, Translation, combine_candidates, copy_text
from dragoman.utils.config.patterns import compile_placeholder_patterns
from dragoman.utils.languages import parse_language
from dragoman.utils.logging import Progress

__all__ = ["Translation", "Translator"]

_MAX_SENTENCE_TOKENS = 256  # tokens
_MAX_CHARACTERS_PER_TOKEN = 32
_MIN_RUN_ON_CLAUSES = 8
_MIN_RUN_ON_LENGTH = 150  # characters
_MIN_HALVED_LENGTH = 80  # characters
_LINE_BREAKS = re.compile(r"[\n\r\t\v\f\x1c-\x1e\x85\u2028\u2029]+")
_LANGUAGES_WITHOUT_SPACES = ("zh", "ja", "yue")


class Translator:
    def __init__(
        self, engine: Engine, pair_tokenizer: PairTokenizer, on_close: Callable[[], None] = lambda: None
    ) -> None:
        self.engine_name = engine.name
        self._engine, self.pair_tokenizer, self._on_close = engine, pair_tokenizer, on_close
        self._source_lang = parse_language(pair_tokenizer.source_lang) or ""
        self._separator = "" if parse_language(pair_tokenizer.target_lang) in _LANGUAGES_WITHOUT_SPACES else " "
        self._alphabet = Alphabet(
            *(cache(partial(is_in_vocabulary, pair_tokenizer, side)) for side in ("source", "target"))
        )
        self._omissions = OmissionDetector(self._source_lang, parse_language(pair_tokenizer.target_lang) or "")
        self._token_decoder = CapitalRecoveringDecoder(pair_tokenizer)
        self._source_ids: dict[str, list[int]] = {}  # a cache of token ids for one `translate` call

    def translate(
        self, lines: Sequence[str], options: GenerationOptions, description: str | None = None
    ) -> list[Translation]:
        """Return one translation for each line, in order. A `description` enables a progress bar."""
        self._source_ids = {}
        patterns = compile_placeholder_patterns(tuple(options.placeholder_patterns))
        parsed = list(map(LineParser(self._source_lang, self._separator, patterns).parse_line, lines))
        sentences = [sentence for _, line_sentences in parsed for sentence in line_sentences]
        results = iter(self._translate_sentences(sentences, patterns, options, description))
        translations = []
        for line, (template, line_sentences) in zip(lines, parsed, strict=True):
            parts = list(islice(results, len(line_sentences)))
            if not parts and line.strip():  # A line of emoji has a score and n best like any other.
                parts = [copy_text(line, options)]
            best, *others = combine_candidates(parts, lambda texts: template.render(iter(texts)), options)  # noqa: B023
            translations.append(replace(best, alternatives=tuple(others)) if others and parts else best)
        return translations

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.close()
        self._on_close()

    def _translate_sentences(
        self, sentences: list[str], patterns: Patterns, options: GenerationOptions, description: str | None
    ) -> list[Candidates]:
        transforms: list[Transform[Any]] = [
            LineBreakTransform(patterns),
            AcceleratorTransform(lambda text: len(self._encode_sources([text])[0]), patterns),
        ]
        contexts = []
        for transform in transforms:
            applied = list(map(transform.apply, sentences))
            sentences = [text for text, _ in applied]
            contexts.append([context for _, context in applied])
        results = self._translate_completely(sentences, patterns, options, description)
        for transform in reversed(transforms):
            results = [
                [candidate.replace_text(transform.restore(candidate.text, context)) for candidate in candidates]
                for candidates, context in zip(results, contexts.pop(), strict=True)
            ]
        return results

    def _translate_completely(
        self, sentences: list[str], patterns: Patterns, options: GenerationOptions, description: str | None
    ) -> list[Candidates]:
        """Translate over-long sentences in parts, and retry clause by clause where the model omitted text."""
        limit = self._get_input_limit(options)
        checker = SpanChecker(self._alphabet, patterns, self._source_lang)
        decoder = SpanPreservingDecoder(checker, options, lambda text: len(self._encode_sources([text])[0]) <= limit)
        generate = partial(self._generate_candidates, options=options)
        groups = self._split_long_sentences(sentences, limit, patterns)
        parts = list(chain.from_iterable(groups))
        results = decoder.translate(parts, partial(generate, description=description), generate)

        retried = self._split_incomplete_sentences(parts, [best for best, *_ in results], patterns)
        clause_results = iter(decoder.translate(list(chain.from_iterable(retried.values())), generate, generate))
        for index, clauses in retried.items():
            candidates = list(islice(clause_results, len(clauses)))
            if self._omissions.is_more_complete(clauses, results[index][0], [best for best, *_ in candidates]):
                results[index] = self._join_parts(clauses, candidates, options)

        remaining = iter(results)
        return [self._join_parts(group, list(islice(remaining, len(group))), options) for group in groups]

    def _split_incomplete_sentences(
        self, sentences: list[str], translations: list[Translation], patterns: Patterns
    ) -> dict[int, list[str]]:
        """Return the parts of each sentence whose translation omits text or repeats itself up to the length limit."""
        retries_truncated = is_rare(sum(translation.is_truncated for translation in translations), len(sentences))
        retried = {}
        for index, (sentence, translation) in enumerate(zip(sentences, translations, strict=True)):
            if (
                retries_truncated
                if translation.is_truncated
                else self._omissions.may_omit_text(sentence, translation.text)
            ):
                parts = split_clauses(sentence, patterns)
                # A split inside a clause costs more grammar, so it needs more evidence.
                is_severe = translation.is_truncated or self._omissions.is_under_half_length(sentence, translation.text)
                if len(parts) == 1 and is_severe and len(sentence) >= _MIN_HALVED_LENGTH:
                    parts = split_in_half(sentence, patterns)
                if len(parts) > 1:
                    retried[index] = parts
            if ". " in sentence and index not in retried and not translation.is_truncated:
                parts = split_at_ambiguous_stops(sentence, translation.text, patterns)
                if len(parts) > 1 and self._omissions.may_omit_last_part(parts, translation.text):
                    retried[index] = parts
        return retried

    def _join_parts(self, sources: list[str], parts: list[Candidates], options: GenerationOptions) -> Candidates:
        if len(parts) == 1:
            return parts[0]
        join = partial(join_clauses, sources, separator=self._separator)
        return combine_candidates(parts, join, options)

    def _get_input_limit(self, options: GenerationOptions) -> int:
        limit = max(_MAX_SENTENCE_TOKENS, options.max_length)
        return min(limit, self._engine.constraints.positions or limit)

    def _split_long_sentences(self, sentences: list[str], limit: int, patterns: Patterns) -> list[list[str]]:
        # Parts of half the limit leave room for a translation that is longer than its source.
        part_limit = (limit + len(self._encode_sources([""])[0])) // 2

        def split_to_limit(text: str) -> list[str]:
            may_fit = len(text) <= _MAX_CHARACTERS_PER_TOKEN * part_limit
            if may_fit and len(self.pair_tokenizer.encode_sources([self._alphabet.apply(text)[0]])[0]) <= part_limit:
                return [text]
            halves = split_in_half(text, patterns)
            return [part for half in halves for part in split_to_limit(half)] if len(halves) > 1 else [text]

        def split_sentence(text: str, token_count: int) -> list[str]:
            # A model drops one of many clauses without any sign in the length.
            clauses = split_clauses(text, patterns) if len(text) >= _MIN_RUN_ON_LENGTH else []
            parts = clauses if len(clauses) >= _MIN_RUN_ON_CLAUSES else [text]
            return [short for part in parts for short in split_to_limit(part)] if token_count > limit else parts

        encoded = self._encode_sources([self._alphabet.apply(sentence)[0] for sentence in sentences])
        return [split_sentence(text, len(ids)) for text, ids in zip(sentences, encoded, strict=True)]

    def _encode_sources(self, texts: list[str]) -> list[list[int]]:
        if uncached := [text for text in dict.fromkeys(texts) if text not in self._source_ids]:
            self._source_ids.update(zip(uncached, self.pair_tokenizer.encode_sources(uncached), strict=True))
        return [self._source_ids[text] for text in texts]

    def _generate_candidates(
        self, texts: list[str], options: GenerationOptions, description: str | None = None
    ) -> list[Candidates]:
        results = self._run_engine(texts, options, description)
        return retry_empty_translations(texts, results, partial(self._run_engine, options=options))

    def _run_engine(
        self, texts: list[str], options: GenerationOptions, description: str | None = None
    ) -> list[Candidates]:
        if not texts:
            return []
        # Equal texts are translated once, except in sampling.
        indices: dict[str | int, list[int]] = {}
        for index, text in enumerate(texts):
            indices.setdefault(index if options.temperature else text, []).append(index)
        groups = list(indices.values())
        sources = self._encode_sources([texts[group[0]] for group in groups])
        prefix = self._engine.constraints.default_target_prefix
        requests = [GenerationRequest(source_ids, prefix) for source_ids in sources]
        hypotheses: list[list[Hypothesis]] = [[]] * len(requests)
        with Progress(description, len(requests), "sentences") if description else nullcontext() as progress:
            for request_index, request_hypotheses in self._engine.generate(requests, options):
                hypotheses[request_index] = request_hypotheses
                if progress:
                    progress.advance()
        rows = [hypothesis.ids for hypothesis in chain.from_iterable(hypotheses)]
        row_sources = [texts[group[0]] for group, n_best in zip(groups, hypotheses, strict=True) for _ in n_best]
        decoded = iter(self._token_decoder.decode(rows, row_sources))
        results: list[Candidates] = [[]] * len(texts)
        for group, request_hypotheses in zip(groups, hypotheses, strict=True):
            candidates = [_build_translation(next(decoded), hypothesis) for hypothesis in request_hypotheses]
            for index in group:
                results[index] = candidates
        return results


def _build_translation(decoded_text: str, hypothesis: Hypothesis) -> Translation:
    text = _LINE_BREAKS.sub(" ", decoded_text).strip()
    return Translation(text, hypothesis.is_truncated, hypothesis.score, is_untranslated=not text)
