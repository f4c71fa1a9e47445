import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from dragoman.utils.arg_parser import parse_config
from dragoman.utils.config.presets import PRESETS
from dragoman.utils.config.schema import MODEL_DECODING
from dragoman.utils.config.yaml_file import PROVENANCE, extract_settings, read_settings
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import write_config

DERIVED = {
    **{"source_lang": "en", "target_lang": "de", "prefix": "to German: ", "revision": "c0ffee"},
    **{"learning_rate": 0.004, "epochs": 3, "batch_tokens": 1024, "warmup_ratio": 0.05, "label_smoothing": 0.0},
}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_command(command):
    return parse_config(shlex.split(command))


def store_run(command):
    """Write the config.yaml of a GPU run, with `DERIVED` for the options that `command` leaves unset."""
    config = parse_command(command)
    derived = {name: value for name, value in DERIVED.items() if getattr(config, name) is None}
    config = replace(config, resolved_keys=MODEL_DECODING, **{"device": "cuda", "precision": "bf16"} | derived)
    write_config(Path(), config)
    return config


def repeat_run(flags=""):
    return parse_command(f"--config config.yaml {flags}")


def edit_config(old, new):
    Path("config.yaml").write_text(Path("config.yaml").read_text().replace(f"\n{old}\n", f"\n{new}\n", 1))


@pytest.mark.parametrize("command", ["", "--arch tiny --dropout 0.2", "--model a/b --lora --debug --train_file a.tsv"])
def test_repeat_keeps_every_value_and_the_provenance(command, monkeypatch):
    original, text = store_run(command), Path("config.yaml").read_text()
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"] | {"width": 64, "learning_rate": 1.0, "patience": 3})
    repeat = repeat_run()
    assert (repeat.device, repeat.precision) == ("auto", "auto")
    repeat = replace(repeat, device="cuda", precision="bf16")
    assert extract_settings(repeat) == extract_settings(original)
    write_config(Path(), repeat)
    assert Path("config.yaml").read_text() == text


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--seed 1 --target_lang de --device cuda", set()),
        ("--max_steps 10", {"epochs"}),
        ("--optimizer sgd", {"learning_rate"}),
        ("--lora", {"learning_rate"}),
        ("--device cpu", {"batch_tokens"}),
        ("--batch_size 8", {"batch_tokens"}),
        ("--num_warmup_steps 8", {"warmup_ratio"}),
        ("--unset learning_rate", {"learning_rate"}),
        ("--target_lang fr", {"source_lang", "prefix", "learning_rate", "batch_tokens"}),
        ("--train_file b.tsv", {"source_lang", "target_lang", "prefix", "learning_rate", "batch_tokens"}),
        ("--model c/d", {"source_lang", "target_lang", "prefix", "learning_rate", "batch_tokens", "revision"}),
    ],
)
def test_derived_value_is_reset_when_an_input_changes(flags, expected):
    store_run("--model a/b --train_file a.tsv")
    config = repeat_run(flags)
    assert {name for name in DERIVED if getattr(config, name) is None} == expected


def test_explicit_value_survives_changed_inputs():
    store_run("--model a/b -lr 0.004 -e 3 --prefix p --device cuda --precision bf16 --length_penalty 1")
    config = repeat_run("--model c/d --optimizer sgd --max_steps 5")
    assert (config.learning_rate, config.epochs, config.prefix) == (0.004, 3, "p")
    assert (config.device, config.precision) == ("cuda", "bf16")
    assert config.has_value("length_penalty") and not config.has_value("placeholder_pattern")


@pytest.mark.parametrize(
    ("original", "flags", "expected"),
    [
        ("--arch tiny", "--arch base", "--arch base"),
        ("--arch tiny --heads 2", "--arch base", "--arch base --heads 2"),
        ("--arch tiny --heads 2", "--model a/b", "--model a/b"),
        ("--model a/b --revision v1", "--arch tiny", "--arch tiny"),
        ("--model a/b --revision v1", "--model c/d", "--model c/d"),
        ("--arch tiny", "--optimizer adamw --max_minutes 5", "--arch tiny --optimizer adamw --max_minutes 5"),
        ("--arch tiny", "--tokenizer a/b", "--arch tiny --tokenizer a/b"),
        ("--arch tiny", "--max_target_length 2000", "--arch tiny --max_target_length 2000"),
        ("--arch tiny", "--dropout 0 --weight_decay 0.1", "--arch tiny --dropout 0 --weight_decay 0.1"),
        ("--arch tiny --token_dropout 0.12", "--dropout 0", "--arch tiny --token_dropout 0.12 --dropout 0"),
        ("--arch tiny --dropout 0 --max_steps 9", "--unset dropout max_steps", "--arch tiny"),
        ("--debug", "--no-debug", ""),
        ("--teacher a/b --teacher_only", "--unset teacher", ""),
        ("--lora --lora_rank 4", "--no-lora", ""),
        ("--patience 2 --average_last 3", "--no-validate", "--no-validate"),
        ("--arch tiny", "evaluate --model run", "evaluate --model run"),
        ("--no-is_pretrained", "--no-train --model run", "--no-train --model run"),
    ],
)
def test_override_equals_the_edited_original_command(original, flags, expected):
    write_config(Path(), parse_command(original))
    assert extract_settings(repeat_run(flags)) == extract_settings(parse_command(expected))


def test_edited_value_is_explicit_and_resets_its_dependents():
    store_run("--model a/b")
    edit_config("learning_rate: 0.004", "learning_rate: 0.5")
    edit_config("target_lang: de", "target_lang: fr")
    config = repeat_run("--optimizer sgd")
    assert (config.learning_rate, config.target_lang, config.prefix) == (0.5, "fr", None)


def test_deleted_value_returns_to_the_preset():
    store_run("--arch tiny --dropout 0")
    edit_config("dropout: 0.0", "")
    assert repeat_run().token_dropout == PRESETS["tiny"]["token_dropout"]


def test_resume_keeps_derived_values_and_the_provenance():
    store_run("--model a/b --mirror_dir copies")
    config = parse_command("--resume . --device cpu --max_steps 9 --unset mirror_dir")
    assert {name: getattr(config, name) for name in DERIVED} == DERIVED
    assert (config.precision, config.mirror_dir) == ("auto", None)
    write_config(Path(), config)
    assert read_settings(Path("config.yaml"))[PROVENANCE][0] == {"model": ("a/b",), "max_steps": 9, "device": "cpu"}


def test_legacy_config_keeps_values_that_may_be_explicit():
    Path("config.yaml").write_text("format_version: 1\nepochs: 3\nlearning_rate: 0.5\nteacher: a/b\n")
    config = repeat_run("--max_steps 5 --unset teacher --train_file b.tsv")
    assert (config.epochs, config.learning_rate, config.teacher) == (3, 0.5, None)
    write_config(Path(), config)
    assert repeat_run("--lora").learning_rate is None
    assert repeat_run("--train_file c.tsv").learning_rate == 0.5


def test_legacy_config_evaluates_the_trained_weights():
    Path("config.yaml").write_text("format_version: 1\narch: tiny\nis_pretrained: false\n")
    assert repeat_run("evaluate --model run").is_pretrained


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--config config.yaml --unset teachr", "Did you mean teacher"),
        ("--config config.yaml --unset seed --seed 1", "--unset seed contradicts --seed"),
        ("--resume . --unset lora", "--unset lora is not possible on resume"),
        ("--unset teacher", "--unset needs --config or --resume"),
    ],
)
def test_invalid_unset_is_rejected(command, message):
    store_run("")
    with pytest.raises(UserError, match=message):
        parse_command(command)
