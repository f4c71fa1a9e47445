"""Scores a model on held-out text. Each rank processes a shard, and all ranks get the complete result."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from itertools import islice
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from dragoman.pre_processor.batching import UpdateLoader
from dragoman.pre_processor.corpus.held_out import TextPairs
from dragoman.pre_processor.pre_processor import TokenizedData
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.evaluation.metrics import Score, compute_scores
from dragoman.training_func.inference import GenerationOptions, Translation, create_translator
from dragoman.training_func.models.devices import all_gather_object
from dragoman.training_func.models.loss import Loss
from dragoman.training_func.models.packed.buffers import release_buffers
from dragoman.training_func.models.weights import hash_weights
from dragoman.utils.cache.disk_cache import DiskCache
from dragoman.utils.cache.keys import hash_json, hash_source_code
from dragoman.utils.config.schema import FINAL_BEAMS, EvaluationOptions
from dragoman.utils.host import release_freed_memory, use_huge_pages

_CPU_LOSS_BATCH_TOKENS, _GPU_LOSS_BATCH_TOKENS = 2048, 16384
# Beams share the encoder and fill the batches, so four take about three times as long as one.
_BEAM_COST_EXPONENT = 0.8
_SCORE_CACHE_SIZE = 16


@dataclass(frozen=True)
class DecodedSet:
    translations: list[Translation]
    seconds: float

    @property
    def texts(self) -> list[str]:
        return [translation.text for translation in self.translations]

    @property
    def truncated_count(self) -> int:
        return sum(translation.is_truncated for translation in self.translations)


@dataclass(frozen=True)
class ValidationResult:
    decoded: DecodedSet
    score: Score
    loss: float
    extra_scores: dict[str, Score]

    def get_metric_value(self, metric: str | None) -> float:
        """The value of `--best_metric`, signed so that higher is better."""
        values = {"bleu": self.score.bleu, "chrf": self.score.chrf, "loss": -self.loss}
        return values[metric or self.score.primary_metric]


class Validator:
    def __init__(
        self,
        options: EvaluationOptions,
        data: TokenizedData,
        accelerator: Accelerator,
        create_loss: Callable[[Any], Loss],
    ) -> None:
        self._options, self._pair_tokenizer, self._accelerator = options, data.pair_tokenizer, accelerator
        self._create_loss = create_loss
        # The precision of `translate`, unless training is in fp32, so that the reported quality is the delivered one.
        self._precision = "fp32" if accelerator.mixed_precision == "no" else "auto"
        self.validation_options = GenerationOptions.from_config(options, 1)
        self.final_options = GenerationOptions.from_config(options, FINAL_BEAMS)
        full_sets = {"valid": data.valid, **data.extra_valid}
        self.sets = {name: pairs.sample_evenly(options.valid_samples) for name, pairs in full_sets.items()}
        self.valid_pairs = self.sets["valid"]
        self.matches_final_scoring = self.validation_options == self.final_options and self.valid_pairs is data.valid
        self._encoded = _EncodedPairs(
            data.pair_tokenizer.encode_sources(self.valid_pairs.sources),
            data.pair_tokenizer.encode_targets(self.valid_pairs.references),
            options.max_input_length,
            options.max_target_length,
        )
        self.token_count = int(self._encoded.source_lengths.sum() + self._encoded.target_lengths.sum())
        # Ratios of decoding time, from which --max_minutes reserves time for the final scores.
        final_size, beam_count = _count_characters(data.scored_sets.values()), self.validation_options.num_beams
        beam_cost = (self.final_options.num_beams / beam_count) ** _BEAM_COST_EXPONENT
        self.validation_to_greedy_ratio = beam_count**_BEAM_COST_EXPONENT
        self.final_to_baseline_ratio = final_size / _count_characters([data.valid])
        self.final_to_validation_ratio = final_size / _count_characters(self.sets.values()) * beam_cost
        # The summary scores the translations of the baseline and of the best validation again.
        self._score_texts_cached = lru_cache(_SCORE_CACHE_SIZE)(self._score_texts)
        self._primary_metric: str | None = None

    def compute_score(self, decoded: DecodedSet, pairs: TextPairs) -> Score:
        return self._score_texts_cached(tuple(decoded.texts), tuple(pairs.references))

    def summarize_score(self, decoded: DecodedSet, pairs: TextPairs) -> dict[str, Any]:
        return self.compute_score(decoded, pairs).to_dict() | {"cut": decoded.truncated_count}

    def build_result(self, decoded_sets: Mapping[str, DecodedSet], loss: float) -> ValidationResult:
        scores = {name: self.compute_score(decoded_sets[name], pairs) for name, pairs in self.sets.items()}
        self._primary_metric = scores["valid"].primary_metric
        return ValidationResult(decoded_sets["valid"], scores.pop("valid"), loss, scores)

    def get_best_metric(self) -> str | None:
        """Return the metric that selects the best model, or None under `--no-validate`."""
        if not self._options.validate:
            return None
        references = self.valid_pairs.references  # The default metric depends on these alone.
        metric = self._options.best_metric or self._primary_metric
        return metric or self._score_texts(references, references).primary_metric

    def translate_sets(
        self, model: Any, sets: Mapping[str, TextPairs], options: GenerationOptions, description: str
    ) -> dict[str, DecodedSet]:
        """The sets are translated in one call, so each result has the total `seconds`."""
        sources = [source for pairs in sets.values() for source in pairs.sources]
        decoded = self._translate_sources(model, self._pair_tokenizer, sources, options, description)
        iterator = iter(decoded.translations)
        return {name: DecodedSet(list(islice(iterator, len(pairs))), decoded.seconds) for name, pairs in sets.items()}

    def translate_baseline(
        self, model: Any, pair_tokenizer: PairTokenizer, sources: Sequence[str], options: GenerationOptions
    ) -> DecodedSet:
        """Translate with the initial model. Runs that start from the same weights share a cache entry."""
        if not self._options.is_pretrained:
            # Random weights never generate EOS, and tokens beyond the longest reference cannot raise the score.
            options = replace(options, max_length=min(options.max_length, int(self._encoded.target_lengths.max())))
        cache = DiskCache(self._options.cache_directory, "baselines")
        key = _compute_baseline_key(model, pair_tokenizer, sources, options, self._precision)
        entry = cache.read_json(key) if self._accelerator.is_main_process else None
        if entry := all_gather_object(entry)[0]:
            return DecodedSet([Translation(*values) for values in entry["translations"]], entry["seconds"])
        decoded = self._translate_sources(model, pair_tokenizer, sources, options, "Scoring the starting model")
        if self._accelerator.is_main_process:
            translations = [(translation.text, translation.is_truncated) for translation in decoded.translations]
            cache.write_json(key, {"translations": translations, "seconds": decoded.seconds})
        return decoded

    @torch.no_grad()
    def compute_loss(self, model: Any, microbatch_tokens: int) -> float:
        """Cross-entropy per target token, without label smoothing."""
        accelerator = self._accelerator
        pairs = self._encoded.truncate_sides(self._pair_tokenizer.family.get_max_tokens_per_side(model.config))
        loss = self._create_loss(model).eval()
        total = torch.zeros((), device=accelerator.device)
        # All ranks must build the same batches, although one may have lowered its `microbatch_tokens`.
        max_tokens = _CPU_LOSS_BATCH_TOKENS if accelerator.device.type == "cpu" else _GPU_LOSS_BATCH_TOKENS
        batch_tokens = min(*all_gather_object(microbatch_tokens), max_tokens)
        updates = list(UpdateLoader(pairs, None, batch_tokens).iter_updates(0))
        with accelerator.autocast():
            for update in updates[accelerator.process_index :: accelerator.num_processes]:
                total += loss(loss.build_device_batch(*pairs.take(update.batches[0]), accelerator.device), 1.0)[1]
        return accelerator.reduce(total, "sum").item() / int(pairs.target_lengths.sum())

    def _score_texts(self, hypotheses: Sequence[str], references: Sequence[str]) -> Score:
        target_lang, bleu_tokenizer = self._pair_tokenizer.target_lang, self._options.bleu_tokenizer
        return compute_scores(list(hypotheses), [list(references)], target_lang, bleu_tokenizer)

    def _translate_sources(
        self,
        model: Any,
        pair_tokenizer: PairTokenizer,
        sources: Sequence[str],
        options: GenerationOptions,
        description: str,
    ) -> DecodedSet:
        rank, rank_count = self._accelerator.process_index, self._accelerator.num_processes
        start_time = time.monotonic()
        release_buffers()
        release_freed_memory()
        engine_arguments = torch.get_num_threads(), self._options.cache_directory, self._precision
        with create_translator(model, pair_tokenizer, *engine_arguments) as translator:
            shards = all_gather_object(translator.translate(sources[rank::rank_count], options, description))
        if model.device.type == "cpu":
            use_huge_pages()  # again, since `release_freed_memory` shrank the heap
        translations = [shards[index % rank_count][index // rank_count] for index in range(len(sources))]
        return DecodedSet(translations, time.monotonic() - start_time)


class _EncodedPairs:
    """Token ids for the loss, truncated to the training lengths. BLEU and chrF use the full text."""

    def __init__(
        self,
        sources: Sequence[Any],
        targets: Sequence[Any],
        max_source_length: int | None,
        max_target_length: int | None,
    ) -> None:
        self._sources = [np.array(ids[:max_source_length]) for ids in sources]
        self._targets = [np.array(ids[:max_target_length]) for ids in targets]
        self.source_lengths = np.array([len(ids) for ids in self._sources])
        self.target_lengths = np.array([len(ids) for ids in self._targets])

    def truncate_sides(self, max_length: int | None) -> "_EncodedPairs":
        return _EncodedPairs(self._sources, self._targets, max_length, max_length)

    def take(self, indices: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [self._sources[index] for index in indices], [self._targets[index] for index in indices]


def _count_characters(sets: Iterable[TextPairs]) -> int:
    return sum(len(source) + 1 for pairs in sets for source in pairs.sources)


def _compute_baseline_key(
    model: Any, pair_tokenizer: PairTokenizer, sources: Sequence[str], options: GenerationOptions, precision: str
) -> str:
    inputs = [
        sources,
        asdict(options),
        asdict(pair_tokenizer.settings),
        pair_tokenizer.compute_fingerprint(),
        model.config.to_json_string(),
    ]
    inputs += [model.device.type, model.device.type == "cpu" or precision]
    inputs += [hash_source_code("training_func/inference/**/*.py"), version("ctranslate2")]
    return hash_json([*inputs, hash_weights(model)])
