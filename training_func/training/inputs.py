"""The inputs of a run: the model's files, its tokenizer, and the corpora. Importing this does not import torch."""

__lazy_modules__ = ["dragoman.training_func.training.distillation"]

from dataclasses import replace
from pathlib import Path

from dragoman.pre_processor.corpus.sources import DataSources, open_training_sources
from dragoman.pre_processor.model_files import ModelFiles, find_model
from dragoman.pre_processor.model_settings import REQUIRED_KEYS, read_model_settings
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer, report_language_tokens
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.pre_processor.tokenization.training import create_model_files
from dragoman.training_func.training.distillation import add_synthetic_pairs
from dragoman.utils.config.schema import Config, PreprocessingOptions


def find_model_and_data(config: Config, checkpoint: Path | None, start_time: float) -> tuple[ModelFiles, DataSources]:
    model_files = None
    if _has_full_model(config, checkpoint):
        model_files = find_model(str(checkpoint))
    elif not config.arch:
        model_files = find_model(config.model_name, config.revision)
    corpora = open_training_sources(config, model_files.default_languages if model_files else None)
    return add_generated_inputs(config, model_files, corpora, start_time)


def add_generated_inputs(
    config: Config, model_files: ModelFiles | None, corpora: DataSources, start_time: float
) -> tuple[ModelFiles, DataSources]:
    """Add the teachers' pairs to the data. Under `--arch`, create the model files from all of it."""
    if config.teacher or config.reverse_teacher:
        corpora = add_synthetic_pairs(config, corpora, start_time)
    model_files = model_files or create_model_files(config, corpora)
    return replace(model_files, is_for_training=True, is_pretrained=config.is_pretrained), corpora


def load_initial_tokenizer(
    options: PreprocessingOptions, checkpoint: Path | None, model_files: ModelFiles, corpora: DataSources
) -> PairTokenizer:
    """Load the tokenizer that matches the weights in `model_files`."""
    resumed_settings = read_model_settings(checkpoint, *REQUIRED_KEYS) if checkpoint else None
    if _has_full_model(options, checkpoint):
        return report_language_tokens(PairTokenizer.load_saved(model_files.directory))
    languages = corpora.source_lang, corpora.target_lang
    return load_pair_tokenizer(
        model_files, *languages, options.prefix, options.add_language, options.prompt, resumed_settings
    )


def _has_full_model(options: PreprocessingOptions, checkpoint: Path | None) -> bool:
    return checkpoint is not None and not options.resumes_from_starting_model
