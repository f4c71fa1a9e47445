"""The model card: the README.md of a trained model. It contains no local paths."""

from pathlib import Path
from typing import Any

import yaml

from dragoman.training_func.reporting import markdown
from dragoman.training_func.reporting.summary import (
    SHORT_REFERENCES_NOTE,
    format_signatures,
    format_verdict,
    get_primary_metric,
    has_improved,
)
from dragoman.utils.languages import get_english_name, parse_language

_SCORE_LABELS = {"baseline": "Validation, before training", "valid": "Validation", "test": "Test"}

_TEMPLATE = """\
---
{front_matter}---

# {source} to {target} translation

Trained with Dragoman, starting from {model}. {terms} apply.

## Use

In this directory:

```python
{usage}
```

Or `dragoman translate --model . --input FILE`.

## Scores

{verdict}

{scores}

BLEU signature: {signatures}

The validation set also chose the checkpoint, so its score is optimistic. Expect lower quality on text unlike the
training data.

## Training

{metadata}
"""


def render_model_card(summary: dict[str, Any], usage: str) -> str:
    """`usage` is Python code that translates with the model."""
    scores = [
        (label, f"{summary[key]['bleu']:.2f}", f"{summary[key]['chrf']:.2f}")
        for key, label in _SCORE_LABELS.items()
        if summary.get(key)
    ]
    note = f" {SHORT_REFERENCES_NOTE}" if get_primary_metric(summary) == "chrf" else ""
    return _TEMPLATE.format(
        front_matter=yaml.safe_dump(_build_front_matter(summary), sort_keys=False, allow_unicode=True),
        source=markdown.escape_text(get_english_name(summary["source_lang"])),
        target=markdown.escape_text(get_english_name(summary["target_lang"])),
        model=markdown.escape_text(describe_base_model(summary)),
        terms=_format_license_terms(summary),
        usage=usage,
        scores=markdown.format_table(["Set", "BLEU", "chrF"], scores),
        verdict=format_verdict(summary) + note,
        signatures=", ".join(f"`{signature}`" for signature in format_signatures(summary)),
        metadata=markdown.format_table(["Fact", "Value"], build_training_metadata(summary).items()),
    )


def describe_base_model(summary: dict[str, Any]) -> str:
    name = _strip_local_path(summary["model"])
    return name if summary.get("is_pretrained", True) else f"random weights in the architecture of {name}"


def build_training_metadata(summary: dict[str, Any]) -> dict[str, str]:
    seconds = summary["train_seconds"]
    revision = f" at {summary['revision'][:12]}" if summary.get("revision") else ""
    teachers = ", ".join(map(_strip_local_path, summary.get("teachers", ())))
    return {
        "Starting model": describe_base_model(summary) + revision,
        "Training pairs": f"{summary['train_pairs']:,}",
        **({"Teachers": teachers} if teachers else {}),
        "Epochs": f"{round(summary['epochs'], 2):g}",
        "Updates": f"{summary['steps']:,}",
        f"{'Best' if has_improved(summary) else 'Saved'} model at update": f"{summary['best_step']:,}",
        "Tokens": f"{summary['train_tokens']:,}",
        "Training time": f"{seconds:.0f} s" if seconds < 600 else f"{seconds / 60:,.0f} min",
        "Device": f"{summary['device']}, {summary['precision']}",
        "Beams": str(summary["num_beams"]),
    }


def _build_front_matter(summary: dict[str, Any]) -> dict[str, Any]:
    has_hub_base = summary.get("is_pretrained", True) and not _is_local(summary["model"])
    return {
        "language": [parse_language(summary[side]) or summary[side] for side in ("source_lang", "target_lang")],
        "library_name": "transformers",
        "pipeline_tag": "translation",
        **({"base_model": summary["model"]} if has_hub_base else {}),
        "metrics": ["bleu", "chrf"],
        "tags": ["translation", "dragoman"],
    }


def _format_license_terms(summary: dict[str, Any]) -> str:
    terms = [] if summary.get("arch") else ["that model's licence"]
    terms += ["each teacher model's licence"] if summary.get("teachers") else []
    return " and ".join([*terms, "the training data's terms"]).capitalize()


def _strip_local_path(model: str) -> str:
    """Return a Hub id unchanged, and only the base name of a local directory."""
    return Path(model).resolve().name if _is_local(model) else model


def _is_local(name: str) -> bool:
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or Path(name).exists()
