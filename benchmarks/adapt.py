"""Time and memory of `--lora` and `--trim_vocab` against the same run without them, each in its own process.

    python benchmarks/adapt.py DATA_DIRECTORY/multi30k lora
    python benchmarks/adapt.py DATA_DIRECTORY/multi30k trim_vocab

LoRA trains flan-t5-base. Trimming trains random weights in mT5-small's shape, with XLM-R's tokenizer, which like
mT5's has 250,000 tokens for 100 languages. The word lists and the whole corpus decide what is trimmed.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from measure import DRAGOMAN, measure_command, read_lines

VALID_PAIRS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("flag", choices=["lora", "trim_vocab"])
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory, model = Path(scratch), "google/flan-t5-base"
        if options.flag == "trim_vocab":
            model = str(directory / "model")
            shapes = Path(__file__).with_name("shapes.py")
            measure_command([sys.executable, shapes, "mt5-small", "FacebookAI/xlm-roberta-base", model])
        for side in "en", "de":
            lines = read_lines(options.corpus / f"val.{side}")[:VALID_PAIRS]
            (directory / f"val.{side}").write_text("\n".join(lines), encoding="utf-8")
        flags = ["--train_file", options.corpus / "train.en", options.corpus / "train.de", "--model", model]
        flags += [
            "--valid_file",
            directory / "val.en",
            directory / "val.de",
            "--num_beams",
            1,
            "--max_target_length",
            64,
        ]
        flags += ["--max_steps", options.steps, "--batch_size", 32, "--no-validate", "--json"]
        print("| Run | Tokens a second | Peak GB | Checkpoint, MB | Saved model, MB |\n|---|--:|--:|--:|--:|")
        for name, own in ("Plain", []), (f"`--{options.flag}`", [f"--{options.flag}"]):
            run = directory / "run"
            measured = measure_command(
                [*DRAGOMAN, *flags, *own, "--output_dir", run, "--cache_dir", directory / "cache"]
            )
            summary = json.loads(measured.output)
            speed = summary["train_tokens"] / summary["train_seconds"]
            sizes = " | ".join(f"{measure_megabytes(run / part):,.0f}" for part in ("checkpoints", "best"))
            print(f"| {name} | {speed:,.0f} | {summary['peak_gpu_gb'] or measured.peak_gb:.2f} | {sizes} |", flush=True)
            shutil.rmtree(run)


def measure_megabytes(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


if __name__ == "__main__":
    main()
