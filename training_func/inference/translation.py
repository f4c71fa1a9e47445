"""The result of translating a line, and how the results of its parts combine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from dragoman.training_func.inference.options import GenerationOptions


@dataclass(frozen=True)
class Translation:
    text: str
    is_truncated: bool = False  # reached the length limit
    score: float | None = None  # mean over the line's sentences of log-probability / length ** length_penalty
    broken_placeholders: tuple[str, ...] = ()
    alternatives: tuple["Translation", ...] = ()  # the rest of the n best
    is_fragmented: bool = False  # the text between protected spans was translated separately
    is_untranslated: bool = False  # the model's output for a sentence or fragment was empty, so `text` omits it

    def replace_text(self, text: str) -> "Translation":
        return self if text == self.text else replace(self, text=text)


Candidates = list[Translation]  # the n best for one text, the best first
Generate = Callable[[list[str]], list[Candidates]]


def copy_text(text: str, options: GenerationOptions) -> Candidates:
    return [Translation(text, score=0.0 if options.needs_scores else None)] * options.n_best


def combine_candidates(
    parts: Sequence[Candidates], join: Callable[[list[str]], str], options: GenerationOptions
) -> Candidates:
    """Return the n best for a text from those of its `parts`. `join` builds the text from one translation of each."""
    if len(parts) == 1 and options.n_best == 1 and (parts[0][0].score is not None) == options.needs_scores:
        return [parts[0][0].replace_text(join([parts[0][0].text]))]  # the common case
    return [
        Translation(
            text=join([part.text for part in combination]),
            is_truncated=any(part.is_truncated for part in combination),
            score=fmean(part.score or 0.0 for part in combination) if options.needs_scores and parts else None,
            broken_placeholders=tuple(item for part in combination for item in part.broken_placeholders),
            is_fragmented=any(part.is_fragmented for part in combination),
            is_untranslated=any(part.is_untranslated for part in combination),
        )
        for combination in _find_best_combinations(parts, options)
    ]


def _find_best_combinations(parts: Sequence[Candidates], options: GenerationOptions) -> list[list[Translation]]:
    """Return the n best combinations of one candidate per part. Samples are combined by rank, to stay independent."""
    if options.n_best == 1 or options.temperature:
        return [[candidates[min(rank, len(candidates) - 1)] for candidates in parts] for rank in range(options.n_best)]
    # Each step keeps back pointers, since copying the combinations would take quadratic time.
    totals, steps = [0.0], []
    for candidates in parts:
        extended = [
            (total + (candidate.score or 0.0), rank, candidate)
            for rank, total in enumerate(totals)
            for candidate in candidates
        ]
        steps.append(sorted(extended, key=lambda item: -item[0])[: options.n_best])
        totals = [total for total, _, _ in steps[-1]]
    combinations = []
    for rank in range(len(totals)):
        combination = []
        for step in reversed(steps):
            _, rank, candidate = step[rank]
            combination.append(candidate)
        combinations.append(combination[::-1])
    return combinations
