"""BLEU and chrF from sacrebleu, against raw references in NFC, with bootstrap intervals and significance.

Counting n-grams is the slow part, so it is done once for each sentence. The score of any subset or resample of the
corpus is then computed from a sum of rows.
"""

import itertools
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import estimate_ci

from dragoman.training_func.evaluation.tokenization import select_bleu_tokenizer
from dragoman.utils.errors import UserError

RESAMPLE_COUNT = 1000
# sacrebleu's own seed, so that intervals and p-values equal those of `sacrebleu --paired-bs`.
RESAMPLING_SEED = 12345
SIGNIFICANCE_LEVEL = 0.05
# The bootstrap underestimates the variance of a small sample: one sentence has none.
MIN_INTERVAL_SENTENCES = 10
MIN_BOOTSTRAP_SENTENCES = 50
_MAX_EXACT_PERMUTATION_SENTENCES = 12
BLEU_NGRAM_ORDER = 4
# sacrebleu holds the n-grams of all references given to it at once, some 50 kB a sentence.
_BATCH_SIZE = 500

References = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Score:
    bleu: float
    chrf: float
    signature: str
    length_ratio: float
    primary_metric: str = "bleu"  # see `select_primary_metric`

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, eq=False)
class MetricStatistics:
    """One metric's counts for one system, a row for each sentence."""

    metric: Metric
    counts: np.ndarray
    is_normalized: bool = False  # whether NFC changed any text, so that sacrebleu alone would give another score

    @property
    def score(self) -> float:
        return self._compute_score(self.counts.sum(axis=0))

    @property
    def signature(self) -> str:
        return str(self.metric.get_signature()) + ("|unicode:NFC" if self.is_normalized else "")

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% confidence interval, or None below `MIN_INTERVAL_SENTENCES`."""
        return float(estimate_ci(self._resampled_scores)[1]) if len(self.counts) >= MIN_INTERVAL_SENTENCES else None

    def select_rows(self, rows: Sequence[int]) -> "MetricStatistics":
        return replace(self, counts=self.counts[list(rows)])

    def compute_sentence_scores(self) -> np.ndarray:
        return np.array([self._compute_score(row) for row in self.counts])

    def compute_p_value(self, other: "MetricStatistics") -> float:
        """The p-value of the score difference, under the null hypothesis that the systems are equally good."""
        p_value = self._run_paired_bootstrap(other)
        row_differences = (other.counts - self.counts)[(other.counts != self.counts).any(axis=1)]
        if len(row_differences) < MIN_BOOTSTRAP_SENTENCES:
            return max(p_value, self._run_permutation_test(other, row_differences))
        return p_value

    def _run_permutation_test(self, other: "MetricStatistics", row_differences: np.ndarray) -> float:
        """Swap sentences between the two systems. Unlike the bootstrap, this is valid at any sample size."""
        row_count = len(row_differences)
        if row_count <= _MAX_EXACT_PERMUTATION_SENTENCES:
            swaps = np.array(list(itertools.product((0, 1), repeat=row_count)))
        else:
            swaps = np.random.default_rng(RESAMPLING_SEED).integers(2, size=(RESAMPLE_COUNT + 1, row_count))
            swaps[0] = 0  # The observed assignment counts as one sample.
        totals, other_totals = self.counts.sum(axis=0), other.counts.sum(axis=0)
        differences = [
            abs(self._compute_score(totals + shift) - self._compute_score(other_totals - shift))
            for shift in swaps @ row_differences
        ]
        return float(np.mean(np.array(differences) >= differences[0]))

    def _run_paired_bootstrap(self, other: "MetricStatistics") -> float:
        differences = np.abs(self._resampled_scores - other._resampled_scores)
        # Ties count. sacrebleu leaves them out, and so finds a system significantly different from itself.
        extreme_count = np.sum(differences - differences.mean() >= abs(self.score - other.score))
        return (int(extreme_count) + 1) / (RESAMPLE_COUNT + 1)

    @cached_property
    def _resampled_scores(self) -> np.ndarray:
        generator, size = np.random.default_rng(RESAMPLING_SEED), len(self.counts)
        draws = (np.bincount(generator.integers(size, size=size), minlength=size) for _ in range(RESAMPLE_COUNT))
        return np.array([self._compute_score(draw_counts @ self.counts) for draw_counts in draws])

    def _compute_score(self, totals: np.ndarray) -> float:
        # Rounding removes the error of exp(log(100)), which would put a perfect BLEU above 100.
        return round(float(self.metric._compute_score_from_stats(totals.tolist()).score), 10)


def compute_scores(
    hypotheses: Sequence[str], references: References, target_lang: str, bleu_tokenizer: str | None = None
) -> Score:
    """The corpus scores. `references` holds one list for each reference set, each as long as `hypotheses`."""
    bleu, chrf = measure_bleu_and_chrf(hypotheses, references, target_lang, bleu_tokenizer)
    return Score(bleu.score, chrf.score, bleu.signature, compute_length_ratio(bleu), select_primary_metric(bleu))


def measure_bleu_and_chrf(
    hypotheses: Sequence[str], references: References, target_lang: str, bleu_tokenizer: str | None = None
) -> tuple[MetricStatistics, MetricStatistics]:
    tokenizer = bleu_tokenizer or select_bleu_tokenizer(references, target_lang)
    return _compute_cached_statistics(tuple(hypotheses), tuple(map(tuple, references)), tokenizer)


# The report reuses the statistics of translations that the run has already scored.
@lru_cache(maxsize=16)
def _compute_cached_statistics(
    hypotheses: Sequence[str], references: References, tokenizer: str
) -> tuple[MetricStatistics, MetricStatistics]:
    bleu = measure_metric(create_bleu_metric(tokenizer), hypotheses, references)
    return bleu, measure_metric(CHRF(), hypotheses, references)


def create_bleu_metric(tokenizer: str) -> BLEU:
    try:
        return BLEU(tokenize=tokenizer, force=True)
    except (RuntimeError, ImportError, OSError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"--bleu_tokenizer {tokenizer} could not be loaded. Use another, or: {reason}") from error


def measure_metric(metric: Metric, hypotheses: Sequence[str], references: References) -> MetricStatistics:
    if not hypotheses or not references:
        raise UserError("There is nothing to score. Give at least one translation and its reference.")
    for reference_set in references:
        if len(reference_set) != len(hypotheses):
            raise UserError(
                f"There are {len(hypotheses):,} translations for {len(reference_set):,} references. "
                "Give one translation for each reference."
            )
    texts = [list(lines) for lines in (hypotheses, *references)]
    normalized_texts = [normalize_lines(lines) for lines in texts]
    hypotheses, *references = normalized_texts
    rows = []
    for start in range(0, len(hypotheses), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        rows += metric._extract_corpus_statistics(hypotheses[batch], [lines[batch] for lines in references])
    return MetricStatistics(metric, np.array(rows, dtype=np.float64), is_normalized=normalized_texts != texts)


def normalize_lines(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def select_primary_metric(bleu: MetricStatistics) -> str:
    """Return the metric that ranks systems on these references: "chrf" if most of them have no 4-gram, else "bleu".

    On such references BLEU depends on the few long ones, or is 0 unless an overlong output supplies a 4-gram.
    """
    reference_lengths = bleu.counts[:, 1]
    long_count = np.count_nonzero(reference_lengths >= BLEU_NGRAM_ORDER)
    return "chrf" if 2 * long_count < np.count_nonzero(reference_lengths) else "bleu"


def compute_length_ratio(bleu: MetricStatistics) -> float:
    hypothesis_length, reference_length = bleu.counts[:, :2].sum(axis=0)
    return float(hypothesis_length / reference_length) if reference_length else 0.0
