"""Fault injection, forked runs, and comparison of run directories."""

import multiprocessing
import os
import signal
import socket
import sys
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from dragoman.training_func.training.step import TrainStep
from dragoman.utils.run_directory import list_checkpoints
from tests.support.runs import run_main

TIMEOUT_SECONDS = 300
_PRELOADED_MODULES = [
    "main",
    __name__,
    "dragoman.training_func.training.builder",
    "dragoman.training_func.training.finish",
    "dragoman.training_func.inference.engines.ctranslate2_engine",
    "dragoman.training_func.inference.engines.conversion",
    "transformers.models.t5.modeling_t5",
    "transformers.models.auto.tokenization_auto",
    "tensorboard.summary.writer.record_writer",
]


@contextmanager
def inject_at_call(owner, name, call_number, action):
    """Run `action` before call `call_number` (from 1) of `owner.name`, and yield the list of calls."""
    original, calls = getattr(owner, name), []

    def count_call(*arguments, **options):
        calls.append(arguments)
        if len(calls) == call_number:
            action()
        return original(*arguments, **options)

    with patch.object(owner, name, count_call):
        yield calls


def make_signal_sender(signal_number):
    return lambda: os.kill(os.getpid(), signal_number)


def stop_in_update(update_number, *argv):
    with inject_at_call(TrainStep, "run", update_number, make_signal_sender(signal.SIGINT)):
        assert run_main(*argv) == 130


def load_last_weights(run_directory):
    return load_file(list_checkpoints(run_directory)[-1] / "model.safetensors")


def load_best_weights(run_directory):
    return load_file(run_directory / "best" / "model.safetensors")


def assert_same_weights(run_directory, other_directory, tolerance=0.0):
    for load_weights in load_last_weights, load_best_weights:
        torch.testing.assert_close(load_weights(run_directory), load_weights(other_directory), rtol=0, atol=tolerance)


def read_directory_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_forked(argv, fault=None, ranks=1):
    """Return the exit status of each rank, which runs inside the context manager `fault()`.

    The processes fork from a server that preloads the imports, which take longer than the run.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED_MODULES)
    group = {
        "WORLD_SIZE": ranks,
        "LOCAL_WORLD_SIZE": ranks,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": find_free_port(),
    }
    variables = [group | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(ranks)] if ranks > 1 else [{}]
    processes = [
        context.Process(target=_run_child, args=(argv, fault, {**os.environ, **rank_variables}))
        for rank_variables in variables
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(TIMEOUT_SECONDS)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def _run_child(argv, fault, variables):
    os.environ.update({"OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in variables.items()})
    torch.set_num_threads(1)
    with fault() if fault else nullcontext(), patch("dragoman.utils.process._ERROR_DELAY_SECONDS", 0):
        status = run_main(*argv)
    sys.exit(status)
