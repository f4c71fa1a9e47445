"""Time `translate` against a tuned CTranslate2 script and plain transformers, on English news.

    python benchmarks/translate.py DATA_DIRECTORY

DATA_DIRECTORY holds news/val.en and news/val.de (newstest2013). Each time is that of a whole command in its own
process, start-up included, with the converted model already on disk. The two baselines are the scripts at the end.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from measure import DRAGOMAN, measure_command, read_lines

MODEL = "google-t5/t5-small"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--lines", type=int, default=3000, help="sentences to translate")
    parser.add_argument("--plain_lines", type=int, default=256, help="sentences for plain transformers, which is slow")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--repeats", type=int, default=1, help="runs of each command; the fastest counts")
    options = parser.parse_args()
    sources, references = (
        read_lines(options.data_directory / "news" / f"val.{language}")[: options.lines] for language in ("en", "de")
    )
    with tempfile.TemporaryDirectory() as scratch:
        commands = prepare_commands(Path(scratch))
        print("| Command | Beams | Sentences | Seconds | Sentences a second | BLEU | BLEU, shared sentences |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for beams in options.beams:
            for name, command in commands.items():
                lines = sources[: options.plain_lines] if command[-1] == PLAIN_SCRIPT else sources
                runs = [measure_command([*command, beams], "\n".join(lines) + "\n") for _ in range(options.repeats)]
                seconds, translations = min(run.seconds for run in runs), runs[0].output.split("\n")[:-1]
                scores = " | ".join(
                    f"{compute_bleu(part, references):.2f}"
                    for part in (translations, translations[: options.plain_lines])
                )
                speed = f"{len(lines):,} | {seconds:.1f} | {len(lines) / seconds:.1f}"
                print(f"| {name} | {beams} | {speed} | {scores} |", flush=True)
        print("\n| One sentence from a cold process, 4 beams | Seconds |\n|---|--:|")
        for name, command in commands.items():
            seconds = min(measure_command([*command, 4], sources[0]).seconds for _ in range(3))
            print(f"| {name} | {seconds:.2f} |", flush=True)
    print(f"\n{MODEL} on {CORES} cores. The shared sentences are the first {min(options.plain_lines, len(sources))}.")


def prepare_commands(scratch: Path) -> dict[str, list[str]]:
    """Convert the model for everyone, and return the commands. Each takes the number of beams last."""
    converted = str(scratch / "converted")
    converter = [sys.executable, "-m", "ctranslate2.converters.transformers", "--model", MODEL]
    measure_command([*converter, "--output_dir", converted, "--quantization", "int8", "--copy_files", "tokenizer.json"])
    ours = [*DRAGOMAN, "translate", "--model", MODEL, "--device", "cpu", "--cache_dir", str(scratch)]
    commands = {
        "`translate --precision int8`": [*ours, "--precision", "int8", "--num_beams"],
        "Tuned CTranslate2 script, int8": [sys.executable, "-c", TUNED_SCRIPT, converted, str(CORES)],
        "`translate`": [*ours, "--num_beams"],
        "Plain transformers `generate`": [sys.executable, "-c", PLAIN_SCRIPT],
    }
    for command in commands.values():
        measure_command([*command, 1], "Hello.\n")
    return commands


def compute_bleu(translations: list[str], references: list[str]) -> float:
    import sacrebleu

    return sacrebleu.corpus_bleu(translations, [references[: len(translations)]]).score


# int8, one worker a core, batches of 64 sorted by length, and neither torch nor transformers to import.
TUNED_SCRIPT = """
import sys
import ctranslate2
from tokenizers import Tokenizer

directory, cores, beams = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
tokenizer = Tokenizer.from_file(directory + "/tokenizer.json")
translator = ctranslate2.Translator(directory, compute_type="int8", inter_threads=cores, intra_threads=1)
encoded = tokenizer.encode_batch(["translate English to German: " + line.strip() for line in sys.stdin])
results = translator.translate_batch([row.tokens for row in encoded], max_batch_size=64, beam_size=beams)
ids = [[tokenizer.token_to_id(token) for token in result.hypotheses[0]] for result in results]
print("\\n".join(tokenizer.decode_batch(ids)))
"""

# float32, batches of 32 in the order of the file.
PLAIN_SCRIPT = f"""
import sys
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer, model = AutoTokenizer.from_pretrained({MODEL!r}), AutoModelForSeq2SeqLM.from_pretrained({MODEL!r})
lines = ["translate English to German: " + line.strip() for line in sys.stdin]
for start in range(0, len(lines), 32):
    batch = tokenizer(lines[start : start + 32], padding=True, return_tensors="pt")
    output = model.generate(**batch, num_beams=int(sys.argv[1]), max_new_tokens=256)
    print("\\n".join(tokenizer.batch_decode(output, skip_special_tokens=True)))
"""

if __name__ == "__main__":
    main()
