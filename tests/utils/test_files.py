import os

import pytest

from dragoman.utils.files import (
    remove_directory,
    remove_partial_writes,
    write_directory_atomically,
    write_file_atomically,
    write_text,
)


def list_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def test_failed_write_keeps_the_old_file(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(OSError, match="full"), write_file_atomically(tmp_path / "file") as temporary_path:
        temporary_path.write_text("ha")
        raise OSError("full")
    assert (list_names(tmp_path), (tmp_path / "file").read_text()) == (["file"], "old")


def test_directory_appears_atomically(tmp_path):
    with write_directory_atomically(tmp_path / "model") as directory:
        (directory / "weights").write_text("new")
        assert not (tmp_path / "model").exists()
    assert list_names(tmp_path) == ["model", "model/weights"]


def test_directory_is_replaced_after_all_writes(tmp_path):
    write_text(tmp_path / "model" / "weights", "old")
    write_text(tmp_path / "model" / "notes", "the user's")
    with write_directory_atomically(tmp_path / "model") as directory:
        (directory / "weights").write_text("new")
        assert (tmp_path / "model" / "weights").read_text() == "old"
    assert (tmp_path / "model" / "weights").read_text() == "new"
    assert list_names(tmp_path) == ["model", "model/notes", "model/weights"]


def test_interrupted_removal_leaves_only_partial_paths(tmp_path, monkeypatch):
    write_text(tmp_path / "step-1" / "weights", "old")
    write_text(tmp_path / "step-2" / "weights", "kept")
    with monkeypatch.context() as killed:
        killed.setattr("shutil.rmtree", lambda path: None)
        remove_directory(tmp_path / "step-1")
    assert not (tmp_path / "step-1").exists()
    remove_partial_writes(tmp_path)
    assert list_names(tmp_path) == ["step-2", "step-2/weights"]


@pytest.mark.parametrize(("umask", "expected_mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_files_get_the_permissions_of_the_umask(tmp_path, umask, expected_mode):
    previous_umask = os.umask(umask)
    try:
        with (
            write_directory_atomically(tmp_path / "model") as directory,
            write_file_atomically(tmp_path / "file") as path,
        ):
            (directory / "weights").touch(0o600)
            path.chmod(0o600)
    finally:
        os.umask(previous_umask)
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("model/weights", "file")} == {expected_mode}
