"""Train `--arch tiny` on Multi30k English-German as examples/multi30k.yaml says, and score test2016 both ways.

    python benchmarks/from_scratch.py DATA_DIRECTORY/multi30k RUNS_DIRECTORY --seeds 1 2 3

Other flags go to Dragoman.
"Paper style" is lower-cased, Moses-normalised and tokenised output, scored with no further tokenizer. Runs that
RUNS_DIRECTORY holds already are scored and not repeated.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import sacrebleu
from measure import DRAGOMAN, measure_command, read_lines
from sacremoses import MosesPunctNormalizer, MosesTokenizer

RECIPE = Path(__file__).resolve().parent.parent / "examples" / "multi30k.yaml"
SPLITS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options, flags = parser.parse_known_args()
    data = [
        word
        for split, stem in SPLITS.items()
        for word in (f"--{split}_file", options.corpus / f"{stem}.en", options.corpus / f"{stem}.de")
    ]
    reference = read_lines(options.corpus / "test_2016_flickr.lc.norm.tok.de")
    print("| Seed | Whole command, s | Updates, s | Epochs | Validation | Test, cased | Test, paper style |")
    print("|--:" * 7 + "|")
    for seed in options.seeds:
        run = options.runs / f"seed-{seed}"
        if not run.exists():
            command = [*DRAGOMAN, "--config", RECIPE, *data, *flags, "--seed", seed, "--output_dir", run]
            with tempfile.TemporaryDirectory() as empty_cache:
                os.environ["TRITON_CACHE_DIR"] = empty_cache  # so that the time includes compiling GPU kernels
                seconds = measure_command([*command, "--cache_dir", empty_cache]).seconds
            (run / "seconds").write_text(str(seconds))
        elif not (run / "seconds").exists():
            raise SystemExit(f"{run} was stopped before its end. Remove it.")
        summary = json.loads((run / "summary.json").read_bytes())
        times = f"{float((run / 'seconds').read_text()):.0f} | {summary['train_seconds']:.0f}"
        paper = score_tokenized_lowercase(read_lines(run / "translations" / "test.txt"), reference)
        scores = " | ".join(f"{bleu:.2f}" for bleu in (summary["valid"]["bleu"], summary["test"]["bleu"], paper))
        print(f"| {seed} | {times} | {summary['epochs']:.1f} | {scores} |", flush=True)


def score_tokenized_lowercase(translations: list[str], reference: list[str]) -> float:
    normalizer, tokenizer = MosesPunctNormalizer("de"), MosesTokenizer("de")
    tokenized = [tokenizer.tokenize(normalizer.normalize(line.lower()), return_str=True) for line in translations]
    return sacrebleu.corpus_bleu(tokenized, [reference], tokenize="none", force=True).score


if __name__ == "__main__":
    main()
