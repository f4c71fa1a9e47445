"""Resolves the rules that select a run's pairs: from the resumed run, or from the run that `--model` names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from dragoman.pre_processor.corpus.filters import PairStatus, SelectionRules, select_pairs
from dragoman.pre_processor.corpus.near_duplicates import hash_sentences
from dragoman.pre_processor.corpus.run_files import read_validation_pairs
from dragoman.pre_processor.corpus.source_history import (
    HISTORY_FILE,
    INITIAL_HISTORY_FILE,
    UNKNOWN_HISTORY,
    SourceHistory,
)
from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.utils.config.schema import Config, PreprocessingOptions, RunOptions
from dragoman.utils.config.yaml_file import merge_overrides
from dragoman.utils.errors import UserError
from dragoman.utils.logging import logger
from dragoman.utils.run_directory import BEST, CHECKPOINTS, VALID_PAIRS, list_checkpoints, load_run_settings


def resolve_selection_rules(options: PreprocessingOptions, languages: tuple[str, str]) -> SelectionRules:
    run_directory = get_resumed_directory(options)
    if not run_directory or not list_checkpoints(run_directory):
        return SelectionRules(languages, _load_initial_history(options))
    if not (run_directory / HISTORY_FILE).exists():
        return SelectionRules(legacy_seed=options.seed)
    path = run_directory / INITIAL_HISTORY_FILE
    return SelectionRules(languages, SourceHistory.load(path) if path.exists() else SourceHistory())


def get_resumed_directory(options: PreprocessingOptions) -> Path | None:
    """`--resume` is a run option, so options without that group never resume."""
    return Path(options.resume).expanduser() if isinstance(options, RunOptions) and options.resume else None


def count_training_overlap(model_name: str, sources: Sequence[str], languages: tuple[str, str]) -> int | None:
    """How many of `sources` the model's run or an ancestor run trained on.

    None if that is unknown, with a warning for a model that Dragoman trained.
    """
    history = load_model_history(model_name)
    if history.is_overlap_unknown(sources, languages):
        logger.warning(_format_unknown_overlap(model_name))
    return history.count_trained(sources, languages) if len(history.get_hashes("trained", languages)) else None


def get_overlap_warnings(
    model_label: str, history: SourceHistory, sources_by_set: Mapping[str, Sequence[str]], languages: tuple[str, str]
) -> list[str]:
    warnings = [
        f"{model_label} was trained on {count:,} of the {len(sources):,} sources of the {set_name} set, so scores on "
        "that set are too high. Give pairs that it has not seen."
        for set_name, sources in sources_by_set.items()
        if (count := history.count_trained(sources, languages))
    ]
    if any(sources and history.is_overlap_unknown(sources, languages) for sources in sources_by_set.values()):
        warnings.append(_format_unknown_overlap(model_label))
    return warnings


def _format_unknown_overlap(model_label: str) -> str:
    return (
        f"{model_label} has no {HISTORY_FILE}, so the overlap of its training data with the scored pairs is unknown. "
        "Give its run directory, with the training files in place, or score pairs that it has not seen."
    )


def load_model_history(model_name: str, descendants: tuple[Path, ...] = ()) -> SourceHistory:
    """Read the history from the model's own directory, or else from the run directory that contains the model."""
    path = Path(model_name).expanduser().resolve()
    candidates = [path, path.parent] if path.name == BEST else [path]
    candidates += [path.parent.parent] if path.parent.name == CHECKPOINTS else []
    for directory in candidates:
        if (directory / HISTORY_FILE).is_file():
            return SourceHistory.load(directory / HISTORY_FILE)
        if (directory / VALID_PAIRS).is_file() and directory not in descendants:
            return _reconstruct_history(directory, descendants)
    if (path / BEST / HISTORY_FILE).is_file():  # a mirror
        return SourceHistory.load(path / BEST / HISTORY_FILE)
    is_dragoman_model = any((directory / "dragoman.json").is_file() for directory in (path, path / BEST))
    return UNKNOWN_HISTORY if is_dragoman_model else SourceHistory()


def _load_initial_history(options: PreprocessingOptions, descendants: tuple[Path, ...] = ()) -> SourceHistory:
    if options.model and options.is_pretrained:
        return load_model_history(options.model[0], descendants)
    return SourceHistory()


def _reconstruct_history(run_directory: Path, descendants: tuple[Path, ...]) -> SourceHistory:
    """Version 0.3.0 stored no hashes, so its selection is repeated on the files that its config names."""
    config = Config(**merge_overrides(load_run_settings(run_directory), {}))
    try:
        valid_sources, _ = read_validation_pairs(run_directory)
    except UserError:
        return UNKNOWN_HISTORY
    if not (config.source_lang and config.target_lang):
        return SourceHistory()
    languages, valid_hashes = (config.source_lang, config.target_lang), hash_sentences(valid_sources)
    history = _load_initial_history(config, (*descendants, run_directory))
    history = history.add_hashes("validated", languages, valid_hashes)
    trained_hashes = _repeat_legacy_selection(config, valid_sources)
    if trained_hashes is None:
        return history.add_hashes("unverified", languages, valid_hashes)
    return history.add_hashes("trained", languages, trained_hashes)


def _repeat_legacy_selection(config: Config, valid_sources: list[str]) -> np.ndarray | None:
    """The hashes of the trained sources. None if the data is gone, has changed, or would have to be downloaded."""
    if config.dataset and not Path(config.dataset).exists():
        return None
    try:
        sources = open_sources(config, None)
        reserved_sources = [pair.source for pair in chain(*sources.scored)]
        rules = SelectionRules(legacy_seed=config.seed)
        config = replace(config, cache_dir=None)  # the stored directory may belong to another machine
        selection = select_pairs(
            config, sources.train, reserved_sources, not sources.valid, sources.general, rules=rules
        )
    except UserError:
        return None
    held_out = [pair.source for pair in selection.table.iter_pairs(selection.find_rows(PairStatus.HELD_OUT))]
    # --debug validates on the first pairs of the hold-out.
    if not sources.valid and held_out[: len(valid_sources) if config.debug else None] != valid_sources:
        return None
    return hash_sentences(pair.source for pair in selection.table.iter_pairs(selection.find_rows(PairStatus.KEPT)))
