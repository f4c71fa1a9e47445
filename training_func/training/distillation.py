"""Synthetic pairs: `--teacher` translates sources, and `--reverse_teacher` back-translates targets."""

import hashlib
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from pathlib import Path

from filelock import FileLock
from xxhash import xxh3_64_intdigest, xxh3_128

from dragoman.pre_processor.corpus.filters import PairStatus, Selection
from dragoman.pre_processor.corpus.held_out import read_text_pairs, select_training_pairs
from dragoman.pre_processor.corpus.monolingual import open_monolingual_files, read_numbered_lines
from dragoman.pre_processor.corpus.sources import DataSources
from dragoman.pre_processor.corpus.variants import generate_variants
from dragoman.pre_processor.formats.base import Corpus, Pair, SkipCallback
from dragoman.pre_processor.formats.text import InputFile
from dragoman.pre_processor.model_files import ModelFiles, find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.inference import GenerationOptions, Translator, load_saved_translator
from dragoman.training_func.training.teacher_cache import TeacherCache, TeacherOutput, read_chunk
from dragoman.utils.cache.keys import create_cache_error, hash_json
from dragoman.utils.config.schema import Config, InferenceOptions
from dragoman.utils.errors import UserError
from dragoman.utils.logging import Progress, logger

_CHUNK_SIZE = 2000
_UNUSABLE_REASON = "cut short or with a broken placeholder in the teacher's translation"
_REFERENCE_REASON = "the same as a validation or test reference"
_LEGACY_DECODING_OPTIONS = ("num_beams", "max_length", "length_penalty", "temperature", "n_best", "seed", "scores")

NumberedLines = Iterable[tuple[int, str]]  # (line number, text)


def add_synthetic_pairs(config: Config, sources: DataSources, start_time: float) -> DataSources:
    languages = sources.source_lang, sources.target_lang
    teacher = _find_teacher(config, "teacher", languages, start_time)
    reverse_teacher = _find_teacher(config, "reverse_teacher", languages[::-1], start_time)
    source_files = open_monolingual_files(config.source_text, "--source_text", languages, config.encoding)
    target_files = open_monolingual_files(config.target_text, "--target_text", languages[::-1], config.encoding)
    selection = select_training_pairs(config, replace(sources, general=[]), may_hold_out=config.mode != "inspect")
    synthetic, max_lines = [], config.n_samples if config.debug else None
    if teacher:
        iter_sources = partial(_iter_training_sources, selection)
        synthetic.append(teacher.build_corpus(iter_sources(), "the training sources"))
        if config.teacher_variants:
            variants = generate_variants(iter_sources, languages[0], config.teacher_variants, config.seed)
            synthetic.append(teacher.build_corpus(_deduplicate_lines(variants), "variants of the training sources"))
        synthetic += [teacher.build_corpus(_read_distinct_lines(file, max_lines), file.name) for file in source_files]
    if reverse_teacher:
        # The overlap filter compares sources, so it would miss a reference with a back-translated source.
        held_out = (pair.target for pair in selection.table.iter_pairs(selection.find_rows(PairStatus.HELD_OUT)))
        hash_text = selection.rules.hash_function
        reference_hashes = set(map(hash_text, chain(read_text_pairs(sources.scored).references, held_out)))
        synthetic += [
            reverse_teacher.build_corpus(
                _read_distinct_lines(file, max_lines), file.name, lambda text: hash_text(text) in reference_hashes
            )
            for file in target_files
        ]
    return replace(sources, synthetic=synthetic)


@dataclass
class _Teacher:
    options: InferenceOptions
    model: ModelFiles
    languages: tuple[str, str]
    is_reversed: bool
    deadline: float | None
    is_resumed: bool

    def build_corpus(
        self, lines: NumberedLines, origin: str, is_reference: Callable[[str], bool] | None = None
    ) -> Corpus:
        """Lines for which `is_reference` is true are skipped."""
        name, line_numbers, skipped_pairs = f"{self.model.name} on {origin}", array("Q"), []

        def iter_texts() -> Iterator[str]:
            for line_number, text in lines:
                if is_reference and is_reference(text):
                    skipped_pairs.append(Pair("", text, name, line_number))
                else:
                    line_numbers.append(line_number)
                    yield text

        chunks = self._translate_lines(iter_texts(), origin)

        def read_pairs(skip: SkipCallback) -> Iterator[Pair]:
            for pair in skipped_pairs:
                skip(_REFERENCE_REASON, pair)
            for line_number, row in zip(line_numbers, chain.from_iterable(map(read_chunk, chunks)), strict=True):
                sides = (row.translation, row.text) if self.is_reversed else (row.text, row.translation)
                if row.is_usable:
                    yield Pair(*sides, name, line_number)
                else:
                    skip(_UNUSABLE_REASON, Pair(*sides, name, line_number))

        return Corpus(
            name, list(map(InputFile, chunks)), read_pairs, "back-translated" if self.is_reversed else "translated"
        )

    def _translate_lines(self, lines: Iterator[str], origin: str) -> list[Path]:
        generation_options, exit_stack = GenerationOptions.from_model(self.options, self.model, 1), ExitStack()
        get_translator = cache(lambda: exit_stack.enter_context(self._load_translator()))

        def translate_chunk(texts: list[str]) -> list[TeacherOutput]:
            self._check_deadline()
            results = zip(texts, get_translator().translate(texts, generation_options), strict=True)
            return [
                TeacherOutput(
                    text, result.text, not (result.is_truncated or result.is_fragmented or result.is_untranslated)
                )
                for text, result in results
            ]

        directory = self._find_cache_entry(generation_options)
        teacher_cache, chunks = TeacherCache(directory, translate_chunk), []
        try:
            directory.mkdir(parents=True, exist_ok=True)
            # One rank translates, and the others then read its cached chunks.
            with (
                FileLock(directory / "lock"),
                Progress(f"Translating {origin}", unit="sentences") as progress,
                exit_stack,
            ):
                while chunk := list(islice(lines, _CHUNK_SIZE)):
                    chunks.append(teacher_cache.get_chunk(chunk))
                    progress.advance(len(chunk))
        except OSError as error:
            raise create_cache_error(self.options.cache_directory, error) from error
        return chunks

    def _find_cache_entry(self, generation_options: GenerationOptions) -> Path:
        options = asdict(generation_options)
        # A run that 0.3.0 started must resume on that version's translations, which a new run must not reuse.
        legacy_options = {name: options[name] for name in _LEGACY_DECODING_OPTIONS}
        entry, legacy_entry = (
            self.options.cache_directory / "teachers" / hash_json([self._model_digests, self.languages, key])
            for key in (options, legacy_options)
        )
        return legacy_entry if self.is_resumed and legacy_entry.exists() and not entry.exists() else entry

    @cached_property
    def _model_digests(self) -> list[str]:
        """Independent of the path, so that a run can resume with a copy of the teacher."""
        if self.model.revision:
            return [self.model.revision]
        digests = []
        for path in sorted(self.model.directory.iterdir()):
            if path.is_file() and path.name != "README.md":
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, xxh3_128).hexdigest())
        return digests

    def _load_translator(self) -> Translator:
        translator = load_saved_translator(self.options, self.model, *self.languages, prefers_int8=True)
        direction = " to ".join(self.languages)
        logger.info(f"Teacher: {self.model.name}, {direction}, {translator.engine_name}. Its output is cached.")
        return translator

    def _check_deadline(self) -> None:
        if self.deadline and time.monotonic() > self.deadline:
            raise UserError(
                "The teacher has used up --max_minutes. Its output so far is cached: run the same command again, "
                "or raise --max_minutes."
            )


def _find_teacher(config: Config, option: str, languages: tuple[str, str], start_time: float) -> _Teacher | None:
    if not (name := getattr(config, option)):
        return None
    model = find_model(name, flag=f"--{option}")
    # Checks the language pair before any teacher starts, even if its output is cached.
    load_pair_tokenizer(model, *languages)
    # The teacher must not inherit the student's prefix, precision or decoding options.
    teacher_options = Config(
        device=config.device,
        cache_dir=config.cache_dir,
        num_beams=config.teacher_beams,
        placeholder_pattern=config.placeholder_pattern,
        max_target_length=config.max_target_length if option == "teacher" else config.max_input_length,
    )
    deadline = config.max_minutes and start_time + 60 * config.max_minutes
    return _Teacher(teacher_options, model, languages, option == "reverse_teacher", deadline, bool(config.resume))


def _iter_training_sources(selection: Selection) -> NumberedLines:
    return _deduplicate_lines(
        (pair.line, pair.source) for pair in selection.table.iter_pairs(selection.find_rows(PairStatus.KEPT))
    )


def _read_distinct_lines(file: InputFile, max_count: int | None) -> NumberedLines:
    return islice(_deduplicate_lines(read_numbered_lines(file)), max_count)


def _deduplicate_lines(lines: NumberedLines) -> NumberedLines:
    seen = set()
    for line_number, line in lines:
        if (digest := xxh3_64_intdigest(line.encode())) not in seen:
            seen.add(digest)
            yield line_number, line
