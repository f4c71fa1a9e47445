import bz2
import gzip
import lzma
import os
from pathlib import Path

import pytest

from dragoman.utils.errors import UserError
from dragoman.utils.files import write_text
from dragoman.utils.output_files import open_output


def write_output(path, protected=()):
    with open_output(path, "--output", protected) as output:
        output.write("Tür\n")


@pytest.mark.parametrize(
    ("name", "decompress"),
    [("a.txt", bytes), ("a.gz", gzip.decompress), ("a.XZ", lzma.decompress), ("a.bz2", bz2.decompress)],
)
def test_suffix_selects_compression(tmp_path, name, decompress):
    write_output(tmp_path / name)
    assert decompress((tmp_path / name).read_bytes()) == "Tür\n".encode()
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_unsupported_compression_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"cannot write \.zip"):
        write_output(tmp_path / "a.zip")


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_existing_file_keeps_its_mode_and_symlink(tmp_path, mode):
    (tmp_path / "file").touch()
    (tmp_path / "file").chmod(mode)
    (tmp_path / "link").symlink_to("file")
    write_output(tmp_path / "link")
    assert (tmp_path / "file").read_text() == "Tür\n"
    assert (tmp_path / "file").stat().st_mode & 0o777 == mode


def test_read_only_file_is_refused(tmp_path):
    write_text(tmp_path / "file", "old")
    (tmp_path / "file").chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        write_output(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "old"


@pytest.mark.parametrize("name", ["input", "hard_link", "model/config.json", "model/weights", "blob"])
def test_protected_files_are_refused(tmp_path, name):
    for file in "input", "model/config.json", "blob":
        write_text(tmp_path / file, "old")
    (tmp_path / "hard_link").hardlink_to(tmp_path / "input")
    (tmp_path / "model/weights").symlink_to("../blob")
    with pytest.raises(UserError, match="Name another file"):
        write_output(tmp_path / name, [tmp_path / "input", tmp_path / "model", tmp_path / "absent"])
    assert (tmp_path / name).read_text() == "old"


def test_run_files_are_refused_but_other_files_in_the_run_directory_are_not(tmp_path):
    write_text(tmp_path / "config.yaml", "format_version: 1\n")
    for name in "model_state.pt", "checkpoints/step-1/state.json", "output.txt":
        write_text(tmp_path / name, "old")
    for name in "config.yaml", "model_state.pt", "checkpoints/step-1/state.json":
        with pytest.raises(UserError, match="a file of the run"):
            write_output(tmp_path / name)
    write_output(tmp_path / "output.txt")
    assert (tmp_path / "output.txt").read_text() == "Tür\n"


@pytest.mark.parametrize("name", ["run/best/notes.txt", "run/summary.json", "model/added_tokens.json"])
def test_new_file_that_would_alter_a_run_or_model_is_refused(tmp_path, name):
    for file in "run/config.yaml", "model/config.json", "model/tokenizer_config.json":
        write_text(tmp_path / file, "format_version: 1\n")
    with pytest.raises(UserError, match="Name another file"):
        write_output(tmp_path / name)
    assert not (tmp_path / name).exists()
    write_output(tmp_path / "model/translations.json")


def test_pipe_is_written_directly():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as reader:
        with os.fdopen(write_descriptor, "wb"):
            write_output(Path(f"/dev/fd/{write_descriptor}"))
        assert reader.read() == "Tür\n".encode()
