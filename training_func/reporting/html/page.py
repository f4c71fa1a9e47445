"""report.html: a self-contained file with no scripts and no external resources."""

from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from dragoman.pre_processor.corpus.statistics import DROP_REASONS
from dragoman.training_func.reporting.html import charts
from dragoman.training_func.reporting.html.analysis import MAX_EXAMPLES, Analysis
from dragoman.training_func.reporting.html.anomalies import ANOMALY_DESCRIPTIONS
from dragoman.training_func.reporting.model_card import build_training_metadata, describe_base_model
from dragoman.training_func.reporting.outputs import TranslationOutputs, truncate_text
from dragoman.training_func.reporting.summary import (
    SHORT_REFERENCES_NOTE,
    format_verdict,
    get_extra_score_rows,
    has_improved,
)
from dragoman.training_func.reporting.tensorboard import read_curves
from dragoman.utils.files import write_text
from dragoman.utils.languages import get_english_name
from dragoman.utils.run_directory import REPORT

_MAX_TEXT_LENGTH = 600


def write_report(
    run_directory: Path,
    summary: dict[str, Any],
    statistics: dict[str, Any],
    languages: tuple[str, str],
    valid: TranslationOutputs,
    test: TranslationOutputs | None,
    bleu_tokenizer: str | None,
) -> None:
    sets = {"validation": valid, "test": test}
    analyses = [Analysis(name, outputs, languages[1], bleu_tokenizer) for name, outputs in sets.items() if outputs]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        thousands="{:,}".format, points="{:.1f}".format, shorten=partial(truncate_text, length=_MAX_TEXT_LENGTH)
    )
    page = environment.get_template("report.html.jinja").render(
        title=" to ".join(map(get_english_name, languages)),
        model=describe_base_model(summary),
        metadata=build_training_metadata(summary),
        extra_scores=get_extra_score_rows(summary),
        statistics=statistics,
        drop_reasons=DROP_REASONS,
        sets=analyses,
        verdict=format_verdict(summary) if summary.get("diverged") else analyses[0].format_verdict(),
        model_label="best model" if has_improved(summary) else "saved model",
        short_references_note=SHORT_REFERENCES_NOTE,
        charts=charts.build_charts(read_curves(run_directory)),
        frame=charts,
        anomaly_descriptions=ANOMALY_DESCRIPTIONS,
        max_examples=MAX_EXAMPLES,
    )
    write_text(run_directory / REPORT, page)
