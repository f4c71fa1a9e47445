"""A run's results: summary.json, which marks it as finished, and its translations."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dragoman.utils.config.schema import Config
from dragoman.utils.config.yaml_file import FORMAT_VERSION, check_format_version
from dragoman.utils.files import write_text
from dragoman.utils.logging import logger
from dragoman.utils.run_layout import SUMMARY, list_checkpoints, parse_checkpoint_step, read_json_object

LIMIT_OPTIONS = ("epochs", "max_steps", "max_minutes", "patience")

_SCORE_KEYS = {"bleu", "chrf", "signature"}
_SUMMARY_TYPES = {
    **dict.fromkeys(("steps", "epochs", "best_step", "num_beams"), (int, float)),
    **dict.fromkeys(("limits", "baseline", "valid"), (dict,)),
}


def write_summary(run_directory: Path, summary: Mapping[str, Any]) -> None:
    write_text(run_directory / SUMMARY, json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2) + "\n")


def write_translations(run_directory: Path, name: str, lines: Iterable[str]) -> None:
    # A translation keeps its source's line breaks, and the file has one translation on each line.
    write_text(
        run_directory / "translations" / f"{name}.txt", "".join(" ".join(line.splitlines()) + "\n" for line in lines)
    )


def get_limits(config: Config) -> dict[str, float | None]:
    return {name: getattr(config, name) for name in LIMIT_OPTIONS}


def load_finished_summary(run_directory: Path, config: Config) -> dict[str, Any] | None:
    """Return the summary of a resumed run that has finished, or None if `config` raises one of its limits."""
    if not config.resume:
        return None
    if (run_directory / SUMMARY).exists() and not _read_summary(run_directory):
        logger.warning(f"{run_directory / SUMMARY} is corrupt, so the run is treated as unfinished and scored again.")
    if not (summary := read_final_summary(run_directory)):
        return None
    previous_limits, limits = summary["limits"], get_limits(config)
    is_raised = any((limits[name] or math.inf) > (previous_limits.get(name) or math.inf) for name in limits)
    return None if is_raised else summary


def has_finished(run_directory: Path) -> bool:
    return read_final_summary(run_directory) is not None


def read_final_summary(run_directory: Path) -> dict[str, Any] | None:
    """Return None if the summary is missing or corrupt, or older than the latest checkpoint."""
    summary = _read_summary(run_directory)
    last_step = max(map(parse_checkpoint_step, list_checkpoints(run_directory)), default=0)
    return summary if summary and last_step <= summary["steps"] else None


def _read_summary(run_directory: Path) -> dict[str, Any] | None:
    """Return None if summary.json is missing or corrupt."""
    summary = read_json_object(run_directory / SUMMARY)
    if "format_version" not in summary:
        return None
    check_format_version(summary["format_version"], run_directory / SUMMARY)
    if not all(isinstance(summary.get(name), types) for name, types in _SUMMARY_TYPES.items()):
        return None
    scores = (summary[name] for name in ("baseline", "valid", "test") if name in summary)
    return summary if all(isinstance(score, dict) and score.keys() >= _SCORE_KEYS for score in scores) else None
