"""Decoding speed on one GPU, of Dragoman's engine and of transformers' `generate` in fp32. It needs no network.

    python benchmarks/gpu_translate.py DATA_DIRECTORY/multi30k

It trains `--arch base` briefly, unless `--model` is given. Both engines translate the 29,000 training sources through
the same text path, in length-sorted batches. Times exclude start-up, except in the rows of the whole command.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import sacrebleu
from measure import DRAGOMAN, measure_command, read_lines

import main as _main  # noqa: F401 (registers the checkout as the dragoman package)
from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.inference import GenerationOptions, Translator, create_translator
from dragoman.training_func.inference.line_chunks import MAX_CHUNK_LINES
from dragoman.training_func.inference.loading import create_reference_translator
from dragoman.training_func.models.loading import load_model


def translate_lines(translator: Translator, lines: list[str], decoding: GenerationOptions) -> list[str]:
    chunks = (lines[start : start + MAX_CHUNK_LINES] for start in range(0, len(lines), MAX_CHUNK_LINES))
    return [translation.text for chunk in chunks for translation in translator.translate(chunk, decoding)]


def compare_engines(corpus: Path, run_directory: str, line_count: int | None) -> None:
    source = find_model(run_directory)
    pair_tokenizer = PairTokenizer.load_saved(source.directory)
    model = load_model(source, pair_tokenizer).cuda()
    files = {name: read_lines(corpus / name)[:line_count] for name in ("train.en", "train.de", "val.en", "val.de")}
    all_lines = read_lines(corpus / "train.en")
    print("| Engine | Beams | Sentences | Seconds | BLEU | BLEU, validation |\n|---|--:|--:|--:|--:|--:|")
    for beams in 1, 4:
        decoding = GenerationOptions(num_beams=beams, length_penalty=1.5)
        for translator in (
            create_translator(model, pair_tokenizer, 1),
            create_reference_translator(model, pair_tokenizer),
        ):
            with translator:
                valid = translate_lines(translator, files["val.en"], decoding)  # which also warms up
                started = time.perf_counter()
                timed = translate_lines(translator, files["train.en"], decoding)
                seconds = time.perf_counter() - started
            scored = (timed, files["train.de"]), (valid, files["val.de"])
            scores = " | ".join(f"{sacrebleu.corpus_bleu(texts, [refs]).score:.2f}" for texts, refs in scored)
            print(f"| {translator.engine_name} | {beams} | {len(timed):,} | {seconds:.1f} | {scores} |", flush=True)
        command = [*DRAGOMAN, "translate", "--model", run_directory, "--num_beams", beams]
        seconds = measure_command(command, "\n".join(all_lines)).seconds
        print(f"| The whole `translate` command | {beams} | {len(all_lines):,} | {seconds:.1f} | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", help="a run directory")
    parser.add_argument("--lines", type=int, help="compare the engines on only this many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.model:
            train, valid = ([options.corpus / f"{name}.{side}" for side in ("en", "de")] for name in ("train", "val"))
            flags = ["--arch", "base", "--epochs", 6, "--no-validate", "--output_dir", scratch]
            measure_command([*DRAGOMAN, "--train_file", *train, "--valid_file", *valid, *flags])
        compare_engines(options.corpus, options.model or scratch, options.lines)


if __name__ == "__main__":
    main()
