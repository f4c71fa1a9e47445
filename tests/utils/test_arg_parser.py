import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dragoman.utils.arg_parser import create_parser, parse_config
from dragoman.utils.config.introspection import get_all_options
from dragoman.utils.config.schema import OPTION_GROUPS, Config
from dragoman.utils.errors import UserError


def parse_command(command):
    return parse_config(shlex.split(command))


def test_empty_command_gives_the_defaults():
    assert parse_command("") == Config(mode="train")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-e 2 -lr 3e-4", {"epochs": 2, "learning_rate": 0.0003}),
        ("--no-is_pretrained --json", {"is_pretrained": False, "json": True}),
        ("--train_file a.en a.de --train_file b.tsv", {"train_file": (("a.en", "a.de"), ("b.tsv",))}),
        ("--betas 0.8 0.9 --optimizer AdamW", {"betas": (0.8, 0.9), "optimizer": "adamw"}),
        ("--target_lang no --prefix ''", {"target_lang": "no", "prefix": ""}),
        ("evaluate --model a b --model c", {"mode": "evaluate", "model": ("a", "b", "c")}),
        ("--no-train", {"mode": "evaluate", "train": False}),
        ("--debug --n_samples 5", {"debug": True, "n_samples": 5}),
    ],
)
def test_flags_are_converted_to_typed_options(command, expected):
    assert parse_command(command) == Config(**expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--batch-size 8", "Unknown argument --batch-size. Did you mean --batch_size"),
        ("--epoch=3", "Did you mean --epochs"),
        ("--lr 1e-3", "Did you mean -lr"),
        ("--no_train", "Did you mean --no-train"),
        ("--is_pretrained False", "switch takes no value"),
        ("evalute", "Did you mean evaluate"),
        ("--epochs three", "--epochs.*'three'"),
        ("--epochs", "--epochs"),
        ("translate --resume run", "--model run"),
    ],
)
def test_invalid_argument_error_includes_a_hint(command, message):
    with pytest.raises(UserError, match=message):
        parse_command(command)


def test_help_lists_every_flag_in_its_group():
    text = create_parser().format_help()
    assert all(f"\n{group.__doc__}:\n" in text for group in OPTION_GROUPS)
    assert all(f"--{name}" in text for name in get_all_options())


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", Path(__file__).parents[2] / "main.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "transformers", "datasets", "numpy", "huggingface_hub"}
