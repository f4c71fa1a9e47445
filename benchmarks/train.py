"""Train with Dragoman and with transformers' Seq2SeqTrainer in turn, each in its own process.

    python benchmarks/train.py DATA_DIRECTORY/multi30k --systems dragoman tuned defaults

It holds train.en, train.de, val.en and val.de. All systems get the same pairs, model, dropout, rate, schedule
and pairs an update, and validate greedily before and after one epoch. Dragoman starts with an empty cache.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import DRAGOMAN, measure_command, read_lines
from shapes import SHAPES

HERE = Path(__file__).parent
PREFIX = "translate English to German: "
_GROUPED = {"train_sampling_strategy": "group_by_length", "per_device_eval_batch_size": 64}
_HAS_GPU = shutil.which("nvidia-smi") is not None and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
# On a GPU the host is the limit: collate in other processes, and do not read each step's loss.
_FASTEST = _GROUPED | ({"dataloader_num_workers": 2, "logging_nan_inf_filter": False} if _HAS_GPU else {})
_TUNED = {"attention": "sdpa" if _HAS_GPU else "eager", "arguments": _FASTEST | {"bf16": True}}
_COMPILED = _TUNED["arguments"] | {"torch_compile": True}
PEERS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "tuned": _TUNED,
    "tuned-fp32": _TUNED | {"arguments": _FASTEST},
    # Candidates for "tuned", to be tried again on other hardware.
    "tuned-eager": _TUNED | {"attention": "eager"},
    "tuned-sdpa": _TUNED | {"attention": "sdpa"},
    "tuned-padded": _TUNED | {"pad_to": 8},
    "tuned-compiled": _TUNED | {"arguments": _COMPILED},
    "tuned-compiled-padded": _TUNED | {"pad_to": 8, "arguments": _COMPILED},
    "tuned-graphs": _TUNED | {"pad_to": 32, "arguments": _COMPILED | {"torch_compile_mode": "reduce-overhead"}},
}
OURS = {"dragoman": [], "dragoman-fp32": ["--precision", "fp32"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--systems", nargs="+", default=["dragoman", "tuned"], choices=[*OURS, *PEERS])
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--shape", choices=SHAPES, help="random weights in a published shape; needs no network")
    parser.add_argument("--pairs", type=int, default=4096)
    parser.add_argument("--valid_pairs", type=int, default=1014)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--learning_rate", type=float, default=1e-3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[42])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        job = prepare_job(options, Path(directory))
        print(f"{options.shape or options.model}, {options.corpus.name}, {options.pairs:,} pairs\n")
        print("| System | Seed | Tokens a second | Peak GB | Whole command, s | BLEU |\n|---|--:|--:|--:|--:|--:|")
        for seed in options.seeds:
            for system in options.systems:
                print(f"| {system} | {seed} | {run_system(system, job | {'seed': seed})} |", flush=True)


def prepare_job(options: argparse.Namespace, directory: Path) -> dict[str, Any]:
    train, valid, corpus = directory / "train.jsonl", directory / "valid.jsonl", options.corpus
    pairs = list(zip(*(read_lines(corpus / f"val.{language}") for language in ("en", "de")), strict=True))
    rows = (json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs[: options.valid_pairs])
    valid.write_text("".join(rows))
    model = options.model
    if options.shape:
        model, text = str(directory / "model"), directory / "text"
        text.write_bytes(b"".join((corpus / f"train.{language}").read_bytes() for language in ("en", "de")))
        measure_command([sys.executable, HERE / "shapes.py", options.shape, text, model])
    # Cleaned once for all, so that no system trains on a pair that another drops.
    data = ["--train_file", corpus / "train.en", corpus / "train.de", "--valid_file", valid, "--model", model]
    measure_command(
        [*DRAGOMAN, "inspect", *data, "--n_samples", options.pairs, "--output", train, "--cache_dir", directory]
    )
    return {
        "model": model,
        "prefix": "" if options.shape else PREFIX,
        "train": str(train),
        "valid": str(valid),
        "output": str(directory / "output"),
        "batch_size": options.batch_size,
        "learning_rate": options.learning_rate,
        # Random weights write until they are stopped.
        "max_length": 64 if options.shape else 256,
    }


def run_system(system: str, job: dict[str, Any]) -> str:
    output = Path(job["output"])
    if system in PEERS:
        measured = measure_command([sys.executable, HERE / "peer.py", json.dumps(job | PEERS[system])])
    else:
        flags = {"train_file": job["train"], "valid_file": job["valid"], "max_target_length": job["max_length"]}
        flags |= {name: job[name] for name in ("model", "prefix", "batch_size", "learning_rate", "seed")}
        flags |= {"output_dir": output / "run", "cache_dir": output / "cache", "epochs": 1, "num_beams": 1}
        words = [word for name, value in flags.items() for word in (f"--{name}", value)]
        measured = measure_command([*DRAGOMAN, *words, "--scheduler", "linear", "--json", *OURS[system]])
    shutil.rmtree(output)
    result = json.loads(measured.output.splitlines()[-1])
    speed, memory = result["train_tokens"] / result["train_seconds"], result.get("peak_gpu_gb") or measured.peak_gb
    return f"{speed:,.0f} | {memory:.2f} | {measured.seconds:.0f} | {result['valid']['bleu']:.2f}"


if __name__ == "__main__":
    main()
