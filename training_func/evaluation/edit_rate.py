"""sacrebleu's TER with pruning, which gives the same results faster.

TER tries up to 1,000 shifts per sentence, and sacrebleu runs a beam edit distance in Python for each. The Levenshtein
distance, which rapidfuzz computes in microseconds, is a lower bound of it, so most shifts are pruned by that bound.
"""

from typing import Any

from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import TER, lib_ter
from sacrebleu.tokenizers.tokenizer_ter import TercomTokenizer

from dragoman.training_func.evaluation.tokenization import split_unsegmented_graphemes


class PrunedTER(TER):
    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict[str, Any]) -> list[float]:
        references = ref_kwargs["ref_words"]
        edits = min(_count_edits(hypothesis.split(), reference) for reference in references)
        return [edits, sum(map(len, references)) / len(references)]


class GraphemeTokenizer(TercomTokenizer):
    """Extends Tercom's Asian support to Thai, Khmer and the like, where a whole phrase would count as one word."""

    def __call__(self, sent: str) -> str:  # type: ignore[override]
        return super().__call__(split_unsegmented_graphemes(sent))

    def signature(self) -> str:
        return "tercom+graphemes"


def create_ter(references: list[list[str]], is_unsegmented: bool) -> PrunedTER:
    ter = PrunedTER(normalized=is_unsegmented, asian_support=is_unsegmented)
    if is_unsegmented and any(split_unsegmented_graphemes(line) != line for lines in references for line in lines):
        ter.tokenizer = GraphemeTokenizer(normalized=True, asian_support=True)
        ter.tokenizer_signature = ter.tokenizer.signature()
    return ter


class _PrunedEditDistance:
    """The edit distance for one iteration: called with the unshifted words first, then with each candidate shift."""

    def __init__(self, edit_distance: lib_ter.BeamEditDistance, reference: list[str]) -> None:
        self._edit_distance, self._reference = edit_distance, reference
        self._max_distance: int | None = None

    def __call__(self, words: list[str]) -> tuple[int, str]:
        if (
            self._max_distance is not None
            and (bound := Levenshtein.distance(words, self._reference)) > self._max_distance
        ):
            return bound, ""
        distance, trace = self._edit_distance(words)
        self._max_distance = distance - 1 if self._max_distance is None else min(distance, self._max_distance)
        return distance, trace


def _count_edits(words: list[str], reference: list[str]) -> int:
    if not reference:
        return len(words)
    edit_distance, shift_count, candidate_count = lib_ter.BeamEditDistance(reference), 0, 0
    while True:
        gain, shifted_words, candidate_count = lib_ter._shift(
            words, reference, _PrunedEditDistance(edit_distance, reference), candidate_count
        )
        if gain <= 0 or candidate_count >= lib_ter._MAX_SHIFT_CANDIDATES:
            return shift_count + edit_distance(words)[0]
        words, shift_count = shifted_words, shift_count + 1
