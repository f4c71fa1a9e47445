"""Time start-up, tokenizing and the cache on corpora of growing size.

    python benchmarks/scale.py DATA_DIRECTORY/news --pairs 5000 500000 5000000

Larger corpora are made by numbering copies of the directory's train.en and train.de, so that no pair repeats. Each size
is trained on twice, with an empty and then a warm cache, and stopped after the first update.
"""

import argparse
import itertools
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from measure import DRAGOMAN, get_private_bytes, read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--pairs", type=int, nargs="+", default=[5000, 500_000, 5_000_000])
    parser.add_argument("--valid_pairs", type=int, default=100, help="the first run also translates these twice")
    options = parser.parse_args()
    print("| Pairs | Cache | Data ready, s | Private GB until then | First update done, s |\n|--:|---|--:|--:|--:|")
    for pairs in options.pairs:
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(scratch)
            flags = ["--max_steps", 2, "--logging_steps", 1, "--cache_dir", directory / "cache"]
            flags += ["--output_dir", directory / "run"]
            for split, name, size in ("train", "train", pairs), ("valid", "val", options.valid_pairs):
                sides = [write_side(options.corpus / f"{name}.{side}", directory, size) for side in ("en", "de")]
                flags += [f"--{split}_file", *sides]
            for cache in "empty", "warm":
                print(f"| {pairs:,} | {cache} | {time_startup(flags)} |", flush=True)
                shutil.rmtree(directory / "run")


def write_side(original: Path, directory: Path, size: int) -> Path:
    lines = read_lines(original)
    copies = (f"{line} ({copy})\n" if copy else f"{line}\n" for copy in itertools.count() for line in lines)
    with (directory / original.name).open("w", encoding="utf-8") as file:
        file.writelines(itertools.islice(copies, size))
    return directory / original.name


def time_startup(flags: list[object]) -> str:
    with tempfile.NamedTemporaryFile() as log:
        started, private, ready = time.monotonic(), 0, None
        child = psutil.Popen(list(map(str, [*DRAGOMAN, *flags])), stdout=subprocess.DEVNULL, stderr=log)
        while "tokens/s" not in (shown := Path(log.name).read_text(errors="replace")):
            if child.poll() is not None:
                raise RuntimeError(shown)
            if "Training pairs:" not in shown:
                private = max(private, get_private_bytes(child))
            elif ready is None:
                ready = time.monotonic() - started
            time.sleep(0.05)
        seconds = time.monotonic() - started
        child.kill()
        child.wait()
    return f"{ready:.1f} | {private / 1e9:.2f} | {seconds:.1f}"


if __name__ == "__main__":
    main()
