"""Selects the reader for each file. A new format is one module, and one row in `FORMATS`."""

import glob
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from dragoman.pre_processor.formats.aligned import open_aligned
from dragoman.pre_processor.formats.archives import check_single_split, find_archive, list_members
from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.delimited import is_table, open_tsv
from dragoman.pre_processor.formats.text import InputFile
from dragoman.pre_processor.formats.wmt import SGML_ROOTS, is_sgml, read_root_tag
from dragoman.utils.errors import UserError

Reader = Callable[[InputFile, ReadOptions], list[Corpus]]

# Readers are named, not imported, so that a run loads only the libraries of the formats that it reads.
# A file with none of these extensions is matched by its root element.
FORMATS = {
    "delimited.open_tsv": (".tsv", ".tab"),
    "delimited.open_csv": (".csv",),
    "spreadsheet.open_workbook": (".xlsx", ".xlsm", ".xls", ".ods"),
    "json_files.open_json": (".json", ".jsonl", ".ndjson"),
    "parquet.open_parquet": (".parquet",),
    "tmx.open_tmx": (".tmx", "<tmx>"),
    "xliff.open_xliff": (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff", "<xliff>"),
    "gettext_po.open_po": (".po",),
    "wmt.open_wmt_xml": ("<dataset>",),
}
_READER_NAMES = {key: name for name, keys in FORMATS.items() for key in keys}
_UNSUPPORTED_SUFFIXES = (
    ".xml",
    ".zip",
    ".tar",
    ".tgz",
    ".7z",
    ".rar",
    ".pdf",
    ".doc",
    ".docx",
    ".mo",
    ".sdltm",
    ".arrow",
)
_METADATA_NAME = re.compile(
    r"(readme|licen[cs]e|copying|citation|info)(\.txt)?|.*\.(ids|scores|md|md5|sha256|ya?ml|bib|dtd|pot)(\.gz)?",
    re.IGNORECASE,
)


def find_files(pattern: str, flag: str) -> list[str]:
    """The file that `pattern` names, or those that it matches as a glob, in sorted order."""
    path = Path(pattern).expanduser() if pattern.startswith("~/") else Path(pattern)
    if path.is_file() or find_archive(path):
        return [str(path)]
    if path.is_dir():
        raise UserError(
            f"{flag} {pattern} is a directory. Give files or a glob such as '{path}/*.tsv', or use --dataset."
        )
    if path.exists():
        raise UserError(f"{flag} {pattern} is a pipe or device, and data is read more than once. Save it to a file.")
    matches = sorted(match for match in glob.glob(str(path), recursive=True) if Path(match).is_file())  # noqa: PTH207
    if not matches:
        raise UserError(f"{flag} {pattern}: there is no such file. Check the path.")
    return matches


def open_files(groups: Sequence[Sequence[str]], options: ReadOptions) -> list[Corpus]:
    """The corpora of one flag. Each group holds the matches of one path or glob."""
    file_groups = [[file for path in group for file in _expand_path(path, options.encoding)] for group in groups]
    # The shell expands a glob to a group for each file, so the count is over all groups.
    if sum(map(len, file_groups)) > 2:
        file_groups = [_exclude_metadata(group) for group in file_groups]
        file_groups = [group for group in file_groups if group]
        if not file_groups:
            raise UserError(f"{groups[0][0]} and the files beside it hold metadata only. Give the files with the text.")
    corpora: list[Corpus] = []
    single_column_groups: list[list[InputFile]] = []
    for group in file_groups:
        single_column_groups.append([])
        for file in group:
            if reader := _find_reader(file, options):
                corpora += reader(file, options.fill_languages_from(corpora))
            else:
                single_column_groups[-1].append(file)
    return corpora + open_aligned(single_column_groups, options.fill_languages_from(corpora))


def is_one_column(file: InputFile) -> bool:
    return _find_reader(file, ReadOptions()) is None and not is_sgml(file)


def _expand_path(path: str, encoding: str | None) -> list[InputFile]:
    archive_path = find_archive(Path(path))
    if archive_path is None:
        return [InputFile(path, encoding)]
    members = list_members(archive_path, Path(path), encoding)
    members = _exclude_metadata(members) or members
    if "*" not in path:
        check_single_split(members, archive_path)
    return members


def _exclude_metadata(files: Sequence[InputFile]) -> list[InputFile]:
    """OPUS ships a README, a LICENSE, sentence ids, scores and an alignment file with the text."""
    return [
        file
        for file in files
        if not _METADATA_NAME.fullmatch(file.path.name)
        and not (file.suffix == ".xml" and read_root_tag(file) == "cesalign")
    ]


def _find_reader(file: InputFile, options: ReadOptions) -> Reader | None:
    """`None` for one-column text and SGML, which are one side of a corpus."""
    reader_name = _READER_NAMES.get(file.suffix)
    if not reader_name and (file.suffix == ".xml" or file.suffix not in _UNSUPPORTED_SUFFIXES):
        root_tag = read_root_tag(file)
        if root_tag in SGML_ROOTS:
            return None
        reader_name = _READER_NAMES.get(f"<{root_tag}>")
    if reader_name:
        module, function = reader_name.split(".")
        return getattr(import_module(f"{__package__}.{module}"), function)
    if file.suffix in _UNSUPPORTED_SUFFIXES:
        suffixes = " ".join(key for key in _READER_NAMES if key.startswith("."))
        kind = "these .xml" if file.suffix == ".xml" else file.suffix
        raise UserError(
            f"{file.name}: {kind} files are not read. Give plain text, a WMT test set, or one of {suffixes}."
        )
    return open_tsv if is_table(file, options) else None
