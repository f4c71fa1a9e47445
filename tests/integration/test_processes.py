"""Real gloo ranks. Where the launcher is not under test they are forked, which saves their imports."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest
import torch
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState

import main
from dragoman.training_func.inference import Translation
from dragoman.training_func.models.packed.packed_loss import PackedLoss
from dragoman.training_func.reporting.tensorboard import read_curves
from dragoman.training_func.training import validation
from dragoman.training_func.training.step import TrainStep
from dragoman.utils.launcher import count_processes_to_launch
from dragoman.utils.run_directory import list_checkpoints
from tests.support.runs import VALID_PAIRS, build_tiny_flags, read_summary, run_main, train_tiny_model, write_pairs
from tests.support.stopped_runs import (
    TIMEOUT_SECONDS,
    assert_same_weights,
    find_free_port,
    inject_at_call,
    make_signal_sender,
    run_forked,
)

# 24 pairs in batches of 23 leave a batch with fewer pairs than ranks. SGD, since Adam magnifies rounding.
DETERMINISTIC = ("--dropout", 0, "--optimizer", "sgd", "-lr", 0.1, "--logging_steps", 1)
UNEVEN = (*DETERMINISTIC, "--batch_size", 23, "--epochs", 2)
ACCUMULATED = (*DETERMINISTIC, "--batch_size", 5, "--gradient_accumulation_steps", 2, "--epochs", 2)
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--master_addr", "127.0.0.1")
ACCELERATE = (sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch")


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("one-rank")
    train_tiny_model(run, *ACCUMULATED)
    return run


@contextmanager
def start_job(*arguments):
    """As a terminal starts a job, in a process group of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([str(word) for word in arguments], process_group=0, **pipes) as job:
        try:
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def start_dragoman(*flags):
    return start_job(sys.executable, main.__file__, *flags)


def wait_for_job(job):
    output, errors = job.communicate(timeout=TIMEOUT_SECONDS)
    return job.returncode, output, errors


def wait_for_ranks_to_log(job, text):
    assert any(text in line for line in job.stderr)
    return psutil.Process(job.pid).children()


def assert_same_run(run, other):
    assert_same_weights(run, other, tolerance=1e-5)
    curves, expected = read_curves(run), read_curves(other)
    assert curves["Optimizer/learning_rate"] == expected["Optimizer/learning_rate"]
    for tag in "Loss/train", "Loss/valid", "Optimizer/gradient_norm":
        assert dict(curves[tag]) == pytest.approx(dict(expected[tag]), rel=1e-4)
    assert read_summary(run)["train_tokens"] == read_summary(other)["train_tokens"]


def test_two_processes_match_one(tmp_path, reference_run):
    with start_dragoman(*build_tiny_flags(tmp_path, *ACCUMULATED, "--num_processes", 2, "--json")) as job:
        status, output, errors = wait_for_job(job)
    assert status == 0, errors
    assert json.loads(output)["device"].startswith("2 processes")
    assert errors.count("Run directory:") == 1
    assert_same_run(tmp_path, reference_run)


@contextmanager
def create_reference_lookup(*arguments):
    def translate(lines, *options):
        assert len(lines) == (4, 3)[int(os.environ["RANK"])]
        return [Translation(dict(VALID_PAIRS)[line]) for line in lines]

    yield SimpleNamespace(translate=translate)


def patch_translator():
    return patch.object(validation, "create_translator", create_reference_lookup)


def test_two_ranks_share_7_validation_pairs_and_score_them_in_order(tmp_path):
    flags = build_tiny_flags(tmp_path / "run", "--cache_dir", tmp_path / "cache")
    assert run_forked(flags, patch_translator, ranks=2) == [0, 0]
    written = (tmp_path / "run" / "translations" / "valid.txt").read_text(encoding="utf-8")
    assert written.splitlines() == [target for _, target in VALID_PAIRS]
    assert read_summary(tmp_path / "run")["valid"]["bleu"] == pytest.approx(100)


def inject_out_of_memory_on_rank_1():
    real = PackedLoss.forward

    def forward(self, batch, scale):
        if os.environ["RANK"] == "1" and self.training and len(batch["source"]["rows"]) > 1:
            raise torch.OutOfMemoryError
        return real(self, batch, scale)

    return patch.object(PackedLoss, "forward", forward)


def test_one_rank_splits_batches_after_out_of_memory(tmp_path, reference_run):
    assert run_forked(build_tiny_flags(tmp_path, *ACCUMULATED), inject_out_of_memory_on_rank_1, ranks=2) == [0, 0]
    assert_same_run(tmp_path, reference_run)


def test_rank_with_empty_shard_does_not_deadlock(tmp_path):
    flags = (*UNEVEN, "--valid_file", write_pairs(tmp_path / "one.tsv", VALID_PAIRS[:1]), "--average_last", 2)
    train_tiny_model(tmp_path / "one", *flags)
    assert run_forked(build_tiny_flags(tmp_path / "two", *flags), ranks=2) == [0, 0]
    assert_same_run(tmp_path / "two", tmp_path / "one")


def inject_signal_on_rank_1(number, update):
    return inject_at_call(TrainStep, "run", update if os.environ["RANK"] == "1" else 0, make_signal_sender(number))


def test_signal_stops_all_ranks_and_run_resumes_with_other_world_size(tmp_path, reference_run):
    stop = partial(inject_signal_on_rank_1, signal.SIGTERM, 2)
    assert run_forked(build_tiny_flags(tmp_path, *ACCUMULATED), stop, ranks=2) == [143, 143]
    assert list_checkpoints(tmp_path)[-1].name == "step-2"
    assert run_forked(["--resume", tmp_path], stop, ranks=3) == [143, 143, 143]
    assert run_main("--resume", tmp_path) == 0
    assert_same_run(tmp_path, reference_run)


def test_two_ranks_resume_bit_identical_with_dropout(tmp_path):
    whole, parts = (build_tiny_flags(tmp_path / name, "--dropout", 0.2) for name in ("whole", "parts"))
    assert run_forked(whole, ranks=2) == [0, 0]
    assert run_forked(parts, partial(inject_signal_on_rank_1, signal.SIGINT, 2), ranks=2) == [130, 130]
    assert run_forked(["--resume", tmp_path / "parts"], ranks=2) == [0, 0]
    assert_same_weights(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize("error_case", ["missing file", "used directory"])
def test_user_error_exits_2_once_without_traceback(tmp_path, error_case):
    (tmp_path / "notes.txt").touch()
    flags = (
        build_tiny_flags(tmp_path)
        if error_case == "used directory"
        else build_tiny_flags(tmp_path / "run", "--train_file", "no.tsv")
    )
    with start_dragoman(*flags, "--num_processes", 2) as job:
        status, _, errors = wait_for_job(job)
    assert (status, errors.count("Error"), errors.count("Traceback")) == (2, 1, 0)


def test_ctrl_c_saves_on_two_processes(tmp_path):
    with start_dragoman(*build_tiny_flags(tmp_path, "--epochs", 999, "--no-validate", "--num_processes", 2)) as job:
        ranks = wait_for_ranks_to_log(job, "Epoch 2")
        os.killpg(job.pid, signal.SIGINT)
        errors = job.stderr.read()
        assert job.wait() == 130
    assert (errors.count(f"--resume {tmp_path}"), errors.count("Traceback")) == (1, 0)
    assert len(list_checkpoints(tmp_path)) == 1
    assert not any(rank.is_running() for rank in ranks)


@pytest.mark.parametrize("killed_process", ["rank", pytest.param("launcher", marks=pytest.mark.slow)])
def test_sigkill_ends_all_processes_and_run_resumes(tmp_path, killed_process):
    with start_dragoman(*build_tiny_flags(tmp_path, "--epochs", 999, "--num_processes", 2)) as job:
        ranks = wait_for_ranks_to_log(job, "Epoch 2: ")
        (ranks[1] if killed_process == "rank" else job).kill()
        errors = job.stderr.read()  # ends with the last process
        assert (job.wait(), "SIGKILL" in errors) == (
            (137, True) if killed_process == "rank" else (-signal.SIGKILL, False)
        )
    assert run_forked(["--resume", tmp_path, "--max_steps", 12], ranks=2) == [0, 0]
    assert read_summary(tmp_path)["steps"] >= 12


@pytest.mark.slow
def test_two_torchrun_nodes_match_one_process(tmp_path, reference_run):
    node = (*TORCHRUN, "--master_port", find_free_port(), "--nnodes", 2, "--nproc_per_node", 1, "--node_rank")
    command = (main.__file__, *build_tiny_flags(tmp_path, *ACCUMULATED))
    with start_job(*node, 0, *command) as first, start_job(*node, 1, *command) as second:
        (status, _, errors), (second_status, second_output, _) = wait_for_job(first), wait_for_job(second)
    assert (status, second_status, second_output) == (0, 0, ""), errors
    assert read_summary(tmp_path)["device"].startswith("2 processes")
    assert_same_run(tmp_path, reference_run)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["--cpu", "--multi_gpu", "--config_file"])
def test_accelerate_launch_gives_two_real_ranks(tmp_path, reference_run, form):
    config = tmp_path / "accelerate.yaml"
    config.write_text("distributed_type: MULTI_CPU\nuse_cpu: true\nnum_processes: 2\n")
    launch = (*ACCELERATE, "--main_process_port", find_free_port(), form)
    launch += (config,) if form == "--config_file" else ("--num_processes", 2)
    with start_job(*launch, main.__file__, *build_tiny_flags(tmp_path / "run", *ACCUMULATED)) as job:
        status, _, errors = wait_for_job(job)
    assert status == 0, errors
    assert read_summary(tmp_path / "run")["device"].startswith("2 processes")
    assert_same_run(tmp_path / "run", reference_run)


@pytest.mark.parametrize(
    ("variables", "expected"), [({"WORLD_SIZE": "1"}, 4), ({"WORLD_SIZE": "2"}, 1), ({"LOCAL_RANK": "0"}, 1)]
)
def test_rank_does_not_launch_ranks(variables, expected):
    with patch.dict(os.environ, variables):
        assert count_processes_to_launch(4) == expected


@contextmanager
def enable_fsdp_on_cpu(stop_in_update=0):
    """Accelerate turns FSDP on for GPUs only, though FSDP2 itself runs over gloo."""
    real = AcceleratorState.__init__

    def initialize_with_fsdp(self, *arguments, fsdp_plugin=None, **options):
        real(self, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin:
            self.fsdp_plugin = fsdp_plugin
            self.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP

    os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_VERSION="2", FSDP_AUTO_WRAP_POLICY="TRANSFORMER_BASED_WRAP")
    os.environ.update(FSDP_RESHARD_AFTER_FORWARD="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true")
    with (
        patch.object(AcceleratorState, "__init__", initialize_with_fsdp),
        inject_signal_on_rank_1(signal.SIGINT, stop_in_update) as calls,
    ):
        yield
    model = calls[0][0].loss.model
    if model.config.model_type == "t5":
        assert {type(block).__name__ for block in model.encoder.block} == {"FSDPT5Block"}


def test_fsdp_matches_one_process_and_shares_its_checkpoints_with_plain_ranks(tmp_path, reference_run):
    assert run_forked(build_tiny_flags(tmp_path, *ACCUMULATED), partial(enable_fsdp_on_cpu, 2), ranks=2) == [130, 130]
    assert run_forked(["--resume", tmp_path], partial(inject_signal_on_rank_1, signal.SIGINT, 2), ranks=2) == [130, 130]
    assert run_forked(["--resume", tmp_path], enable_fsdp_on_cpu, ranks=2) == [0, 0]
    assert "FSDP" in read_summary(tmp_path)["path"]
    assert_same_run(tmp_path, reference_run)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "precision"), [("t5", "bf16"), ("flan-t5", "fp32"), ("marian", "fp32")])
def test_fsdp_resumes_adamw_bit_identical(tmp_path, family, precision):
    flags = ("--dropout", 0.2, "--precision", precision, "--valid_steps", 2, "--average_last", 2)
    whole, parts = (build_tiny_flags(tmp_path / name, *flags, family=family) for name in ("whole", "parts"))
    assert run_forked(whole, enable_fsdp_on_cpu, ranks=2) == [0, 0]
    assert run_forked(parts, partial(enable_fsdp_on_cpu, 3), ranks=2) == [130, 130]
    assert run_forked(["--resume", tmp_path / "parts"], enable_fsdp_on_cpu, ranks=2) == [0, 0]
    assert_same_weights(tmp_path / "parts", tmp_path / "whole")
