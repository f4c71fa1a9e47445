"""Reads the validation pairs that a run directory stores."""

import json
from pathlib import Path

from dragoman.pre_processor.formats.text import read_lines
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import VALID_PAIRS

_REMEDY = "Give --test_file or --valid_file, or restore the file from a copy of the run."


def read_validation_pairs(run_directory: Path) -> tuple[list[str], list[str]]:
    """Return the sources and the references."""
    path = run_directory / VALID_PAIRS
    try:
        records = [json.loads(line) for line in read_lines(path, "utf-8")]
        sources, references = [record["source"] for record in records], [record["target"] for record in records]
    except (UserError, ValueError, KeyError, TypeError):
        sources = []
    if not sources:
        raise UserError(f"The run's validation pairs cannot be read from {path}. {_REMEDY}")
    # A file that is truncated at a line end still parses.
    translations_path = path.with_suffix(".txt")
    if translations_path.is_file() and (expected_count := translations_path.read_bytes().count(b"\n")) > len(sources):
        raise UserError(f"{path} is truncated: it has {len(sources):,} of {expected_count:,} pairs. {_REMEDY}")
    return sources, references
