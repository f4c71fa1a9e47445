"""The cache of converted models. An entry's key is a hash of all its inputs, so no entry can be stale."""

from contextlib import AbstractContextManager
from pathlib import Path

import ctranslate2

from dragoman.pre_processor.model_files import ModelFiles
from dragoman.utils.cache.disk_cache import DiskCache
from dragoman.utils.cache.keys import hash_json, hash_source_code
from dragoman.utils.config.schema import InferenceOptions


def get_cache_entry(options: InferenceOptions, model_files: ModelFiles, settings: list[object]) -> Path:
    code = hash_source_code(
        "training_func/inference/**/*.py", "training_func/models/*.py", "pre_processor/tokenization/*.py"
    )
    key = hash_json([model_files.compute_identity(), settings, ctranslate2.__version__, code])
    return DiskCache(options.cache_directory, "models").get_path(key)


def open_entry(entry: Path) -> bool:
    """Return whether `entry` exists and matches its manifest. If so, it is marked as in use."""
    return DiskCache.from_entry(entry).find_entry(entry.name) is not None


def write_entry(entry: Path) -> AbstractContextManager[Path]:
    return DiskCache.from_entry(entry).write_entry(entry.name)
