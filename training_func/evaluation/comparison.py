"""Scores each system with each metric, tests it against the first system, and formats the results."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sacrebleu.metrics import CHRF

from dragoman.training_func.evaluation.datasets import EvaluationSet
from dragoman.training_func.evaluation.edit_rate import PrunedTER, create_ter
from dragoman.training_func.evaluation.extra_metrics import ExtraMetric
from dragoman.training_func.evaluation.metrics import (
    MIN_BOOTSTRAP_SENTENCES,
    MIN_INTERVAL_SENTENCES,
    SIGNIFICANCE_LEVEL,
    MetricStatistics,
    compute_length_ratio,
    measure_bleu_and_chrf,
    measure_metric,
    select_primary_metric,
)
from dragoman.training_func.evaluation.titles import METRIC_TITLES, SHORT_REFERENCES_NOTE
from dragoman.training_func.evaluation.tokenization import select_bleu_tokenizer
from dragoman.utils.logging import logger

_COLUMN_TITLES = METRIC_TITLES | {"chrf++": "chrF++", "ter": "TER"}
# TER's time and memory grow with the square of a line's length.
MAX_TER_WORDS = 1000

SystemResult = dict[str, Any]


@dataclass
class System:
    name: str
    translations: list[str]
    truncated_count: int | None = None  # None for a hypothesis file


def compare_systems(
    systems: list[System], evaluation_set: EvaluationSet, bleu_tokenizer: str | None, extra_metrics: list[ExtraMetric]
) -> list[SystemResult]:
    ter = _create_ter_if_feasible(systems, evaluation_set)
    results: list[SystemResult] = []
    baseline_statistics: dict[str, MetricStatistics] = {}
    for system in systems:
        bleu, chrf = measure_bleu_and_chrf(
            system.translations, evaluation_set.references, evaluation_set.languages[1], bleu_tokenizer
        )
        statistics = {
            "bleu": bleu,
            "chrf": chrf,
            "chrf++": measure_metric(CHRF(word_order=2), system.translations, evaluation_set.references),
            **({"ter": measure_metric(ter, system.translations, evaluation_set.references)} if ter else {}),
        }
        results.append(
            {
                "name": system.name,
                **{key: statistics[key].score if key in statistics else None for key in _COLUMN_TITLES},
                "signature": bleu.signature,
                "length_ratio": compute_length_ratio(bleu),
                "primary_metric": select_primary_metric(bleu),
                "cut": system.truncated_count,
                "signatures": {key: item.signature for key, item in statistics.items()},
                "margins": {key: item.margin for key, item in statistics.items()},
                "p_values": {key: statistics[key].compute_p_value(item) for key, item in baseline_statistics.items()},
                "metrics": {
                    metric.name: metric.compute(system.translations, evaluation_set) for metric in extra_metrics
                },
            }
        )
        baseline_statistics = baseline_statistics or statistics
    return results


def _create_ter_if_feasible(systems: list[System], evaluation_set: EvaluationSet) -> PrunedTER | None:
    # Without this, a line of Chinese would be a single word.
    ter = create_ter(
        evaluation_set.references,
        select_bleu_tokenizer(evaluation_set.references, evaluation_set.languages[1]) in ("zh", "char"),
    )
    for lines in (*evaluation_set.references, *(system.translations for system in systems)):
        for line_number, line in enumerate(lines, 1):
            if len(line) > MAX_TER_WORDS and len(ter.tokenizer(line).split()) > MAX_TER_WORDS:
                logger.warning(f"TER is left out: sentence {line_number:,} has over {MAX_TER_WORDS:,} words.")
                return None
    return ter


def format_results_table(results: list[SystemResult], sentence_count: int) -> str:
    # Signatures differ only in the suffix of the systems whose text was normalized.
    signatures = max((result["signatures"] for result in results), key=lambda item: len(item["bleu"]))
    rows = [["System", *(_COLUMN_TITLES[key] for key in signatures), "Length"]]
    for result in results:
        scores = (_format_score(result[key], result["margins"][key]) for key in signatures)
        rows.append([result["name"], *scores, f"{result['length_ratio']:.3f}"])
        if result["p_values"]:
            p_value_cells = (
                f"p = {p_value:.3f}{'*' if p_value < SIGNIFICANCE_LEVEL else ''}"
                for p_value in result["p_values"].values()
            )
            rows.append(["", *p_value_cells, ""])
    if sentence_count < MIN_INTERVAL_SENTENCES:
        notes = [f"Sentences: {sentence_count}. A confidence interval needs at least {MIN_INTERVAL_SENTENCES}."]
    else:
        notes = [f"{sentence_count:,} sentences. ± gives the 95% confidence interval."]
    if len(results) > 1:
        test_name = "paired bootstrap" + (" and permutation test" if sentence_count < MIN_BOOTSTRAP_SENTENCES else "")
        is_marked = any(p_value < SIGNIFICANCE_LEVEL for result in results for p_value in result["p_values"].values())
        legend = f"* marks p < {SIGNIFICANCE_LEVEL}" if is_marked else "no difference is significant"
        notes.append(f"p: {test_name} against the first system; {legend}.")
    if results[0]["primary_metric"] == "chrf":
        notes.append(SHORT_REFERENCES_NOTE)
    notes += _align_columns([[_COLUMN_TITLES[key], signature] for key, signature in signatures.items()])
    tables = [
        _align_columns(rows),
        *(_format_extra_table(name, results, sentence_count) for name in results[0]["metrics"]),
        notes,
    ]
    return "\n\n".join("\n".join(lines) for lines in tables)


def _format_score(value: float, margin: float | None) -> str:
    return f"{value:.2f}" if margin is None else f"{value:.2f} ± {margin:.2f}"


def _format_extra_table(name: str, results: list[SystemResult], sentence_count: int) -> list[str]:
    def format_value(value: Any) -> str:
        if (
            isinstance(value, list)
            and len(value) == sentence_count
            and all(isinstance(item, int | float) for item in value)
        ):
            return f"{fmean(value):.6g} (mean)"
        return f"{value:.6g}" if isinstance(value, int | float) else "see --json"

    keys = list(results[0]["metrics"][name])
    rows = ([result["name"], *(format_value(result["metrics"][name].get(key)) for key in keys)] for result in results)
    return _align_columns([[name, *keys], *rows])


def _align_columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
