"""Runs a command in a process of its own, and measures it from outside."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

DRAGOMAN = [sys.executable, str(Path(__file__).resolve().parent.parent / "main.py")]


@dataclass(frozen=True)
class CommandMeasurement:
    output: str
    seconds: float
    peak_gb: float


def measure_command(command: Sequence[object], text: str = "") -> CommandMeasurement:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        given.write(text.encode())
        given.seek(0)
        started = time.monotonic()
        child = psutil.Popen(list(map(str, command)), stdin=given, stdout=output, stderr=errors)
        ended = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
        output.seek(0)
        errors.seek(0)
        if ended[1]:
            sys.stderr.write(errors.read().decode()[-3000:])
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(ended[1]), str(command))
        peak = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return CommandMeasurement(output.read().decode(), seconds, peak / 1e9)


def get_private_bytes(process: psutil.Process) -> int:
    """Resident memory without mapped files, which the system can drop. Only Linux tells them apart."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def read_lines(path: Path) -> list[str]:
    return path.read_bytes().decode().removesuffix("\n").split("\n")
