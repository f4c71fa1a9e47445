import bz2
import gzip
import json
import lzma
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from dragoman.training_func.commands import inspect
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from tests.support.synthetic_data import EXAMPLE, make_config
from tests.support.tiny_models import PAIRS, get_tiny_model_directory


@pytest.fixture(scope="module")
def tokenizer_only_options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("weightless") / "model"
    shutil.copytree(get_tiny_model_directory("t5"), directory, ignore=shutil.ignore_patterns("*.safetensors"))
    return {"mode": "inspect", "model": (str(directory),)}


def run_inspect(config, capsys):
    inspect.execute_command(replace(config, json=True))
    return json.loads(capsys.readouterr().out)


def test_the_report_shows_counts_examples_lengths_and_missing_characters(tmp_path, capsys, tokenizer_only_options):
    inspect.execute_command(
        make_config(tmp_path, [*PAIRS, PAIRS[0], ("Oil.", "Öl."), ("\x1b[2J", "")], **tokenizer_only_options)
    )
    report = capsys.readouterr().out
    assert "15 read, 13 kept, 2 dropped" in report
    assert f"Dropped 1 repeated exactly:\n  {tmp_path}/train.en line 13\n    source: {PAIRS[0][0]}" in report
    assert "Characters the model lacks: Ö" in report
    assert "17-32" in report and "No sign of" in report
    assert "\x1b" not in report and "\\x1b[2J" in report


def test_output_holds_every_kept_pair_with_nothing_held_out(tmp_path, capsys, tokenizer_only_options):
    pairs = [*EXAMPLE[:60], ("One\u2028line", "Eine\x85Zeile")]
    output = tmp_path / "new" / "kept.jsonl"
    result = run_inspect(make_config(tmp_path, pairs * 2, output=str(output), **tokenizer_only_options), capsys)
    written = list(map(json.loads, output.read_text("utf-8").splitlines()))
    assert written == [{"source": source, "target": target} for source, target in pairs]
    assert (result["read"], result["kept"], result["dropped"]) == (122, 61, {"duplicate": 61})
    assert sum(row["target"] for row in result["histogram"]) == 61


@pytest.mark.parametrize(("pairs", "dropped"), [([], {}), ([("Yes.", "")], {"empty": 1}), (PAIRS, {"too_long": 12})])
def test_fully_filtered_corpus_is_reported(tmp_path, capsys, tokenizer_only_options, pairs, dropped):
    config = make_config(tmp_path, pairs, max_input_length=2, **tokenizer_only_options)
    result = run_inspect(config, capsys)
    assert (result["kept"], result["dropped"]) == (0, dropped)
    inspect.execute_command(config)
    assert "0 kept" in capsys.readouterr().out


def test_skipped_entries_of_a_memory_are_shown(tmp_path, capsys, tokenizer_only_options):
    path = tmp_path / "de.po"
    path.write_text('msgid "Open"\nmsgstr "Auf"\n\n#, fuzzy\nmsgid "Close"\nmsgstr "Zu"\n')
    result = run_inspect(Config(train_file=((str(path),),), **tokenizer_only_options), capsys)
    assert (result["kept"], result["skipped"]) == (1, {"fuzzy": 1})
    assert result["examples"]["fuzzy"][0]["source"] == "Close"


@pytest.mark.parametrize("name", ["train.de", "valid.en", "link", "."])
def test_output_never_overwrites_an_input(tmp_path, tokenizer_only_options, name):
    config = make_config(tmp_path, PAIRS, PAIRS[:1], output=str(tmp_path / name), **tokenizer_only_options)
    (tmp_path / "link").symlink_to("train.en")
    inputs = [Path(path) for path in (*config.train_file[0], *config.valid_file)]
    before = [path.read_bytes() for path in inputs]
    with pytest.raises(UserError, match="--output"):
        inspect.execute_command(config)
    assert [path.read_bytes() for path in inputs] == before


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_output_is_compressed_by_its_suffix(tmp_path, tokenizer_only_options, suffix, library):
    output = tmp_path / f"kept.jsonl.{suffix}"
    inspect.execute_command(make_config(tmp_path, PAIRS[:1], output=str(output), **tokenizer_only_options))
    assert json.loads(library.decompress(output.read_bytes())) == {"source": PAIRS[0][0], "target": PAIRS[0][1]}


def test_output_replaces_neither_a_read_only_file_nor_a_file_of_the_model(tmp_path, tokenizer_only_options):
    (tmp_path / "kept.jsonl").touch(0o444)
    for path in tmp_path / "kept.jsonl", Path(tokenizer_only_options["model"][0], "tokenizer.json"):
        expected = path.read_bytes()
        with pytest.raises(UserError, match="--output"):
            inspect.execute_command(make_config(tmp_path, PAIRS, output=str(path), **tokenizer_only_options))
        assert path.read_bytes() == expected


def test_vocabulary_repair_does_not_import_torch(tmp_path, tokenizer_only_options):
    (train_files,) = make_config(tmp_path, [("Oil.", "Öl.")]).train_file
    script = "import main, sys; sys.exit(main.main() or 'torch._C' in sys.modules)"
    command = [
        sys.executable,
        "-c",
        script,
        "inspect",
        "--model",
        *tokenizer_only_options["model"],
        "--train_file",
        *train_files,
    ]
    result = subprocess.run(command, cwd=Path(inspect.__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "adds to the vocabulary" in result.stdout


@pytest.mark.parametrize("name", ["kept.csv", "kept.tsv.gz"])
def test_output_with_the_extension_of_another_format_is_refused(tmp_path, tokenizer_only_options, name):
    with pytest.raises(UserError, match="JSON Lines"):
        inspect.execute_command(make_config(tmp_path, PAIRS, output=str(tmp_path / name), **tokenizer_only_options))
    assert not (tmp_path / name).exists()
