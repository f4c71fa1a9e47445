"""The Python API: its results, and the state of the calling process."""

import gc
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import pytest
import torch
import transformers
from accelerate import Accelerator
from huggingface_hub.utils import are_progress_bars_disabled

import dragoman
from dragoman.training_func.training.trainer import Trainer
from dragoman.utils.logging import VERBOSITY_VARIABLES, logger
from dragoman.utils.run_directory import list_checkpoints
from tests.support.runs import TRAIN_PAIRS, VALID_PAIRS, read_summary, run_main, train_tiny_model
from tests.support.stopped_runs import TIMEOUT_SECONDS, assert_same_weights, inject_at_call, make_signal_sender
from tests.support.tiny_models import get_tiny_model_directory

SOURCES, REFERENCES = map(list, zip(*VALID_PAIRS, strict=True))


def build_options(output_directory, **overrides):
    """The keywords for the flags of `train_tiny_model`."""
    options = {"model": get_tiny_model_directory("t5"), "train_file": TRAIN_PAIRS, "valid_file": VALID_PAIRS}
    options |= {"epochs": 1, "batch_size": 6, "max_target_length": 80, "num_beams": 1}
    return options | {"precision": "fp32", "device": "cpu", "output_dir": output_directory} | overrides


def capture_global_state():
    return {
        "environment": {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"},
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "gc": gc.get_threshold(),
        "warnings": list(warnings.filters),
        "random": (random.getstate(), torch.get_rng_state().tolist(), torch.initial_seed()),
        "torch": (torch.get_num_threads(), torch.backends.cuda.cudnn_sdp_enabled(), torch.is_grad_enabled()),
        "verbosity": transformers.logging.get_verbosity(),
        "progress_bars": (transformers.logging.is_progress_bar_enabled(), are_progress_bars_disabled()),
        "logger": (list(logger.handlers), logger.level, logger.propagate),
    }


@pytest.fixture(autouse=True)
def use_library_defaults(tmp_path, monkeypatch):
    """Undo the command line's set-up, which the other tests share."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    for variable in VERBOSITY_VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("reference")
    train_tiny_model(run_directory)
    return run_directory


def test_train_model_matches_the_command_and_restores_global_state(reference_run, capfd, caplog):
    caplog.set_level(logging.INFO, "dragoman")
    transformers.logging.enable_progress_bar()
    torch.backends.cuda.enable_cudnn_sdp(True)
    torch.manual_seed(7)
    capfd.readouterr()
    with torch.no_grad():
        expected_state = capture_global_state()
        summary = dragoman.train_model(**build_options(Path("run"), num_workers=1))
        assert capture_global_state() == expected_state
    assert summary == read_summary("run")
    assert_same_weights(Path("run"), reference_run)
    assert capfd.readouterr() == ("", "")
    assert "Epoch 1" in caplog.text


def test_calls_in_threads_are_independent_of_each_other_and_of_the_callers_accelerator(reference_run):
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    rows = [{"translation": {"de": target, "en": source}} for source, target in TRAIN_PAIRS]
    dataset = {"train": datasets.Dataset.from_list(rows), "validation": VALID_PAIRS}
    data = {"dataset": dataset, "train_file": None, "valid_file": None, "source_lang": "en"}
    with ThreadPoolExecutor(2) as pool:
        futures = [
            pool.submit(dragoman.train_model, **build_options(precision, precision=precision, **data))
            for precision in ("bf16", "fp32")
        ]
    assert [future.result()["precision"] for future in futures] == ["bf16", "fp32"]
    assert_same_weights(Path("fp32"), reference_run)
    assert accelerator.mixed_precision == Accelerator(cpu=True).mixed_precision == "bf16"


def test_interrupted_in_memory_run_resumes_after_a_move(reference_run, caplog):
    with (
        inject_at_call(Trainer, "train_epoch", 1, make_signal_sender(signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
    ):
        dragoman.train_model(**build_options("run"))
    assert "dragoman.train_model(resume='run')" in caplog.text
    assert list_checkpoints(Path("run"))
    shutil.move("run", "moved")
    assert run_main("--resume", "moved") == 0
    assert_same_weights(Path("moved"), reference_run)
    assert dragoman.train_model(**build_options(None, resume="moved")) == read_summary("moved")


def test_sigterm_saves_and_then_reaches_the_callers_handler():
    received = []
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: received.append(list_checkpoints(Path("run"))))
    try:
        with (
            inject_at_call(Trainer, "train_epoch", 1, make_signal_sender(signal.SIGTERM)),
            pytest.raises(KeyboardInterrupt),
        ):
            dragoman.train_model(**build_options("run"))
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert list(map(len, received)) == [1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epocs": 2}, "epochs"),
        ({"model": "./absent"}, "absent"),
        ({"train_file": [{"en": "A dog.", "de": ["Ein Hund."]}]}, "train_file"),
    ],
)
def test_invalid_input_raises_user_error_and_leaves_no_run_directory(overrides, message):
    with pytest.raises(dragoman.UserError, match=message) as raised:
        dragoman.train_model(**build_options("run", **overrides))
    assert "in_memory_data" not in str(raised.value)
    assert not Path("run").exists()


def test_evaluate_model_and_translator_reproduce_the_runs_output(reference_run, capfd):
    expected_state = capture_global_state()
    with dragoman.load_translator(reference_run, device="cpu") as translator:
        translations = translator.translate_batch(SOURCES)
        result = dragoman.evaluate_model(model=reference_run, test_file=VALID_PAIRS, hypotheses=translations)
        shortened = translator.translate_batch(SOURCES, max_target_length=2)
        assert translator.translate_batch(["", SOURCES[0]]) == ["", translations[0]]
        for texts, options in [("A dog.", {}), ([None], {}), (SOURCES, {"n_best": 2}), (SOURCES, {"num_beams": 0})]:
            with pytest.raises(dragoman.UserError):
                translator.translate_batch(texts, **options)
    assert translations == (reference_run / "translations/valid.txt").read_text().splitlines() != shortened
    assert [system["chrf"] for system in result["systems"]] == [read_summary(reference_run)["valid"]["chrf"]] * 2
    assert capture_global_state() == expected_state
    assert not capfd.readouterr().out
    with pytest.raises(dragoman.UserError, match="closed"):
        translator.translate_batch(SOURCES)


def test_evaluate_model_names_lists_by_keyword():
    result = dragoman.evaluate_model(hypotheses=[REFERENCES, [""] * 7], references=REFERENCES)
    scores = {system["name"]: system["bleu"] for system in result["systems"]}
    assert scores == pytest.approx({"hypotheses[0]": 100, "hypotheses[1]": 0})
    with pytest.raises(dragoman.UserError, match=r"^references\[1\] has 6 .* references\[0\] has 7"):
        dragoman.evaluate_model(hypotheses=REFERENCES, references=[REFERENCES, REFERENCES[1:]])


def run_script(source, *launcher):
    """Run a script without a `__main__` guard, beside modules that have the names of this package's."""
    Path("site").mkdir()
    Path("site/dragoman").symlink_to(Path(dragoman.__file__).parent)
    for name in "main.py", "utils.py":
        Path(name).write_text("raise SystemExit('wrong module')")
    Path("script.py").write_text(source)
    environment = os.environ | {"PYTHONPATH": "site"}
    command = [sys.executable, *launcher, "script.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stderr
    return result


def test_import_loads_no_torch_and_changes_no_variable():
    source = """
import os, sys
environment = dict(os.environ)
from dragoman import *
print("torch" in sys.modules, environment == os.environ)
try:
    train_model(train_file="absent.tsv", model="./absent", num_processes=2)
except UserError as error:
    print("absent" in str(error))
"""
    result = run_script(source)
    assert (result.stdout, result.stderr) == ("False True\nTrue\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher", [(), ("-m", "torch.distributed.run", "--standalone", "--local_addr=127.0.0.1", "--nproc_per_node=2")]
)
def test_two_ranks_return_the_summary_twice(launcher):
    options = build_options(None, model=str(get_tiny_model_directory("t5")), num_processes=2)
    source = f"""
import logging, dragoman
logging.basicConfig(level="INFO", format="logged: %(message)s")
for _ in range(2):
    assert dragoman.train_model(**{options!r})["device"].startswith("2 processes")
"""
    result = run_script(source, *launcher)
    assert (result.stdout, result.stderr.count("logged: Run directory:")) == ("", 2)
    assert "Traceback" not in result.stderr
