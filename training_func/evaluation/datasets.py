"""Selects the evaluation set, and reads the hypothesis and reference files that must be aligned with it."""

from dataclasses import dataclass, replace

from dragoman.pre_processor.corpus.held_out import (
    TextPairs,
    join_corpus_names,
    load_validation_pairs,
    read_evaluation_set,
)
from dragoman.pre_processor.corpus.run_files import read_validation_pairs
from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.pre_processor.formats.base import Corpus
from dragoman.pre_processor.formats.labels import find_language_in_name, parse_suffix_language
from dragoman.pre_processor.formats.wmt import Role, SegmentId
from dragoman.pre_processor.model_files import ModelFiles
from dragoman.training_func.evaluation.metrics import create_bleu_metric
from dragoman.training_func.evaluation.segment_files import read_segment_file, read_source_ids
from dragoman.training_func.evaluation.tokenization import select_bleu_tokenizer
from dragoman.training_func.inference.inheritance import resolve_bleu_tokenizer
from dragoman.utils.config.schema import EvaluationOptions, TrainingOptions
from dragoman.utils.errors import UserError
from dragoman.utils.languages import is_same_language, parse_language
from dragoman.utils.logging import logger


@dataclass(frozen=True)
class EvaluationSet:
    name: str  # "valid" or "test"
    origin: str
    languages: tuple[str, str]
    sources: list[str] | None  # None where there are only reference files
    references: list[list[str]]
    segment_ids: list[SegmentId] | None = None  # only in WMT's formats

    def __len__(self) -> int:
        return len(self.references[0])

    def read_aligned(self, path: str, encoding: str | None, role: Role) -> dict[str, list[str]]:
        """Return each system or reference of the file by name, in this set's order."""
        file = read_segment_file(path, encoding, role)
        if len(file) != len(self):
            raise UserError(
                f"{path} has {len(file):,} {'segments' if file.segment_ids else 'lines'}, but {self.origin} has "
                f"{len(self):,}. Give one for each sentence, blank ones included."
            )
        return file.order_by_ids(self.segment_ids, self.origin)

    def resolve_tokenizer(self, options: EvaluationOptions, models: list[ModelFiles]) -> str:
        """Return the BLEU tokenizer for `models` on this set, after checking that it loads."""
        target_lang = self.languages[1]
        default = select_bleu_tokenizer(self.references, target_lang)
        tokenizer = resolve_bleu_tokenizer(options, models, target_lang, default)
        create_bleu_metric(tokenizer)
        return tokenizer


def find_evaluation_sets(options: EvaluationOptions, models: list[ModelFiles]) -> list[EvaluationSet]:
    """The primary set is last. Before a test set, `--no-train` also scores the validation set, as a run does."""
    run_models = [model for model in models if model.run_directory]
    extra_paths = options.references
    if run_models and not (options.test_file or options.valid_file or options.dataset):
        sets = [_load_common_validation_set(options, run_models)]
    elif options.has_data or not options.references:
        sets = _load_data_sets(options, models, run_models)
    elif models:
        raise UserError("A model needs sources to translate, and --references has none. Give --test_file.")
    else:
        sets, extra_paths = [_load_reference_set(options)], extra_paths[1:]
    primary_set = sets[-1]
    for path in options.references:
        _check_reference_language(path, primary_set.languages[1])
    extra_references = [
        lines
        for path in extra_paths
        for lines in primary_set.read_aligned(path, options.encoding, "reference").values()
    ]
    return [*sets[:-1], replace(primary_set, references=[*primary_set.references, *extra_references])]


def _load_data_sets(
    options: EvaluationOptions, models: list[ModelFiles], run_models: list[ModelFiles]
) -> list[EvaluationSet]:
    data = open_sources(options, next(filter(any, (model.default_languages for model in models)), None))
    languages = data.source_lang, data.target_lang
    has_files = bool(options.hypotheses or options.references)

    def build_set(name: str, origin: str, pairs: TextPairs) -> EvaluationSet:
        return EvaluationSet(name, origin, languages, pairs.sources, [pairs.references])

    def read_set(name: str, corpora: list[Corpus]) -> EvaluationSet:
        origin = "the bundled example's validation set" if data.is_example else join_corpus_names(corpora)
        evaluation_set = build_set(name, origin, read_evaluation_set(corpora))
        segment_ids = read_source_ids(corpora, options.encoding) if has_files else None
        return (
            replace(evaluation_set, segment_ids=segment_ids)
            if len(segment_ids or ()) == len(evaluation_set)
            else evaluation_set
        )

    if options.test_file or not (data.valid or data.train):
        is_no_train = isinstance(options, TrainingOptions) and not options.train
        sets = [read_set("valid", data.valid)] if data.valid and is_no_train and not has_files else []
        sets.append(read_set("test", data.test))
    elif data.valid:
        sets = [read_set("valid", data.valid)]
    elif run_models:
        return [_load_common_validation_set(options, run_models)]
    else:
        origin = f"the hold-out of {join_corpus_names(data.train)}"
        sets = [build_set("valid", origin, load_validation_pairs(options, data))]
    if data.languages_assumed:
        _check_assumed_languages(options, sets[-1], bool(models))
    return sets


def _load_common_validation_set(options: EvaluationOptions, run_models: list[ModelFiles]) -> EvaluationSet:
    first_set, *other_sets = (_load_run_validation_set(options, model) for model in run_models)
    for other_set in other_sets:
        if (other_set.sources, other_set.references) != (first_set.sources, first_set.references):
            raise UserError(
                f"{first_set.origin} and {other_set.origin} differ, so one run may have trained on the other's. "
                "Give --test_file with pairs that neither has seen."
            )
    return first_set


def _load_run_validation_set(options: EvaluationOptions, model: ModelFiles) -> EvaluationSet:
    assert model.run_directory
    sources, references = read_validation_pairs(model.run_directory)
    if not model.languages:
        raise UserError(f"{model.name} does not record its languages. Give --test_file or --valid_file.")
    for requested_lang, run_lang in zip((options.source_lang, options.target_lang), model.languages, strict=True):
        if requested_lang and not is_same_language(requested_lang, run_lang):
            raise UserError(
                f"{model.name} was validated on {' to '.join(model.languages)}. For other languages, give --test_file."
            )
    return EvaluationSet("valid", f"the validation set of {model.name}", model.languages, sources, [references])


def _load_reference_set(options: EvaluationOptions) -> EvaluationSet:
    path = options.references[0]
    file = read_segment_file(path, options.encoding, "reference")
    references = list(file.texts.values())
    if not any(references[0]):
        raise UserError(f"{path} is empty. Give --references a file with one reference on each line.")
    if options.target_lang and not parse_language(options.target_lang):
        raise UserError(f"--target_lang {options.target_lang} is not a language. Give a code such as de or zh.")
    filename_languages = filter(None, map(find_language_in_name, options.references + options.hypotheses))
    target = options.target_lang or next(filename_languages, None)
    evaluation_set = EvaluationSet(
        "test", path, (options.source_lang or "en", target or "de"), None, references, file.segment_ids
    )
    if target is None and options.metrics:  # The built-in metrics follow the script.
        _check_assumed_languages(options, evaluation_set, has_models=False)
    return evaluation_set


def _check_reference_language(path: str, target_lang: str) -> None:
    if (language := parse_suffix_language(path)) and not is_same_language(language, target_lang):
        raise UserError(
            f"--references {path} is named as {language}, but the target language is {target_lang}. "
            "Give another file, or set --target_lang."
        )


def _check_assumed_languages(options: EvaluationOptions, evaluation_set: EvaluationSet, has_models: bool) -> None:
    target_lang = evaluation_set.languages[1]
    needs_language = (has_models or options.metrics) and not options.target_lang
    if needs_language and select_bleu_tokenizer(evaluation_set.references, target_lang) != "13a":
        raise UserError(
            f"The script of {evaluation_set.origin} is not that of the assumed {target_lang}. Give --target_lang."
        )
    logger.info(f"Assuming {' to '.join(evaluation_set.languages)}. --source_lang and --target_lang set the languages.")
