"""Analyses one evaluation set: significance, scores by source length, and the largest changes per sentence."""

from dataclasses import dataclass

import numpy as np

from dragoman.training_func.evaluation.metrics import (
    SIGNIFICANCE_LEVEL,
    MetricStatistics,
    measure_bleu_and_chrf,
    select_primary_metric,
)
from dragoman.training_func.evaluation.titles import METRIC_TITLES
from dragoman.training_func.reporting.html.anomalies import find_anomalies
from dragoman.training_func.reporting.outputs import TranslationOutputs

MAX_EXAMPLES = 5
_LENGTH_BUCKET_COUNT = 4


@dataclass
class SystemStatistics:
    bleu: MetricStatistics
    chrf: MetricStatistics

    def select_rows(self, rows: list[int]) -> "SystemStatistics":
        return SystemStatistics(self.bleu.select_rows(rows), self.chrf.select_rows(rows))


@dataclass
class LengthBucket:
    min_length: int
    max_length: int
    size: int
    before: SystemStatistics | None
    after: SystemStatistics


class Analysis:
    def __init__(self, name: str, outputs: TranslationOutputs, target_lang: str, bleu_tokenizer: str | None) -> None:
        def measure_system(translations: list[str]) -> SystemStatistics:
            return SystemStatistics(
                *measure_bleu_and_chrf(translations, [outputs.references], target_lang, bleu_tokenizer)
            )

        self.name, self.outputs = name, outputs
        self.after = measure_system(outputs.translations)
        self.before = None if outputs.baseline is None else measure_system(outputs.baseline)
        self.primary_metric = select_primary_metric(self.after.bleu)
        self.anomalies = find_anomalies(outputs)

    def format_verdict(self) -> str:
        title, after = METRIC_TITLES[self.primary_metric], getattr(self.after, self.primary_metric)
        if self.before is None:
            return f"The model scores {after.score:.1f} {title} on the {self.name} set."
        before = getattr(self.before, self.primary_metric)
        change = f"from {before.score:.1f} to {after.score:.1f}"
        if after.score <= before.score:
            return f"Training did not beat the starting model: {title} went {change}."
        p_value = after.compute_p_value(before)
        interpretation = "more than chance explains" if p_value < SIGNIFICANCE_LEVEL else "which may be chance"
        return f"Training raised {title} {change}, {interpretation} (p = {p_value:.3f})."

    def bucket_by_length(self) -> list[LengthBucket]:
        """Quartiles of the source length in characters, since not every script delimits words."""
        lengths = np.array([len(source) for source in self.outputs.sources])
        boundaries = np.quantile(lengths, np.arange(1, _LENGTH_BUCKET_COUNT) / _LENGTH_BUCKET_COUNT)
        bucket_indices = np.searchsorted(boundaries, lengths)
        buckets = []
        for bucket_index in np.unique(bucket_indices):
            rows = np.flatnonzero(bucket_indices == bucket_index).tolist()
            before = self.before.select_rows(rows) if self.before else None
            buckets.append(
                LengthBucket(
                    int(lengths[rows].min()), int(lengths[rows].max()), len(rows), before, self.after.select_rows(rows)
                )
            )
        return buckets

    def find_largest_changes(self) -> dict[str, list[tuple[int, float]]]:
        """The (row, chrF gain) of the largest changes. BLEU is too coarse for single sentences."""
        if self.before is None:
            return {}
        gains = self.after.chrf.compute_sentence_scores() - self.before.chrf.compute_sentence_scores()
        ranked = [(int(row), float(gains[row])) for row in np.argsort(gains, kind="stable")]
        return {
            "Improved most": [change for change in ranked[::-1][:MAX_EXAMPLES] if change[1] > 0],
            "Worsened most": [change for change in ranked[:MAX_EXAMPLES] if change[1] < 0],
        }
