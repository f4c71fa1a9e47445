"""Datasets on the Hugging Face Hub, and local dataset directories."""

__lazy_modules__ = ["datasets"]

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import datasets

from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.delimited import open_with_header
from dragoman.pre_processor.formats.records import Record, open_records
from dragoman.pre_processor.formats.registry import open_files
from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError

_SPLIT_NAMES = {"train": ("train",), "valid": ("validation", "valid", "val", "dev"), "test": ("test", "devtest")}
# These builders parse with pandas, or end lines at a lone CR, and so alter the text.
_TEXT_BUILDERS = ("csv", "text")


@dataclass(frozen=True)
class _TextSplit:
    """The files of a split, for this package's own readers."""

    paths: list[str]
    builder_config: Any

    def __len__(self) -> int:
        return len(self.paths)


def load_splits(name: str, config_name: str | None) -> dict[str, Any]:
    """The dataset's splits under the keys train, valid and test, if present."""
    splits = _load_dataset(name, config_name)
    selected_splits = {}
    for role, names in _SPLIT_NAMES.items():
        if split := next((split for split in names if split in splits and len(splits[split])), None):
            selected_splits[role] = splits[split]
    if not selected_splits:
        raise UserError(
            f"--dataset {name} has no train, validation or test split with pairs, only: {', '.join(splits)}. "
            "Give its files with --train_file."
        )
    return selected_splits


def open_split(split: Any, name: str, options: ReadOptions) -> list[Corpus]:
    if isinstance(split, _TextSplit):
        return _open_text_split(split, options)
    files = [InputFile(cached["filename"]) for cached in split.cache_files]
    return [open_records(name, files, partial(_read_records, split), options, (None, None))]


def _open_text_split(split: _TextSplit, options: ReadOptions) -> list[Corpus]:
    # The dataset card may declare the column names of files that have no header.
    header = getattr(split.builder_config, "names", None)
    if not header:
        return open_files([split.paths], options)
    files = [InputFile(path, options.encoding) for path in split.paths]
    return [corpus for file in files for corpus in open_with_header(file, header, split.builder_config.sep, options)]


def _read_records(split: Any) -> Iterator[Record]:
    batches = split.with_format("arrow").iter(2048)
    return enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def _load_dataset(name: str, config_name: str | None) -> Any:
    directory = Path(name).expanduser()
    if directory.is_file():
        raise UserError(f"--dataset takes a Hub id or a directory, and {name} is a file. Give it with --train_file.")
    if not directory.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise UserError(f"--dataset {name}: there is no such directory. Check the path.")
    try:
        if (directory / "dataset_dict.json").is_file():
            return datasets.load_from_disk(str(directory), keep_in_memory=False)
        if (directory / "state.json").is_file():
            return {"train": datasets.load_from_disk(str(directory), keep_in_memory=False)}
        return _build_splits(datasets.load_dataset_builder(str(directory) if directory.is_dir() else name, config_name))
    except Exception as error:  # datasets raises its own errors, its file systems' and plain built-in ones.
        reason = " ".join(str(error.__cause__ or error).split())[:600]
        raise UserError(
            f"Cannot load --dataset {name}: {reason}\n{_get_error_hint(error, directory.is_dir())}"
        ) from None


def _build_splits(builder: Any) -> Any:
    if builder.name in _TEXT_BUILDERS:
        return _download_text_splits(builder)
    builder.download_and_prepare()
    splits = builder.as_dataset(in_memory=False)
    if builder.name == "cache" and any(split.info.builder_name in _TEXT_BUILDERS for split in splits.values()):
        raise ConnectionError("the Hub cannot be reached, and the cached copy was converted with loss of text")
    # Arrow's JSON parser converts strings that look like dates to timestamps.
    if builder.name == "json" and any("timestamp[" in str(split.features) for split in splits.values()):
        return _download_text_splits(builder)
    return splits


def _download_text_splits(builder: Any) -> dict[str, _TextSplit]:
    paths = datasets.DownloadManager().download(dict(builder.config.data_files))
    return {str(split): _TextSplit(list(map(str, paths[split])), builder.config) for split in paths}


def _get_error_hint(error: Exception, is_local: bool) -> str:
    if isinstance(error, ValueError) and "config" in str(error).lower():
        return "Choose one of its configurations with --dataset_config."
    if is_local:
        return "The directory needs files such as train.jsonl or train.parquet. Give other files with --train_file."
    if isinstance(error, ConnectionError):
        return "Connect to the network, or give a dataset directory."
    return "Check the id, with its namespace, as in wmt/wmt16. For a gated or private dataset, run `hf auth login`."
