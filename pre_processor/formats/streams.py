"""Decompression of gzip, bzip2, xz and Zstandard streams, with a limit on their expansion."""

__lazy_modules__ = ["bz2", "gzip", "lzma", "pyarrow", "zipfile"]

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow

from dragoman.utils.errors import UserError

MAX_EXPANSION_RATIO = 200
EXPANSION_ALLOWANCE_BYTES = 100_000_000
_SUSPICIOUS_EXCESS_BYTES = 4_000_000
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst|zstd)$", re.IGNORECASE)
_MAGIC_NUMBER = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": lambda stream: gzip.GzipFile(fileobj=stream),
    "bzip2": lambda stream: bz2.BZ2File(stream),
    "xz": lambda stream: lzma.LZMAFile(stream),  # noqa: SIM115
    # compression.zstd needs Python 3.14.
    "zstd": lambda stream: pyarrow.CompressedInputStream(stream, "zstd"),
}


def strip_compression_suffix(name: str) -> str:
    return _COMPRESSION_SUFFIX.sub("", name)


def check_expansion(unpacked_size: int, stored_size: int, name: str) -> None:
    """For containers that declare their unpacked size."""
    if unpacked_size > max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * stored_size):
        raise _build_expansion_error(name)


@contextmanager
def decompress_stream(stream: Any, name: str, on_high_ratio: Callable[[], None]) -> Iterator[io.BufferedIOBase]:
    """`stream` itself, unless it starts with the magic number of a compression format."""
    magic_number = _MAGIC_NUMBER.match(stream.peek(10))
    if not magic_number:
        yield stream
        return
    with _ExpansionLimiter(stream, str(magic_number.lastgroup), name, on_high_ratio) as limiter:
        yield io.BufferedReader(limiter)


class _ExpansionLimiter(io.RawIOBase):
    """Applies the limit to every span of the stream, so that ordinary data at its start does not raise the limit."""

    def __init__(self, stream: Any, codec: str, name: str, on_high_ratio: Callable[[], None]) -> None:
        self._decompressed = _DECOMPRESSORS[codec](stream)
        self._codec, self._name, self._on_high_ratio = codec, name, on_high_ratio
        # A pipe has no position, and is read once in constant memory.
        self._get_position = stream.tell if stream.seekable() else None
        self._position = self._excess_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._decompressed.readinto(buffer)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{self._name} is a damaged {self._codec} file ({error}). Download or compress it again."
            ) from None
        if self._get_position:
            previous_position, self._position = self._position, self._get_position()
            allowed_size = MAX_EXPANSION_RATIO * (self._position - previous_position)
            self._excess_bytes = max(0, self._excess_bytes + size - allowed_size)
            if self._excess_bytes > EXPANSION_ALLOWANCE_BYTES:
                raise _build_expansion_error(self._name)
            if self._excess_bytes > _SUSPICIOUS_EXCESS_BYTES:
                self._on_high_ratio()
        return size


def _build_expansion_error(name: str) -> UserError:
    return UserError(
        f"{name} unpacks to over {EXPANSION_ALLOWANCE_BYTES // 1_000_000} MB and {MAX_EXPANSION_RATIO} times its size, "
        "the limit. If its content is as intended, give it as uncompressed text."
    )
