"""Translates an evaluation set with a model, using the decoding options of the model's run."""

__lazy_modules__ = ["torch", "dragoman.training_func.models.loading"]

from dataclasses import replace

import torch

from dragoman.pre_processor.model_files import ModelFiles
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.evaluation.comparison import System
from dragoman.training_func.evaluation.datasets import EvaluationSet
from dragoman.training_func.inference import GenerationOptions, Translator, create_translator, load_saved_translator
from dragoman.training_func.models.loading import load_model
from dragoman.utils.config.schema import FINAL_BEAMS, EvaluationOptions
from dragoman.utils.host import count_usable_cores
from dragoman.utils.logging import logger


def translate_set(options: EvaluationOptions, model: ModelFiles, evaluation_set: EvaluationSet) -> System:
    assert evaluation_set.sources is not None
    generation_options = GenerationOptions.from_model(options, model, FINAL_BEAMS)
    with _open_translator(options, model, evaluation_set.languages) as translator:
        translations = translator.translate(
            evaluation_set.sources, generation_options, f"Translating with {model.name}"
        )
    truncated_count = sum(translation.is_truncated for translation in translations)
    if truncated_count:
        logger.warning(
            f"{model.name}: {truncated_count:,} of {len(evaluation_set):,} outputs were cut at the length limit. "
            "See --max_target_length."
        )
    if empty_count := sum(translation.is_untranslated for translation in translations):
        logger.warning(f"{model.name}: {empty_count:,} of {len(translations):,} outputs are fully or partly empty.")
    return System(model.name, [translation.text for translation in translations], truncated_count)


def _open_translator(options: EvaluationOptions, model_files: ModelFiles, languages: tuple[str, str]) -> Translator:
    if options.is_pretrained:
        return load_saved_translator(options, model_files, *languages)
    model_files = replace(model_files, is_pretrained=False)
    pair_tokenizer = load_pair_tokenizer(model_files, *languages, options.prefix, options.add_language, options.prompt)
    torch.manual_seed(options.seed)
    return create_translator(
        load_model(model_files, pair_tokenizer, pretrained=False),
        pair_tokenizer,
        count_usable_cores(),
        options.cache_directory,
    )
