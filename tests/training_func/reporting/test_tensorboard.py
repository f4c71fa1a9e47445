import html
import re
import resource

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from dragoman.training_func.reporting import markdown
from dragoman.training_func.reporting.tensorboard import TensorBoardLogger, read_curves


def log_losses(tensorboard_logger, steps, value):
    for step in steps:
        tensorboard_logger.log_scalars(step, {"Loss/train": value})


def load_event_accumulator(directory):
    return EventAccumulator(str(directory)).Reload()


def render_text_summary(directory, tag):
    return markdown_to_safe_html(load_event_accumulator(directory).Tensors(tag)[-1].tensor_proto.string_val[0])


def extract_cells(page):
    return [html.unescape(cell) for cell in re.findall(r"<td>([^<]*)</td>", page)]


def test_scalars_are_readable_without_flush(tmp_path):
    TensorBoardLogger(tmp_path).log_scalars(3, {"Loss/train": 1.5, "SacreBLEU/valid": 0})

    assert read_curves(tmp_path) == {"Loss/train": [(3, 1.5)], "SacreBLEU/valid": [(3, 0)]}
    assert [(point.step, point.value) for point in load_event_accumulator(tmp_path).Scalars("Loss/train")] == [(3, 1.5)]


def test_empty_directory_has_no_curves(tmp_path):
    assert read_curves(tmp_path) == {}


def test_resume_removes_later_events(tmp_path):
    killed = TensorBoardLogger(tmp_path)
    log_losses(killed, [10, 20, 30, 40], 2)
    killed.log_scalars(30, {"Loss/valid": 2})
    killed.log_samples(30, ["a"], ["b"], ["c"])

    log_losses(TensorBoardLogger(tmp_path, resume_step=20), [25], 1)

    assert read_curves(tmp_path) == {"Loss/train": [(10, 2), (20, 2), (25, 1)]}
    events = load_event_accumulator(tmp_path)
    assert [point.step for point in events.Scalars("Loss/train")] == [10, 20, 25]
    assert "Samples" not in events.Tags()["tensors"]
    assert len(list(tmp_path.iterdir())) == 1


def test_restart_replaces_curve(tmp_path):
    log_losses(TensorBoardLogger(tmp_path), [0, 10, 20], 2)
    log_losses(TensorBoardLogger(tmp_path), [0, 10], 1)
    assert read_curves(tmp_path) == {"Loss/train": [(0, 1), (10, 1)]}


def test_resume_skips_truncated_record(tmp_path):
    log_losses(TensorBoardLogger(tmp_path), [1, 2], 2)
    (file,) = tmp_path.glob("events.out.*")
    file.write_bytes(file.read_bytes()[:-9])

    log_losses(TensorBoardLogger(tmp_path, resume_step=2), [3], 1)

    assert [point.step for point in load_event_accumulator(tmp_path).Scalars("Loss/train")] == [1, 3]


def test_full_disk_raises_and_keeps_log_valid(tmp_path):
    tensorboard_logger = TensorBoardLogger(tmp_path)
    (file,) = tmp_path.glob("events.out.*")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(OSError):
            log_losses(tensorboard_logger, [1], 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    log_losses(tensorboard_logger, [2], 1)
    tensorboard_logger.flush()

    assert read_curves(tmp_path) == {"Loss/train": [(2, 1)]}


def test_samples_and_config_are_escaped_tables(tmp_path):
    row = ["a | *b* <i>c</i>", "`x` &amp; ![picture](p.png)", "# 1. \\"]
    tensorboard_logger = TensorBoardLogger(tmp_path)
    tensorboard_logger.log_samples(0, *([text] for text in row))
    tensorboard_logger.log_config({"prefix": "__to__ <de>"}, "abc123")

    assert extract_cells(render_text_summary(tmp_path, "Samples")) == row
    assert extract_cells(render_text_summary(tmp_path, "Config")) == ["git commit", "abc123", "prefix", "__to__ <de>"]


def test_text_has_one_paragraph_per_line(tmp_path):
    TensorBoardLogger(tmp_path).log_text("Data", ["1. <b>", "    - code", "---"])
    paragraphs = re.findall(r"<p>([^<]*)</p>", render_text_summary(tmp_path, "Data"))
    assert list(map(html.unescape, paragraphs)) == ["1. <b>", "- code", "---"]


@given(st.text("ab1 .\n\\`*_{}[]()<>&;|#!~$-+=:/@", min_size=1).filter(str.strip))
@example("<http://localhost/>")
def test_escaped_text_round_trips(text):
    page = markdown_to_safe_html(markdown.escape_text(text))
    assert html.unescape(re.fullmatch(r"<p>([^<]*)</p>", page)[1]) == " ".join(text.split())
