"""Pairs, datasets and lists of strings that are given in place of paths.

They are written to files, so that the readers, the caches, other ranks and `--resume` need no second code path.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from dragoman.utils.files import write_file_atomically
from dragoman.utils.logging import is_main_process
from dragoman.utils.run_directory import CONFIG, write_config
from dragoman.utils.run_layout import IN_MEMORY_DATA

_PAIR_OPTIONS = ("train_file", "valid_file", "test_file", "general_file")
_TEXT_OPTIONS = ("hypotheses", "references", "source_text", "target_text")
_SPLIT_NAMES = {
    "valid_file": ("validation", "valid", "val", "dev"),
    "test_file": ("test", "devtest"),
    "train_file": ("train",),
}
_FILE_NAME = re.compile(r"\S*[^\s.]\.[A-Za-z]\w{0,7}|\S+/\*")
_LINE_SEPARATORS = re.compile(r"[\t\r\n]+")


class InMemoryWriter:
    def __init__(self, temporary_directory: Path) -> None:
        self._directory = temporary_directory / IN_MEMORY_DATA
        self._labels: dict[str, str] = {}  # by file name

    def convert_options(self, options: Mapping[str, Any], mode: str) -> dict[str, Any]:
        """Return `options` with the path of a new file in place of each in-memory value."""
        converted = {name: value for name, value in options.items() if value is not None}
        if not isinstance(converted.get("dataset", ""), str | os.PathLike):
            converted = _expand_dataset(converted, mode)
        for name, value in converted.items():
            if name in _PAIR_OPTIONS:
                converted[name] = self._convert_pairs(value, name)
            elif name in _TEXT_OPTIONS:
                converted[name] = self._convert_texts(value, name)
            elif name == "extra_valid" and isinstance(value, Mapping):
                converted[name] = [
                    [key, *self._convert_pairs(pairs, name, f"[{key!r}]")] for key, pairs in value.items()
                ]
        return converted

    def replace_paths(self, text: str) -> str:
        """Name each file in `text`, or its copy in a run directory, by the keyword that it came from."""
        for file_name, label in self._labels.items():
            text = re.sub(rf"\S*/{re.escape(file_name)}", file_name, text).replace(file_name, label)
        return text

    def _convert_pairs(self, value: Any, name: str, subscript: str = "") -> list[Any]:
        label = name + subscript
        if hasattr(value, "with_format") and not isinstance(value, Mapping):  # a Dataset or an IterableDataset
            rows: Iterable[Any] = (row for batch in value.with_format("arrow").iter(2048) for row in batch.to_pylist())
        else:
            rows = _list_items(value.to_dict("records") if hasattr(value, "iloc") else value, label)
            is_flat = all(isinstance(row, str | os.PathLike) for row in rows)
            # Only the options that may repeat take a list of lists of paths.
            if is_flat or (name in ("train_file", "general_file") and all(map(_is_path_group, rows))):
                return rows
        lines = (_format_record(row, f"{label}[{index}]") for index, row in enumerate(rows))
        return [self._write_file(lines, name, label, ".jsonl")]

    def _convert_texts(self, value: Any, name: str) -> list[Any]:
        items = _list_items(value, name)
        if isinstance(value, str) or all(map(_is_path, items)):
            return items
        if isinstance(items[0], str) and not any(isinstance(item, os.PathLike | list | tuple) for item in items):
            return [self._write_texts(items, name, name)]
        return [
            item if isinstance(item, str | os.PathLike) else self._write_texts(item, name, f"{name}[{index}]")
            for index, item in enumerate(items)
        ]

    def _write_texts(self, texts: Any, name: str, label: str) -> str:
        texts = _list_items(texts, label)
        check_texts(texts, label)
        return self._write_file((_LINE_SEPARATORS.sub(" ", text) for text in texts), name, label, ".txt")

    def _write_file(self, lines: Iterable[str], name: str, label: str, suffix: str) -> str:
        """The file is named by its content, so that a repeated call matches the options that its run stored."""
        self._directory.mkdir(exist_ok=True)
        digest, path = xxh3_64(label.encode()), self._directory / name
        with path.open("wb") as file:
            for line in lines:
                digest.update(encoded := f"{line}\n".encode())
                file.write(encoded)
        if not path.stat().st_size:
            raise UserError(f"{label} is empty. Give at least one item, or omit the keyword.")
        path = path.rename(path.with_name(f"{name}_{digest.hexdigest()}{suffix}"))
        self._labels[path.name] = label
        return str(path)


def check_texts(texts: Sequence[Any], label: str) -> None:
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise UserError(f"{label}[{index}] must be a string, not {text!r:.80}.")
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise UserError(f"{label}[{index}] has an unpaired surrogate: {text!r:.80}. Correct its decoding.")


@contextmanager
def store_in_memory_data(config: Config, run_directory: Path) -> Iterator[Config]:
    """Copy the files of in-memory data into the run directory, and yield a config that names the copies."""
    directory = (run_directory / IN_MEMORY_DATA).absolute()

    def relocate_paths(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(relocate_paths, value))
        if (path := Path(value)).parent.name != IN_MEMORY_DATA:
            return value
        copy = directory / path.name
        if not is_main_process() and path.is_file():  # Rank 0 may still be copying it.
            return value
        if path.is_file() and not copy.exists():
            directory.mkdir(exist_ok=True)
            with write_file_atomically(copy) as temporary_path:
                shutil.copyfile(path, temporary_path)
        return str(copy) if copy.exists() else value

    names = (*_PAIR_OPTIONS, *_TEXT_OPTIONS, "extra_valid")
    relocated = replace(config, **{name: relocate_paths(getattr(config, name)) for name in names})
    is_new_copy = relocated != config and is_main_process() and not config.resume
    if is_new_copy:
        write_config(run_directory, relocated)
    try:
        yield relocated
    except UserError:
        # A run that is refused before training leaves its directory free.
        if is_new_copy and {path.name for path in run_directory.glob("[!.]*")} == {CONFIG, IN_MEMORY_DATA}:
            shutil.rmtree(directory)
        raise


def _expand_dataset(options: dict[str, Any], mode: str) -> dict[str, Any]:
    """Replace an in-memory `dataset` by the options for its splits. A split that has its own keyword is skipped."""
    dataset = options.pop("dataset")
    if not isinstance(dataset, Mapping):
        name = "test_file" if mode == "evaluate" else "train_file"
        if name in options:
            raise UserError(f"dataset and {name} exclude each other. Give one of them.")
        return options | {name: dataset}
    if "train_file" in options:
        raise UserError("dataset and train_file exclude each other. Give one of them.")
    splits = [(name, dataset[key]) for name, keys in _SPLIT_NAMES.items() for key in keys if key in dataset]
    if not splits:
        raise UserError(f"dataset has no train, validation or test split, only: {', '.join(map(str, dataset))}.")
    if mode == "evaluate":
        return options if options.keys() & {"valid_file", "test_file"} else dict(splits[:1]) | options
    return dict(reversed(splits)) | options


def _list_items(value: Any, label: str) -> list[Any]:
    if isinstance(value, str | os.PathLike):
        return [value]
    if isinstance(value, Mapping | set | bytes) or not isinstance(value, Iterable):
        raise UserError(f"{label} takes a path, a list or a Dataset, not a {type(value).__name__}.")
    if not (items := list(value)):
        # It would count as not given, and the bundled example would be used.
        raise UserError(f"{label} is empty. Give at least one item, or omit the keyword.")
    return items


def _is_path(value: Any) -> bool:
    """A file name counts even if the file is missing, so that a typo is reported and not used as text."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return bool(_FILE_NAME.fullmatch(value)) or os.path.isfile(value)  # noqa: PTH113 (Path raises for a long name)


def _is_path_group(value: Any) -> bool:
    return all(map(_is_path, value)) if isinstance(value, list | tuple) else isinstance(value, str | os.PathLike)


def _format_record(row: Any, label: str) -> str:
    if not isinstance(row, Mapping):
        if not isinstance(row, list | tuple) or len(row) != 2 or not all(isinstance(text, str | None) for text in row):
            raise UserError(f"{label} must be a (source, target) pair of strings or a dict, not {row!r:.80}.")
        row = {"source": row[0], "target": row[1]}
    return json.dumps(dict(row), default=str)
