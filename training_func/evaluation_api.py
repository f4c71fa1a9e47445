"""Scores models, runs and files of translations on one set. Scoring only files never imports torch."""

__lazy_modules__ = [
    "dragoman.training_func.evaluation.model_systems",
    "dragoman.training_func.reporting.evaluation_run",
]

from collections.abc import Callable
from typing import Any

from dragoman.pre_processor.corpus.selection_rules import count_training_overlap
from dragoman.pre_processor.model_files import find_model
from dragoman.training_func.api_call import open_api_call
from dragoman.training_func.evaluation.comparison import System, compare_systems
from dragoman.training_func.evaluation.datasets import EvaluationSet, find_evaluation_sets
from dragoman.training_func.evaluation.extra_metrics import ExtraMetric
from dragoman.training_func.evaluation.model_systems import translate_set
from dragoman.training_func.reporting.evaluation_run import EvaluationRun
from dragoman.utils.config.schema import Config
from dragoman.utils.logging import logger


def evaluate_model(**options: Any) -> dict[str, Any]:
    """Score models or translations, and return what `evaluate --json` prints.

    The keywords are the flags of `evaluate`. Those that take files also take pairs, a `Dataset` or lists of strings.
    Raises `UserError` for invalid input.
    """
    with open_api_call(options, "evaluate") as (config, format_name):
        return evaluate_systems(config, format_name)


def evaluate_systems(config: Config, format_name: Callable[[str], str] = str) -> dict[str, Any]:
    model_names = config.model or (() if config.hypotheses else (config.model_name,))
    models = [find_model(name, config.revision) for name in model_names]
    evaluation_sets = find_evaluation_sets(config, models)
    # All input is validated before translation, which is the slow part.
    file_systems = [
        System(format_name(name), lines)
        for path in config.hypotheses
        for name, lines in evaluation_sets[-1].read_aligned(path, config.encoding, "hypothesis").items()
    ]
    tokenizers = [evaluation_set.resolve_tokenizer(config, models) for evaluation_set in evaluation_sets]
    extra_metrics = [ExtraMetric(name) for name in config.metrics]
    evaluation_run = None if config.train else EvaluationRun(config)

    for evaluation_set, tokenizer in zip(evaluation_sets, tokenizers, strict=True):
        origin = format_name(evaluation_set.origin)
        logger.info(f"Scoring {len(evaluation_set):,} sentences of {origin}.")
        systems = [translate_set(config, model, evaluation_set) for model in models] + file_systems
        results = compare_systems(systems, evaluation_set, tokenizer, extra_metrics)
        for index, result in enumerate(results):
            is_trained = index < len(models) and config.is_pretrained
            result["training_overlap"] = (
                _report_overlap(models[index].name, evaluation_set, origin) if is_trained else None
            )
        if evaluation_run:
            evaluation_run.add_results(evaluation_set, systems, results)
    if evaluation_run:
        evaluation_run.write_summary()
    return {"set": evaluation_set.name, "sentences": len(evaluation_set), "systems": results}


def _report_overlap(model_name: str, evaluation_set: EvaluationSet, origin: str) -> int | None:
    count = count_training_overlap(model_name, evaluation_set.sources or [], evaluation_set.languages)
    if count:
        logger.warning(
            f"{model_name} was trained on {count:,} of the {len(evaluation_set):,} sources of {origin}, "
            "near-duplicates included, so its scores are too high. Give --test_file with pairs that it has not seen."
        )
    return count
