"""Pairs a second of `--arch tiny` and of Eole, at the same shape, subwords, dropout and pairs an update.

    python benchmarks/eole_speed.py DATA_DIRECTORY/multi30k PATH/TO/bin/eole

Install Eole in an environment of its own, with `pip install eole==0.6.4 aiohttp`. It trains with AdamW, gets its text
already split into subwords, and is timed from its own log, after its first updates. Dragoman is timed over all of its
updates.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from measure import DRAGOMAN, measure_command, read_lines
from tokenizers import Tokenizer

PAIRS_AN_UPDATE, DROPOUT = 128, 0.15
REPORTS, UPDATES_A_REPORT = 5, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("eole")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory, sides = Path(scratch), [options.corpus / f"train.{side}" for side in ("en", "de")]
        flags = ["--arch", "tiny", "-e", 1, "--batch_size", PAIRS_AN_UPDATE, "--dropout", DROPOUT]
        flags += ["--train_file", *sides, "--num_beams", 1, "--json"]
        print("| System | Pairs a second |\n|---|--:|")
        for name, optimizer in ("Muon", "muon"), ("AdamW", "adamw"):
            run = measure_command([*DRAGOMAN, *flags, "--optimizer", optimizer, "--output_dir", directory / optimizer])
            summary = json.loads(run.output)
            print(f"| Dragoman, {name} | {summary['train_pairs'] / summary['train_seconds']:,.0f} |", flush=True)
        write_subwords(sides, directory)
        for name, use_amp in ("Eole, bf16 autocast", True), ("Eole, bf16 weights", False):
            (directory / "eole.yaml").write_text(json.dumps(build_eole_config(directory, use_amp)))
            print(f"| {name} | {measure_eole_speed(options.eole, directory):,.0f} |", flush=True)


def write_subwords(sides: list[Path], directory: Path) -> None:
    tokenizer, counts = Tokenizer.from_file(str(directory / "muon" / "best" / "tokenizer.json")), Counter()
    for side in sides:
        rows = [row.tokens for row in tokenizer.encode_batch(read_lines(side), add_special_tokens=False)]
        counts.update(token for row in rows for token in row)
        (directory / side.name).write_text("".join(" ".join(row) + "\n" for row in rows), encoding="utf-8")
    (directory / "vocab").write_text("".join(f"{token}\t{count}\n" for token, count in counts.most_common()), "utf-8")


def build_eole_config(directory: Path, use_amp: bool) -> dict[str, Any]:
    shape = json.loads((directory / "muon" / "best" / "config.json").read_bytes())
    return {
        "data": {"corpus": {"path_src": str(directory / "train.en"), "path_tgt": str(directory / "train.de")}},
        "src_vocab": str(directory / "vocab"),
        "share_vocab": True,
        "report_every": UPDATES_A_REPORT,
        "model": {
            "architecture": "transformer",
            "layers": shape["encoder_layers"],
            "hidden_size": shape["d_model"],
            "heads": shape["encoder_attention_heads"],
            "transformer_ff": shape["encoder_ffn_dim"],
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "embeddings": {"word_vec_size": shape["d_model"], "position_encoding_type": "SinusoidalInterleaved"},
        },
        "training": {
            "model_path": str(directory / f"eole-{use_amp}"),
            "train_steps": REPORTS * UPDATES_A_REPORT,
            "batch_size": PAIRS_AN_UPDATE,
            "bucket_size": 29000,
            "num_workers": 0,
            "compute_dtype": "bf16",
            "use_amp": use_amp,
            "self_attn_backend": "pytorch",
            "optim": "adamw",
            "learning_rate": 1e-3,
            "param_init_method": "xavier_uniform",
            "normalization": "tokens",
            "label_smoothing": 0.1,
            "dropout": [DROPOUT],
            "attention_dropout": [0.0],
        },
    }


def measure_eole_speed(eole: str, directory: Path) -> float:
    log = subprocess.run([eole, "train", "--config", directory / "eole.yaml"], capture_output=True, text=True).stderr
    reports = re.findall(r"\[([\d\- :,]+) INFO\] Step.*?sents: +(\d+)", log)
    if len(reports) < REPORTS:
        raise RuntimeError(log[-3000:])
    first, last = (datetime.strptime(reports[index][0], "%Y-%m-%d %H:%M:%S,%f") for index in (0, -1))
    return sum(int(pairs) for _, pairs in reports[1:]) / (last - first).total_seconds()


if __name__ == "__main__":
    main()
