import errno
import os
import random
import resource
import signal
import threading
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file

from dragoman.training_func.models.packed.packed_loss import PackedLoss
from dragoman.training_func.reporting.tensorboard import read_curves
from dragoman.training_func.training import best_model, builder, checkpoints, serialization, trainer
from dragoman.training_func.training.step import TrainStep
from dragoman.utils.run_directory import list_checkpoints
from tests.support.runs import build_tiny_flags, run_main, train_tiny_model
from tests.support.stopped_runs import (
    assert_same_weights,
    inject_at_call,
    load_best_weights,
    load_last_weights,
    make_signal_sender,
    read_directory_contents,
    run_forked,
)

FREQUENT_SAVE_FLAGS = (
    "--dropout",
    0.2,
    "--save_steps",
    1,
    "--valid_steps",
    2,
    "--average_last",
    2,
    "--logging_steps",
    1,
)
DETERMINISTIC_FLAGS = ("--dropout", 0, "--optimizer", "sgd", "-lr", 0.1)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("reference_run")
    assert run_forked(build_tiny_flags(run, "--max_steps", 6, *FREQUENT_SAVE_FLAGS)) == [0]
    return run


def assert_files_complete(run):
    for directory in [*list_checkpoints(run), *run.glob("best")]:
        assert {"config.json", "tokenizer.json", "dragoman.json"} <= {path.name for path in directory.iterdir()}
        for path in directory.glob("*.safetensors"):
            assert all(tensor.isfinite().all() for tensor in load_file(path).values())
        assert (directory / "model.safetensors").exists()
    for checkpoint in list_checkpoints(run):
        assert f"step-{checkpoints.read_state(checkpoint).step}" == checkpoint.name
    for path in run.glob("model_state.pt"):
        assert "shared.weight" in torch.load(path, weights_only=True)


def assert_resume_matches_reference(run, reference_run):
    assert run_forked(["--resume", run]) == [0]
    assert_same_weights(run, reference_run)
    assert read_curves(run)["Loss/train"] == read_curves(reference_run)["Loss/train"]
    assert read_directory_contents(run).keys() - read_directory_contents(reference_run).keys() == {
        path.relative_to(run) for path in run.glob("events.*")
    }
    assert [path.name for path in run.rglob(".*") if path.name != ".lock"] == []


def kill_at_stage(stage, call_number):
    owner, name = {
        "first update": (TrainStep, "run"),
        "checkpoint": (serialization, "save_file"),
        "before the best model": (trainer, "save_best_model"),
        "best model": (best_model, "get_cpu_state_dict"),
        "rotation": (checkpoints, "remove_directory"),
    }[stage]
    return inject_at_call(owner, name, call_number, make_signal_sender(signal.SIGKILL))


def test_resume_after_kills_during_saves(tmp_path, reference_run):
    argv = build_tiny_flags(tmp_path, "--max_steps", 6, *FREQUENT_SAVE_FLAGS)
    kills = ("first update", 1), ("checkpoint", 2), ("before the best model", 1), ("best model", 2), ("rotation", 1)
    for kill in kills:
        assert run_forked(argv, partial(kill_at_stage, *kill)) == [-signal.SIGKILL]
        assert_files_complete(tmp_path)
        argv = ["--resume", tmp_path]
    assert_resume_matches_reference(tmp_path, reference_run)


def kill_after_delay(seconds):
    """The timer starts at `load_model`, since little is written earlier."""
    timer = threading.Timer(seconds, make_signal_sender(signal.SIGKILL))
    timer.daemon = True
    return inject_at_call(builder, "load_model", 1, timer.start)


@pytest.mark.slow
def test_resume_after_50_random_kills(tmp_path, reference_run):
    generator, kills, interrupted_write_count = random.Random(0), 0, 0
    while kills < 50:
        run = tmp_path / f"after-{kills}-{generator.random()}"
        argv = build_tiny_flags(run, "--max_steps", 6, *FREQUENT_SAVE_FLAGS)
        while (status := run_forked(argv, partial(kill_after_delay, generator.uniform(0, 1.5)))) == [-signal.SIGKILL]:
            kills, argv = kills + 1, ["--resume", run]
            interrupted_write_count += any(run.rglob(".partial-*"))
            assert_files_complete(run)
        assert status == [0]
        assert run_forked(["--resume", run]) == [0]
        assert_files_complete(run)
        assert_same_weights(run, reference_run)
        assert read_curves(run)["Loss/train"] == read_curves(reference_run)["Loss/train"]
    print(f"{interrupted_write_count} of {kills} kills interrupted a write")
    assert interrupted_write_count


@contextmanager
def limit_file_size_from_call(owner, name, call_number):
    """The write fails in the kernel, so each library raises its own kind of error."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with inject_at_call(
            owner, name, call_number, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
        ):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("owner", "name"), [(serialization, "save_model"), (serialization, "save_file"), (best_model, "get_cpu_state_dict")]
)
def test_full_disk_keeps_last_checkpoint_and_best_model(tmp_path, capsys, owner, name):
    with limit_file_size_from_call(owner, name, 2):
        status = run_main(*build_tiny_flags(tmp_path, "--epochs", 2))
    assert status == 2
    assert f"--resume {tmp_path}" in capsys.readouterr().err.splitlines()[-1]
    assert_files_complete(tmp_path)
    first = load_file(tmp_path / "checkpoints" / "step-4" / "model.safetensors")
    torch.testing.assert_close(load_best_weights(tmp_path), first, rtol=0, atol=0)
    assert not list(tmp_path.rglob(".partial-*"))
    assert run_main("--resume", tmp_path) == 0
    torch.testing.assert_close(load_best_weights(tmp_path), load_last_weights(tmp_path), rtol=0, atol=0)


def test_full_disk_at_start_is_reported(tmp_path, capsys):
    with patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))):
        assert run_main(*build_tiny_flags(tmp_path)) == 2
    assert "No space left on device" in capsys.readouterr().err


def test_locked_run_directory_refuses_second_run(tmp_path):
    statuses = []

    def start_second_runs():
        before = read_directory_contents(tmp_path)
        statuses.extend(run_forked(["--resume", tmp_path]) + run_forked(build_tiny_flags(tmp_path)))
        assert read_directory_contents(tmp_path) == before

    with inject_at_call(TrainStep, "run", 2, start_second_runs):
        assert train_tiny_model(tmp_path)["steps"] == 4
    assert statuses == [2, 2]


def limit_memory(max_label_count, error=torch.OutOfMemoryError):
    """Fail late in the backward pass, when some gradients have already been accumulated."""
    original_forward = PackedLoss.forward

    def raise_error(gradient):
        raise error("out of memory")

    def forward(self, batch, scale):
        weight = self.model.encoder.block[0].layer[0].SelfAttention.o.weight
        weight._backward_hooks = None
        if self.training and len(batch["labels"]) > max_label_count:
            weight.register_hook(raise_error)
        return original_forward(self, batch, scale)

    return patch.object(PackedLoss, "forward", forward)


def test_out_of_memory_retry_gives_same_update(tmp_path, capsys):
    train_tiny_model(tmp_path / "unlimited", *DETERMINISTIC_FLAGS)
    with limit_memory(100):
        train_tiny_model(tmp_path / "limited", *DETERMINISTIC_FLAGS)
    assert "Out of memory. Microbatches now have" in capsys.readouterr().err
    assert_same_weights(tmp_path / "limited", tmp_path / "unlimited", tolerance=1e-6)


def test_out_of_memory_on_single_pair_is_reported(tmp_path, capsys):
    with limit_memory(0, MemoryError):
        assert run_main(*build_tiny_flags(tmp_path)) == 2
    assert "--gradient_checkpointing" in capsys.readouterr().err


def inject_nan_loss(updates):
    original_forward, calls = PackedLoss.forward, []

    def forward(self, batch, scale):
        objective, plain = original_forward(self, batch, scale)
        calls.extend([None] * self.training)
        factor = torch.nan if self.training and len(calls) in updates else 1.0
        return objective * factor, plain * factor

    return patch.object(PackedLoss, "forward", forward)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])  # fused, and not
def test_non_finite_loss_skips_update(tmp_path, capsys, optimizer):
    with inject_nan_loss({3}):
        summary = train_tiny_model(
            tmp_path, "--optimizer", optimizer, "--valid_steps", 1, "--keep_checkpoints", 9, "--save_steps", 1
        )
    assert (summary["steps"], summary["skipped_updates"]) == (4, 1)
    assert "Skipped 1" in capsys.readouterr().err
    for name in "model.safetensors", "optimizer.safetensors":
        second, third, fourth = (load_file(checkpoint / name) for checkpoint in list_checkpoints(tmp_path)[1:])
        torch.testing.assert_close(third, second, rtol=0, atol=0)
        assert any(not torch.equal(fourth[key], third[key]) for key in third)
    assert_files_complete(tmp_path)


def test_consecutive_non_finite_losses_stop_run(tmp_path, capsys):
    with inject_nan_loss(range(3, 999)):
        assert run_main(*build_tiny_flags(tmp_path, "--max_steps", 100, "--batch_size", 1, "--save_steps", 1)) == 2
    assert "not finite in 20 consecutive updates. Lower --learning_rate" in capsys.readouterr().err
    assert [path.name for path in list_checkpoints(tmp_path)] == ["step-1", "step-2"]


def test_diverged_run_saves_no_best_model(tmp_path, capsys):
    assert run_main(*build_tiny_flags(tmp_path, "-lr", 1e38, "--weight_decay", 100)) == 2
    assert "not finite" in capsys.readouterr().err
    assert not (tmp_path / "best").exists()
