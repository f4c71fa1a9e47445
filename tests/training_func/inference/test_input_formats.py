import os
import sys
from types import SimpleNamespace

import pytest

from dragoman.training_func.inference.line_chunks import read_chunks
from dragoman.utils.errors import UserError

DOCUMENTS = [
    ('<?xml version="1.0"\n  encoding="UTF-8"?>\n<xliff version="1.2">', r"XLIFF file \(by line 3"),
    ('<!DOCTYPE xliff\n SYSTEM "a.dtd" [\n<!ENTITY a "b">\n]><!-- c\n--><xliff>', r"XLIFF file \(by line 5"),
    ('# Comment\n\n#, fuzzy\nmsgid ""\nmsgstr ""\n', r"PO file \(by line 4"),
    ('msgctxt "menu"\nmsgid "Open"\n', r"PO file \(by line 1"),
    ('<?xml version="1.0"?>\n<!-- a\nlicence -->\n<xliff\n version="1.2">\n', r"XLIFF file \(by line 4"),
    ('<?xml version="1.0"?><xlf:xliff version="2.0"></xlf:xliff>', r"XLIFF file \(by line 1"),
]


@pytest.mark.parametrize("name", ["de.po", "app.POT", "a.xlf", "a.xliff.gz", "a.sdlxliff"])
def test_localization_file_is_refused_by_name(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(UserError, match="by its extension"):
        read_chunks(str(tmp_path / name), None)


@pytest.mark.parametrize(("content", "message"), DOCUMENTS)
def test_localization_file_is_refused_by_content(tmp_path, content, message):
    (tmp_path / "in.txt").write_text(content, encoding="utf-16")
    with pytest.raises(UserError, match=message):
        next(read_chunks(str(tmp_path / "in.txt"), None))


@pytest.mark.parametrize(("content", "message"), DOCUMENTS)
def test_localization_file_is_refused_on_stdin(monkeypatch, content, message):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content.encode())
    os.close(write_descriptor)
    # The descriptor stays open: the reader thread outlives the error, and would read the next file with that number.
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(fileno=lambda: read_descriptor))
    with pytest.raises(UserError, match=f"stdin is an? .*{message}"):
        list(read_chunks(None, None))


def test_text_about_those_formats_is_read(tmp_path):
    lines = ["# Title", "The root is <xliff>.", 'msgid "is a keyword"']
    (tmp_path / "po.txt").write_text("\n".join(lines))
    assert list(read_chunks(str(tmp_path / "po.txt"), None)) == [lines]
