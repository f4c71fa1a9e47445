import json
import os
import sys

import pytest

from dragoman.training_func import translation_api
from dragoman.training_func.commands import translate
from dragoman.training_func.inference import line_chunks
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from tests.support.fake_engine import create_fake_translator
from tests.support.tiny_models import get_tiny_model_directory


@pytest.fixture
def run_translate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(line_chunks, "MAX_CHUNK_LINES", 2)

    def run_with_flags(content, function=str.upper, **flags):
        monkeypatch.setattr(translation_api, "load_saved_translator", lambda *_: create_fake_translator(function)[0])
        (tmp_path / "in.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        translate.execute_command(
            Config(mode="translate", model=(str(get_tiny_model_directory("t5")),), **{"input": "in.txt", **flags})
        )
        return capsys.readouterr()

    return run_with_flags


def test_output_has_one_line_per_input_line(run_translate):
    assert run_translate("one\n\na\u2028b\x85c\rd\r\nIt rains. We stay.").out == "ONE\n\nA B C D\nIT RAINS. WE STAY.\n"
    assert run_translate("").out == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_are_read_in_their_encoding(run_translate, encoding):
    text = "Die Fähre verlässt den Hafen, und die Möwen hören zu.\n"
    assert run_translate(text.encode(encoding)).out == text.upper()


def test_truncated_lines_are_reported_and_placeholders_kept(run_translate):
    captured = run_translate(
        "a\n\nHi {name}\nlong\n", lambda text: "x" * 9 if text == "long" else "x", max_target_length=8
    )
    assert captured.out.splitlines()[2] == "x {name}"
    assert "line 4: the translation was cut" in captured.err
    assert captured.err.count("Warning") == 1


def test_n_best_and_scores_stay_on_one_line(run_translate):
    assert run_translate("a\tb\n\n", n_best=2, scores=True).out == "A B\t-1.0000\tA B'\t-1.5000\n\n"
    assert run_translate("a\n", n_best=2).out == "A\tA'\n"


def test_empty_model_output_is_reported(run_translate):
    captured = run_translate("a\n\nb\n", lambda text: "" if "b" in text else "A", json=True)
    result = json.loads(captured.out)
    rows = [(row["text"], row["untranslated"]) for row in result["translations"]]
    assert (rows, result["untranslated"]) == ([("A", False), ("", False), ("", True)], 1)
    assert "line 3: the model's output is empty" in captured.err


def test_replaced_tabs_are_reported(run_translate):
    (warning,) = [line for line in run_translate("a\nb\tc\n", scores=True).err.splitlines() if "Warning" in line]
    assert "line 2" in warning and "--json" in warning
    assert "Warning" not in run_translate("b\tc\n").err


@pytest.mark.parametrize("lines", [[], ["a", "", 'say "b"']])
def test_json_is_one_object(run_translate, lines):
    result = json.loads(run_translate("".join(f"{line}\n" for line in lines), json=True).out)
    assert [it["text"] for it in result["translations"]] == [line.upper() for line in lines]
    assert (result["lines"], result["cut"], result["target_lang"]) == (len(lines), 0, "de")


def test_with_an_output_file_json_holds_the_counts(run_translate, tmp_path):
    assert json.loads(run_translate("a\nb\nc\n", json=True, output="new/out.txt").out)["lines"] == 3
    assert (tmp_path / "new/out.txt").read_text() == "A\nB\nC\n"


@pytest.mark.parametrize("output", ["in.txt", "link"])
def test_the_input_is_never_overwritten(run_translate, tmp_path, output):
    (tmp_path / "link").symlink_to("in.txt")
    with pytest.raises(UserError, match="is the input"):
        run_translate("a\n", output=output)
    assert (tmp_path / "in.txt").read_text() == "a\n"


def test_a_private_output_file_stays_private(run_translate, tmp_path):
    (tmp_path / "out.txt").touch(0o600)
    run_translate("a\n", output="out.txt")
    assert (tmp_path / "out.txt").stat().st_mode & 0o777 == 0o600


def test_interrupt_preserves_existing_output(run_translate, tmp_path):
    def raise_interrupt(text):
        if text == "c":
            raise KeyboardInterrupt
        return text

    (tmp_path / "out.txt").write_text("earlier\n")
    with pytest.raises(KeyboardInterrupt):
        run_translate("a\nb\nc\n", raise_interrupt, output="out.txt")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "in.txt": "a\nb\nc\n",
        "out.txt": "earlier\n",
    }


def test_closed_pipe_ends_command_without_error(run_translate, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert "pipe" not in run_translate("a\n").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"input": "absent"}, "--input absent"),
        ({"output": "."}, "is a directory"),
        ({"output": "in.txt/x"}, "Cannot write"),
    ],
)
def test_invalid_paths_are_refused(run_translate, flags, message):
    with pytest.raises(UserError, match=message):
        run_translate("a\n", **flags)


def test_unsupported_target_language_is_refused(tmp_path):
    (tmp_path / "in.txt").write_text("a\n")
    model = (str(get_tiny_model_directory("marian")),)
    with pytest.raises(UserError, match="only en to de"):
        translate.execute_command(
            Config(mode="translate", model=model, input=str(tmp_path / "in.txt"), target_lang="fr")
        )


def test_the_language_tokens_are_printed_for_a_cached_model_too(tmp_path, capsys):
    (tmp_path / "in.txt").write_text("a\n")
    model = (str(get_tiny_model_directory("marian-multi")),)
    config = Config(
        mode="translate", model=model, input=str(tmp_path / "in.txt"), target_lang="nl", max_target_length=4
    )
    for _ in range(2):
        translate.execute_command(config)
        assert capsys.readouterr().err.count("Language token: >>nld<< for nl") == 1
