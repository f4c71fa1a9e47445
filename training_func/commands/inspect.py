"""`inspect`: reads and cleans the data as training would, and reports on it. It loads no weights but a teacher's."""

from dataclasses import replace
from pathlib import Path

from dragoman.pre_processor.corpus.filters import PairStatus, Selection
from dragoman.pre_processor.corpus.selection_rules import resolve_selection_rules
from dragoman.pre_processor.corpus.sources import DataSources, open_sources
from dragoman.pre_processor.corpus_processing import format_json_line
from dragoman.pre_processor.formats.registry import FORMATS, find_files
from dragoman.pre_processor.formats.text import InputFile
from dragoman.pre_processor.model_files import ModelFiles, find_model
from dragoman.pre_processor.pre_processor import prepare_corpus
from dragoman.training_func.training.inputs import add_generated_inputs, load_initial_tokenizer
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from dragoman.utils.languages import get_english_name
from dragoman.utils.logging import logger, print_result
from dragoman.utils.output_files import check_output, open_output


def execute_command(config: Config) -> None:
    model = None if config.arch else find_model(config.model_name, config.revision)
    sources = open_sources(config, model.default_languages if model else None)
    if config.output:
        _check_output_format(Path(config.output))
        check_output(Path(config.output), "--output", _list_input_paths(config, model, sources))
    model, sources = add_generated_inputs(replace(config, max_minutes=None), model, sources, 0.0)
    rules = resolve_selection_rules(config, (sources.source_lang, sources.target_lang))
    corpus = prepare_corpus(config, sources, load_initial_tokenizer(config, None, model, sources), rules)
    statistics, valid_count, test_count = corpus.statistics, len(corpus.valid), len(corpus.test)
    if config.output:
        _write_kept_pairs(corpus.selection, Path(config.output))
        logger.info(f"Wrote {statistics.kept:,} pairs to {config.output}.")
    lines = [_format_heading(sources), f"Validation pairs: {valid_count:,}. Test pairs: {test_count:,}."]
    metadata = {
        "source_lang": sources.source_lang,
        "target_lang": sources.target_lang,
        "valid_pairs": valid_count,
        "test_pairs": test_count,
    }
    print_result("\n".join(lines + statistics.format_report()), metadata | statistics.to_dict(), config.json)


def _check_output_format(path: Path) -> None:
    """The readers choose a format by its extension, so JSON Lines under another format's extension is unreadable."""
    suffix = InputFile(path).suffix
    if suffix not in (".json", ".jsonl", ".ndjson") and any(suffix in suffixes for suffixes in FORMATS.values()):
        raise UserError(f"--output {path}: inspect writes JSON Lines, not {suffix}. Give a name that ends in .jsonl.")


def _format_heading(sources: DataSources) -> str:
    heading = f"{get_english_name(sources.source_lang)} to {get_english_name(sources.target_lang)}"
    if sources.languages_assumed:
        return f"{heading} (assumed: --source_lang and --target_lang name the languages)"
    return f"{heading}, from the bundled example" if sources.is_example else heading


def _list_input_paths(config: Config, model: ModelFiles | None, sources: DataSources) -> list[Path]:
    paths = [file.path for corpus in sources.trained + sources.scored for file in corpus.files]
    paths += [Path(name) for name in (config.config, config.dataset, config.tokenizer) if name]
    patterns = (*config.source_text, *config.target_text)
    paths += [Path(name) for pattern in patterns for name in find_files(pattern, "--source_text or --target_text")]
    teachers = {"--teacher": config.teacher, "--reverse_teacher": config.reverse_teacher}
    paths += [find_model(name, flag=flag).directory for flag, name in teachers.items() if name]
    return [*paths, model.directory] if model else paths


def _write_kept_pairs(selection: Selection, path: Path) -> None:
    with open_output(path, "--output") as file:
        for pair in selection.table.iter_pairs(selection.find_rows(PairStatus.KEPT)):
            file.write(format_json_line({"source": pair.source, "target": pair.target}))
