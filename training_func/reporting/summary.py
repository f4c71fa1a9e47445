"""Formats a finished run's summary for the terminal."""

__lazy_modules__ = ["dragoman.training_func.reporting.tensorboard_server"]

from pathlib import Path
from typing import Any

from dragoman.training_func.evaluation.titles import METRIC_TITLES, SHORT_REFERENCES_NOTE
from dragoman.training_func.reporting.tensorboard_server import format_tensorboard_command
from dragoman.utils.logging import is_main_process, print_result
from dragoman.utils.process import format_command
from dragoman.utils.run_directory import BEST, REPORT

_ROW_LABELS = {"baseline": "Before, validation", "valid": "After, validation", "test": "After, test"}


def get_score_rows(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {label: summary[key] for key, label in _ROW_LABELS.items() if key in summary} | get_extra_score_rows(summary)


def get_extra_score_rows(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        f"{stage}, {name}": scores[key]
        for name, scores in summary.get("extra_valid", {}).items()
        for key, stage in (("baseline", "Before"), ("best", "After"))
    }


def get_primary_metric(summary: dict[str, Any]) -> str:
    """A summary written by 0.3.0 has no `primary_metric`."""
    return summary["valid"].get("primary_metric", "bleu")


def has_improved(summary: dict[str, Any]) -> bool:
    metric = get_primary_metric(summary)
    return not summary.get("diverged") and summary["valid"][metric] > summary["baseline"][metric]


def format_verdict(summary: dict[str, Any]) -> str:
    metric = get_primary_metric(summary)
    title, change = METRIC_TITLES[metric], f"from {summary['baseline'][metric]:.1f} to {summary['valid'][metric]:.1f}"
    if has_improved(summary):
        return f"Training raised {title} {change}."
    cause = "diverged, and " if summary.get("diverged") else ""
    return f"Training {cause}did not beat the starting model: {title} went {change}."


def format_signatures(summary: dict[str, Any]) -> list[str]:
    """Return the distinct BLEU signatures. Sets may differ in their script, or in whether they needed normalization."""
    return list(dict.fromkeys(scores["signature"] for scores in get_score_rows(summary).values()))


def print_summary(run_directory: Path, summary: dict[str, Any], as_json: bool) -> None:
    if not is_main_process():
        return
    beams = "greedy" if summary["num_beams"] == 1 else f"{summary['num_beams']} beams"
    lines = [f"{f'Scores, {beams}':20}{'BLEU':>7}{'chrF':>7}"]
    lines += [
        f"{label:20}{scores['bleu']:7.2f}{scores['chrf']:7.2f}" for label, scores in get_score_rows(summary).items()
    ]
    lines += [*(f"Signature: {signature}" for signature in format_signatures(summary)), ""]
    if get_primary_metric(summary) == "chrf":
        lines += [SHORT_REFERENCES_NOTE]
    lines += [format_verdict(summary)]
    if summary.get("diverged"):
        lines += ["Do not use this model. Train again with a lower --learning_rate or a longer warm-up."]
    elif not has_improved(summary):
        lines += ["Try more data, more steps or another --learning_rate."]
    label = "Best model:" if has_improved(summary) else "Saved model:"
    lines += [
        "",
        f"{label:14}{run_directory / BEST} (step {summary['best_step']:,} of {summary['steps']:,})",
        f"Report:       {run_directory / REPORT}",
        f"TensorBoard:  {format_tensorboard_command(run_directory)}",
    ]
    if not summary.get("diverged"):
        lines += [f"Translate:    {format_command('translate', '--model', run_directory)}"]
    print_result("\n".join(lines), summary, as_json)
