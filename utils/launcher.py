"""`--num_processes`: starts one process for each rank, with the variables that torchrun would set.

torchrun itself turns a `UserError` into a traceback, and kills ranks that take over 30 s to save after Ctrl-C.
A rank reads its job from stdin, and writes its log records and its result to stdout as JSON lines.
"""

__lazy_modules__ = ["accelerate.commands.config.config_args", "accelerate.commands.launch", "psutil", "sh"]

import json
import logging
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import sh
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import launch_command_parser

from dragoman.utils.errors import RankError, UserError
from dragoman.utils.host import count_usable_cores
from dragoman.utils.interrupts import STOP_SIGNALS, Interrupted, handle_stop_signals
from dragoman.utils.logging import is_command_line, is_main_process, logger
from dragoman.utils.process import report_full_disk

_LAUNCHER_PID_VARIABLE = "DRAGOMAN_LAUNCHER_PID"
_EVENT_PREFIX = "dragoman-event: "
_PEER_EXIT_TIMEOUT_SECONDS = 5


def is_rank() -> bool:
    """Whether any launcher started this process as a rank. Some clusters set WORLD_SIZE=1 for every job."""
    sizes = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"))
    return "LOCAL_RANK" in os.environ or max(sizes) > 1


def has_launcher() -> bool:
    return _LAUNCHER_PID_VARIABLE in os.environ


def count_processes_to_launch(requested_count: int) -> int:
    if is_rank():
        return 1
    if requested_count == 1 and {"ACCELERATE_USE_CPU", "MASTER_ADDR"} <= os.environ.keys():
        return _get_accelerate_process_count()
    return requested_count


def _get_accelerate_process_count() -> int:
    """Without GPUs, `accelerate launch` starts one process whatever --num_processes is, and does not export it."""
    arguments = psutil.Process(os.getppid()).cmdline()
    launch_index = next((index for index, word in enumerate(arguments) if word.endswith("launch")), None)
    if launch_index is None:
        return 1
    options = launch_command_parser().parse_args(arguments[launch_index + 1 :])
    if not (options.num_processes or options.num_machines):
        options = load_config_from_file(options.config_file)
    if (options.num_machines or 1) > 1:
        raise UserError(
            f"accelerate launch cannot connect {options.num_machines} machines without GPUs. Start each with torchrun."
        )
    return options.num_processes or 1


def launch_ranks(script: Path, arguments: tuple[Any, ...], process_count: int) -> Any:
    """Run `script`, which must call `run_rank`, on each rank. Return rank 0's result, or raise the first failure.

    The ranks stay in this process group, so that Ctrl-Z and a kill of the whole job reach them too.
    """
    environment = _build_environment(process_count)
    events: dict[str, Any] = {}
    exit_statuses: queue.Queue[int] = queue.Queue()
    ranks: list[Any] = []

    def handle_line(line: str) -> None:
        text, _, event = line.rstrip("\n").partition(_EVENT_PREFIX)
        if text:  # written by a library, or part of a traceback
            logger.warning(text)
        if event:
            kind, value = json.loads(event)
            logger.log(*value) if kind == "log" else events.setdefault(kind, value)

    def send_signal(number: int, frame: object = None) -> None:
        for rank in ranks:
            with suppress(ProcessLookupError):
                if rank.process.exit_code is None:
                    rank.signal(number)

    with handle_stop_signals(send_signal):
        for rank in range(process_count):
            process = sh.Command(
                sys.executable
            )(
                "-P",  # Keeps the script's directory, which has `utils`, off sys.path.
                script,
                _env=environment | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
                _in=[pickle.dumps((arguments, is_command_line(), sys.argv[:1]))],
                _out=handle_line,
                _err=sys.stderr if is_command_line() else handle_line,
                _tty_out=False,
                _decode_errors="replace",
                _bg=True,
                _bg_exc=False,
                _done=lambda command, success, status: exit_statuses.put(status),
            )
            ranks.append(process)
        status = _wait_for_ranks(exit_statuses, process_count, lambda: send_signal(signal.SIGKILL))
    _join_output_threads(ranks)
    if status == 0:
        return events["result"]
    if message := events.get("error") or events.get("peer_error"):
        raise UserError(message)
    if status - 128 in STOP_SIGNALS or -status in STOP_SIGNALS:
        raise Interrupted(status - 128 if status > 0 else -status)
    if status < 0:
        name = signal.Signals(-status).name
        raise RankError(f"A process was killed by {name}. Continue the run with --resume.", 128 - status)
    raise RankError(f"A process exited with status {status}. Its output is in the log.", status)


def _build_environment(process_count: int) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return {
        "OMP_NUM_THREADS": str(max(1, count_usable_cores() // process_count)),
        **os.environ,
        _LAUNCHER_PID_VARIABLE: str(os.getpid()),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(process_count)),
    }


def _wait_for_ranks(exit_statuses: queue.Queue[int], running_count: int, kill_ranks: Callable[[], None]) -> int:
    """Return the first non-zero status, or 0. Waits for all ranks, so that the run directory is unlocked afterwards."""
    first_failure = 0
    while running_count:
        status, running_count = exit_statuses.get(), running_count - 1
        if status == 1 and running_count and not first_failure:
            # A rank crashes when its peer is killed, and its status can arrive before the peer's.
            with suppress(queue.Empty):
                peer_status, running_count = exit_statuses.get(timeout=_PEER_EXIT_TIMEOUT_SECONDS), running_count - 1
                status = peer_status if peer_status < 0 else status
        if status and not first_failure:
            first_failure = status
            kill_ranks()
    return first_failure


def _join_output_threads(ranks: Sequence[Any]) -> None:
    for rank in ranks:
        with suppress(sh.ErrorReturnCode):
            rank.wait()


def run_rank(function: Callable[..., Any]) -> None:
    """Call `function` with the arguments of `launch_ranks`, and send the result to the launcher."""
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    arguments, logs_to_stderr, sys.argv = pickle.load(sys.stdin.buffer)
    if not logs_to_stderr:
        logger.handlers = [_EventHandler()]
    try:
        with report_full_disk():
            result = function(*arguments)
    except UserError as error:
        _send_event("error" if is_main_process() else "peer_error", str(error))
        raise SystemExit(2) from None
    if is_main_process():
        _send_event("result", result)


class _EventHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send_event("log", [record.levelno, record.getMessage()])


def _send_event(kind: str, value: Any) -> None:
    print(_EVENT_PREFIX + json.dumps([kind, value], default=os.fspath), flush=True)


def _exit_with_launcher() -> None:
    """A rank whose launcher was killed must not keep training."""
    while os.getppid() == int(os.environ[_LAUNCHER_PID_VARIABLE]):
        time.sleep(0.1)
    os._exit(1)
