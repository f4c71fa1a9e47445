import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import TER

from dragoman.training_func.evaluation.edit_rate import PrunedTER

sentences = st.lists(st.sampled_from(["a", "b", "c", "dd", "ee", "F"]), max_size=16).map(" ".join)


@given(sentences, st.lists(sentences, min_size=1, max_size=2))
def test_pruned_ter_equals_sacrebleu(hypothesis, references):
    actual, expected = (metric.sentence_score(hypothesis, references) for metric in (PrunedTER(), TER()))
    assert (actual.num_edits, actual.ref_length) == (expected.num_edits, expected.ref_length)


@pytest.mark.parametrize("vocabulary", [5, 1000])
def test_pruned_ter_equals_sacrebleu_at_candidate_limit(vocabulary):
    generator = random.Random(0)
    words = [str(generator.randrange(vocabulary)) for _ in range(70)]
    hypothesis, reference = " ".join(words[30:] + words[:20]), " ".join(words)
    actual, expected = (metric.sentence_score(hypothesis, [reference]) for metric in (PrunedTER(), TER()))
    assert actual.num_edits == expected.num_edits
