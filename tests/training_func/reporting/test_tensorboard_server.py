import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from dragoman.training_func.reporting.tensorboard import TensorBoardLogger
from dragoman.training_func.reporting.tensorboard_server import format_tensorboard_command, serve_dashboard

SIGINT_HANDLING_SCRIPT = """
import pathlib, signal, sys
import main
from dragoman.training_func.reporting.tensorboard_server import serve_dashboard
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with serve_dashboard(pathlib.Path(sys.argv[1])) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


def fetch_url(url):
    return build_opener(ProxyHandler({})).open(url, timeout=120).read()


def wait_until(predicate):
    for _ in range(1200):
        try:
            if result := predicate():
                return result
        except OSError:
            pass
        time.sleep(0.1)
    pytest.fail("The predicate stayed false until the timeout.")


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_server_shows_resumed_run_and_stops(tmp_path, capfd):
    first = TensorBoardLogger(tmp_path)
    for step in (10, 20, 30):
        first.log_scalars(step, {"Loss/train": 2})
    first.log_hparams({"epochs": 1}, {"Final/valid_bleu": 10})
    resumed = TensorBoardLogger(tmp_path, resume_step=10)
    resumed.log_scalars(40, {"Loss/train": 1})
    resumed.log_hparams({"epochs": 2, "freeze": ("encoder",), "prefix": None}, {"Final/valid_bleu": 20})
    existing_children = set(psutil.Process().children(recursive=True))

    with serve_dashboard(tmp_path) as url:
        assert url.startswith("http://127.0.0.1:")
        assert b"#custom_scalars" in fetch_url(url)
        plugins = f"{url}data/plugin"
        wait_until(lambda: b"Final/valid_bleu" in fetch_url(f"{plugins}/scalars/tags"))
        curve = json.loads(fetch_url(f"{plugins}/scalars/scalars?run=.&tag=Loss/train"))
        layout = json.loads(fetch_url(f"{plugins}/custom_scalars/layout"))
        query = quote(json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}))
        (row,) = json.loads(fetch_url(f"{plugins}/hparams/session_groups?request={query}"))["sessionGroups"]
        servers = set(psutil.Process().children(recursive=True)) - existing_children

    assert [point[1:] for point in curve] == [[10, 2], [40, 1]]
    assert layout["category"][0]["title"] == "Is it learning?"
    assert row["hparams"] == {"epochs": 2, "freeze": "('encoder',)"}
    assert [metric["value"] for metric in row["metricValues"]] == [20]
    assert servers and wait_until(lambda: all(map(has_exited, servers)))
    assert capfd.readouterr() == ("", "")


def test_server_ignores_sigint_and_exits_with_parent(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", SIGINT_HANDLING_SCRIPT, tmp_path],
        cwd=Path(__file__).parents[3],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as run:
        url = run.stdout.readline().strip()
        os.killpg(run.pid, signal.SIGINT)
        assert run.stdout.readline() == "interrupted\n"
        assert json.loads(fetch_url(f"{url}data/environment"))["data_location"] == str(tmp_path)
        servers = psutil.Process(run.pid).children(recursive=True)

        run.kill()

    assert servers and wait_until(lambda: all(map(has_exited, servers)))


def test_server_failure_logs_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("dragoman.training_func.reporting.tensorboard_server._SERVER_SCRIPT", tmp_path / "missing.py")
    with serve_dashboard(tmp_path):
        assert "TensorBoard stopped" in wait_until(lambda: capsys.readouterr().err)


def test_command_quotes_directory(tmp_path):
    directory = tmp_path / "my run; $(it's)"
    program, *arguments = shlex.split(format_tensorboard_command(directory))
    assert (Path(program).name, arguments) == ("tensorboard", ["--logdir", str(directory)])
