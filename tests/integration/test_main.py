"""The command as a user meets it."""

import json
import random
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest
import torch
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from dragoman.training_func.reporting.summary import format_command
from dragoman.training_func.reporting.tensorboard import read_curves
from tests.support.runs import (
    TRAIN_PAIRS,
    VALID_PAIRS,
    build_tiny_flags,
    read_summary,
    run_main,
    train_tiny_model,
    write_pairs,
)
from tests.support.tiny_models import get_tiny_model_directory

PREFIX = "translate English to German: "
# The tokenizer lacks the first reference's characters, and the second is longer than the length limit.
HARD_PAIRS = (
    *VALID_PAIRS,
    ("The cat sleeps on the stones.", "Die Katze 猫 schläft auf den Šteinen."),
    ("Two children are playing.", "Zwei Kinder spielen im Garten. " * 20 + "Ende."),
)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    test_pairs = [(source.lower(), target) for source, target in VALID_PAIRS[:3]]
    data = ("--valid_file", write_pairs(directory / "valid.tsv", HARD_PAIRS))
    data += ("--test_file", write_pairs(directory / "test.tsv", test_pairs))
    settings = ("--epochs", 12, "--valid_steps", 16, "-lr", 0.02, "--optimizer", "adamw", "--num_beams", 2)
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        summary = train_tiny_model(directory / "run", *data, *settings)
    references = {"valid": [target for _, target in HARD_PAIRS], "test": [target for _, target in test_pairs]}
    return SimpleNamespace(
        run=directory / "run", summary=summary, references=references, out=out.getvalue(), err=err.getvalue()
    )


def load_weights(run):
    return torch.load(Path(run) / "model_state.pt", weights_only=True)


def read_translations(run):
    return (Path(run) / "translations" / "valid.txt").read_text(encoding="utf-8").splitlines()


def translate_with_transformers(directory, sources, **generation_options):
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)
    batch = tokenizer([PREFIX + source for source in sources], padding=True, return_tensors="pt")
    return tokenizer.batch_decode(model.generate(**batch, **generation_options), skip_special_tokens=True)


def test_run_directory_contains_results(trained_run):
    names = {path.name for path in trained_run.run.iterdir()}
    assert names >= {"config.yaml", "summary.json", "model_state.pt", "best", "translations", "checkpoints"}
    curves = EventAccumulator(str(trained_run.run)).Reload()
    assert [point.step for point in curves.Scalars("SacreBLEU/valid")] == [0, 16, 32, 48]
    assert max(point.value for point in curves.Scalars("SacreBLEU/valid")[1:]) == pytest.approx(
        trained_run.summary["valid"]["bleu"], abs=0.01
    )
    for tag in ("Loss/train", "Loss/valid"):
        assert curves.Scalars(tag)[-1].value < curves.Scalars(tag)[0].value


def test_summary_counts_steps_and_unpadded_tokens(trained_run):
    tokenizer, summary = AutoTokenizer.from_pretrained(get_tiny_model_directory("t5")), trained_run.summary
    tokens = sum(len(tokenizer(text).input_ids) for source, target in TRAIN_PAIRS for text in (PREFIX + source, target))
    assert (summary["format_version"], summary["steps"], summary["train_tokens"]) == (1, 48, 12 * tokens)
    assert summary["train_seconds"] > 0
    assert all(summary[name].keys() >= {"bleu", "chrf", "signature"} for name in ("baseline", "valid", "test"))


@pytest.mark.parametrize("name", ["valid", "test"])
def test_scores_match_sacrebleu_cli_on_raw_references(trained_run, name):
    Path("references.txt").write_text("\n".join(trained_run.references[name]) + "\n", encoding="utf-8")
    flags = ["-i", trained_run.run / "translations" / f"{name}.txt", "-m", "bleu", "chrf", "-w", "6"]
    bleu, chrf = json.loads(subprocess.check_output([sys.executable, "-m", "sacrebleu", "references.txt", *flags]))
    actual = trained_run.summary[name]
    assert bleu["score"] > 0 and bleu["signature"] in actual["signature"]
    assert (actual["bleu"], actual["chrf"]) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-5)


def test_state_dict_matches_best_model(trained_run):
    best = AutoModelForSeq2SeqLM.from_pretrained(trained_run.run / "best")
    torch.testing.assert_close(load_weights(trained_run.run), best.state_dict(), atol=0, rtol=0)


def test_results_go_to_stdout_and_progress_to_stderr(trained_run):
    assert f"{trained_run.summary['valid']['bleu']:.2f}" in trained_run.out
    assert str(trained_run.run / "best") in trained_run.out and f"--logdir {trained_run.run}" in trained_run.out
    assert "did not beat" not in trained_run.out
    assert all(
        word in trained_run.err and word not in trained_run.out for word in ("Device: cpu", "parameters", "perplexity")
    )


def test_stored_config_reproduces_run(trained_run, capsys):
    before = (trained_run.run / "summary.json").read_bytes()
    assert run_main("--config", trained_run.run / "config.yaml", "--json") == 0
    (repeat,) = Path("runs").iterdir()
    assert json.loads(capsys.readouterr().out) == read_summary(repeat)
    assert (repeat / "config.yaml").read_text() == (trained_run.run / "config.yaml").read_text()
    torch.testing.assert_close(load_weights(repeat), load_weights(trained_run.run), atol=0, rtol=0)
    assert (trained_run.run / "summary.json").read_bytes() == before


def test_no_train_reproduces_and_logs_score(trained_run):
    flags = ("--model", trained_run.run, "--valid_file", trained_run.run.parent / "valid.tsv", "--num_beams", 2)
    assert run_main("--no-train", *flags, "--device", "cpu", "--output_dir", "scored") == 0
    expected = trained_run.summary["valid"]["bleu"]
    assert read_summary("scored")["valid"]["bleu"] == expected
    assert read_curves(Path("scored"))["SacreBLEU/valid"] == [(0, pytest.approx(expected))]
    assert not Path("scored/model_state.pt").exists()


def test_baseline_is_initial_model_and_no_improvement_is_reported(trained_run, capsys):
    flags = ("--model", trained_run.run, "--valid_file", trained_run.run.parent / "valid.tsv", "--num_beams", 2)
    summary = train_tiny_model("again", *flags, "--max_steps", 1, "-lr", 1e-12)
    assert summary["baseline"]["bleu"] == trained_run.summary["valid"]["bleu"]
    assert "Training did not beat the starting model" in capsys.readouterr().out


def test_no_is_pretrained_reinitializes_weights(trained_run):
    train_tiny_model("fresh", "--model", trained_run.run, "--no-is_pretrained", "--max_steps", 1, "-lr", 1e-12)
    fresh, trained_weights = load_weights("fresh"), load_weights(trained_run.run)
    assert {name: value.shape for name, value in fresh.items()} == {
        name: value.shape for name, value in trained_weights.items()
    }
    assert not any(torch.allclose(fresh[name], trained_weights[name], atol=1e-3) for name in fresh)


def test_debug_uses_subset_of_bundled_example(capsys):
    assert run_main("--debug", "--model", get_tiny_model_directory("t5"), "--device", "cpu", "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["train_pairs"], summary["epochs"]) == (32, 1)
    assert 0 < len(read_translations(summary["run"])) <= 32 and "test" in summary


def test_dataset_directory_provides_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("data").mkdir()
    for split, pairs in {"train": TRAIN_PAIRS, "validation": VALID_PAIRS}.items():
        rows = (json.dumps({"translation": {"de": target, "en": source}}) for source, target in pairs)
        Path(f"data/{split}.jsonl").write_text("\n".join(rows))
    summary = train_tiny_model("run", "--dataset", "data", "--source_lang", "en", "--target_lang", "de")
    assert (summary["train_pairs"], len(read_translations("run"))) == (24, 7)


def test_unknown_family_falls_back_to_plain_path(capsys):
    shutil.copytree(get_tiny_model_directory("t5"), "longt5")
    size = transformers.AutoConfig.from_pretrained("longt5").vocab_size
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "local_radius": 4}
    config = transformers.LongT5Config(vocab_size=size, decoder_start_token_id=0, **shape)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained("longt5")
    train_tiny_model("run", "--model", "longt5", "-lr", 0.01)
    assert "plain path (the fast one does not know longt5 models)" in capsys.readouterr().err
    (_, before), (_, after) = read_curves(Path("run"))["Loss/valid"]
    assert after < before


def test_tiny_model_learns_copy_task(tmp_path):
    generator = random.Random(0)
    texts = list(dict.fromkeys(" ".join(generator.choices("abcdef", k=generator.randint(4, 5))) for _ in range(1500)))
    pairs = [(text, text) for text in texts]
    data = ("--train_file", write_pairs(tmp_path / "train.tsv", pairs[40:]), "--no-clean")
    data += ("--valid_file", write_pairs(tmp_path / "valid.tsv", pairs[:40]))
    settings = ("--max_steps", 250, "--batch_size", 32, "-lr", 0.005, "--optimizer", "adamw", "--dropout", 0)
    summary = train_tiny_model("run", "--no-is_pretrained", "--no-validate", *data, *settings, family="bart")
    assert summary["baseline"]["bleu"] < 5 and summary["valid"]["bleu"] > 95


def test_t5_small_learns_added_character_and_loads_in_transformers(tmp_path):
    states = {"hot": "heiß", "cold": "kalt", "old": "alt", "new": "neu", "cheap": "billig", "good": "gut"}
    pairs = [(f"The oil is {english}.", f"Das Öl ist {german}.") for english, german in states.items()]
    data = ("--train_file", write_pairs(tmp_path / "train.tsv", pairs[2:]))
    data += ("--valid_file", write_pairs(tmp_path / "valid.tsv", pairs[:2]))
    train_tiny_model("run", "--model", "google-t5/t5-small", *data, "--max_steps", 8, "--no-validate", "--dropout", 0)
    assert [line.split()[:3] for line in read_translations("run")] == [["Das", "Öl", "ist"]] * 2
    assert translate_with_transformers("run/best", [source for source, _ in pairs[:2]]) == read_translations("run")
    shutil.rmtree("run")  # over a gigabyte


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (("--epocs", 2), "--epochs"),
        (("--config", "absent.yaml"), "absent.yaml"),
        (("--train_file", "absent.tsv"), "absent.tsv"),
        (("--train_file", "empty.tsv"), "empty.tsv"),
        (("--train_file", "five.en", "six.de"), "five.en"),
        (("--model", "./absent"), "absent"),
        (("--target_lang", "fr"), "fr"),
        (("--max_input_length", 2), "--max_input_length"),
        (("--device", "cuda:99"), "--device"),
        (("--precision", "fp16"), "--precision"),
        (("--freeze", "encodr"), "--freeze encodr"),
        (("--no-train",), "--epochs"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, tuple) else "",
)
def test_user_error_names_cause_and_removes_run_directory(flags, expected_text, capsys):
    for name, text in {"empty.tsv": "", "five.en": "A dog.\n" * 5, "six.de": "Ein Hund.\n" * 6}.items():
        Path(name).write_text(text)
    assert run_main(*build_tiny_flags("run", *flags)) == 2
    captured = capsys.readouterr()
    assert expected_text in captured.err.partition("Error: ")[2] and not captured.out
    assert not Path("run").exists()


def test_no_train_with_a_missing_file_leaves_no_run_directory(capsys):
    flags = "--model", get_tiny_model_directory("t5"), "--valid_file", "absent.tsv", "--output_dir", "run"
    assert run_main("--no-train", *flags) == 2
    assert "absent.tsv" in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize("flags", [(), ("--no-validate",)])
def test_diverged_run_is_not_reported_as_best(trained_run, capsys, flags):
    data = "--model", trained_run.run, "--valid_file", trained_run.run.parent / "valid.tsv"
    summary = train_tiny_model("diverged", *data, "-lr", 10, *flags)
    captured = capsys.readouterr()
    assert summary["diverged"] and not trained_run.summary["diverged"]
    assert "  best" not in captured.err and "Best model:" in trained_run.out
    for text in captured.out, Path("diverged/report.html").read_text(), Path("diverged/best/README.md").read_text():
        assert "Training diverged" in text and "best model" not in text.lower()


def test_non_empty_output_directory_is_refused_and_unchanged(capsys):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    assert run_main(*build_tiny_flags("run")) == 2
    assert "--output_dir run is not empty" in capsys.readouterr().err
    assert [path.name for path in Path("run").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("activated", [True, False])
def test_formatted_command_uses_current_interpreter(monkeypatch, activated):
    python = Path(sys.executable)
    monkeypatch.setattr(sys, "argv", ["main.py"])
    monkeypatch.setenv("PATH", str(python.parent) if activated else "")
    program = python.name if activated else str(python)
    assert shlex.split(format_command("--resume", "my run")) == [program, "main.py", "--resume", "my run"]
