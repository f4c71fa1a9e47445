"""Steady-state training speed on one GPU, of Dragoman and of Seq2SeqTrainer. It needs no network.

    python benchmarks/gpu_train.py DATA_DIRECTORY/news opus-mt:32:dragoman,tuned t5-small:256:dragoman,tuned-compiled

A case is SHAPE:PAIRS_AN_UPDATE:SYSTEMS. Each system runs its real training loop in a process of its own, on the same
pairs and random weights, and is stopped once it has been timed. Tokens are source plus target, without padding.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # The usual check initializes CUDA, which a fork cannot inherit.

import peer
import shapes
import torch
import transformers
from measure import read_lines
from train import PEERS

import main as command_line
from dragoman.training_func.training.step import TrainStep

OURS = {"dragoman": [], "dragoman-lora": ["--lora"], "dragoman-muon": ["--optimizer", "muon"]}
GPU_PEERS = PEERS | {"tuned-lora": PEERS["tuned"] | {"lora": True}}
# The peer sorts by length within each run of 50 batches, so only whole runs have the corpus's mix of lengths.
WINDOW_STEPS = 50
MIN_SECONDS = 2.5
MAX_LENGTH = 128  # tokens a side; the peer pads each batch to its longest pair, and its logits must fit into memory
OTHER_COLUMNS = ("peak_gb", "reserved_gb", "first_step_seconds", "warm_up_seconds")


class MeasurementComplete(BaseException):
    pass


class SpeedMeter:
    """Times whole windows of steps, after a warm-up of at least one window and `MIN_SECONDS` past the first step."""

    def __init__(self) -> None:
        self.result: dict[str, float] = {}
        self._step, self._token_count = 0, 0
        self._created = self._started = 0.0

    def start_step(self, token_count: int) -> None:
        if self._step % WINDOW_STEPS == 0 or self._step == 1:
            torch.cuda.synchronize()
            self._check_window(time.perf_counter())
        self._step += 1
        self._token_count += token_count

    def _check_window(self, now: float) -> None:
        if self._step <= 1:
            self._created, self._started = self._created or now, now
            self.result["first_step_seconds"] = now - self._created
        elif now - self._started >= MIN_SECONDS:
            is_warm = "tokens_per_second" in self.result
            self.result["tokens_per_second"] = self._token_count / (now - self._started)
            if is_warm:
                self.result["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
                self.result["reserved_gb"] = torch.cuda.max_memory_reserved() / 1e9
                raise MeasurementComplete
            self.result["warm_up_seconds"] = now - self._created
            self._started, self._token_count = now, 0


def run_dragoman(job: dict[str, Any], system: str, meter: SpeedMeter) -> None:
    run_step = TrainStep.run

    def run_timed_update(step: TrainStep, loader: Any, update: Any, *arguments: Any) -> Any:
        meter.start_step(update.tokens)
        return run_step(step, loader, update, *arguments)

    flags = {name: job[name] for name in ("model", "prefix", "batch_size", "learning_rate", "seed")}
    flags |= {"train_file": job["train"], "valid_file": job["valid"], "output_dir": job["output"], "epochs": 1000}
    words = [str(word) for name, value in flags.items() for word in (f"--{name}", value)]
    with patch.object(TrainStep, "run", run_timed_update):
        command_line.main([*words, "--num_beams", "1", "--no-validate", "--no-clean", *OURS[system]])


def run_peer(job: dict[str, Any], system: str, meter: SpeedMeter) -> None:
    job = job | GPU_PEERS[system]
    no_validation = {"num_train_epochs": 1000, "eval_on_start": False, "eval_strategy": "no", "save_strategy": "no"}
    job["arguments"] = job.get("arguments", {}) | no_validation | {"dataloader_drop_last": True}
    trainer = peer.build_trainer(job, transformers.TrainerCallback())
    # Counting on the device would synchronize. Whole windows have the mean length, within about 1%.
    lengths = [len(example["input_ids"]) + len(example["labels"]) for example in trainer.train_dataset]
    token_count, train_step = round(job["batch_size"] * sum(lengths) / len(lengths)), trainer.training_step

    def run_timed_step(*arguments: Any) -> Any:
        meter.start_step(token_count)
        return train_step(*arguments)

    trainer.training_step = run_timed_step
    trainer.train()


def measure_system(job: dict[str, Any], system: str) -> dict[str, float]:
    meter, log = SpeedMeter(), Path(job["output"]).with_suffix(".log")
    with log.open("w") as file, redirect_stdout(file), redirect_stderr(file), suppress(MeasurementComplete):
        (run_dragoman if system in OURS else run_peer)(job, system, meter)
    if "peak_gb" not in meter.result:
        raise RuntimeError(f"{system} stopped early:\n{log.read_text()[-2000:]}")
    return meter.result


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Forked, so that it has the imports, which take longer than a measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return executor.submit(function, *arguments).result()


def prepare_model(corpus: Path, shape: str, directory: Path) -> None:
    """Write the model, and the pairs that neither system drops."""
    sources, targets = (read_lines(corpus / f"train.{language}") for language in ("en", "de"))
    directory.mkdir()
    (directory / "text").write_text("\n".join(sources + targets))
    with torch.device("cuda"):  # which draws the weights faster
        shapes.build_model(shape, str(directory / "text"), directory / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory / "model")
    rows = [
        json.dumps({"source": source, "target": target}) + "\n"
        for source, target, *ids in zip(
            sources, targets, *(tokenizer(side).input_ids for side in (sources, targets)), strict=True
        )
        if max(map(len, ids)) <= MAX_LENGTH
    ]
    (directory / "valid.jsonl").write_text("".join(rows[:2]))
    # Whole windows of the peer at 32 and at 256 pairs an update.
    (directory / "train.jsonl").write_text("".join(rows[2:][index % (len(rows) - 2)] for index in range(25_600)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("cases", nargs="+", help=f"systems: {', '.join([*OURS, *GPU_PEERS])}")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print(
        "| Shape | Pairs an update | System | Tokens a second | Peak GB | Reserved GB | First update, s | Warm-up, s |"
    )
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DRAGOMAN_CACHE"] = scratch
        for shape, batch_size, systems in (case.split(":") for case in options.cases):
            if not (directory := Path(scratch, shape)).exists():
                run_in_subprocess(prepare_model, options.corpus, shape, directory)
            job = {name: str(directory / f"{name}.jsonl") for name in ("train", "valid")}
            job |= {"model": str(directory / "model"), "prefix": "", "batch_size": int(batch_size)}
            job |= {"learning_rate": 1e-4, "max_length": MAX_LENGTH, "seed": 42}
            for system in systems.split(","):
                job["output"] = str(directory / f"{system}-{batch_size}")
                try:
                    result = run_in_subprocess(measure_system, job, system)
                except Exception:  # such as the peer running out of memory; the other cases still count
                    traceback.print_exc(limit=-3)
                    print(f"| {shape} | {batch_size} | {system} | failed |", flush=True)
                    continue
                figures = [f"{result['tokens_per_second']:,.0f}", *(f"{result[name]:.1f}" for name in OTHER_COLUMNS)]
                print("|", " | ".join([shape, batch_size, system, *figures]), "|", flush=True)


if __name__ == "__main__":
    main()
