"""zip and tar archives, whose members are read like the files that a glob matches."""

__lazy_modules__ = ["lzma", "tarfile", "tempfile", "zipfile"]

import lzma
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO

from dragoman.pre_processor.formats.streams import check_expansion, strip_compression_suffix
from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError

MAX_MEMBER_COUNT = 100_000
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz")
_SPLIT_NAME = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(dev|val)(?:id|idation)?|(?:dev|news)?(test|tst))(?![a-z])")


class ArchiveMember(InputFile):
    """Its `path` is virtual: the member's name under the path of the archive."""

    def __init__(self, archive_file: InputFile, archive: "zipfile.ZipFile", info: "zipfile.ZipInfo") -> None:
        super().__init__(archive_file.path / info.filename.lstrip("/"), archive_file.encoding)
        self._archive, self._info = archive, info

    def get_stored_size(self) -> int:
        return self._info.file_size

    @contextmanager
    def open_stored(self) -> Iterator[IO[bytes]]:
        try:
            stream = self._archive.open(self._info)
        except (RuntimeError, zipfile.BadZipFile) as error:  # RuntimeError: encryption, or an unsupported method.
            raise _build_read_error(self.name, error) from None
        try:
            with stream:
                yield stream
        except (zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
            raise _build_read_error(self.name, error) from None


def find_archive(path: Path) -> Path | None:
    """The archive that `path` names or leads into, as corpus.zip/train.* does."""
    for candidate in (path, *path.parents):
        if strip_compression_suffix(candidate.name).lower().endswith(_ARCHIVE_SUFFIXES) and candidate.is_file():
            return candidate
    return None


def list_members(archive_path: Path, path: Path, encoding: str | None) -> list[InputFile]:
    """The members that the rest of `path` matches as a name, a directory or a glob, in sorted order."""
    file, pattern = InputFile(archive_path, encoding), path.relative_to(archive_path).as_posix()
    try:
        archive = zipfile.ZipFile(archive_path) if file.suffix == ".zip" else _unpack_tar(file, pattern)
    except (zipfile.BadZipFile, tarfile.TarError, OSError, NotImplementedError, UnicodeDecodeError) as error:
        raise _build_read_error(file.name, error) from None
    entries = {info.filename: info for info in archive.infolist() if _is_selected(info.filename, pattern)}
    _check_limits(len(entries), sum(info.file_size for info in entries.values()), file)
    if not entries:
        raise UserError(f"{path}: the archive has no such files. Check the path.")
    return [ArchiveMember(file, archive, entries[name]) for name in sorted(entries)]


def check_single_split(members: list[InputFile], archive_path: Path) -> None:
    """Reading all members of such an archive would train on its test set."""
    names = (member.path.relative_to(archive_path).as_posix() for member in members)
    splits = {matches[-1].lastindex: name for name in names if (matches := list(_SPLIT_NAME.finditer(name.lower())))}
    if len(splits) > 1:
        example = PurePosixPath(splits.get(1) or min(splits.values()))
        raise UserError(
            f"{archive_path} holds several splits: {', '.join(splits.values())}. Select one for each flag, "
            f"as in '{archive_path / example.parent / example.name.partition('.')[0]}.*'."
        )


def _is_selected(name: str, pattern: str) -> bool:
    path = PurePosixPath(name.lstrip("/"))
    if name.endswith("/") or any(part.startswith((".", "__MACOSX")) for part in path.parts):
        return False
    return any(str(prefix) == pattern or fnmatchcase(str(prefix), pattern) for prefix in (path, *path.parents))


def _unpack_tar(file: InputFile, pattern: str) -> "zipfile.ZipFile":
    """A compressed tar has no random access, so its members move to an uncompressed, anonymous zip file."""
    storage = tempfile.TemporaryFile()  # noqa: SIM115
    unpacked_size = 0
    with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as tar, zipfile.ZipFile(storage, "w") as copy:
        for member_count, member in enumerate(tar, 1):
            unpacked_size += member.size
            _check_limits(member_count, unpacked_size, file)
            if member.isfile() and _is_selected(member.name, pattern) and (content := tar.extractfile(member)):
                with copy.open(member.name.encode(errors="replace").decode(), "w", force_zip64=True) as destination:
                    shutil.copyfileobj(content, destination)
        # The checksum of the compressed stream is at its end.
        while stream.read(1 << 20):
            pass
    archive = zipfile.ZipFile(storage)
    weakref.finalize(archive, storage.close)
    return archive


def _check_limits(member_count: int, unpacked_size: int, file: InputFile) -> None:
    if member_count > MAX_MEMBER_COUNT:
        raise UserError(f"{file.name} has over {MAX_MEMBER_COUNT:,} members, the limit. Unpack it.")
    check_expansion(unpacked_size, file.get_stored_size(), file.name)


def _build_read_error(name: str, error: Exception) -> UserError:
    return UserError(f"Cannot read {name} as an archive ({error}). Download it again, or unpack it.")
