"""Serves TensorBoard on the loopback address during a run."""

import os
import shlex
import shutil
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sh

from dragoman.utils.config.schema import RunOptions
from dragoman.utils.logging import is_main_process, logger

_SERVER_SCRIPT = Path(__file__).with_name("tensorboard_process.py")


@contextmanager
def serve_dashboard(directory: Path) -> Iterator[str]:
    """Yield the URL immediately. The socket is listening, so early requests block until TensorBoard starts."""
    is_stopping = False

    def report_failure(command: sh.RunningCommand, success: bool, exit_code: int) -> None:
        if not is_stopping:
            logger.warning(
                f"TensorBoard stopped, and the run continues. To see why, run: {format_tensorboard_command(directory)}"
            )

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        listener.set_inheritable(True)
        server = sh.Command(sys.executable)(
            "-P",  # Otherwise the sibling tensorboard.py would shadow the library.
            _SERVER_SCRIPT,
            directory.absolute(),
            listener.fileno(),
            os.getpid(),
            _pass_fds={listener.fileno()},
            _bg=True,
            _bg_exc=False,
            _new_session=True,  # Does not receive the terminal's SIGINT.
            _no_out=True,
            _no_err=True,
            _done=report_failure,
        )
    try:
        yield f"http://127.0.0.1:{port}/"
    finally:
        is_stopping = True
        with suppress(ProcessLookupError, sh.ErrorReturnCode):
            server.kill_group()
            server.wait()


@contextmanager
def serve_dashboard_if_enabled(options: RunOptions, directory: Path) -> Iterator[None]:
    if not options.dashboard or not is_main_process():
        yield
        return
    with serve_dashboard(directory) as url:
        logger.info(f"Dashboard: {url}")
        yield


def format_tensorboard_command(directory: Path) -> str:
    """A command that works whether or not this Python environment is activated."""
    environment_path = shutil.which("tensorboard", path=Path(sys.executable).parent)
    program = (
        environment_path if environment_path and environment_path != shutil.which("tensorboard") else "tensorboard"
    )
    return shlex.join([program, "--logdir", str(directory.absolute())])
