"""Beam search over a batch, with the results of transformers' `generate`. Greedy search is the case of one beam.

A sentence leaves the batch when it is finished, so one long output does not keep the others decoding.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dragoman.training_func.inference.engines.base import GenerationConstraints, GenerationRequest, Hypothesis
from dragoman.training_func.inference.options import GenerationOptions

# (parents, tokens, k) -> the k best log-probabilities and token ids of each new row, both [rows, k]. New row i
# continues row parents[i] of the previous call with tokens[i]. In the first call, parents are sentence indices.
DecodeStep = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def run_beam_search(
    decode_step: DecodeStep,
    requests: Sequence[GenerationRequest],
    constraints: GenerationConstraints,
    options: GenerationOptions,
) -> list[list[Hypothesis]]:
    """The target prefixes of `requests` must have one length."""
    sentence_count, forced_ids = len(requests), np.array([request.target_prefix for request in requests])
    beam_size, max_length = options.num_beams, constraints.get_output_limit(options)
    # At most `beam_size` of these end a sentence, which leaves enough to continue.
    candidate_count = 2 * beam_size if beam_size > 1 else 1
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in range(sentence_count)]
    finished_counts = np.zeros(sentence_count, dtype=np.int64)
    active = parents = np.arange(sentence_count)
    prefixes, scores = np.full((sentence_count, 1), constraints.start, dtype=np.int32), np.zeros(sentence_count)
    for length in range(1, max_length + 1):
        log_probabilities, tokens = decode_step(parents, prefixes[:, -1], candidate_count)
        if length <= forced_ids.shape[1]:
            log_probabilities, tokens = np.zeros((len(active), 1)), forced_ids[active, length - 1, None]
        # From here the arrays are [active sentences, candidates], the best first.
        totals = (scores[:, None] + log_probabilities).reshape(len(active), -1)
        best = np.argsort(-totals, axis=1, kind="stable")[:, :candidate_count]
        best += np.arange(len(active))[:, None] * totals.shape[1]
        parents, totals, tokens = best // tokens.shape[1], totals.take(best), tokens.take(best)
        is_final = (tokens == constraints.end) | (length == max_length)

        indices = is_final[:, :beam_size].nonzero()
        outputs = np.column_stack([prefixes[parents[indices], 1:], tokens[indices]]).tolist()
        normalized = (totals[indices] / length**options.length_penalty).tolist()
        for sentence, score, ids in zip(active[indices[0]].tolist(), normalized, outputs, strict=True):
            finished[sentence].append((score, ids))
        finished_counts[active] += is_final[:, :beam_size].sum(1)

        (unfinished,) = ((finished_counts[active] < beam_size) & ~is_final.all(1)).nonzero()
        if not len(unfinished):
            break
        width = min(beam_size, (~is_final[unfinished]).sum(1).min())
        kept = unfinished[:, None], np.argsort(is_final[unfinished], axis=1, kind="stable")[:, :width]
        active, parents, scores = active[unfinished], parents[kept].ravel(), totals[kept].ravel()
        prefixes = np.column_stack([prefixes[parents], tokens[kept].ravel().astype(np.int32)])
    ranked = (sorted(outputs, key=lambda output: -output[0])[: options.n_best] for outputs in finished)
    return [
        [constraints.build_hypothesis(request, ids, score if options.needs_scores else None) for score, ids in best]
        for request, best in zip(requests, ranked, strict=True)
    ]
