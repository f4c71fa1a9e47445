import pytest

from dragoman.utils.config.resolution import resolve_config
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import (
    list_checkpoints,
    open_run_directory,
    write_config,
    write_translations,
)


def test_simultaneous_runs_get_distinct_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda pattern: "now")
    with open_run_directory(Config()) as first, open_run_directory(Config()) as second:
        assert (first.as_posix(), second.as_posix()) == ("runs/now", "runs/now-2")


def test_nonempty_directory_is_rejected_unchanged(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="is not empty"), open_run_directory(Config(output_dir=str(tmp_path))):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_directory_is_locked_until_the_run_ends(tmp_path):
    resume = Config(resume=str(tmp_path))
    with (
        open_run_directory(Config(output_dir=str(tmp_path))),
        pytest.raises(UserError, match="Another run is using"),
        open_run_directory(resume),
    ):
        pass
    with open_run_directory(resume) as run_directory:
        assert run_directory == tmp_path


@pytest.mark.parametrize("name", ["", "new"])
def test_user_error_before_training_removes_new_files(tmp_path, name):
    with pytest.raises(UserError, match="invalid flag"), open_run_directory(Config(output_dir=str(tmp_path / name))):
        raise UserError("invalid flag")
    assert list(tmp_path.iterdir()) == []


def test_multiline_translation_is_written_on_one_line(tmp_path):
    write_translations(tmp_path, "valid", ["a\nb\r\nc", "", "d"])
    assert (tmp_path / "translations" / "valid.txt").read_bytes() == b"a b c\n\nd\n"


def test_checkpoints_are_ordered_by_step(tmp_path):
    for name in "step-10", "step-9", "step-9 copy", ".partial-1-step-11":
        (tmp_path / "checkpoints" / name).mkdir(parents=True)
    assert [path.name for path in list_checkpoints(tmp_path)] == ["step-9", "step-10"]


def test_resume_keeps_the_resolved_revision(tmp_path):
    write_config(tmp_path, Config(model=("owner/model",), revision="a" * 40))
    assert resolve_config({"resume": str(tmp_path), "revision": "main"}).revision == "a" * 40
    with pytest.raises(UserError, match="--revision cannot change"):
        resolve_config({"resume": str(tmp_path), "revision": "b" * 40})


def test_newer_format_version_is_rejected(tmp_path):
    (tmp_path / "config.yaml").write_text("format_version: 2\n")
    with pytest.raises(UserError, match="format version 2"):
        resolve_config({"resume": str(tmp_path)})
