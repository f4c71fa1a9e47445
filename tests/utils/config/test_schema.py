import pytest

from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 0}, "--epochs must be at least 1, not 0"),
        ({"learning_rate": 0.0}, "--learning_rate must be above 0"),
        ({"learning_rate": float("nan")}, "--learning_rate must be a finite number"),
        ({"dropout": 1.0}, "--dropout must be below 1"),
        ({"warmup_ratio": 1.5}, "--warmup_ratio must be at most 1"),
        ({"betas": (0.9, 1.0)}, "--betas must be below 1"),
        ({"max_minutes": 1e308}, "--max_minutes must be at most 1,000,000, not 1e.308"),
        ({"num_beams": 100_000}, "--num_beams must be at most 256"),
        ({"teacher_beams": 257}, "--teacher_beams must be at most 256"),
        ({"n_best": 10**6}, "--n_best must be at most 1,024"),
        ({"num_workers": 10**6}, "--num_workers must be at most 1,024"),
        ({"num_processes": 1000}, "--num_processes must be at most 64"),
        ({"length_penalty": -1e308}, "--length_penalty must be at least -10"),
        ({"temperature": 1e-308}, "--temperature must be at least"),
        ({"max_steps": 10**400}, "--max_steps must be at most 1,000,000,000,000"),
        ({"betas": (0.9,)}, "--betas takes two"),
        ({"optimizer": "lion"}, "--optimizer must be one of adamw, "),
        ({"batch_size": 8, "batch_tokens": 100}, "--batch_size and --batch_tokens exclude"),
        ({"num_warmup_steps": 0, "warmup_ratio": 0.0}, "--num_warmup_steps and --warmup_ratio exclude"),
        ({"train_file": (("a.tsv",),), "dataset": "b"}, "--train_file and --dataset exclude"),
        ({"dataset_config": "de-en"}, "needs --dataset"),
        ({"model": ("a", "b")}, "one --model"),
        ({"precision": "int8"}, "--precision int8 is for translate"),
        ({"validate": False, "patience": 2}, "need validation"),
    ],
)
def test_invalid_value_error_names_the_flag(settings, message):
    with pytest.raises(UserError, match=message):
        Config(**settings)


def test_inclusive_bounds_are_accepted():
    config = Config(dropout=0.0, clip=0.0, warmup_ratio=1.0, seed=0, num_workers=0)
    assert (config.dropout, config.warmup_ratio) == (0, 1)


def test_cache_dir_overrides_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("DRAGOMAN_CACHE", str(tmp_path / "a"))
    assert Config().cache_directory == tmp_path / "a"
    assert Config(cache_dir=str(tmp_path / "b")).cache_directory == tmp_path / "b"
