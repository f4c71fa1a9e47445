from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from dragoman.utils.arg_parser import parse_config
from dragoman.utils.config.schema import Config
from dragoman.utils.config.yaml_file import MAX_CONFIG_BYTES, extract_settings, format_yaml
from dragoman.utils.errors import UserError


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_yaml(text, *flags, encoding="utf-8"):
    Path("settings.yaml").write_bytes(text.encode(encoding))
    return parse_config(["--config", "settings.yaml", *flags])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("target_lang: no", {"target_lang": "no"}),
        ("learning_rate: 3e-4", {"learning_rate": 0.0003}),
        ("lr: 3e-4", {"learning_rate": 0.0003}),
        ("revision: 1.10\nsource_column: 007", {"revision": "1.10", "source_column": "007"}),
        ("seed: 010", {"seed": 10}),
        ("clean: No\njson: true", {"clean": False, "json": True}),
        ("--max-steps: 5\nOptimizer: SGD", {"max_steps": 5, "optimizer": "sgd"}),
        ("epochs:\nprefix: ''", {"prefix": ""}),
        ("train_file: a.tsv", {"train_file": (("a.tsv",),)}),
        ("train_file: [a.en, a.de]", {"train_file": (("a.en", "a.de"),)}),
        ("train_file: [[a.en, a.de], b.tsv]", {"train_file": (("a.en", "a.de"), ("b.tsv",))}),
        ("freeze: encoder", {"freeze": ("encoder",)}),
        ("# nothing", {}),
    ],
)
def test_value_has_the_type_of_its_option(text, expected):
    assert parse_yaml(text) == Config(config="settings.yaml", **expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_are_read(encoding):
    config = parse_yaml("prefix: 'Übersetze: '\r\nepochs: 2\r\n", encoding=encoding)
    assert (config.prefix, config.epochs) == ("Übersetze: ", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nepoch: 3", "line 2: there is no setting epoch. Did you mean epochs"),
        ("epochs: 2.5", "line 1: epochs takes an integer, not '2.5'"),
        ("epochs: [1]", "line 1: epochs takes an integer"),
        ("clean: maybe", "line 1: clean takes true or false"),
        ("lr: 1\nlearning_rate: 2", "line 2: learning_rate is set twice"),
        ("config: base.yaml", "line 1: the config is given on the command line"),
        ("epochs:3", "space after the colon"),
        ("prefix: translate: this", "not valid YAML.*line 1"),
        ("epochs: !!python/object/apply:int ['3']", "epochs takes an integer"),
        pytest.param(f"train_file: {'[' * 5000}", "is nested too deeply", id="deep"),
        pytest.param("#" * (MAX_CONFIG_BYTES + 1), "exceeds 4 MiB", id="large"),
        ("provenance: []", "line 1: provenance is corrupt"),
        ("[a]: 1", "line 1: a key must be the name of an option"),
        ("format_version: 2", "format version 2"),
    ],
)
def test_error_names_the_file(text, message):
    with pytest.raises(UserError, match=f"settings.yaml.*{message}"):
        parse_yaml(text)


def test_flags_override_and_remove_exclusive_options():
    text = "epochs: 2\nseed: 7\nbatch_tokens: 500\ndataset: a\ndataset_config: de-en\nclean: false"
    config = parse_yaml(text, "-e", "5", "--batch_size", "8", "--train_file", "a.tsv", "--clean")
    expected = {"epochs": 5, "seed": 7, "batch_size": 8, "train_file": (("a.tsv",),)}
    assert config == Config(config="settings.yaml", **expected)


def test_legacy_prefix_and_revision_follow_their_inputs():
    stored = format_yaml(
        extract_settings(Config(model=("a/b",), revision="c0ffee", target_lang="de", prefix="to German: "))
    )
    assert parse_yaml(stored, "--target_lang", "de").prefix == "to German: "
    french, other = parse_yaml(stored, "--target_lang", "fr"), parse_yaml(stored, "--model", "c/d")
    assert (french.prefix, french.revision, other.prefix, other.revision) == (None, "c0ffee", None, None)


def test_stored_paths_are_absolute_and_exclude_output_dir(tmp_path):
    config = parse_yaml(
        format_yaml(extract_settings(Config(train_file=(("a.tsv",),), model=("a/b",), output_dir="run")))
    )
    assert (config.train_file, config.model, config.output_dir) == (((str(tmp_path / "a.tsv"),),), ("a/b",), None)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(prefix=st.text(st.characters(exclude_categories=("Cc", "Cs"))), learning_rate=st.floats(1e-12, 10))
@example(prefix="null", learning_rate=1e-5)
@example(prefix=" a: #b\n\t", learning_rate=1.0)
def test_settings_round_trip(prefix, learning_rate):
    config = Config(
        config="settings.yaml", prefix=prefix, learning_rate=learning_rate, target_lang="no", freeze=("a", "*.b")
    )
    assert parse_yaml(format_yaml(extract_settings(config))) == config


@pytest.mark.parametrize(
    ("stored", "flags"),
    [("arch: tiny", "--arch small"), ("arch: tiny", "--model other"), ("model: other", "--arch tiny")],
)
def test_legacy_config_rejects_another_architecture(tmp_path, stored, flags):
    (path := tmp_path / "config.yaml").write_text(f"format_version: 1\n{stored}\n")
    with pytest.raises(UserError, match="without --config"):
        parse_config(["--config", str(path), *flags.split()])


@pytest.mark.parametrize("flags", ["", "--dropout 0.3", "--dropout 0", "--weight_decay 0.05", "--weight_decay 0.1"])
@pytest.mark.parametrize(
    "explicit_flags", ["", "--dropout_warmup_epochs 4 --token_dropout 0.3 --weight_decay_steps 70"]
)
def test_legacy_recipe_override_equals_the_original_flag(explicit_flags, flags):
    original_flags = ["--arch", "tiny", *explicit_flags.split()]
    repeated = parse_yaml(format_yaml(extract_settings(parse_config(original_flags))), *flags.split())
    assert extract_settings(repeated) == extract_settings(parse_config([*original_flags, *flags.split()]))
