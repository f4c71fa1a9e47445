"""The text file that an option such as `--output` names: validated, compressed by suffix, and written atomically."""

__lazy_modules__ = ["bz2", "gzip", "lzma"]

import bz2
import gzip
import io
import lzma
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from dragoman.utils.errors import UserError
from dragoman.utils.files import write_file_atomically
from dragoman.utils.run_layout import find_owning_run

_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    # Without a name and a time stamp in the header, equal text gives equal bytes.
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0),
    ".xz": lambda file: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
}
_UNSUPPORTED_SUFFIXES = (".zip", ".zst", ".7z", ".tar", ".tgz", ".lz4")
_MODEL_FILE_PATTERNS = (
    *("*config.json", "*tokens*.json", "tokenizer*", "*vocab*", "merges.txt", "chat_template*", "dragoman*.json"),
    *("*.safetensors*", "*.bin", "*.model", "*.spm"),
)


@contextmanager
def open_output(path: Path, flag: str, protected: Iterable[Path] = ()) -> Iterator[TextIO]:
    """Yield a UTF-8 text stream whose content replaces `path` when the block ends without an error.

    `flag` names the option in error messages. An existing file keeps its mode. A device or a pipe is written
    directly. See `check_output` for `protected`.
    """
    path = path.expanduser()
    try:
        check_output(path, flag, protected)
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
        with (
            nullcontext(path) if _is_stream(path) else write_file_atomically(path.resolve(), mode) as target,
            target.open("ab") as file,
            io.TextIOWrapper(
                _COMPRESSORS.get(path.suffix.lower(), lambda raw: raw)(file), "utf-8", newline="\n"
            ) as text,
        ):
            yield text
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"Cannot write {flag} {path}: {error.strerror or error}. Give another {flag}.") from error


def check_output(path: Path, flag: str, protected: Iterable[Path] = ()) -> None:
    """Raise `UserError` unless `path` may be replaced. Call it before long work that precedes `open_output`.

    `protected` lists the input files, and directories (a model, a dataset) whose existing files are all inputs.
    The file names of a run directory and of a model directory are always protected.
    """
    path = path.expanduser()
    if path.is_dir():
        raise UserError(f"{flag} {path} is a directory. Name a file.")
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise UserError(f"{flag} {path}: cannot write {path.suffix} files. Use one of {', '.join(_COMPRESSORS)}.")
    if run_directory := find_owning_run(path):
        raise UserError(f"{flag} {path} is a file of the run {run_directory}. Name another file.")
    if _is_model_file(path):
        raise UserError(f"{flag} {path} would be loaded as a file of the model in its directory. Name another file.")
    if not path.is_file():
        return
    for protected_path in map(Path.expanduser, protected):
        if protected_path.is_dir() and _contains_file(protected_path, path):
            raise UserError(f"{flag} {path} is a file of {protected_path}, which is in use. Name another file.")
        if protected_path.is_file() and path.samefile(protected_path):
            raise UserError(f"{flag} {path} is the input {protected_path}, which would be lost. Name another file.")
    # os.access alone is always true for root.
    if not path.stat().st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
        raise UserError(f"{flag} {path} is read-only. Make it writable, or name another file.")


def _contains_file(directory: Path, path: Path) -> bool:
    """Includes the targets of symlinks, of which a Hub snapshot directory consists."""
    return path.resolve().is_relative_to(directory.resolve()) or any(
        child.is_file() and child.samefile(path) for child in directory.iterdir()
    )


def _is_model_file(path: Path) -> bool:
    """Whether transformers would read `path`, which need not exist yet, with the model in its directory."""
    directory = path.resolve().parent
    is_model_directory = (directory / "config.json").is_file() and (directory / "tokenizer_config.json").is_file()
    return is_model_directory and any(map(path.resolve().match, _MODEL_FILE_PATTERNS))


def _is_stream(path: Path) -> bool:
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())
