"""The effect of each training option on a run. Updates are compared with a reference loop in plain torch."""

import itertools
import re
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import optim
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from dragoman.training_func.reporting.tensorboard import read_curves
from dragoman.training_func.training import validation
from dragoman.training_func.training.step import TrainStep
from dragoman.training_func.training.validation import Validator
from dragoman.utils.run_directory import list_checkpoints
from tests.support.runs import TRAIN_PAIRS, VALID_PAIRS, train_tiny_model, write_pairs
from tests.support.tiny_models import get_tiny_model_directory

PREFIX = "translate English to German: "
LEARNING_RATE = 0.01
# Two updates on all the pairs, with nothing random and no default left to the run.
DETERMINISTIC_FLAGS = (
    *("--max_steps", 2, "--batch_size", 24, "--no-validate", "--dropout", 0, "--label_smoothing", 0, "--clip", 0),
    *(
        "--optimizer",
        "sgd",
        "-lr",
        LEARNING_RATE,
        "--weight_decay",
        0,
        "--scheduler",
        "constant",
        "--num_warmup_steps",
        0,
    ),
)


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def updates(monkeypatch):
    """Each update's pairs, tokens and learning rate, and the weights after it."""
    records, original = [], TrainStep.run

    def record_update(train_step, loader, update, step, learning_rate):
        output = original(train_step, loader, update, step, learning_rate)
        weights = {name: value.clone() for name, value in train_step.loss.model.state_dict().items()}
        rows = sorted(int(row) for batch in update.batches for row in batch)
        records.append(SimpleNamespace(rows=rows, tokens=update.tokens, learning_rate=learning_rate, weights=weights))
        return output

    monkeypatch.setattr(TrainStep, "run", record_update)
    return records


@pytest.fixture
def mock_metrics(monkeypatch, updates):
    """`mock_metrics(bleu=[...])` sets the validation metric of each step, from step 1."""

    def set_metrics(loss=None, **scores):
        original = Validator.compute_score

        def compute_score(*arguments):
            return replace(original(*arguments), **{name: values[len(updates) - 1] for name, values in scores.items()})

        monkeypatch.setattr(Validator, "compute_score", compute_score)
        if loss:
            losses = iter([99, *loss])
            monkeypatch.setattr(Validator, "compute_loss", lambda *arguments: next(losses))

    return set_metrics


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in updates, 2 s each, and in decoding, 3 s a call."""
    now = SimpleNamespace(seconds=0.0)

    def add_delay(seconds, function):
        def call_with_delay(*arguments, **keywords):
            now.seconds += seconds
            return function(*arguments, **keywords)

        return call_with_delay

    monkeypatch.setattr(time, "monotonic", lambda: now.seconds)
    monkeypatch.setattr(TrainStep, "run", add_delay(2, TrainStep.run))
    monkeypatch.setattr(validation, "create_translator", add_delay(3, validation.create_translator))
    return now


def load_weights(run_directory):
    return torch.load(run_directory / "model_state.pt", weights_only=True)


def load_initial_model():
    return AutoModelForSeq2SeqLM.from_pretrained(get_tiny_model_directory("t5")).eval()


def list_logged_steps(run_directory, tag):
    return [step for step, _ in read_curves(run_directory)[tag]]


def list_checkpoint_steps(run_directory):
    return [int(path.name.removeprefix("step-")) for path in list_checkpoints(run_directory)]


def has_different_weights(first, second):
    return any(not torch.equal(first[name], second[name]) for name in first)


def train_reference(optimizer, pairs=TRAIN_PAIRS, clip=None, smoothing=0.0, decay=0.0, embedding_factor=1):
    model, tokenizer = load_initial_model(), AutoTokenizer.from_pretrained(get_tiny_model_directory("t5"))
    sources, targets = [PREFIX + source for source, _ in pairs], [target for _, target in pairs]
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    groups = [
        {"params": [value], "weight_decay": 0.0 if "norm" in name or "bias" in name else decay}
        for name, value in model.named_parameters()
    ]
    optimizer = optimizer(groups, lr=LEARNING_RATE)
    embedding_group = optimizer.param_groups[0]
    embedding_group.update(lr=LEARNING_RATE * embedding_factor, weight_decay=decay / embedding_factor)
    for _ in range(2):
        optimizer.zero_grad()
        F.cross_entropy(model(**batch).logits.transpose(1, 2), batch["labels"], label_smoothing=smoothing).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
    return model.state_dict()


def assert_similar_updates(actual, expected):
    """Compares the changes, since a small update hides in the tolerance of a large weight."""
    for name, initial in load_initial_model().state_dict().items():
        assert (actual[name] - expected[name]).norm() <= 0.005 * (expected[name] - initial).norm() + 1e-6, name


SGD = partial(optim.SGD, momentum=0.9)
ADAM_FLAGS, ADAM = ("--betas", 0.5, 0.6, "--epsilon", 1e-3, "--weight_decay", 0.5), {"betas": (0.5, 0.6), "eps": 1e-3}


@pytest.mark.parametrize(
    ("flags", "optimizer", "settings"),
    [
        (("--optimizer", "adamw", *ADAM_FLAGS), partial(optim.AdamW, **ADAM), {"decay": 0.5}),
        (("--optimizer", "adam", *ADAM_FLAGS), partial(optim.Adam, **ADAM), {"decay": 0.5}),
        (("--optimizer", "sgd", "--momentum", 0.3), partial(optim.SGD, momentum=0.3), {}),
        (("--optimizer", "adagrad", "--epsilon", 1e-3), partial(optim.Adagrad, eps=1e-3), {}),
        (("--optimizer", "rmsprop", "--epsilon", 1e-3), partial(optim.RMSprop, eps=1e-3), {}),
        (("--optimizer", "adafactor"), optim.Adafactor, {}),
        (
            ("--optimizer", "adamw", *ADAM_FLAGS, "--momentum", 0.1),
            partial(optim.AdamW, betas=(0.1, 0.6), eps=1e-3),
            {"decay": 0.5},
        ),
        *(
            (("--weight_decay_steps", steps, "--optimizer", "adamw", *ADAM_FLAGS), partial(optim.AdamW, **ADAM), decay)
            for steps, decay in [(1, {"decay": 0.5}), (5, {"decay": 1.25}), (99, {"decay": 2.0})]
        ),
        (("--embedding_rate_factor", 7), SGD, {"embedding_factor": 7}),
        (("--clip", 0.5), SGD, {"clip": 0.5}),
        (
            ("--clip", 0.5, "--optimizer", "adamw", *ADAM_FLAGS),
            partial(optim.AdamW, **ADAM),
            {"clip": 0.5, "decay": 0.5},
        ),
        (("--label_smoothing", 0.3), SGD, {"smoothing": 0.3}),
        (("--label_smoothing", 0.3, "--no-fast_path"), SGD, {"smoothing": 0.3}),
    ],
    ids=lambda value: " ".join(map(str, value[:4])) if isinstance(value, tuple) else "",
)
def test_updates_match_reference_loop(run_directory, flags, optimizer, settings):
    train_tiny_model(run_directory, *DETERMINISTIC_FLAGS, *flags)
    assert_similar_updates(load_weights(run_directory), train_reference(optimizer, **settings))


def test_muon_update_is_nearly_orthogonal(run_directory, updates):
    train_tiny_model(run_directory, *DETERMINISTIC_FLAGS, "--optimizer", "muon", "--logging_steps", 1)
    name = "decoder.block.0.layer.2.DenseReluDense.wi.weight"
    singular_values = torch.linalg.svdvals(updates[0].weights[name] - load_initial_model().state_dict()[name])
    assert singular_values.median() > 0.5 * singular_values.max()
    (_, first_loss), (_, second_loss) = read_curves(run_directory)["Loss/train"]
    assert second_loss < first_loss


@pytest.mark.parametrize("path", ["--fast_path", "--no-fast_path"])
def test_gradient_accumulation_weights_by_tokens(tmp_path, run_directory, path):
    tokenizer = AutoTokenizer.from_pretrained(get_tiny_model_directory("t5"))
    word = min(piece[1:] for piece in tokenizer.get_vocab() if piece[0] == "▁" and piece[1:].isalpha())
    pairs = [("cat", word), ("The cat sleeps.", " ".join([word] * 49))]
    assert [len(tokenizer(target).input_ids) for _, target in pairs] == [2, 50]
    data = ("--train_file", write_pairs(tmp_path / "two.tsv", pairs), "--no-clean")
    train_tiny_model(
        run_directory, *DETERMINISTIC_FLAGS, *data, "--batch_size", 1, "--gradient_accumulation_steps", 2, path
    )
    assert_similar_updates(load_weights(run_directory), train_reference(SGD, pairs))


@pytest.mark.parametrize("path", ["--fast_path", "--no-fast_path"])
def test_gradient_checkpointing_saves_fewer_activations(tmp_path, path):
    def train_variant(name, *flags):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda value: kept.append(value.numel()) or value, lambda x: x):
            train_tiny_model(tmp_path / name, *DETERMINISTIC_FLAGS, "--dropout", 0.2, path, *flags)
        return sum(kept), load_weights(tmp_path / name)

    (full_size, expected), (checkpointed_size, actual) = (
        train_variant("plain"),
        train_variant("checkpointed", "--gradient_checkpointing"),
    )
    assert checkpointed_size < full_size / 2
    assert_similar_updates(actual, expected)


@pytest.mark.parametrize(
    ("patterns", "frozen"),
    [
        (["encoder"], ("encoder.block", "encoder.final")),
        (["embeddings", "decoder.block.1"], ("shared", "decoder.block.1")),
    ],
)
def test_freeze_keeps_only_matching_parameters(run_directory, patterns, frozen):
    train_tiny_model(run_directory, *DETERMINISTIC_FLAGS, "--weight_decay", 0.1, "--freeze", *patterns)
    trained = load_weights(run_directory)
    for name, initial in load_initial_model().named_parameters():
        assert torch.equal(trained[name], initial) == name.startswith(frozen), name


def test_dropout_depends_on_seed(tmp_path):
    for seed in (1, 2):
        train_tiny_model(tmp_path / str(seed), *DETERMINISTIC_FLAGS, "--dropout", 0.5, "--seed", seed)
    with pytest.raises(AssertionError):
        assert_similar_updates(load_weights(tmp_path / "1"), load_weights(tmp_path / "2"))


def test_bf16_keeps_fp32_weights(run_directory):
    assert train_tiny_model(run_directory, *DETERMINISTIC_FLAGS, "--precision", "bf16")["precision"] == "bf16"
    actual, expected = load_weights(run_directory), train_reference(SGD)
    assert {value.dtype for value in actual.values()} == {torch.float32}
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
    assert any(not torch.allclose(actual[name], expected[name], atol=1e-5, rtol=0) for name in actual)


def test_epochs_reshuffle_all_pairs(run_directory, updates):
    summary = train_tiny_model(run_directory, "--epochs", 2, "--max_steps", 100, "--batch_size", 5, "--no-validate")
    first, second = ([update.rows for update in epoch] for epoch in (updates[:5], updates[5:]))
    assert summary["steps"] == 10 and first != second
    for epoch in first, second:
        assert sorted(map(len, epoch)) == [4, 5, 5, 5, 5]
        assert sorted(itertools.chain(*epoch)) == list(range(24))


def test_batch_tokens_sets_batch_size(run_directory, updates):
    train_tiny_model(run_directory, "--batch_tokens", 500, "--no-validate")
    assert len(updates) > 2 and all(350 < update.tokens < 650 for update in updates)


def test_schedule_ends_at_first_limit(run_directory, updates):
    schedule = ("--scheduler", "linear", "-lr", 0.004, "--warmup_ratio", 1 / 3)
    train_tiny_model(run_directory, "--epochs", 9, "--max_steps", 6, "--logging_steps", 1, "--no-validate", *schedule)
    expected = pytest.approx([0.002, 0.004, 0.004, 0.003, 0.002, 0.001])
    assert [update.learning_rate for update in updates] == expected
    assert [rate for _, rate in read_curves(run_directory)["Optimizer/learning_rate"]] == expected


def test_max_minutes_includes_final_scores(tmp_path, run_directory, updates, clock):
    schedule = ("--scheduler", "linear", "-lr", 0.01)
    summary = train_tiny_model(
        run_directory, "--max_minutes", 1, "--num_beams", 2, "--cache_dir", tmp_path / "cache", *schedule
    )
    assert 45 <= clock.seconds <= 60
    assert summary["train_seconds"] == 2 * summary["steps"]
    assert max(update.learning_rate for update in updates) > 0.008 and updates[-1].learning_rate < 0.002


def test_expired_time_limit_runs_one_update(tmp_path, run_directory, clock):
    assert train_tiny_model(run_directory, "--max_minutes", 0.01, "--cache_dir", tmp_path / "cache")["steps"] == 1


def test_validation_interval_does_not_change_weights(tmp_path, updates):
    plans = {"epoch": ((), [0, 4, 6]), "steps": (("--valid_steps", 2), [0, 2, 4, 6]), "never": (("--no-validate",), [])}
    last_weights = []
    for name, (flags, steps) in plans.items():
        train_tiny_model(tmp_path / name, "--max_steps", 6, "--dropout", 0.3, *flags)
        assert [step for step, _ in read_curves(tmp_path / name).get("SacreBLEU/valid", [])] == steps
        last_weights.append(updates[-1].weights)
    assert not any(has_different_weights(weights, load_weights(tmp_path / "never")) for weights in last_weights)


def test_valid_samples_does_not_affect_final_scores(run_directory, monkeypatch):
    scored, original = [], Validator.compute_score
    monkeypatch.setattr(
        Validator, "compute_score", lambda *arguments: scored.append(arguments[2].references) or original(*arguments)
    )
    train_tiny_model(run_directory, "--epochs", 2, "--valid_samples", 3)
    assert len(scored[0]) == 3 and scored[:3] == [scored[0]] * 3
    assert scored[-1] == [target for _, target in VALID_PAIRS]


@pytest.mark.parametrize(("metric", "best_step"), [("bleu", 1), ("chrf", 2), ("loss", 3)])
def test_best_metric_selects_model(run_directory, updates, mock_metrics, metric, best_step):
    mock_metrics(bleu=[30, 10, 10, 30], chrf=[10, 30, 10, 20], loss=[3, 3, 1, 2])
    assert train_tiny_model(run_directory, "--valid_steps", 1, "--best_metric", metric)["best_step"] == best_step
    assert not has_different_weights(load_weights(run_directory), updates[best_step - 1].weights)


@pytest.mark.parametrize(
    ("flags", "metric", "best_step"), [((), "chrf", 2), (("--best_metric", "bleu"), "bleu", 1)], ids=["default", "flag"]
)
def test_chrf_selects_the_model_on_short_references(
    tmp_path, run_directory, mock_metrics, capsys, flags, metric, best_step
):
    mock_metrics(bleu=[30, 0, 0, 0], chrf=[10, 30, 10, 20])
    valid_file = write_pairs(tmp_path / "short.tsv", [("dog", "Hund"), ("the cat", "die Katze")])
    summary = train_tiny_model(run_directory, "--valid_steps", 1, "--valid_file", valid_file, *flags)
    assert (summary["best_metric"], summary["best_step"]) == (metric, best_step)
    for text in (
        capsys.readouterr().out,
        (run_directory / "report.html").read_text(),
        (run_directory / "best/README.md").read_text(),
    ):
        assert re.search(r"raised chrF from|chrF went from", text) and "too short for BLEU" in text


def test_loss_breaks_zero_score_ties(run_directory, mock_metrics):
    mock_metrics(bleu=[0] * 4, loss=[3, 2, 50, 90])
    assert train_tiny_model(run_directory, "--valid_steps", 1)["best_step"] == 2


def test_zero_scores_select_last_model(run_directory, updates, mock_metrics):
    mock_metrics(bleu=[0] * 4)
    train_tiny_model(run_directory, "--valid_steps", 2)
    assert not has_different_weights(load_weights(run_directory), updates[-1].weights)


def test_patience_counts_from_latest_best(run_directory, mock_metrics, capsys):
    mock_metrics(bleu=[10, 5, 20, 20, 15, 50, 50, 50])
    summary = train_tiny_model(run_directory, "--max_steps", 8, "--valid_steps", 1, "--patience", 2)
    assert (summary["steps"], summary["best_step"]) == (5, 3)
    assert "Stopped early" in capsys.readouterr().err


@pytest.mark.parametrize(("loss_of_mean", "kept"), [(1, slice(1, 4)), (3, slice(3, 4))])
def test_weight_average_is_saved_only_if_better(run_directory, updates, mock_metrics, loss_of_mean, kept):
    mock_metrics(loss=[5, 4, 3, 2, loss_of_mean])
    summary = train_tiny_model(run_directory, "--valid_steps", 1, "--best_metric", "loss", "--average_last", 3)
    assert summary["best_is_average"] == (loss_of_mean == 1)
    for name, value in load_weights(run_directory).items():
        torch.testing.assert_close(value, torch.stack([update.weights[name] for update in updates[kept]]).mean(0))


def test_logging_and_save_steps(run_directory, capsys, monkeypatch):
    monkeypatch.setattr("dragoman.utils.logging._MIN_PROGRESS_INTERVAL_SECONDS", 0)
    intervals = ("--logging_steps", 3, "--save_steps", 3, "--keep_checkpoints", 3)
    train_tiny_model(run_directory, "--max_steps", 12, "--batch_size", 2, "--no-validate", *intervals)
    assert list_logged_steps(run_directory, "Loss/train") == [3, 6, 9, 12]
    assert list_checkpoint_steps(run_directory) == [6, 9, 12]
    shown = capsys.readouterr().err
    assert shown.count("tokens/s") == 4 and "Epoch 1: 3/12 steps, loss" in shown and "\r" not in shown


def test_save_minutes_sets_checkpoint_interval(tmp_path, run_directory, clock):
    intervals = ("--save_minutes", 0.1, "--keep_checkpoints", 9, "--cache_dir", tmp_path / "cache")
    train_tiny_model(run_directory, "--max_steps", 8, "--batch_size", 2, "--no-validate", *intervals)
    assert list_checkpoint_steps(run_directory) == [3, 6, 8]


def test_mirror_contains_best_model(tmp_path, run_directory):
    train_tiny_model(run_directory, "--mirror_dir", tmp_path / "drive")
    best, mirrored = (
        {file.name: file.read_bytes() for file in (directory / "best").iterdir()}
        for directory in (run_directory, tmp_path / "drive" / "run")
    )
    assert "model.safetensors" in best and mirrored == best
