"""Verifies that a resumed run has the data that it was started with."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from dragoman.pre_processor.corpus.held_out import TextPairs
from dragoman.pre_processor.corpus.source_history import HISTORY_FILE
from dragoman.pre_processor.dataset import TokenizedPairs
from dragoman.pre_processor.formats.archives import find_archive
from dragoman.pre_processor.formats.registry import find_files
from dragoman.pre_processor.pre_processor import TokenizedData
from dragoman.utils.config.schema import Config, PreprocessingOptions
from dragoman.utils.errors import UserError
from dragoman.utils.logging import logger
from dragoman.utils.run_directory import SUMMARY, get_changed_data_options, read_json_object

_DESCRIPTIONS = {
    "train": "training data",
    "valid": "validation data",
    "test": "test data",
    "extra_valid": "--extra_valid data",
    "tokenizer": "tokenizer",
}


def select_resumed_data(
    config: Config, checkpoint: Path, expected: dict[str, str], data: TokenizedData
) -> TokenizedData:
    """Return data with the `expected` fingerprints. If this release reads the files of a 0.3.0 run differently, that
    data comes from the run's cache entry."""
    run_directory = checkpoint.parents[1]
    if not (changed := _find_changed_keys(expected, data.fingerprints)):
        return data
    for record_path in config.cache_directory.glob("corpora/*/entry/record.json"):
        record = read_json_object(record_path)
        if record.get("fingerprints") == expected and _is_reader_change(config, run_directory, changed, record_path):
            try:
                train = TokenizedPairs(record_path.with_name("train.arrow"))
            except (OSError, ValueError):
                continue
            logger.warning(
                f"{_describe_reader_change(changed)} The run continues with its original pairs, from "
                f"{record_path.parent}."
            )
            valid, test = TextPairs(**record["valid"]), TextPairs(**record["test"]) or None
            extra_valid = {name: TextPairs(**pairs) for name, pairs in record["extra_valid"].items()}
            return replace(data, train=train, valid=valid, test=test, extra_valid=extra_valid, fingerprints=expected)
    raise _create_mismatch_error(changed, run_directory, checkpoint)


def check_finished_run_data(
    config: Config, run_directory: Path, checkpoint: Path | None, expected: dict[str, str], actual: dict[str, str]
) -> None:
    if not (changed := _find_changed_keys(expected, actual)):
        return
    if not _is_reader_change(config, run_directory, changed, run_directory / SUMMARY):
        raise _create_mismatch_error(changed, run_directory, checkpoint)
    logger.warning(f"{_describe_reader_change(changed)} The scores are those of the run's original pairs.")


def _find_changed_keys(expected: dict[str, str], actual: dict[str, str]) -> list[str]:
    return [key for key, fingerprint in actual.items() if expected.get(key, "") != fingerprint]


def _is_legacy_run(run_directory: Path) -> bool:
    """Whether release 0.3.0 started the run."""
    return not (run_directory / HISTORY_FILE).exists()


def _is_reader_change(config: Config, run_directory: Path, changed: list[str], reference_path: Path) -> bool:
    """Whether a 0.3.0 run has its original flags, and files that are older than `reference_path`."""
    if not _is_legacy_run(run_directory) or "tokenizer" in changed or get_changed_data_options(run_directory, config):
        return False
    reference_time = reference_path.stat().st_mtime_ns
    return all(path.stat().st_mtime_ns <= reference_time for path in _iter_data_files(config) if path.is_file())


def _iter_data_files(options: PreprocessingOptions) -> Iterator[Path]:
    groups = *options.train_file, *options.general_file, *(words[1:] for words in options.extra_valid)
    groups += options.valid_file, options.test_file, options.source_text, options.target_text
    for pattern in chain(*groups):
        yield from (find_archive(path) or path for path in map(Path, find_files(pattern, "The data file")))
    if options.dataset:
        yield from Path(options.dataset).expanduser().rglob("*")


def _describe_keys(keys: list[str]) -> str:
    return " and the ".join(_DESCRIPTIONS[key] for key in keys)


def _describe_reader_change(changed: list[str]) -> str:
    return f"This release reads the {_describe_keys(changed)} differently from release 0.3.0, which started the run."


def _create_mismatch_error(changed: list[str], run_directory: Path, checkpoint: Path | None) -> UserError:
    model_path = checkpoint if checkpoint and (checkpoint / "config.json").exists() else run_directory
    if _is_legacy_run(run_directory):
        advice = (
            ", or this release reads the files differently from release 0.3.0, which started the run. "
            "If they were edited or moved, restore them or name them with their flags. Otherwise resume with the "
            "run's original --cache_dir, with the --encoding that it used, or with release 0.3.0,"
        )
    else:
        advice = ". Restore the files, and any teacher with its cache, or name the old files with their flags,"
    message = (
        f"The {_describe_keys(changed)} changed since this run was saved{advice} "
        f"or start a new run with --model {model_path}."
    )
    if "test" in changed:
        message += f" To score a new test set, give: evaluate --model {run_directory} --test_file FILE"
    return UserError(message)
