"""Without a GPU, a fake pool reruns each captured function on the same static buffers, with the CPU's kernels."""

from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import pytest
import torch

from dragoman.training_func.models.packed.packed_loss import PackedLoss
from dragoman.training_func.models.packed.packing import pack_varlen
from dragoman.training_func.training import graphed_step, trainable_model
from dragoman.training_func.training.step import TrainStep
from tests.support.runs import build_tiny_flags, read_summary, train_tiny_model
from tests.support.stopped_runs import (
    assert_same_weights,
    inject_at_call,
    load_last_weights,
    make_signal_sender,
    run_forked,
    stop_in_update,
)
from tests.training_func.models.test_packed import DEVICE

HAS_GPU = DEVICE.type == "cuda"
SGD = ("--dropout", 0, "--optimizer", "sgd", "-lr", 0.1)
# Adam would amplify the rounding noise in gradients that are truly zero, such as that of the keys' bias.
ADAM = ("--dropout", 0, "--epsilon", 1e-3, "-lr", 0.003, "--weight_decay", 0.1, "--clip", 0.5)


class FakeGraphPool:
    def __init__(self, device):
        pass

    def warm_up(self, function):
        return function()

    def capture(self, function):
        return function

    def reset(self):
        pass


@contextmanager
def use_graphs():
    if HAS_GPU:
        yield
        return
    with (
        patch.object(trainable_model, "GRAPHED_PATH", "fast path"),
        patch.object(graphed_step, "GraphPool", FakeGraphPool),
    ):
        yield


def train(run, *flags, family="t5", has_graphs=True):
    with use_graphs() if has_graphs else nullcontext():
        flags = "--device", DEVICE.type, "--epochs", 2, "--no-validate", *flags
        summary = train_tiny_model(run, *flags, *() if has_graphs else ["--no-fast_path"], family=family)
    assert ("CUDA graphs" in summary["path"]) == (has_graphs and HAS_GPU)
    return run


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("t5", (*ADAM, "--gradient_accumulation_steps", 2, "--batch_size", 3)),
        ("marian", (*SGD, "--freeze", "encoder")),
        on_gpu("mbart", (*ADAM, "--optimizer", "muon", "--label_smoothing", 0.1)),
        on_gpu("bart", (*ADAM, "--lora")),
        on_gpu("mbart", (*ADAM, "--gradient_checkpointing")),
        on_gpu("gpt2", ADAM),
        on_gpu("qwen3", ADAM),
    ],
)
def test_updates_equal_those_of_the_plain_model(tmp_path, family, flags):
    runs = [train(tmp_path / str(it), *flags, family=family, has_graphs=it) for it in (True, False)]
    weights = [torch.load(run / "model_state.pt") for run in runs]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)


def test_out_of_memory_in_the_warm_up_halves_the_microbatches(tmp_path, capsys):
    def run_out_of_memory():
        raise torch.OutOfMemoryError

    with inject_at_call(
        PackedLoss, "forward", 2, run_out_of_memory
    ):  # The first call is the validation loss or the warm-up.
        train(tmp_path / "split", *SGD)
    assert "Out of memory" in capsys.readouterr().err
    assert_same_weights(tmp_path / "split", train(tmp_path / "whole", *SGD), tolerance=1e-5)


def test_static_batch_keeps_its_addresses():
    first, second = ({"side": pack_varlen(rows) | {"max_length": 4}} for rows in ([[5, 6, 7]], [[8], [9, 10]]))
    assert graphed_step.get_shape_key(first) == graphed_step.get_shape_key(second)
    static = graphed_step.StaticBatch(first, DEVICE)
    tensors = dict(static.tensors["side"])
    static.load(second)
    for name in "ids", "positions", "sentences", "offsets":
        assert tensors[name].tolist() == second["side"][name].tolist()


@pytest.mark.gpu
def test_dropout_masks_differ_between_replays_and_follow_the_schedule(tmp_path):
    losses, update = [], TrainStep.run

    def record_loss(*arguments):
        output = update(*arguments)
        losses.append(round(output.loss.item(), 2))
        return output

    for dropout in 0, 0.3:
        with patch.object(TrainStep, "run", record_loss):
            train(tmp_path / str(dropout), "--dropout", dropout, "-lr", 1e-12, "--batch_size", 24, "--epochs", 6)
    assert max(losses[:6]) - min(losses[:6]) <= 0.02
    assert len(set(losses[6:])) == 6


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("t5", ("--precision", "bf16")),
        ("bart", ("--precision", "fp16", "--gradient_checkpointing")),
        ("nllb", ("--precision", "bf16", "--optimizer", "muon", "--token_dropout", 0.1, "--dropout_warmup_epochs", 2)),
    ],
)
def test_a_killed_run_resumes_to_identical_weights(tmp_path, family, flags):
    flags = "--dropout", 0.2, "--save_steps", 3, *flags
    argv = build_tiny_flags(
        tmp_path / "killed", "--device", "cuda", "--epochs", 2, "--no-validate", *flags, family=family
    )
    assert run_forked(argv, kill_in_fifth_update) == [-9]
    stop_in_update(2, "--resume", tmp_path / "killed")
    assert run_forked(["--resume", tmp_path / "killed"]) == [0]
    assert_same_weights(tmp_path / "killed", train(tmp_path / "whole", *flags, family=family))


def kill_in_fifth_update():
    return inject_at_call(TrainStep, "run", 5, make_signal_sender(9))


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_fp16_overflow_skips_updates_until_the_scale_fits(tmp_path, optimizer):
    with patch("dragoman.training_func.models.devices._INITIAL_LOSS_SCALE", 2.0**28):
        train(tmp_path, "--precision", "fp16", "--optimizer", optimizer, "-lr", 0.02, "--epochs", 25, family="marian")
    summary = read_summary(tmp_path)
    assert 3 < summary["skipped_updates"] < 20
    assert all(weight.isfinite().all() for weight in load_last_weights(tmp_path).values())
    assert summary["valid"]["chrf"] > summary["baseline"]["chrf"] + 3


@pytest.mark.gpu
def test_real_out_of_memory_is_survived(tmp_path):
    data = tmp_path / "long.tsv"
    data.write_text("".join(f"{'the cat ' * 15}{index}\t{'die Katze ' * 10}{index}\n" for index in range(1500)))
    flags = *SGD, "--train_file", data, "--batch_size", 1500, "--max_target_length", 200
    flags = "--device", "cuda", "--epochs", 2, "--no-validate", *flags
    assert run_forked(build_tiny_flags(tmp_path / "whole", *flags)) == [0]
    limit_gb = 0.8 * read_summary(tmp_path / "whole")["peak_gpu_gb"]
    assert run_forked(build_tiny_flags(tmp_path / "split", *flags), partial(limit_gpu_memory, limit_gb)) == [0]
    assert read_summary(tmp_path / "split")["peak_gpu_gb"] <= limit_gb
    assert_same_weights(tmp_path / "split", tmp_path / "whole", tolerance=1e-4)


def limit_gpu_memory(gigabytes):
    torch.cuda.set_per_process_memory_fraction(gigabytes * 1e9 / torch.cuda.get_device_properties(0).total_memory)
    return nullcontext()


@pytest.mark.gpu
def test_validation_between_replays_leaves_the_updates_unchanged(tmp_path):
    flags = "--device", "cuda", "--epochs", 3, "--dropout", 0.1, "--precision", "bf16"
    train_tiny_model(tmp_path / "validated", *flags)
    train_tiny_model(tmp_path / "unvalidated", *flags, "--no-validate")
    weights = [load_last_weights(tmp_path / name) for name in ("validated", "unvalidated")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
