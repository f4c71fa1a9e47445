"""The `dragoman` logger, progress, and results on stdout, all from rank 0 only."""

__lazy_modules__ = ["tqdm"]

import json
import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TextIO

import tqdm

VERBOSITY_VARIABLES = {
    "transformers": "TRANSFORMERS_VERBOSITY",
    "datasets": "DATASETS_VERBOSITY",
    "huggingface_hub": "HF_HUB_VERBOSITY",
}

_MIN_PROGRESS_INTERVAL_SECONDS = 1
_MAX_PROGRESS_INTERVAL_SECONDS = 15
# C0 and C1 controls except tab and newline, bidirectional overrides, and the surrogates of undecodable file names.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")

_open_bars: "set[Progress]" = set()


def is_main_process() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"))


logger = logging.getLogger("dragoman")
logger.addFilter(lambda record: is_main_process())


def escape_control_characters(text: str) -> str:
    """Messages quote users' text and file names, which must not move the cursor or reconfigure the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def discard_output(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


@contextmanager
def ignore_closed_pipe(stream: TextIO) -> Iterator[None]:
    """When the reader of `stream` has exited, as `head` does, leave the block and discard all later output."""
    try:
        yield
    except BrokenPipeError:
        discard_output(stream.fileno())


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write_log_line("Warning: " * (record.levelno == logging.WARNING) + record.getMessage())


def log_to_stderr() -> None:
    """The command line's logging set-up."""
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)


def is_command_line() -> bool:
    """False in a caller of the Python API, whose own logging configuration applies."""
    return any(isinstance(handler, _StderrHandler) for handler in logger.handlers)


def write_log_line(text: str) -> None:
    """Write to stderr from any rank."""
    # tqdm's `write` keeps the bars below the text, but its lock starts a helper process.
    write: Any = tqdm.tqdm.write if _open_bars else print
    with ignore_closed_pipe(sys.stderr):
        write(escape_control_characters(text), file=sys.stderr)


def print_result(text: str, payload: Mapping[str, Any], as_json: bool) -> None:
    """Print a mode's result: `text` for a person, or `payload` under `--json`."""
    if not is_main_process():
        return
    if as_json:  # json.dumps escapes only the C0 controls.
        text = _CONTROL_CHARACTERS.sub(
            lambda match: json.dumps(match[0])[1:-1], json.dumps(payload, ensure_ascii=False)
        )
    with ignore_closed_pipe(sys.stdout):
        print(escape_control_characters(text), flush=True)


def silence_libraries() -> None:
    """Disable the libraries' notices and progress bars for the whole process. Call it before importing them."""
    for name, value in {
        **dict.fromkeys(VERBOSITY_VARIABLES.values(), "error"),
        "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        "TOKENIZERS_PARALLELISM": "true",
    }.items():
        os.environ.setdefault(name, value)
    if not sys.warnoptions:
        # Python warnings address the programmer. PYTHONWARNINGS=default shows them.
        warnings.simplefilter("ignore")


class Progress:
    """A progress bar when the command runs on a terminal, and otherwise rate-limited log records."""

    def __init__(self, description: str, total: int | None = None, unit: str = "pairs", done: int = 0) -> None:
        self._description, self._total, self._unit, self._completed_count = description, total, unit, done
        self._last_log_time, self._has_logged = time.monotonic(), False
        self._bar = None
        if is_command_line() and sys.stderr.isatty() and is_main_process():
            self._bar = tqdm.tqdm(
                desc=escape_control_characters(description),
                total=total,
                initial=done,
                unit=f" {unit}",
                leave=False,
                dynamic_ncols=True,
            )
            _open_bars.add(self)

    def advance(self, count: int = 1) -> None:
        self._completed_count += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() - self._last_log_time > _MAX_PROGRESS_INTERVAL_SECONDS:
            self.show("")

    def show(self, status: str) -> None:
        """Put `status` beside the bar, or log it unless the previous record is too recent."""
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            return
        now = time.monotonic()
        if self._has_logged and now - self._last_log_time < _MIN_PROGRESS_INTERVAL_SECONDS:
            return
        self._last_log_time, self._has_logged = now, True
        count = f"{self._completed_count:,}" if self._total is None else f"{self._completed_count:,}/{self._total:,}"
        logger.info(f"{self._description}: {count} {self._unit}" + (f", {status}" if status else ""))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
            _open_bars.discard(self)
