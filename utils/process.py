"""Process set-up for the command line, exit statuses, and the messages for interrupts and full disks."""

import atexit
import errno
import gc
import io
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dragoman.utils.cache.disk_cache import release_entries
from dragoman.utils.errors import RankError, UserError
from dragoman.utils.interrupts import Interrupted, Interrupts
from dragoman.utils.logging import (
    discard_output,
    ignore_closed_pipe,
    is_command_line,
    is_main_process,
    log_to_stderr,
    logger,
    silence_libraries,
    write_log_line,
)

_DISK_FULL_REASONS = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
_ERROR_DELAY_SECONDS = 5
_STDERR_DESCRIPTOR = 2


def configure_process() -> None:
    """Irreversible settings, for a process that runs one command and then exits."""
    silence_libraries()
    # Imports create a million long-lived objects, which the collector would scan repeatedly, and again at exit.
    gc.set_threshold(50_000)
    atexit.register(_skip_final_collection)


def run_command(command: Callable[[], object]) -> int:
    """Return the exit status of `command`."""
    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with delay_errors_on_other_ranks(), report_full_disk():
            command()
        return 0
    except (UserError, RankError) as error:
        write_log_line(f"Error: {error}")
        return error.exit_status if isinstance(error, RankError) else 2
    except Interrupted as interruption:
        return 128 + interruption.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    finally:
        release_entries()
        with ignore_closed_pipe(sys.stdout):  # Python would report a failed flush at exit.
            print(end="", flush=True)


def block_torch_import() -> None:
    """transformers imports torch for a tokenizer if it can, which takes 2 seconds and 500 MB.

    It caches that torch is missing, so this process can never load a model afterwards.
    """
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]


def format_command(*arguments: object) -> str:
    """A command line that starts Dragoman the way the user did, whether or not its environment is activated."""
    program, *script = [sys.executable, sys.argv[0]] if sys.argv[0].endswith(".py") else [sys.argv[0]]
    name = Path(program).name
    return shlex.join([name if shutil.which(name) == program else program, *script, *map(str, arguments)])


def _skip_final_collection() -> None:
    """Save a second at exit. Extension modules then report the uncollected objects as leaks, so mute stderr."""
    gc.freeze()
    discard_output(_STDERR_DESCRIPTOR)


@contextmanager
def log_resume_hint_on_stop(run_directory: Path) -> Iterator[None]:
    command = (
        format_command("--resume", run_directory)
        if is_command_line()
        else f"dragoman.train_model(resume={str(run_directory)!r})"
    )
    with Interrupts() as interrupts:
        try:
            remedy = (
                f"The existing checkpoints of {run_directory} are intact. "
                f"Free some space, then continue with: {command}"
            )
            with interrupts.allow_interrupt(), report_full_disk(remedy):
                yield
        except BaseException as error:
            if not interrupts.received and not isinstance(error, Interrupted):
                raise
            logger.info(f"Stopped. Continue with: {command}")
            # A library that is interrupted during its import may raise an error of its own.
            raise error if isinstance(error, Interrupted) else Interrupted(interrupts.received) from None


@contextmanager
def delay_errors_on_other_ranks() -> Iterator[None]:
    """A launcher kills all ranks when one exits. Rank 0 needs time to save, and to report a shared error once."""
    try:
        yield
    except BaseException:
        if not is_main_process():
            time.sleep(_ERROR_DELAY_SECONDS)
        raise


@contextmanager
def report_full_disk(remedy: str = "Free some space, then run the command again.") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not (reason := _find_disk_full_reason(error)):
            raise
        raise UserError(f"Cannot write: {reason}. {remedy}") from error


def _find_disk_full_reason(error: BaseException | None) -> str | None:
    """Libraries wrap the system's error in their own, or only quote it."""
    if error is None:
        return None
    return next((reason for reason in _DISK_FULL_REASONS if reason in str(error)), None) or _find_disk_full_reason(
        error.__context__
    )
