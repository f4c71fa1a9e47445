"""Run directories that earlier releases stored must keep working."""

import json
import shutil
from pathlib import Path

import pytest

from dragoman.utils.config.yaml_file import read_settings
from tests.support.runs import read_summary, run_main

STORED_RUNS = sorted(path for path in (Path(__file__).parents[1] / "stored_runs").iterdir() if path.is_dir())


@pytest.fixture(params=STORED_RUNS, ids=lambda path: path.name, autouse=True)
def stored_run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def test_finished_run_prints_its_summary(capsys):
    expected = read_summary("run")
    assert run_main("--resume", "run", "--json") == 0
    assert json.loads(capsys.readouterr().out) == expected


def test_run_resumes_on_the_same_training_and_validation_pairs():
    original, valid_pairs = read_summary("run"), Path("run/translations/valid.jsonl").read_bytes()
    assert run_main("--resume", "run", "--max_steps", original["steps"] + 2) == 0
    resumed = read_summary("run")
    assert (resumed["steps"], resumed["train_pairs"]) == (original["steps"] + 2, original["train_pairs"])
    assert Path("run/translations/valid.jsonl").read_bytes() == valid_pairs
    assert resumed["valid"]["chrf"] > 70


def test_run_translates(capsys):
    Path("input.txt").write_text("The dog is warm.\nThe oven is old.\n")
    assert run_main("translate", "--model", "run", "--input", "input.txt", "--device", "cpu") == 0
    assert capsys.readouterr().out == "Der Hund ist warm.\nDer Ölofen ist alt.\n"


def test_run_repeats_from_its_config():
    assert run_main("--config", "run/config.yaml", "--max_steps", 2, "--output_dir", "repeat") == 0
    original, repeat = (read_settings(Path(name, "config.yaml")) for name in ("run", "repeat"))
    assert {name for name in original if repeat.get(name) != original[name]} == {
        "max_steps",
        *("train_file", "test_file", "model"),  # now absolute paths
    }
    assert read_summary("repeat")["steps"] == 2
