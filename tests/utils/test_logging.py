import json
import os
import sys
from contextlib import contextmanager

import pytest

from dragoman.utils.errors import UserError
from dragoman.utils.logging import Progress, logger, print_result
from dragoman.utils.process import run_command

TEXT = "a\x1b[2J\r\x9b\x7f\udcff\tÖ"
ESCAPED_TEXT = "a\\x1b[2J\\r\\x9b\\x7f\\udcff\tÖ"


@contextmanager
def redirect_to_closed_pipe(monkeypatch, stream_name):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w", buffering=1) as stream, monkeypatch.context() as patch:
        patch.setattr(sys, stream_name, stream)
        yield


def test_warnings_errors_and_results_escape_control_characters(capsys):
    def write_output():
        logger.warning(TEXT)
        print_result(TEXT, {}, as_json=False)
        raise UserError(TEXT)

    assert run_command(write_output) == 2
    assert capsys.readouterr() == (f"{ESCAPED_TEXT}\n", f"Warning: {ESCAPED_TEXT}\nError: {ESCAPED_TEXT}\n")


def test_json_result_escapes_control_characters_losslessly(capsys):
    print_result("", {"text": TEXT}, as_json=True)
    output = capsys.readouterr().out
    assert output.strip().isprintable()
    assert json.loads(output) == {"text": TEXT}


@pytest.mark.parametrize("stream_name", ["stdout", "stderr"])
def test_command_completes_after_its_pipe_is_closed(monkeypatch, stream_name):
    def write_output():
        logger.info("progress")
        print_result("result", {}, as_json=False)
        return 0

    with redirect_to_closed_pipe(monkeypatch, stream_name):
        assert run_command(write_output) == 0


def test_other_write_to_a_closed_pipe_exits_like_sigpipe(monkeypatch):
    with redirect_to_closed_pipe(monkeypatch, "stdout"):
        assert run_command(lambda: print("text")) == 141


def test_progress_logs_at_most_once_a_second(monkeypatch, capsys):
    with Progress("Epoch 1", 90, "steps") as progress:
        for step in range(90):
            monkeypatch.setattr("time.monotonic", lambda step=step: step / 32)
            progress.advance()
            progress.show("loss 1")
    assert capsys.readouterr().err.splitlines() == [f"Epoch 1: {step}/90 steps, loss 1" for step in (1, 33, 65)]
