import json
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from dragoman.pre_processor.corpus.filters import PairStatus
from dragoman.pre_processor.corpus.held_out import select_training_pairs
from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.training_func.inference import GenerationOptions, Translation
from dragoman.training_func.training import distillation
from dragoman.utils.arg_parser import parse_config
from dragoman.utils.cache.keys import hash_json
from dragoman.utils.config.schema import Config
from tests.support.runs import TRAIN_PAIRS, VALID_PAIRS, build_tiny_flags, run_main, train_tiny_model, write_pairs
from tests.support.stopped_runs import assert_same_weights, run_forked, stop_in_update
from tests.support.tiny_models import get_tiny_model_directory


@pytest.fixture
def translated_lines(monkeypatch):
    """Mock the teacher as the target language code plus the upper-case line. Returns the translated lines."""
    lines = []

    @contextmanager
    def load_mock_translator(self):
        def translate(chunk, options):
            if "stop" in chunk:
                raise KeyboardInterrupt
            lines.extend(chunk)
            return [
                Translation(f"{self.languages[1]} {line.upper()}", is_truncated="endless" in line) for line in chunk
            ]

        yield SimpleNamespace(translate=translate)

    monkeypatch.setattr(distillation._Teacher, "_load_translator", load_mock_translator)
    monkeypatch.setattr(distillation, "_CHUNK_SIZE", 5)
    return lines


def write_lines(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def select_pairs(tmp_path, *flags, status=PairStatus.KEPT):
    data = "--train_file", write_pairs(tmp_path / "train.tsv", TRAIN_PAIRS), "--cache_dir", tmp_path / "cache"
    config = parse_config([str(word) for word in (*data, *flags)])
    selection = select_training_pairs(config, distillation.add_synthetic_pairs(config, open_sources(config, None), 0.0))
    return [pair[:2] for pair in selection.table.iter_pairs(selection.find_rows(status))]


def test_teacher_translates_kept_sources_only(tmp_path, translated_lines):
    corpus_pairs, held_out = (
        select_pairs(tmp_path, "--n_samples", 9),
        select_pairs(tmp_path, status=PairStatus.HELD_OUT),
    )
    extra_path = write_lines(tmp_path / "more.en", "Good night.", "", "Good night.", "An endless tale.", held_out[0][0])
    flags = "--teacher", get_tiny_model_directory("t5"), "--n_samples", 9, "--source_text", extra_path
    teacher_pairs = [
        (source, f"de {source.upper()}") for source in (*(source for source, _ in corpus_pairs), "Good night.")
    ]
    assert select_pairs(tmp_path, *flags) == corpus_pairs + teacher_pairs
    assert select_pairs(tmp_path, *flags, "--teacher_only") == teacher_pairs
    assert select_pairs(tmp_path, *flags, status=PairStatus.HELD_OUT) == held_out
    assert len(translated_lines) == len(set(translated_lines)) == 12


def test_variants_do_not_change_hold_out(tmp_path, translated_lines):
    flags = "--teacher", get_tiny_model_directory("t5")
    plain, varied = select_pairs(tmp_path, *flags), select_pairs(tmp_path, *flags, "--teacher_variants", 2)
    added = varied[len(plain) :]
    assert varied[: len(plain)] == plain and len(added) > 0.9 * len(plain)
    assert all(target == f"de {source.upper()}" for source, target in added)
    assert select_pairs(tmp_path, *flags, "--teacher_variants", 2, status=PairStatus.HELD_OUT) == select_pairs(
        tmp_path, status=PairStatus.HELD_OUT
    )


def test_back_translation_skips_references(tmp_path, translated_lines):
    valid = "--valid_file", write_pairs(tmp_path / "valid.tsv", VALID_PAIRS)
    text = write_lines(tmp_path / "more.de", "Gute Nacht.", VALID_PAIRS[2][1].lower(), f"„{VALID_PAIRS[3][1]}“")
    pairs = select_pairs(tmp_path, *valid, "--reverse_teacher", get_tiny_model_directory("t5"), "--target_text", text)
    assert pairs == [*TRAIN_PAIRS, ("en GUTE NACHT.", "Gute Nacht.")]


def test_interrupted_teacher_resumes_from_cache(tmp_path, translated_lines):
    lines = [f"Line {number}." for number in range(12)]
    flags = "--teacher", get_tiny_model_directory("t5"), "--n_samples", 1, "--source_text", tmp_path / "more.txt"
    write_lines(tmp_path / "more.txt", *lines, "stop")
    with pytest.raises(KeyboardInterrupt):
        select_pairs(tmp_path, *flags)
    assert translated_lines[1:] == lines[:10]
    write_lines(tmp_path / "more.txt", *lines)
    assert len(select_pairs(tmp_path, *flags)) == 14
    assert translated_lines[1:] == lines


def test_lines_are_translated_once(tmp_path, translated_lines):
    lines = [f"Line {number}." for number in range(12)]
    flags = "--teacher", get_tiny_model_directory("t5"), "--teacher_only", "--source_text", tmp_path / "more.txt"
    no_hold_out = "--valid_file", write_pairs(tmp_path / "valid.tsv", VALID_PAIRS)
    for valid, text in ((), lines), (no_hold_out, ["First.", *lines]), ((), [*lines[::-1], "Last."]):
        write_lines(tmp_path / "more.txt", *text)
        assert select_pairs(tmp_path, *flags, *valid)[-len(text) :] == [(s, f"de {s.upper()}") for s in text]
    assert sorted(translated_lines) == sorted({*lines, "First.", "Last.", *(source for source, _ in TRAIN_PAIRS)})


def test_inspect_reports_synthetic_pairs(tmp_path, translated_lines, capsys):
    model, valid = get_tiny_model_directory("t5"), write_pairs(tmp_path / "valid.tsv", VALID_PAIRS)
    flags = "inspect", "--model", model, "--train_file", write_pairs(tmp_path / "train.tsv", TRAIN_PAIRS)
    flags += "--cache_dir", tmp_path / "cache", "--teacher", model
    assert run_main(*flags, "--teacher_only", "--json") == 0
    assert json.loads(capsys.readouterr().out)["kept"] == len(TRAIN_PAIRS)

    english = write_lines(tmp_path / "hr_manual.txt", "Hi.", "", "Hi.", f"\ufeff{VALID_PAIRS[0][0]}")
    german = write_lines(tmp_path / "more.de", "Hallo.", VALID_PAIRS[1][1])
    flags += "--valid_file", valid, "--source_text", english, "--reverse_teacher", model, "--target_text", german
    assert run_main(*flags) == 0
    report = capsys.readouterr().out
    assert "hr_manual.txt line 4" in report and "the same as a validation or test reference" in report


def test_copied_teacher_reuses_cache(tmp_path, translated_lines):
    pairs = select_pairs(
        tmp_path,
        "--teacher",
        get_tiny_model_directory("t5"),
        "--valid_file",
        write_pairs(tmp_path / "valid.tsv", VALID_PAIRS),
    )
    flags = "--train_file", tmp_path / "train.tsv", "--cache_dir", tmp_path / "cache", "--output", tmp_path / "kept"
    flags += "--valid_file", tmp_path / "valid.tsv"
    assert (
        run_main("inspect", "--teacher", shutil.copytree(get_tiny_model_directory("t5"), tmp_path / "copy"), *flags)
        == 0
    )
    assert [tuple(json.loads(line).values()) for line in (tmp_path / "kept").read_text().splitlines()] == pairs
    assert len(translated_lines) == len(TRAIN_PAIRS)


@pytest.fixture(scope="module")
def real_teacher(tmp_path_factory):
    run = tmp_path_factory.mktemp("teacher")
    train_tiny_model(
        run, "--max_steps", 150, "--batch_size", 24, "-lr", 1e-2, "--dropout", 0, "--no-validate", family="bart"
    )
    return run


def test_distillation_on_two_ranks_and_resume(tmp_path, real_teacher):
    flags = "--arch", "tiny", "--width", 16, "--teacher", real_teacher, "--teacher_only", "--max_steps", 3
    flags += "--optimizer", "sgd", "--dropout", 0, "--max_input_length", 200, "--max_target_length", 120
    assert run_forked(build_tiny_flags(tmp_path / "two", *flags, "--cache_dir", tmp_path / "cache"), ranks=2) == [0, 0]
    (chunk,) = (tmp_path / "cache" / "teachers").glob("*/*.json")
    assert [*TRAIN_PAIRS[0], True] in json.loads(chunk.read_bytes())
    stop_in_update(2, *build_tiny_flags(tmp_path / "stopped", *flags))
    assert run_main("--resume", tmp_path / "stopped", "--teacher", get_tiny_model_directory("bart")) == 2
    assert (
        run_main("--resume", tmp_path / "stopped", "--teacher", shutil.copytree(real_teacher, tmp_path / "moved")) == 0
    )
    card = (tmp_path / "stopped" / "best" / "README.md").read_text()
    assert "| Teachers | moved |" in card and "teacher model's licence" in card
    assert_same_weights(tmp_path / "stopped", tmp_path / "two", tolerance=1e-5)


def test_only_resumed_run_reads_legacy_cache(tmp_path):
    config, model = Config(cache_dir=str(tmp_path)), SimpleNamespace(revision="abc")
    options = {"num_beams": 1, "max_length": 256, "length_penalty": 1.0, "temperature": None, "n_best": 1}
    legacy_entry = tmp_path / "teachers" / hash_json([["abc"], ("en", "de"), options | {"seed": 42, "scores": False}])
    legacy_entry.mkdir(parents=True)
    for is_resumed in (True, False):
        entry = distillation._Teacher(config, model, ("en", "de"), False, None, is_resumed)._find_cache_entry(
            GenerationOptions()
        )
        assert (entry == legacy_entry) == is_resumed


def test_invalid_inputs_are_refused(tmp_path, capsys, real_teacher):
    german, table = (
        write_lines(tmp_path / "more.de.shuffled", "Hallo"),
        write_pairs(tmp_path / "pairs.txt", TRAIN_PAIRS),
    )
    unnamed = write_lines(tmp_path / "more.txt", *(target for _, target in TRAIN_PAIRS))
    expected_errors = {
        ("--teacher", real_teacher, "--source_text", unnamed): "looks like German, and must be in English",
        ("--reverse_teacher", real_teacher, "--target_text", german): "translates only en to de, not de to en",
        ("--teacher", real_teacher, "--source_text", german): "is named as de, and must be in en",
        ("--teacher", real_teacher, "--source_text", table): "is a table",
        ("--teacher", real_teacher, "--source_text", write_lines(tmp_path / "none.en", " ")): "is empty",
        ("--teacher", "./missing"): "--teacher ./missing: there is no such directory",
        ("--teacher", real_teacher, "--max_minutes", 1e-6, "--teacher_beams", 3): "used up --max_minutes",
        ("--teacher_variants", 2): "--teacher_variants needs --teacher",
        ("--target_text", german): "--target_text needs --reverse_teacher",
    }
    for flags, message in expected_errors.items():
        assert run_main(*build_tiny_flags(tmp_path / "run", *flags)) == 2
        assert message in capsys.readouterr().err
