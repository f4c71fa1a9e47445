from pathlib import Path

import numpy as np
import pytest

from dragoman.utils.config.resolution import resolve_config
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"train_file": Path("a.tsv")}, {"train_file": (("a.tsv",),)}),
        ({"train_file": ["a.en", Path("a.de")]}, {"train_file": (("a.en", "a.de"),)}),
        ({"train_file": [("a.en", "a.de"), "b.tsv"]}, {"train_file": (("a.en", "a.de"), ("b.tsv",))}),
        ({"model": Path("run"), "output_dir": Path("out")}, {"model": ("run",), "output_dir": "out"}),
        ({"learning_rate": 1, "epochs": np.int64(2)}, {"learning_rate": 1.0, "epochs": 2}),
        ({"optimizer": "AdamW", "dropout": None}, {"optimizer": "adamw"}),
        ({"valid_file": "a.csv", "source_column": 2}, {"valid_file": ("a.csv",), "source_column": "2"}),
    ],
)
def test_keywords_are_converted(keywords, expected):
    config = resolve_config(keywords)
    assert config == Config(**expected)
    assert set(config.explicit_keys) == set(expected)
    assert all(type(getattr(config, name)) is type(value) for name, value in expected.items())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"epoch": None}, "Unknown option epoch. Did you mean epochs"),
        ({"lr": 1e-3}, "Did you mean learning_rate"),
        ({"epochs": "3"}, "epochs takes an integer, not '3'"),
        ({"epochs": 2.5}, "epochs takes an integer, not 2.5"),
        ({"epochs": True}, "epochs takes an integer, not True"),
        ({"lora": "false"}, "lora takes True or False"),
        ({"learning_rate": 10**400}, "learning_rate must be a finite number"),
        ({"valid_file": [["a"]]}, "valid_file takes a string or a path"),
        ({"temperature": 1}, "train does not use --temperature"),
        ({"general_ratio": 2}, "--general_ratio needs --general_file"),
        ({"placeholder_pattern": "(a"}, "not a valid regular expression"),
        ({"placeholder_pattern": ["a", "b*"]}, "matches the empty string"),
    ],
)
def test_invalid_keywords_are_rejected(keywords, message):
    with pytest.raises(UserError, match=message):
        resolve_config(keywords)
