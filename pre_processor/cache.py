"""The cache of tokenized corpora. An entry's name is a hash of all its inputs, so it cannot be stale."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from dragoman.pre_processor.corpus.sources import DataSources
from dragoman.utils.cache.disk_cache import DiskCache
from dragoman.utils.cache.keys import hash_json, hash_source_code
from dragoman.utils.config.schema import DataOptions, PreprocessingOptions

_NAMESPACE = "corpora"
_KEY_OPTIONS = (
    *("n_samples", "debug", "clean", "general_ratio", "teacher_only"),
    *("max_input_length", "max_target_length", "repair_vocab", "trim_vocab"),
)
_LIBRARIES = ("transformers", "tokenizers", "sentencepiece")


def compute_data_key(options: PreprocessingOptions, sources: DataSources, extra_inputs: object) -> str:
    splits = [sources.train, sources.general, sources.synthetic, sources.valid, sources.test]
    splits += sources.extra_valid.values()
    inputs = [
        # The names are part of the key, because the statistics and dropped.jsonl quote them.
        [[(corpus.name, corpus.compute_fingerprint()) for corpus in split] for split in splits],
        [sources.source_lang, sources.target_lang, *sources.extra_valid],
        [getattr(options, name) for name in _KEY_OPTIONS],
        options.seed if options.n_samples or sources.general else None,
        [hash_source_code(), *map(version, _LIBRARIES)],
        extra_inputs,
    ]
    return hash_json(inputs)


def load_or_build_entry[Entry](
    options: DataOptions, key: str, build: Callable[[Path], None], load: Callable[[Path], Entry]
) -> Entry:
    """Load an entry. If it is missing or corrupt, one process fills a directory with `build` while the others wait."""
    return load(DiskCache(options.cache_directory, _NAMESPACE).get_or_build(key, build))


def add_key_alias(options: DataOptions, key: str, entry_key: str) -> None:
    DiskCache(options.cache_directory, _NAMESPACE).add_alias(key, entry_key)
