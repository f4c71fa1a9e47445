import json
import os

import pytest

from dragoman.pre_processor.corpus.run_files import read_validation_pairs
from dragoman.training_func.evaluation.segment_files import read_segment_file
from dragoman.utils.errors import UserError

SGM = b'<refset>\n<doc docid="d">\n<seg id="1">Ein Hund</seg>\n<seg id="2">Eine Kuh</seg>\n</doc>\n</refset>\n'


@pytest.mark.parametrize("content", [SGM, b"Ein Hund\nEine Kuh\n"])
def test_pipe_is_read_as_segments(content):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content)
    os.close(write_descriptor)
    try:
        (segments,) = read_segment_file(f"/dev/fd/{read_descriptor}", None, "reference").texts.values()
    finally:
        os.close(read_descriptor)
    assert segments == ["Ein Hund", "Eine Kuh"]


def test_truncated_validation_pairs_are_refused(tmp_path):
    directory = tmp_path / "translations"
    directory.mkdir()
    (directory / "valid.jsonl").write_text((json.dumps({"source": "a", "target": "b"}) + "\n") * 3)
    (directory / "valid.txt").write_text("b\n" * 3)
    assert read_validation_pairs(tmp_path) == (["a"] * 3, ["b"] * 3)
    (directory / "valid.txt").write_text("b\n" * 7)
    with pytest.raises(UserError, match=r"valid\.jsonl is truncated: it has 3 of 7 pairs"):
        read_validation_pairs(tmp_path)
