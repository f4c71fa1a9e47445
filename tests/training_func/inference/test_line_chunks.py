import os
import sys

import pytest

from dragoman.training_func.inference import line_chunks
from dragoman.training_func.inference.line_chunks import read_chunks
from dragoman.utils.errors import UserError


@pytest.fixture
def stdin_writer(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as stdin, os.fdopen(write_descriptor, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


def test_idle_pipe_ends_a_chunk(stdin_writer):
    chunks = read_chunks(None, None)
    for line in ("one", "two"):
        stdin_writer.write(f"{line}\n".encode())
        assert next(chunks) == [line]
    stdin_writer.close()
    assert list(chunks) == []


def test_only_a_line_feed_ends_a_line_of_a_pipe(stdin_writer):
    stdin_writer.write("\ufeffa\u2028b\x85c\rd\r\n\nlast".encode())
    stdin_writer.close()
    assert [line for chunk in read_chunks(None, None) for line in chunk] == ["a\u2028b\x85c\rd", "", "last"]


def test_pipe_that_is_not_utf8_is_refused(stdin_writer):
    stdin_writer.write("Brot\n\nKäse\n".encode("cp1252"))
    stdin_writer.close()
    with pytest.raises(UserError, match=r"line 3\. Give --encoding"):
        list(read_chunks(None, None))


def test_closed_stdin_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(UserError, match="--input"):
        read_chunks(None, None)


def test_chunks_are_bounded_in_lines_and_in_characters(tmp_path, monkeypatch):
    monkeypatch.setattr(line_chunks, "MAX_CHUNK_LINES", 3)
    (tmp_path / "in").write_text("a\n" * 4 + ("b" * 600_000 + "\n") * 4)
    assert [len(chunk) for chunk in read_chunks(str(tmp_path / "in"), None)] == [3, 3, 2]
