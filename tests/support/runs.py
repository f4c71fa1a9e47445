"""End-to-end runs of the command on a tiny model, in this process."""

import json
import sys
from functools import cache
from pathlib import Path

import main
from tests.support.tiny_models import ENGLISH, GERMAN, PAIRS, get_tiny_model_directory

# Joined from the tiny tokenizers' own words, so no vocabulary needs repair.
TRAIN_PAIRS = (
    *PAIRS,
    *((f"{ENGLISH[row - 1]} {ENGLISH[row]}", f"{GERMAN[row - 1]} {GERMAN[row]}") for row in range(12)),
)
VALID_PAIRS = tuple((source.split(" ", 1)[1], target.split(" ", 1)[1]) for source, target in PAIRS[:7])


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in [("en", "de"), *pairs]), encoding="utf-8")
    return path


@cache
def get_tiny_data() -> tuple[Path, Path]:
    """24 training pairs and 7 validation pairs, shared by the whole process."""
    directory = get_tiny_model_directory("t5").parent
    return write_pairs(directory / "train.tsv", TRAIN_PAIRS), write_pairs(directory / "valid.tsv", VALID_PAIRS)


def build_tiny_flags(output_dir, *flags, family="t5") -> list[str]:
    """One epoch of 4 updates, in fp32 and greedy. A flag in `flags` overrides each conflicting default."""
    flags = [str(flag) for flag in flags]
    train_file, valid_file = get_tiny_data()
    defaults = {
        ("--output_dir",): output_dir,
        ("--model", "--arch"): get_tiny_model_directory(family),
        ("--train_file", "--dataset"): train_file,
        ("--valid_file", "--dataset"): valid_file,
        ("--epochs", "-e", "--max_steps", "--max_minutes"): 1,
        ("--batch_size", "--batch_tokens"): 6,
        ("--max_target_length",): 80,
        ("--num_beams",): 1,
        ("--precision",): "fp32",
        ("--device",): "cpu",
    }
    default_flags = [
        (names[0], str(value)) for names, value in defaults.items() if value and not set(names) & set(flags)
    ]
    return [argument for flag in default_flags for argument in flag] + flags


def run_main(*argv) -> int:
    """Accelerate keeps its device and precision for the whole process, and each run picks its own."""
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
    return main.main([str(argument) for argument in argv])


def read_summary(run_directory) -> dict:
    return json.loads((Path(run_directory) / "summary.json").read_bytes())


def train_tiny_model(output_dir, *flags, family="t5") -> dict:
    assert run_main(*build_tiny_flags(output_dir, *flags, family=family)) == 0
    return read_summary(output_dir)
