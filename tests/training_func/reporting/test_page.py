import math
import re
from html.parser import HTMLParser

import pytest

from dragoman.training_func.reporting.html.analysis import Analysis
from dragoman.training_func.reporting.html.charts import BOTTOM, LEFT, MAX_POINTS, RIGHT, TOP, build_charts
from dragoman.training_func.reporting.html.page import write_report
from dragoman.training_func.reporting.outputs import TranslationOutputs
from dragoman.training_func.reporting.tensorboard import TensorBoardLogger

EMPTY_STATISTICS = {"read": 9, "kept": 9, "dropped": {}, "examples": {}, "warnings": []}
REFERENCES = [f"der Hund {'sehr ' * (row % 3)}gern im Garten Nummer {row} spielt" for row in range(20)]
SOURCES = [f"dog {row}".ljust(10 + row, "!") for row in range(20)]
WORSE = [reference.replace("Garten", "Haus") for reference in REFERENCES]


class ParsedPage(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed((directory / "report.html").read_text(encoding="utf-8"))
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += f" {data}"


def make_outputs(after, before=None):
    return TranslationOutputs(SOURCES, REFERENCES, after, [False] * len(after), before)


def test_report_has_scores_curves_anomalies_and_drops(tmp_path, summary):
    tensorboard_logger = TensorBoardLogger(tmp_path)
    for step in (0, 10):
        tensorboard_logger.log_scalars(step, {"Loss/train": 3 - step / 10, "Loss/valid": 3, "SacreBLEU/valid": step})
    example = {"file": "/home/me/corpus.tsv", "line": 7, "source": "twice", "target": "zweimal"}
    statistics = {**EMPTY_STATISTICS, "kept": 5, "dropped": {"duplicate": 4}, "examples": {"duplicate": [example]}}

    write_report(
        tmp_path, summary, statistics, ("en", "de"), make_outputs(REFERENCES, WORSE), make_outputs([""] * 20), None
    )

    page = ParsedPage(tmp_path)
    for expected in [
        "English to German",
        "to 100.0, more than chance explains (p = 0.001)",
        "Validation, best model 20 100.0 ± 0.0 100.0 ± 0.0",
        "Test, best model 20 0.0 ± 0.0",
        "Empty: 20",
        "Kept 5 of the 9",
        "Dropped 4",
        " corpus.tsv, line 7 Source twice Target zweimal",
    ]:
        assert expected in page.text
    assert (page.tags.count("svg"), page.tags.count("polyline")) == (2, 3)


def test_report_escapes_text_and_loads_no_resources(tmp_path, summary):
    markup = '<script src="a.js"></script><img src=a.png>{{ 7 * 7 }}'
    example = {"file": "<img>", "line": 1, "source": markup, "target": markup}
    statistics = {**EMPTY_STATISTICS, "dropped": {"empty": 1}, "examples": {"empty": [example]}, "warnings": [markup]}
    valid = TranslationOutputs([markup], [markup], [markup], [True], ["<iframe>"])

    write_report(tmp_path, summary, statistics, ("en", "de"), valid, None, None)

    page = ParsedPage(tmp_path)
    assert markup in page.text
    assert not {"script", "img", "iframe", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


@pytest.mark.parametrize(
    ("after", "before", "expected"),
    [
        (WORSE, REFERENCES, "did not beat the starting model"),
        (WORSE, WORSE, "did not beat the starting model"),
        (REFERENCES[:1] + WORSE[1:], WORSE, "may be chance"),
        (REFERENCES, None, "scores 100.0 BLEU"),
    ],
)
def test_verdict_matches_significance(after, before, expected):
    assert expected in Analysis("validation", make_outputs(after, before), "de", None).format_verdict()


def test_largest_changes_are_sorted_and_nonzero():
    after, before = list(REFERENCES), list(REFERENCES)
    before[3], before[8], after[5] = WORSE[3], "", ""
    changes = Analysis("validation", make_outputs(after, before), "de", None).find_largest_changes()
    assert [row for row, _ in changes["Improved most"]] == [8, 3]
    assert changes["Worsened most"] == [(5, -100)]


def test_length_bucket_scores():
    buckets = Analysis("validation", make_outputs(REFERENCES[:15] + [""] * 5), "de", None).bucket_by_length()
    assert [(bucket.min_length, bucket.max_length, bucket.size, bucket.after.bleu.score) for bucket in buckets] == [
        (10, 14, 5, 100),
        (15, 19, 5, 100),
        (20, 24, 5, 100),
        (25, 29, 5, 0),
    ]


@pytest.mark.parametrize(
    "points",
    [[(0, 0.0)], [(1, 2.0), (2, math.nan), (3, math.inf), (4, 2.0)], [(step, 1 / step) for step in range(1, 5000)]],
    ids=["one zero", "flat and not finite", "long"],
)
def test_chart_points_are_within_bounds(points):
    (chart,) = build_charts({"Loss/train": points})
    assert 1 <= len(chart.lines["training"]) <= MAX_POINTS
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in chart.lines["training"])
    assert len(chart.x_ticks) >= 2 and len(chart.y_ticks) >= 2
