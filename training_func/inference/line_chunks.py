"""Group input lines into chunks. A chunk ends at a size limit, or when a pipe is idle, so that no writer blocks."""

import queue
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from dragoman.pre_processor.formats.text import MAX_LINE_LENGTH, check_encoding, check_length, read_lines
from dragoman.training_func.inference.input_formats import check_file_name, check_first_lines
from dragoman.utils.errors import UserError

MAX_CHUNK_LINES = 8192
_MAX_CHUNK_CHARACTERS = 1_000_000
_IDLE_TIMEOUT_SECONDS = 0.02


def read_chunks(name: str | None, encoding: str | None) -> Iterator[list[str]]:
    """Return chunks of the lines of file `name`, or of stdin. `name` and `encoding` are validated eagerly."""
    check_encoding(encoding)
    if name is None:
        if sys.stdin is None:
            raise UserError("stdin is closed. Give a file as --input.")
        return _group_lines(check_first_lines(_stream_lines(sys.stdin.fileno(), "stdin", encoding), "stdin"))
    path = Path(name).expanduser()
    if not path.exists() or path.is_dir():
        raise UserError(f"--input {name} is not a file. Check the path.")
    check_file_name(name)
    lines = read_lines(path, encoding) if path.is_file() else _stream_lines(path, name, encoding)
    return _group_lines(check_first_lines(lines, f"--input {name}"))


def _group_lines(lines: Iterator[str | None]) -> Iterator[list[str]]:
    """A None in `lines` marks an idle timeout, and ends a chunk."""
    chunk: list[str] = []
    character_count = 0
    for line in lines:
        if line is not None:
            chunk.append(line)
            character_count += len(line)
        if chunk and (line is None or len(chunk) == MAX_CHUNK_LINES or character_count >= _MAX_CHUNK_CHARACTERS):
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk


def _stream_lines(file: int | Path, name: str, encoding: str | None) -> Iterator[str | None]:
    """Yield the lines of a stream, and None at each idle timeout."""
    line_queue: queue.Queue[str | Exception | None] = queue.Queue(maxsize=256)
    threading.Thread(target=_enqueue_lines, args=(line_queue, file, name, encoding), daemon=True).start()
    while True:
        try:
            item = line_queue.get(timeout=_IDLE_TIMEOUT_SECONDS)
        except queue.Empty:
            yield None
            item = line_queue.get()
        if item is None:
            return
        if isinstance(item, Exception):
            raise item
        yield item


def _enqueue_lines(
    line_queue: queue.Queue[str | Exception | None], file: int | Path, name: str, encoding: str | None
) -> None:
    line_number = 1
    try:
        # Not sys.stdin itself, whose lock a thread must not hold when Python exits. Only LF ends a line.
        with open(
            file,
            encoding=encoding or "utf-8-sig",
            errors="surrogateescape",
            newline="\n",
            closefd=isinstance(file, Path),
        ) as stream:
            while line := stream.readline(MAX_LINE_LENGTH + 2):
                line.encode()  # raises for an undecodable byte here, where its line number is known
                text = line.removesuffix("\n").removesuffix("\r")
                check_length(text, name, line_number)
                line_queue.put(text)
                line_number += 1
        line_queue.put(None)
    except UnicodeError:
        problem = f"{name} is not valid {encoding or 'UTF-8'} at line {line_number}"
        line_queue.put(UserError(f"{problem}. Give --encoding, or a file as --input."))
    except Exception as error:
        line_queue.put(error)
