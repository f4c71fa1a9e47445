import json
import os
import shutil
import signal
from unittest.mock import patch

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from dragoman.pre_processor import pre_processor
from dragoman.pre_processor.corpus.source_history import HISTORY_FILE
from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.loading import load_model
from dragoman.training_func.reporting.event_log import read_events
from dragoman.training_func.training import builder, finish, trainer
from dragoman.training_func.training.checkpoints import read_state
from dragoman.training_func.training.resume import select_checkpoint
from dragoman.training_func.training.step import TrainStep
from dragoman.training_func.training.trainer import Trainer
from dragoman.training_func.training.validation import ValidationResult, Validator
from dragoman.utils.arg_parser import parse_config
from dragoman.utils.checksums import MANIFEST
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import list_checkpoints, load_finished_summary
from tests.support.runs import (
    TRAIN_PAIRS,
    VALID_PAIRS,
    build_tiny_flags,
    get_tiny_data,
    read_summary,
    run_main,
    train_tiny_model,
    write_pairs,
)
from tests.support.stopped_runs import (
    assert_same_weights,
    inject_at_call,
    load_best_weights,
    load_last_weights,
    make_signal_sender,
    read_directory_contents,
    stop_in_update,
)
from tests.support.tiny_models import ENGLISH, FAMILIES, FOREIGN, get_tiny_model_directory, load_tiny_tokenizer

OPTIMIZERS = ("adamw", "adam", "sgd", "adagrad", "rmsprop", "adafactor", "muon")
TWO_EPOCHS = ("--epochs", 2, "--dropout", 0.2, "--logging_steps", 1)
RESULT_KEYS = ("steps", "train_tokens", "best_step", "best_is_average", "baseline", "valid")


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("reference_run")
    train_tiny_model(run_directory, *TWO_EPOCHS)
    return run_directory


@pytest.fixture(scope="module")
def stopped_template(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("stopped")
    stop_in_update(6, *build_tiny_flags(run_directory, *TWO_EPOCHS))
    return run_directory


@pytest.fixture
def stopped_run(stopped_template, tmp_path):
    """After 6 of 8 updates."""
    return shutil.copytree(stopped_template, tmp_path / "stopped")


@pytest.fixture
def finished_run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "finished")


def assert_same_result(run_directory, other):
    assert_same_weights(run_directory, other)
    assert [read_summary(run_directory)[key] for key in RESULT_KEYS] == [
        read_summary(other)[key] for key in RESULT_KEYS
    ]


def mock_scores(*values):
    """Set the value of `--best_metric` for each validation after step 0."""
    return patch.object(ValidationResult, "get_metric_value", side_effect=values)


def read_scalars(run_directory, tag):
    values = ((event.step, value) for event in read_events(run_directory) for value in event.summary.value)
    return [(step, value.simple_value) for step, value in values if value.tag == tag]


def check_resume(directory, stop_step, optimizer, batching, extra):
    flags = ("--max_steps", 7, "--dropout", 0.2, "--optimizer", optimizer, *batching, *extra)
    train_tiny_model(directory / "reference", *flags)
    stop_in_update(stop_step, *build_tiny_flags(directory / "resumed", *flags))
    assert list_checkpoints(directory / "resumed")[-1].name == f"step-{stop_step}"
    assert run_main("--resume", directory / "resumed") == 0
    assert_same_result(directory / "resumed", directory / "reference")


BATCH_FLAGS = [("--batch_size", 5), ("--batch_tokens", 400), ("--batch_size", 3, "--gradient_accumulation_steps", 3)]
EXTRA_FLAGS = [(), ("--precision", "bf16"), ("--no-fast_path",), ("--no-validate",), ("--freeze", "encoder")]
CASES = st.tuples(st.integers(1, 7), *map(st.sampled_from, (OPTIMIZERS, BATCH_FLAGS, EXTRA_FLAGS)))


@settings(max_examples=3)
@given(case=CASES)
@example(case=(3, "adamw", BATCH_FLAGS[0], ("--precision", "bf16")))
@example(case=(2, "muon", BATCH_FLAGS[1], ("--no-is_pretrained",)))
@example(case=(4, "adafactor", BATCH_FLAGS[2], ("--no-fast_path", "--gradient_checkpointing")))
def test_resume_is_bit_identical(tmp_path_factory, case):
    check_resume(tmp_path_factory.mktemp("resume"), *case)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@settings(max_examples=5)
@given(case=CASES)
def test_every_optimizer_resumes_bit_identical(tmp_path_factory, optimizer, case):
    check_resume(tmp_path_factory.mktemp("resume"), case[0], optimizer, *case[2:])


@pytest.mark.parametrize("family", FAMILIES)
def test_resume_needs_neither_tokenization_nor_initial_model(tmp_path, family):
    foreign = [(f"{source} {number}", f"{FOREIGN[0]} {number}") for number, source in enumerate(ENGLISH)]
    model = shutil.copytree(get_tiny_model_directory(family), tmp_path / "model")
    data = write_pairs(tmp_path / "train.tsv", [*TRAIN_PAIRS[:12], *foreign])
    flags = ("--model", model, "--train_file", data, "--dropout", 0.2)
    reference, resumed = tmp_path / "reference", tmp_path / "resumed"
    train_tiny_model(reference, *flags)
    stop_in_update(2, *build_tiny_flags(resumed, *flags))
    shutil.rmtree(model)
    with patch.object(pre_processor, "_write_entry", side_effect=AssertionError("tokenized again")):
        assert run_main("--resume", resumed) == 0
    assert_same_result(resumed, reference)

    pair_tokenizer = PairTokenizer.load_saved(resumed / "best")
    assert pair_tokenizer.decode(pair_tokenizer.encode_targets(FOREIGN[:1])) == FOREIGN[:1]
    assert family == "bart" or len(pair_tokenizer.target_tokens) > len(load_tiny_tokenizer(family).target_tokens)
    reloaded = load_model(find_model(str(resumed)), pair_tokenizer).state_dict()
    torch.testing.assert_close(reloaded, torch.load(resumed / "model_state.pt", weights_only=True), rtol=0, atol=0)


def test_resume_with_empty_cache_and_moved_data(stopped_run, reference_run, tmp_path):
    moved = write_pairs(tmp_path / "moved.tsv", TRAIN_PAIRS)
    assert run_main("--resume", stopped_run, "--train_file", moved, "--cache_dir", tmp_path / "cache") == 0
    assert_same_result(stopped_run, reference_run)


def test_repeated_steps_are_logged_once(stopped_run, reference_run):
    shutil.rmtree(list_checkpoints(stopped_run)[-1])
    assert run_main("--resume", stopped_run) == 0
    assert [step for step, _ in read_scalars(stopped_run, "Loss/train")] == list(range(1, 9))
    for tag in "Loss/train", "Loss/valid", "SacreBLEU/valid", "Optimizer/learning_rate":
        assert read_scalars(stopped_run, tag) == read_scalars(reference_run, tag)
    assert len(list(stopped_run.glob("events.out.*"))) == 1


def test_early_stopping_state_survives_resume(tmp_path):
    flags = ("--epochs", 9, "--patience", 2, "--batch_size", 12, "--keep_checkpoints", 9)
    with mock_scores(10, 20, 15):
        stop_in_update(7, *build_tiny_flags(tmp_path, *flags))
    with mock_scores(15):
        assert run_main("--resume", tmp_path) == 0
    assert (read_summary(tmp_path)["best_step"], read_summary(tmp_path)["steps"]) == (4, 8)
    scored_20 = load_file(tmp_path / "checkpoints" / "step-4" / "model.safetensors")
    torch.testing.assert_close(load_best_weights(tmp_path), scored_20, rtol=0, atol=0)

    # An extension resets the early-stopping counter once, and not again after an interrupt before the final scores.
    with mock_scores(1, 1), inject_at_call(Trainer, "translate_with_best_model", 1, make_signal_sender(signal.SIGINT)):
        assert run_main("--resume", tmp_path, "--epochs", 10) == 130
    assert run_main("--resume", tmp_path) == 0
    assert (read_summary(tmp_path)["best_step"], read_summary(tmp_path)["steps"]) == (4, 12)


def test_zero_scores_select_last_model(reference_run):
    assert {value for _, value in read_scalars(reference_run, "SacreBLEU/valid")} == {0}
    torch.testing.assert_close(load_best_weights(reference_run), load_last_weights(reference_run), rtol=0, atol=0)


def test_average_includes_snapshots_before_resume(tmp_path):
    flags = ("--epochs", 3, "--batch_size", 12, "--average_last", 3, "--keep_checkpoints", 9)
    with mock_scores(1, 2):
        stop_in_update(5, *build_tiny_flags(tmp_path, *flags))
    with mock_scores(3, 4):
        assert run_main("--resume", tmp_path) == 0
    assert read_summary(tmp_path)["best_is_average"]
    snapshots = [load_file(tmp_path / "checkpoints" / f"step-{step}" / "model.safetensors") for step in (2, 4, 6)]
    mean = {name: sum(weights[name] for weights in snapshots) / 3 for name in snapshots[0]}
    torch.testing.assert_close(load_best_weights(tmp_path), mean, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("signal_number", "owner", "function", "call_number", "checkpoint_names"),
    [
        (signal.SIGTERM, TrainStep, "run", 3, ["step-3"]),
        (signal.SIGINT, Validator, "compute_loss", 2, ["step-4"]),
        (signal.SIGTERM, Validator, "compute_loss", 3, ["step-4", "step-8"]),
        (signal.SIGINT, trainer, "save_best_model", 2, ["step-4", "step-8"]),
        (signal.SIGTERM, finish, "write_report", 1, ["step-4", "step-8"]),
        (signal.SIGINT, builder, "load_model", 1, []),
        (signal.SIGTERM, Trainer, "log_initial_validation", 1, []),
    ],
)
def test_signal_saves_checkpoint_and_prints_resume_command(
    tmp_path, capsys, reference_run, signal_number, owner, function, call_number, checkpoint_names
):
    handler = signal.getsignal(signal_number)
    with inject_at_call(owner, function, call_number, make_signal_sender(signal_number)):
        assert run_main(*build_tiny_flags(tmp_path, *TWO_EPOCHS)) == 128 + signal_number
    assert capsys.readouterr().err.endswith(f" --resume {tmp_path}\n")
    assert [path.name for path in list_checkpoints(tmp_path)] == checkpoint_names
    assert signal.getsignal(signal_number) is handler
    assert run_main("--resume", tmp_path) == 0
    assert_same_result(tmp_path, reference_run)
    assert read_scalars(tmp_path, "Loss/valid") == read_scalars(reference_run, "Loss/valid")


@pytest.mark.parametrize("flags", [(), ("--epochs", 2), ("--epochs", 1)])
def test_resume_of_finished_run_changes_nothing(finished_run, capsys, flags):
    before = read_directory_contents(finished_run)
    assert run_main("--resume", finished_run, "--json", *flags) == 0
    captured = capsys.readouterr()
    assert "has finished" in captured.err
    assert json.loads(captured.out) == read_summary(finished_run)
    assert read_directory_contents(finished_run) == before


def test_extended_run_matches_longer_run(tmp_path):
    flags = ("--scheduler", "constant", "--num_warmup_steps", 2, "--dropout", 0.2)
    train_tiny_model(tmp_path / "long", "--epochs", 2, *flags)
    train_tiny_model(tmp_path / "extended", "--epochs", 1, *flags)
    stop_in_update(1, "--resume", tmp_path / "extended", "--epochs", 2)
    assert run_main("--resume", tmp_path / "extended") == 0
    assert_same_result(tmp_path / "extended", tmp_path / "long")


def test_max_steps_extends_epoch_limited_run(finished_run):
    assert run_main("--resume", finished_run, "--max_steps", 10) == 0
    assert read_summary(finished_run)["steps"] == 10
    assert run_main("--resume", finished_run, "--epochs", 3) == 0
    assert read_summary(finished_run)["steps"] == 12


def test_resume_accepts_original_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(get_tiny_model_directory("t5"), "model")
    flags = build_tiny_flags(
        "run", "--model", "model", "--source_lang", "EN", "--target_lang", "deu", "--device", "auto"
    )
    stop_in_update(2, *flags)
    shutil.rmtree("model")
    assert run_main(*flags, "--resume", "run") == 0
    assert read_summary("run")["steps"] == 4


def make_corruptor(name, transform):
    def corrupt_checkpoint(run_directory):
        path = list_checkpoints(run_directory)[-1] / name
        path.write_bytes(transform(path.read_bytes()))
        return ()

    return corrupt_checkpoint


def make_data_override(flag, pairs):
    return lambda run_directory: (flag, write_pairs(run_directory.parent / "other.tsv", pairs))


def create_foreign_mirror(run_directory):
    (run_directory.parent / "drive" / run_directory.name / "best").mkdir(parents=True)
    return "--mirror_dir", run_directory.parent / "drive"


def zero_bytes(content):
    return content[:-200] + bytes(100) + content[-100:]


def corrupt_file(path):
    path.write_bytes(zero_bytes(path.read_bytes()))


def remove_paths(run_directory, *names):
    for path in (run_directory / name for name in names):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def truncate_config(run_directory):
    path = run_directory / "config.yaml"
    path.write_text(path.read_text().partition("optimizer:")[0])
    return ()


def corrupt_all_checkpoints(run_directory):
    for checkpoint in list_checkpoints(run_directory):
        corrupt_file(checkpoint / "model.safetensors")
    return ()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run_directory: ("--batch_size", 3), "--batch_size cannot change"),
        (lambda run_directory: ("-lr", 0.5), "--learning_rate cannot change"),
        (lambda run_directory: ("--target_lang", "fr"), "--target_lang cannot change"),
        (lambda run_directory: ("--model", get_tiny_model_directory("bart")), "--model cannot change"),
        (lambda run_directory: ("--output_dir", run_directory.parent / "other"), "--output_dir"),
        (make_data_override("--train_file", TRAIN_PAIRS[1:]), "training data changed"),
        (make_data_override("--valid_file", VALID_PAIRS[1:]), "validation data changed"),
        (make_corruptor("state.json", lambda text: text.replace(b'version": 1', b'version": 2')), "format version 2"),
        (lambda run_directory: shutil.rmtree(run_directory / "checkpoints") or (), "checkpoints are gone"),
        (corrupt_all_checkpoints, "checkpoints are corrupt"),
        (truncate_config, "config.yaml is truncated"),
        (create_foreign_mirror, "exists already"),
    ],
)
def test_refused_resume_changes_nothing(stopped_run, capsys, change, message):
    flags = change(stopped_run)
    before = read_directory_contents(stopped_run)
    assert run_main("--resume", stopped_run, "--epochs", 5, *flags) == 2
    assert message in capsys.readouterr().err
    assert read_directory_contents(stopped_run) == before


def test_resume_falls_back_from_a_corrupt_checkpoint(stopped_run, reference_run, capsys):
    corrupt_file(stopped_run / "checkpoints/step-6/optimizer.safetensors")
    assert run_main("--resume", stopped_run, "--keep_checkpoints", 1) == 0
    log = capsys.readouterr().err
    assert "step-6 is corrupt: optimizer.safetensors does not match" in log and "Resuming after step 4" in log
    assert_same_result(stopped_run, reference_run)
    assert {path.name for path in (stopped_run / "checkpoints").iterdir()} == {"corrupt-step-6", "step-8"}


@pytest.mark.parametrize(
    ("name", "corrupt", "has_manifest"),
    [
        ("model.safetensors", zero_bytes, True),
        ("state.json", lambda content: content.replace(b'"step": 6', b'"step": 7'), True),
        (MANIFEST, lambda content: content[:50], True),
        ("state.json", lambda content: content[:50], False),
        ("state.json", lambda content: b"[]", False),
        ("state.json", lambda content: content.replace(b'"baseline"', b'"b"'), False),
        ("tokenizer.json", zero_bytes, False),
        ("optimizer.safetensors", lambda content: content[:-50], False),
    ],
)
def test_corrupt_checkpoint_is_skipped(stopped_run, capsys, name, corrupt, has_manifest):
    if not has_manifest:
        remove_paths(list_checkpoints(stopped_run)[-1], MANIFEST)
    assert select_checkpoint(stopped_run).name == "step-6"
    make_corruptor(name, corrupt)(stopped_run)
    assert select_checkpoint(stopped_run).name == "step-4"
    assert f"step-6 is corrupt: {name}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "removed_names", [(), ("best",), ("best", "model_state.pt"), ("best", "checkpoints")], ids="+".join
)
def test_resume_restores_the_best_model_of_a_finished_run(finished_run, reference_run, capsys, removed_names):
    corrupt_file(finished_run / "best/model.safetensors")
    with pytest.raises(UserError, match=f"Restore it with --resume {finished_run}"):
        load_model(find_model(str(finished_run)), PairTokenizer.load_saved(finished_run / "best"))
    remove_paths(finished_run, *removed_names)
    assert run_main("--resume", finished_run) == 0
    assert "Restored" in capsys.readouterr().err
    assert read_directory_contents(finished_run / "best") == read_directory_contents(reference_run / "best")
    assert read_summary(finished_run) == read_summary(reference_run)


@pytest.mark.parametrize("name", ["model_state.pt", "best/model.safetensors"])
def test_resume_restores_an_earlier_best_model(stopped_run, name):
    expected = {key: value.clone() for key, value in load_best_weights(stopped_run).items()}
    content = (stopped_run / name).read_bytes()
    (stopped_run / name).write_bytes(content[:20_000] + bytes(5000) + content[25_000:])
    with mock_scores(-1):
        assert run_main("--resume", stopped_run) == 0
    torch.testing.assert_close(load_best_weights(stopped_run), expected, rtol=0, atol=0)
    state = torch.load(stopped_run / "model_state.pt", weights_only=True)
    torch.testing.assert_close({key: state[key] for key in expected}, expected, rtol=0, atol=0)


def test_lost_best_model_is_reported(stopped_run, finished_run, capsys):
    remove_paths(stopped_run, "best", "model_state.pt", "checkpoints/step-4")
    assert run_main("--resume", stopped_run, "--max_steps", 6) == 0
    assert "The best model, of step 4, is lost" in capsys.readouterr().err
    torch.testing.assert_close(load_best_weights(stopped_run), load_last_weights(stopped_run), rtol=0, atol=0)

    remove_paths(finished_run, "best", "model_state.pt", "checkpoints")
    assert run_main("--resume", finished_run) == 2
    assert f"Repeat the run with --config {finished_run}/config.yaml" in capsys.readouterr().err


@pytest.mark.parametrize("removed_names", [(), ("checkpoints",), ("checkpoints", "run.json")], ids="+".join)
def test_finished_run_refuses_a_new_test_file(finished_run, tmp_path, capsys, removed_names):
    remove_paths(finished_run, *removed_names)
    before = read_directory_contents(finished_run)
    assert run_main("--resume", finished_run, "--test_file", write_pairs(tmp_path / "test.tsv", VALID_PAIRS[:2])) == 2
    captured = capsys.readouterr()
    assert "evaluate" in captured.err and not captured.out
    assert read_directory_contents(finished_run) == before


def test_finished_run_detects_edited_file_and_tolerates_deleted_file(finished_run, tmp_path, capsys):
    valid_file, config_path = write_pairs(tmp_path / "valid.tsv", VALID_PAIRS[1:]), finished_run / "config.yaml"
    config_path.write_text(config_path.read_text().replace(str(get_tiny_data()[1]), str(valid_file)))
    assert run_main("--resume", finished_run) == 2
    assert "validation data changed" in capsys.readouterr().err
    valid_file.unlink()
    assert run_main("--resume", finished_run) == 0
    assert "Cannot verify that the data is unchanged" in capsys.readouterr().err


def test_corrupt_summary_is_written_again(finished_run, reference_run, capsys):
    config = parse_config(["--resume", str(finished_run)])
    for content in "[]", '{"format_version": 1}', '{"format_version": 1, "steps"':
        (finished_run / "summary.json").write_text(content)
        assert load_finished_summary(finished_run, config) is None
    assert run_main("--resume", finished_run) == 0
    assert "summary.json is corrupt" in capsys.readouterr().err
    assert_same_result(finished_run, reference_run)


@pytest.mark.parametrize("is_copied", [False, True])
def test_directory_with_a_foreign_config_does_not_resume(reference_run, tmp_path, capsys, is_copied):
    (tmp_path / "config.yaml").write_text((reference_run / "config.yaml").read_text() if is_copied else "epochs: 1\n")
    (tmp_path / "report.html").write_text("the user's")
    before = read_directory_contents(tmp_path)
    assert run_main("--resume", tmp_path) == 2
    assert f"--config {tmp_path}/config.yaml" in capsys.readouterr().err
    assert read_directory_contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 2


def test_checkpoint_contains_no_pickle(stopped_run):
    assert {path.suffix for path in read_directory_contents(stopped_run / "checkpoints")} == {".json", ".safetensors"}
    with patch("torch.load", wraps=torch.load) as load, mock_scores(-1):  # so that the earlier best model is read back
        assert run_main("--resume", stopped_run) == 0
    assert [call.kwargs["weights_only"] for call in load.call_args_list] == [True]


def test_best_model_includes_source_hashes(reference_run):
    assert (reference_run / "best" / HISTORY_FILE).read_bytes() == (reference_run / HISTORY_FILE).read_bytes()


def test_state_file_keeps_its_keys(reference_run):
    state = json.loads((list_checkpoints(reference_run)[-1] / "state.json").read_text())
    assert state.keys() == json.loads(FORMAT_1_STATE).keys() | {"extra_baselines", "starting_weights"}


def test_legacy_run_resumes_from_its_cache_if_files_are_read_differently(tmp_path, reference_run, capsys):
    run_directory, train_file = tmp_path / "run", write_pairs(tmp_path / "train.tsv", TRAIN_PAIRS)
    flags = "--train_file", train_file, "--cache_dir", tmp_path / "cache"
    stop_in_update(6, *build_tiny_flags(run_directory, *TWO_EPOCHS, *flags))
    remove_paths(run_directory, HISTORY_FILE)  # Release 0.3.0 stored no hashes, and had this cache layout.
    entry = shutil.copytree(next(tmp_path.rglob("train.arrow")).parent, tmp_path / "cache/corpora/legacy/entry")
    sources, references = zip(*VALID_PAIRS, strict=True)
    record = {
        "valid": {"sources": sources, "references": references},
        "test": {"sources": [], "references": []},
        "extra_valid": {},
        "fingerprints": read_state(list_checkpoints(run_directory)[-1]).fingerprints,
    }
    (entry / "record.json").write_text(json.dumps(record))
    write_pairs(train_file, TRAIN_PAIRS[1:])
    assert run_main("--resume", run_directory) == 2

    os.utime(train_file, (0, 0))  # Other pairs from an unmodified file imply a change in the reader.
    capsys.readouterr()
    assert run_main("--resume", run_directory, "--cache_dir", tmp_path / "empty") == 2
    assert "reads the files differently from release 0.3.0" in capsys.readouterr().err
    assert run_main("--resume", run_directory) == 0
    assert f"continues with its original pairs, from {entry}" in capsys.readouterr().err
    assert_same_result(run_directory, reference_run)

    assert run_main("--resume", run_directory) == 0
    assert "The scores are those of the run's original pairs" in capsys.readouterr().err
    train_file.touch()
    assert run_main("--resume", run_directory) == 2


FORMAT_1_CONFIG = """\
format_version: 1
train_file:
- - /data/train.en
  - /data/train.no
valid_file: []
source_lang: en
target_lang: 'no'
model:
- google-t5/t5-small
prefix: 'translate English to Norwegian: '
epochs: 3
max_steps: null
batch_tokens: 4096
optimizer: adamw
learning_rate: 0.0003
betas:
- 0.9
- 0.98
precision: bf16
"""
FORMAT_1_STATE = """\
{"format_version": 1, "scaler": null, "fingerprints": {"train": "a", "valid": "b", "test": "c", "tokenizer": "d"},
"baseline": {"translations": ["Hei"], "cut": 0, "seconds": 1.5}, "new_rows": {"ids": [7], "factor": 93.0},
"step": 30, "total_steps": 60, "train_tokens": 9000,
"train_seconds": 12.0, "command_seconds": 20.0, "skipped_updates": 0, "skipped_in_a_row": 0, "loss_sum": 80.0,
"loss_tokens": 40, "validated_step": 20, "validation_seconds": 2.0, "decoding_seconds": 1.0, "best_step": 20,
"best_value": 17.5, "best_is_average": false, "validations_since_best": 0, "snapshot_steps": []}
"""


def test_format_1_still_loads(tmp_path):
    (checkpoint := tmp_path / "checkpoints" / "step-30").mkdir(parents=True)
    (tmp_path / "config.yaml").write_text(FORMAT_1_CONFIG)
    (checkpoint / "state.json").write_text(FORMAT_1_STATE)
    config = parse_config(["--resume", str(tmp_path)])
    assert config.train_file == (("/data/train.en", "/data/train.no"),)
    assert (config.target_lang, config.learning_rate, config.epochs) == ("no", 3e-4, 3)
    state = read_state(checkpoint)
    assert state.fingerprints == {"train": "a", "valid": "b", "test": "c", "tokenizer": "d"}
    assert (state.step, state.best_value, state.baseline.translations) == (30, 17.5, ["Hei"])
