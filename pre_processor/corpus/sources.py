"""Opens the training, validation and test corpora that the data options name, and resolves their languages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dragoman.pre_processor.formats.base import Corpus, Languages, ReadOptions
from dragoman.pre_processor.formats.hub import load_splits, open_split
from dragoman.pre_processor.formats.registry import find_files, open_files
from dragoman.pre_processor.formats.text import check_encoding
from dragoman.utils.config.schema import DataOptions, PreprocessingOptions
from dragoman.utils.errors import UserError
from dragoman.utils.languages import MODEL_CODE_ALIASES, is_same_language, normalize_tag
from dragoman.utils.logging import logger

EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[2] / "examples" / "data"
_SPLITS = ("train", "valid", "test")


@dataclass
class DataSources:
    source_lang: str
    target_lang: str
    languages_assumed: bool
    is_example: bool
    train: list[Corpus]
    valid: list[Corpus]
    test: list[Corpus]
    extra_valid: dict[str, list[Corpus]] = field(default_factory=dict)
    # Trained on beside `train`, and never held out.
    general: list[Corpus] = field(default_factory=list)
    synthetic: list[Corpus] = field(default_factory=list)

    @property
    def trained(self) -> list[Corpus]:
        return self.train + self.general + self.synthetic

    @property
    def scored(self) -> list[Corpus]:
        return [*self.valid, *self.test, *(corpus for corpora in self.extra_valid.values() for corpus in corpora)]


def open_sources(options: PreprocessingOptions, model_languages: Languages | None) -> DataSources:
    """Find the data and read just enough of it to resolve the languages and columns."""
    check_encoding(options.encoding)
    languages = get_known_languages(options, model_languages)
    sources = _open_main_sets(options, languages) if options.has_data else _open_example(languages)
    read_options = ReadOptions(
        sources.source_lang, sources.target_lang, options.source_column, options.target_column, options.encoding
    )

    def open_paths(paths: Sequence[str], flag: str) -> list[Corpus]:
        return open_files([find_files(path, flag) for path in paths], read_options)

    sources.extra_valid = {name: open_paths(paths, "--extra_valid") for name, *paths in options.extra_valid}
    sources.general = [corpus for paths in options.general_file for corpus in open_paths(paths, "--general_file")]
    return sources


def _open_main_sets(options: DataOptions, languages: Languages) -> DataSources:
    read_options = ReadOptions(*languages, options.source_column, options.target_column, options.encoding)
    paths_by_split = {"train": options.train_file, "valid": [options.valid_file], "test": [options.test_file]}
    # Every path is checked before anything is read or downloaded.
    files = {
        split: [[find_files(path, f"--{split}_file") for path in paths] for paths in paths_by_split[split] if paths]
        for split in _SPLITS
    }
    dataset_splits = load_splits(options.dataset, options.dataset_config) if options.dataset else {}
    corpora: dict[str, list[Corpus]] = {split: [] for split in _SPLITS}
    for split in _SPLITS:
        if split in dataset_splits and not files[split]:
            corpora[split] = open_split(dataset_splits[split], f"{options.dataset} [{split}]", read_options)
        for groups in files[split]:
            corpora[split] += open_files(groups, read_options.fill_languages_from(corpora[split]))
        read_options = read_options.fill_languages_from(corpora[split])
    source, target = fill_default_languages(read_options.languages)
    return DataSources(
        source, target, not all(read_options.languages), False, corpora["train"], corpora["valid"], corpora["test"]
    )


def open_training_sources(options: PreprocessingOptions, model_languages: Languages | None) -> DataSources:
    sources = open_sources(options, model_languages)
    if not sources.train:
        raise UserError("There is no training data. Give --train_file or --dataset, or --no-train to only evaluate.")
    if sources.is_example:
        logger.info(
            "No data was given, so this trains on the bundled, model-written example: texts of a bike-sharing service."
        )
    origin = ""
    if sources.languages_assumed:
        origin = " (assumed; see --source_lang and --target_lang)"
    elif not (sources.is_example or any(get_known_languages(options, model_languages))):
        origin = f" (from the data; --source_lang {sources.target_lang} reverses the direction)"
    logger.info(f"Languages: {sources.source_lang} to {sources.target_lang}{origin}")
    return sources


def get_known_languages(options: DataOptions, model_languages: Languages | None) -> Languages:
    source, target = (
        _normalize_language_option("source_lang", options.source_lang),
        _normalize_language_option("target_lang", options.target_lang),
    )
    if model_languages is None:
        return source, target
    model_source, model_target = model_languages
    # --source_lang de on an en-de model reverses the direction; it does not request German to German.
    opposites = (source, model_target), (target, model_source)
    if any(requested and opposite and is_same_language(requested, opposite) for requested, opposite in opposites):
        model_source, model_target = model_target, model_source
    return source or model_source, target or model_target


def _normalize_language_option(name: str, value: str | None) -> str | None:
    value = value and MODEL_CODE_ALIASES.get(value.lower(), value)
    if value is not None and normalize_tag(value) is None:
        raise UserError(
            f"--{name} {value} is not a language. Give a code such as de, deu, de-DE or deu_Latn; "
            "qaa to qtz are free for a language that has none."
        )
    return value and normalize_tag(value)


def fill_default_languages(languages: Languages) -> tuple[str, str]:
    source, target = languages
    source = source or ("de" if target and is_same_language(target, "en") else "en")
    return source, target or ("de" if is_same_language(source, "en") else "en")


def _open_example(languages: Languages) -> DataSources:
    source, target = fill_default_languages(languages)
    if not all(is_same_language(source, language) or is_same_language(target, language) for language in ("en", "de")):
        raise UserError(
            f"The bundled example is English and German. For {source} to {target}, give data with --train_file."
        )
    train, valid, test = (
        open_files([[str(EXAMPLE_DIRECTORY / f"{split}.tsv")]], ReadOptions(source, target)) for split in _SPLITS
    )
    return DataSources(source, target, False, True, train, valid, test)
