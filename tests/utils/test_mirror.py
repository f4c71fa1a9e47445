import shutil

import pytest

from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from dragoman.utils.files import write_text
from dragoman.utils.mirror import check_mirror, mirror_best_model
from dragoman.utils.run_directory import write_config


@pytest.fixture
def config(tmp_path):
    return Config(mirror_dir=str(tmp_path / "drive"))


@pytest.fixture
def original(tmp_path, config):
    write_config(tmp_path / "runs/a", config)
    save_weights(tmp_path / "runs/a", config, "original")
    return tmp_path / "runs/a"


def save_weights(run_directory, config, content):
    """Return the content of the mirror afterwards."""
    write_text(run_directory / "best/model.safetensors", content)
    mirror_best_model(run_directory, config)
    return (run_directory.parents[1] / "drive" / run_directory.name / "best/model.safetensors").read_text()


def test_copied_run_never_overwrites_the_mirror_of_the_original(tmp_path, config, original, capsys):
    copy = shutil.copytree(original, tmp_path / "copies/a")
    with pytest.raises(UserError, match="Give another --mirror_dir"):
        check_mirror(copy, config)
    assert save_weights(copy, config, "copy") == "original"
    assert "belongs to another run" in capsys.readouterr().err
    assert save_weights(original, config, "later") == "later"


def test_other_run_at_the_same_path_is_refused(config, original):
    shutil.rmtree(original)
    write_config(original, config)
    write_text(original / "best/model.safetensors", "other")
    with pytest.raises(UserError, match="exists already"):
        check_mirror(original, config)


@pytest.mark.parametrize("has_marker", [True, False])
def test_moved_run_keeps_its_mirror(tmp_path, config, original, has_marker):
    if not has_marker:
        (tmp_path / "drive/a/owner.json").unlink()
    moved = (tmp_path / "runs").rename(tmp_path / "moved") / "a"
    check_mirror(moved, config)
    assert save_weights(moved, config, "later") == "later"
