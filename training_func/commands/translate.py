"""translate: one line out for each line in, from a file, a pipe or the keyboard, in constant memory."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TextIO

from dragoman.pre_processor.model_files import ModelFiles, find_model
from dragoman.training_func.inference import Translation
from dragoman.training_func.inference.line_chunks import read_chunks
from dragoman.training_func.translation_api import TextTranslator, warn_about_translation
from dragoman.utils.config.schema import Config
from dragoman.utils.host import disable_heap_trimming
from dragoman.utils.logging import ignore_closed_pipe, logger
from dragoman.utils.output_files import open_output


def execute_command(config: Config) -> None:
    chunks = read_chunks(config.input, config.encoding)
    model_files = find_model(config.model_name, config.revision)
    with (
        ignore_closed_pipe(sys.stdout),
        _open_destination(config, model_files) as output,
        TextTranslator(config, model_files) as translator,
    ):
        disable_heap_trimming()
        source_lang, target_lang = translator.source_lang, translator.target_lang
        if config.input is None and sys.stdin.isatty():
            logger.info(f"Type a line to translate it from {source_lang} to {target_lang}. Ctrl-D ends.")
        metadata = {"model": model_files.name, "source_lang": source_lang, "target_lang": target_lang}
        metadata["engine"] = translator.engine_name
        _write_translations(_translate_chunks(chunks, translator), output, config, metadata)


def _open_destination(config: Config, model_files: ModelFiles) -> AbstractContextManager[TextIO]:
    if config.output is None:
        return nullcontext(sys.stdout)
    input_names = filter(None, (config.input or "/dev/stdin", config.config))
    return open_output(Path(config.output), "--output", [*map(Path, input_names), model_files.directory])


def _translate_chunks(chunks: Iterator[list[str]], translator: TextTranslator) -> Iterator[list[Translation]]:
    line_count = 0
    for lines in chunks:
        yield translator.translate_lines(lines, f"Lines {line_count + 1:,} to {line_count + len(lines):,}")
        line_count += len(lines)


def _write_translations(
    batches: Iterator[list[Translation]], output: TextIO, config: Config, metadata: dict[str, Any]
) -> None:
    """With --json and without --output, the translations are streamed into the one JSON object."""
    is_inside_json = config.json and config.output is None
    counts = Counter(lines=0, cut=0, untranslated=0, broken_placeholders=0)
    if is_inside_json:
        output.write('{"translations": [')
    for translations in batches:
        for translation in translations:
            location = f"line {counts['lines'] + 1}"
            if is_inside_json:
                separator = ", " if counts["lines"] else ""
                output.write(separator + json.dumps(_convert_to_dict(translation), ensure_ascii=False))
            else:
                output.write(_format_line(translation, config.scores, location) + "\n")
            warn_about_translation(translation, location)
            counts.update(
                lines=1,
                cut=translation.is_truncated,
                untranslated=translation.is_untranslated,
                broken_placeholders=bool(translation.broken_placeholders),
            )
        output.flush()
    if config.json:
        summary = json.dumps({**metadata, "output": config.output, **counts}, ensure_ascii=False)
        print("], " + summary.removeprefix("{") if is_inside_json else summary, flush=True)


def _format_line(translation: Translation, has_scores: bool, location: str) -> str:
    """The text alone, or tab-separated fields: each of the n best, followed by its score under --scores."""
    if translation.score is None:
        return translation.text
    candidates = (translation, *translation.alternatives)
    if any("\t" in candidate.text for candidate in candidates):
        logger.warning(
            f"{location}: its tabs became spaces, because tabs separate the fields of --scores and --n_best. "
            "--json without --output keeps them."
        )
    fields = []
    for candidate in candidates:
        fields += [candidate.text.replace("\t", " ")] + [f"{candidate.score:.4f}"] * has_scores
    return "\t".join(fields)


def _convert_to_dict(translation: Translation) -> dict[str, Any]:
    return {
        "text": translation.text,
        "cut": translation.is_truncated,
        "untranslated": translation.is_untranslated,
        "broken_placeholders": translation.broken_placeholders,
        "score": translation.score,
        "alternatives": [_convert_to_dict(alternative) for alternative in translation.alternatives],
    }
