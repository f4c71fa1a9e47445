"""Bytes to lines: encodings, line ends and the limit on a line's length."""

import codecs
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import IO

from dragoman.pre_processor.formats.charsets import SINGLE_BYTE_ENCODINGS, detect_encoding
from dragoman.pre_processor.formats.streams import decompress_stream, strip_compression_suffix
from dragoman.utils.errors import UserError
from dragoman.utils.run_layout import IN_MEMORY_DATA

MAX_LINE_LENGTH = 1_000_000
_BLOCK_SIZE = 1 << 18
_MIXED_ENCODINGS = "mixed encodings"
_QUOTED_SPAN = re.compile(r'"[^"]*"')


class InputFile:
    """A file that may be compressed. Every call reads it from the start, in constant memory."""

    def __init__(self, path: str | Path, encoding: str | None = None) -> None:
        self.path = Path(path)
        self.name = str(path)
        # --encoding describes the user's own files. The Python API writes its in-memory data as UTF-8.
        self.encoding = "utf-8" if self.path.parent.name == IN_MEMORY_DATA else encoding
        self.encoding_used: str | None = None
        self._is_expansion_checked = False

    @property
    def suffix(self) -> str:
        return Path(strip_compression_suffix(self.path.name.lower())).suffix

    def get_stored_size(self) -> int:
        return self.path.stat().st_size

    def open_stored(self) -> AbstractContextManager[IO[bytes]]:
        """The bytes before decompression."""
        return self.path.open("rb")

    @contextmanager
    def open(self) -> Iterator[BufferedIOBase]:
        try:
            with self.open_stored() as stored, decompress_stream(stored, self.name, self._check_expansion) as stream:
                yield stream
        except OSError as error:
            raise UserError(f"Cannot read {self.name}: {error.strerror or error}. Check the path.") from None

    def _check_expansion(self) -> None:
        """Decompression alone reaches the limit within a second, where parsing the lines would take minutes."""
        if not self._is_expansion_checked:
            self._is_expansion_checked = True
            with self.open() as stream:
                while stream.read(_BLOCK_SIZE):
                    pass

    def iter_lines(self, is_table: bool = False) -> Iterator[str]:
        """Lines without their ends. LF and CRLF end a line. CR does in a file that has no LF, and in a table that
        has more of them than LFs outside its quoted cells."""
        return chain.from_iterable(self._read_line_batches(is_table))

    def _read_line_batches(self, is_table: bool) -> Iterator[list[str]]:
        remainder, line_count, line_end = "", 0, None
        try:
            for block in self._decode_blocks():
                text = remainder + block
                line_end = line_end or _detect_line_end(text, is_table)
                text = text.replace("\r\n", "\n") if "\r" in text else text
                if line_end == "\r":
                    # A final CR may be the first half of a CRLF.
                    text = text[:-1].replace("\r", "\n") + text[-1:]
                *lines, remainder = text.split("\n")
                # Any other line lies within one block, which is shorter than the limit.
                check_length(lines[0] if lines else remainder, self.name, line_count + 1)
                line_count += len(lines)
                yield lines
        except UnicodeDecodeError as error:
            raise self._build_decode_error(error, line_count, line_end) from None
        if remainder:
            yield [remainder.removesuffix("\r")]

    def read_blocks(self) -> Iterator[str]:
        """The text in blocks of any length, for formats that may be one long line."""
        line_count = 0
        try:
            for block in self._decode_blocks():
                yield block
                line_count += block.count("\n")
        except UnicodeDecodeError as error:
            raise self._build_decode_error(error, line_count, "\n") from None

    def _build_decode_error(self, error: UnicodeDecodeError, line_count: int, line_end: str | None) -> UserError:
        # A code page reports its encoding as "charmap".
        valid_text = error.object[: error.start].decode(self.encoding_used or "utf-8", "ignore")
        line = line_count + 1 + valid_text.count(line_end or ("\n" if "\n" in valid_text else "\r"))
        problem = f"is not valid {self.encoding_used}"
        if error.reason == _MIXED_ENCODINGS:
            problem = f"is UTF-8, while other lines are {self.encoding_used}"
        return UserError(
            f"{self.name}, line {line}: the text {problem}. "
            "Save the file in one encoding, or specify it with --encoding."
        )

    def _decode_blocks(self) -> Iterator[str]:
        with self.open() as stream:
            block = stream.read(_BLOCK_SIZE)
            # Detection is deferred to the first block that is not plain ASCII.
            while not self.encoding and block and block.isascii() and b"\0" not in block:
                self.encoding_used = self.encoding_used or "utf-8"
                yield block.decode()
                block = stream.read(_BLOCK_SIZE)
            if not block:
                return
            block += stream.read(_BLOCK_SIZE)
            self.encoding_used = self.encoding or self._detect_encoding(block)
            decoder = codecs.getincrementaldecoder(self.encoding_used)()
            is_code_page = not self.encoding and self.encoding_used in SINGLE_BYTE_ENCODINGS
            prefix = "\ufeff"
            while block:
                if is_code_page:
                    _reject_utf8_lines(block, self.encoding_used)
                try:
                    yield decoder.decode(block).removeprefix(prefix)
                except UnicodeDecodeError:
                    raise
                except UnicodeError as error:
                    raise UserError(f"{self.name} is not {self.encoding_used}: {error}. Check --encoding.") from None
                block, prefix = stream.read(_BLOCK_SIZE), ""
            yield decoder.decode(b"", final=True)

    def _detect_encoding(self, sample: bytes) -> str:
        # One byte short of a full sample, so that chardet accepts an incomplete character at its end.
        encoding = detect_encoding(sample, max_bytes=2 * _BLOCK_SIZE - 1)
        if encoding is None:
            raise UserError(f"{self.name} is not text. Check the file's extension, or specify --encoding.")
        return encoding


def read_lines(path: str | Path, encoding: str | None = None) -> Iterator[str]:
    """Every line of a text file or pipe, blank ones included."""
    check_encoding(encoding)
    return InputFile(path, encoding).iter_lines()


def is_known_encoding(encoding: str) -> bool:
    try:
        "a".encode(encoding)
    except LookupError:
        return False
    return True


def check_encoding(encoding: str | None) -> None:
    if encoding and not is_known_encoding(encoding):
        raise UserError(f"--encoding {encoding} is not a known encoding. Try utf-8, utf-16 or cp1252.")


def check_length(text: str, file: str, line: int) -> None:
    if len(text) > MAX_LINE_LENGTH:
        raise UserError(
            f"{file}, line {line}: longer than the limit of {MAX_LINE_LENGTH:,} characters. "
            "Put one sentence or paragraph on each line."
        )


def _detect_line_end(text: str, is_table: bool) -> str | None:
    if "\n" not in text:
        return "\r" if "\r" in text[:-1] else None
    if is_table and text.count("\r") > text.count("\r\n"):
        unquoted = _QUOTED_SPAN.sub("", text.replace("\r\n", "\n"))
        return "\r" if unquoted.count("\r") > unquoted.count("\n") else "\n"
    return "\n"


def _reject_utf8_lines(block: bytes, code_page: str) -> None:
    """A code page decodes nearly any bytes, so lines from a UTF-8 file would silently become mojibake."""
    if block.decode(errors="ignore").isascii():
        return
    offset = 0
    for line in block.splitlines(keepends=True):
        is_utf8 = False
        if not line.isascii():
            with suppress(UnicodeError):
                # A line that is valid UTF-8 by chance, such as "Gruß…", decodes to characters of another script.
                is_utf8 = bool(line.decode().encode(code_page))
        if is_utf8:
            raise UnicodeDecodeError(code_page, block, offset, offset + len(line), _MIXED_ENCODINGS)
        offset += len(line)
