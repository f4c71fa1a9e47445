"""The decoding and scoring settings that a command inherits from a trained model."""

from dragoman.pre_processor.model_files import ModelFiles
from dragoman.utils.config.introspection import convert_to_tuples
from dragoman.utils.config.schema import MODEL_DECODING, EvaluationOptions, InferenceOptions
from dragoman.utils.config.yaml_file import Settings
from dragoman.utils.errors import UserError
from dragoman.utils.languages import is_same_language
from dragoman.utils.run_directory import load_run_settings


def get_inherited_settings(
    options: InferenceOptions, model_files: ModelFiles, target_lang: str | None = None
) -> Settings:
    """Return the stored settings of `model_files` that `options` leaves unset.

    The BLEU tokenizer is left out if `target_lang` differs from the language that it was chosen for.
    """
    stored = load_run_settings(model_files.run_directory) or model_files.read_saved_settings().get("decoding", {})
    names = [name for name in MODEL_DECODING if stored.get(name) is not None and not options.has_value(name)]
    inherited = {name: convert_to_tuples(stored[name]) for name in names}
    if target_lang and model_files.languages and not is_same_language(target_lang, model_files.languages[1]):
        inherited.pop("bleu_tokenizer", None)
    return inherited


def resolve_bleu_tokenizer(options: EvaluationOptions, models: list[ModelFiles], target_lang: str, default: str) -> str:
    """Return the one tokenizer that scores all of `models`. `default` is the one for the references' script."""
    inherited = {
        model_files.name: get_inherited_settings(options, model_files, target_lang).get("bleu_tokenizer", default)
        for model_files in models
        if model_files.run_directory or model_files.read_saved_settings()
    }
    if len(set(inherited.values())) > 1 and not options.bleu_tokenizer:
        description = ", ".join(f"{tokenizer} for {name}" for name, tokenizer in inherited.items())
        raise UserError(f"The models were scored with different BLEU tokenizers: {description}. Give --bleu_tokenizer.")
    return options.bleu_tokenizer or next(iter(inherited.values()), default)
