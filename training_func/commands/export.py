"""export: writes a model for serving, reloads it, and compares it with the original on validation sentences."""

__lazy_modules__ = [
    "torch",
    "transformers",
    "dragoman.training_func.inference.engines.conversion",
    "dragoman.training_func.models.loading",
]

import logging
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import ctranslate2
import torch
from transformers import PreTrainedModel

from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.model_files import ModelFiles, find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.evaluation.datasets import EvaluationSet, find_evaluation_sets
from dragoman.training_func.evaluation.metrics import compute_scores
from dragoman.training_func.evaluation.titles import METRIC_TITLES
from dragoman.training_func.inference import GenerationOptions, Translator, resolve_languages
from dragoman.training_func.inference.engines.conversion import can_convert, convert_model
from dragoman.training_func.inference.inheritance import get_inherited_settings
from dragoman.training_func.inference.loading import create_reference_translator, load_converted_translator
from dragoman.training_func.inference.snippets import render_ctranslate2_snippet, render_transformers_snippet
from dragoman.training_func.models.loading import load_model, save_model
from dragoman.utils.config.schema import FINAL_BEAMS, Config
from dragoman.utils.errors import UserError
from dragoman.utils.files import write_directory_atomically
from dragoman.utils.languages import parse_language
from dragoman.utils.logging import logger, print_result
from dragoman.utils.sampling import sample_even_indices

VERIFIED_SENTENCES = 200
_MAX_SILENT_SCORE_LOSS = 1.0
_WEIGHT_TYPES = {"auto": "float32", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}


@dataclass(frozen=True)
class Verification:
    engine: str
    bytes: int  # of the weights
    sentences_per_second: float
    bleu: float
    chrf: float
    signature: str
    primary_metric: str


def execute_command(config: Config) -> None:
    output = _check_output_directory(config)
    if config.precision == "int8" and config.format == "transformers":
        raise UserError(
            "--format transformers cannot hold --precision int8. Give --format ctranslate2, or --precision bf16."
        )
    model_files = find_model(config.model_name, config.revision)
    get_model_family(model_files.model_type).check_precision(config.precision)
    generation_options = GenerationOptions.from_model(config, model_files, FINAL_BEAMS)
    sample = _sample_validation_set(config, model_files)
    assert sample.sources
    settings = get_inherited_settings(Config(), model_files)  # Decoding flags apply to the verification only.
    pair_tokenizer = load_pair_tokenizer(
        model_files, *sample.languages, config.prefix, prompt=config.prompt
    ).replace_decoding(settings)
    config = replace(config, bleu_tokenizer=sample.resolve_tokenizer(config, [model_files]))
    try:
        with write_directory_atomically(output) as directory:
            original, export, identical = _export_and_verify(
                config, model_files, pair_tokenizer, directory, sample, generation_options
            )
            _check_output_directory(config)  # Another process may have written to it during the verification.
    except OSError as error:
        raise UserError(f"Cannot write --output {config.output}: {error}.") from None
    metric = original.primary_metric
    if (score_loss := getattr(original, metric) - getattr(export, metric)) > _MAX_SILENT_SCORE_LOSS:
        logger.warning(
            f"The export scores {score_loss:.1f} {METRIC_TITLES[metric]} below the original on these sentences."
        )
    render_snippet = render_ctranslate2_snippet if config.format == "ctranslate2" else render_transformers_snippet
    snippet = render_snippet(output, pair_tokenizer, sample.sources[0], generation_options)
    report = [
        f"Exported {model_files.name} to {config.output} ({config.format}, {_WEIGHT_TYPES[config.precision]}).",
        f"Verified on {len(sample):,} sentences of {sample.origin}: {identical:,} translations are identical.\n",
        f"{'':10}{'weights, MB':>12}{'sentences/s':>13}{'BLEU':>8}{'chrF':>8}",
        _format_row("original", original),
        _format_row("export", export),
        f"\n{export.signature}, beams: {generation_options.num_beams}\n\nTo use it:\n\n{snippet}",
    ]
    payload = {"output": str(output), "format": config.format, "precision": _WEIGHT_TYPES[config.precision]}
    verifications = {
        "sentences": len(sample),
        "identical": identical,
        "original": asdict(original),
        "export": asdict(export),
    }
    print_result("\n".join(report), {**payload, **verifications, "snippet": snippet}, config.json)


def _check_output_directory(config: Config) -> Path:
    if config.output is None:
        raise UserError("export needs --output, the directory to write.")
    directory = Path(config.output).expanduser().resolve()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UserError(f"--output {config.output} exists and is not an empty directory. Name a new one.")
    return directory


def _sample_validation_set(config: Config, model_files: ModelFiles) -> EvaluationSet:
    """Return evenly spaced sentences of the validation set."""
    if not (config.has_data or model_files.run_directory):
        languages = resolve_languages(config, model_files)
        if set(map(parse_language, languages)) != {"en", "de"}:
            raise UserError(f"export verifies its result on {' to '.join(languages)} pairs. Give --valid_file.")
        config = replace(config, source_lang=languages[0], target_lang=languages[1])
    evaluation_set = find_evaluation_sets(config, [model_files])[-1]
    assert evaluation_set.sources is not None
    indices = sample_even_indices(len(evaluation_set), config.valid_samples or VERIFIED_SENTENCES)
    sources, *references = (
        [texts[index] for index in indices] for texts in (evaluation_set.sources, *evaluation_set.references)
    )
    return replace(evaluation_set, sources=sources, references=references)


def _export_and_verify(
    config: Config,
    model_files: ModelFiles,
    pair_tokenizer: PairTokenizer,
    directory: Path,
    sample: EvaluationSet,
    generation_options: GenerationOptions,
) -> tuple[Verification, Verification, int]:
    """The original runs in transformers, so that a conversion bug cannot affect both sides."""

    def verify_translator(translator: Translator, name: str, weight_bytes: int) -> tuple[Verification, list[str]]:
        assert sample.sources is not None
        with translator:
            start = time.perf_counter()
            texts = [
                it.text
                for it in translator.translate(sample.sources, generation_options, f"Translating with the {name}")
            ]
            speed = len(texts) / (time.perf_counter() - start)
        scored = compute_scores(texts, sample.references, pair_tokenizer.target_lang, config.bleu_tokenizer)
        return Verification(
            translator.engine_name,
            weight_bytes,
            speed,
            scored.bleu,
            scored.chrf,
            scored.signature,
            scored.primary_metric,
        ), texts

    model = load_model(model_files, pair_tokenizer)
    if config.format == "ctranslate2" and not can_convert(model):
        raise UserError(f"CTranslate2 does not serve this {model_files.model_type} model. Give --format transformers.")
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    original, expected = verify_translator(create_reference_translator(model, pair_tokenizer), "original", weight_bytes)
    _write_export(config, model, pair_tokenizer, directory)
    del model
    weight_bytes = sum(path.stat().st_size for path in directory.glob("model*"))
    if config.format == "ctranslate2":
        ctranslate2.set_log_level(logging.ERROR)  # It would say that a CPU computes 16-bit weights in float32.
        export, actual = verify_translator(load_converted_translator(directory), "export", weight_bytes)
    else:
        saved_tokenizer = PairTokenizer.load_saved(directory)
        export, actual = verify_translator(
            create_reference_translator(load_model(find_model(str(directory)), saved_tokenizer), saved_tokenizer),
            "export",
            weight_bytes,
        )
    return original, export, sum(first == second for first, second in zip(expected, actual, strict=True))


def _write_export(config: Config, model: "PreTrainedModel", pair_tokenizer: PairTokenizer, directory: Path) -> None:
    weight_type = _WEIGHT_TYPES[config.precision]
    if config.format == "ctranslate2":
        convert_model(model, pair_tokenizer, directory, weight_type)
        pair_tokenizer.save(directory)
    else:
        save_model(model.to(getattr(torch, weight_type)), pair_tokenizer, directory)


def _format_row(name: str, verification: Verification) -> str:
    return (
        f"{name:10}{verification.bytes / 1e6:12.1f}{verification.sentences_per_second:13.1f}"
        f"{verification.bleu:8.2f}{verification.chrf:8.2f}   {verification.engine}"
    )
