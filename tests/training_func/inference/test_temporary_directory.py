import subprocess
import sys
from pathlib import Path

from dragoman.training_func.inference.temporary_directory import create_temporary_directory

KILLED_PROCESS_SCRIPT = """
import os, pathlib, sys
import main
from dragoman.training_func.inference.temporary_directory import create_temporary_directory
with create_temporary_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "model.bin").touch()
    os.kill(os.getpid(), 9)
"""


def test_only_stale_directories_are_removed(tmp_path):
    with create_temporary_directory(tmp_path) as active_directory:
        subprocess.run(
            [sys.executable, "-c", KILLED_PROCESS_SCRIPT, tmp_path], cwd=Path(__file__).parents[3], check=False
        )
        assert len(list(tmp_path.glob("*/model.bin"))) == 1
        with create_temporary_directory(tmp_path) as new_directory:
            assert set(tmp_path.iterdir()) == {active_directory, new_directory}
    assert not any(tmp_path.iterdir())
