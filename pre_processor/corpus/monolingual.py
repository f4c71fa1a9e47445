"""Monolingual text files, with one sentence per line, for a teacher to translate."""

from collections.abc import Iterator, Sequence
from itertools import islice

from dragoman.pre_processor.corpus.diagnostics.identify import (
    SAMPLE_LINE_COUNT,
    contradicts_language,
    create_language_identifier,
)
from dragoman.pre_processor.formats.labels import find_suffix_language
from dragoman.pre_processor.formats.registry import find_files, is_one_column
from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError
from dragoman.utils.languages import get_english_name, is_same_language
from dragoman.utils.logging import logger
from dragoman.utils.sampling import sample_even_indices

_MAX_SAMPLED_LINES = 100_000


def open_monolingual_files(
    patterns: Sequence[str], flag: str, languages: tuple[str, str], encoding: str | None
) -> list[InputFile]:
    """`languages` holds the expected language of the text, then the other language of the run's pair."""
    files = [InputFile(path, encoding) for pattern in patterns for path in find_files(pattern, flag)]
    (expected_lang, opposite_lang), identify_language = languages, create_language_identifier()
    for file in files:
        label = f"{flag} {file.name}"
        if not is_one_column(file):
            raise UserError(f"{label} is a table or a translation memory. Give plain text, one sentence on each line.")
        if (suffix_lang := find_suffix_language(file.path.name)) and not is_same_language(suffix_lang, expected_lang):
            raise UserError(
                f"{label} is named as {suffix_lang}, and must be in {expected_lang}. Give another file, or rename it."
            )
        if not (lines := [line for _, line in islice(read_numbered_lines(file), _MAX_SAMPLED_LINES)]):
            raise UserError(f"{label} is empty. Give a file with one sentence on each line.")
        detected_lang = identify_language(
            [lines[index] for index in sample_even_indices(len(lines), SAMPLE_LINE_COUNT)]
        )
        if detected_lang and contradicts_language(detected_lang, expected_lang):
            detected_name, expected_name = map(get_english_name, (detected_lang, expected_lang))
            message = f"{label} looks like {detected_name}, and must be in {expected_name}."
            # A third language may be a misidentification, so it is only a warning.
            if is_same_language(detected_lang, opposite_lang):
                raise UserError(f"{message} --source_text takes the source language, and --target_text the target.")
            logger.warning(f"{message} Check the file.")
    return files


def read_numbered_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each non-blank line."""
    return ((line_number, line) for line_number, line in enumerate(map(str.strip, file.iter_lines()), 1) if line)
