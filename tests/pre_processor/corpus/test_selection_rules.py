import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dragoman.pre_processor.corpus.selection_rules import count_training_overlap
from dragoman.pre_processor.corpus.source_history import HISTORY_FILE
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import VALID_PAIRS as VALID_PAIRS_FILE
from dragoman.utils.run_directory import write_config
from tests.support.runs import TRAIN_PAIRS, VALID_PAIRS, train_tiny_model
from tests.support.synthetic_data import (
    build_interface_pairs,
    decode_targets,
    make_config,
    make_numbered_pairs,
    tokenize_corpus,
)

LANGUAGES = "en", "de"
VALID = [("Good night.", "Gute Nacht.")]
# What version 0.3.0 stored for the flags in `legacy_config`.
LEGACY_HOLD_OUT = ["_Title 9", "Title 18", "_Title 26", "Title 33", "Title 35..."]
LEGACY_FINGERPRINTS = {"train": "b42199014adc418444cd109689ab36d4", "valid": "f5839fe461a9ef4cabae8aba1f48a228"}


def store_run(run_directory, config):
    """The files of a run that selection reads, without training."""
    (run_directory / "checkpoints/step-1").mkdir(parents=True)
    data = tokenize_corpus(config)
    for path in data.history_files:
        shutil.copy(path, run_directory)
    return data


@pytest.fixture
def legacy_config(tmp_path):
    test_pairs = [("Title 3:", "Titel 3:"), ("title 4", "Titel 4")]
    flags = {"seed": 7, "n_samples": 100, "source_lang": "en", "target_lang": "de"}
    config = make_config(tmp_path, build_interface_pairs(40), test=test_pairs, **flags)
    for name in "checkpoints/step-2", "translations":
        (tmp_path / "legacy" / name).mkdir(parents=True)
    write_config(tmp_path / "legacy", config)
    lines = [json.dumps({"source": source, "target": source.replace("Title", "Titel")}) for source in LEGACY_HOLD_OUT]
    (tmp_path / "legacy" / VALID_PAIRS_FILE).write_text("\n".join(lines))
    return config


def test_near_duplicates_of_scored_sources_are_dropped(tmp_path):
    statistics = tokenize_corpus(
        make_config(tmp_path, build_interface_pairs(41), test=[("title 3:", "Titel 3:")])
    ).statistics
    assert (statistics.kept, statistics.held_out, statistics.dropped) == (114, 2, {"overlap": 3, "held_out_source": 4})


def test_hold_out_excludes_ancestor_training_sources(tmp_path):
    trained_targets, valid_targets, model = set(), set(), ()
    for seed, size in enumerate([100, 100, 300, 900]):
        data = store_run(
            tmp_path / f"run{seed}", make_config(tmp_path, make_numbered_pairs(size), seed=seed, model=model)
        )
        assert len(data.valid) == size // 20
        assert valid_targets <= set(data.valid.references)
        valid_targets = set(data.valid.references)
        trained_targets |= set(decode_targets(data))
        assert not trained_targets & valid_targets
        model = (str(tmp_path / f"run{seed}" / ("best", "", "checkpoints/step-1", "")[seed]),)


def test_trained_corpus_has_no_hold_out(tmp_path):
    store_run(tmp_path / "run", make_config(tmp_path, make_numbered_pairs(800), VALID))
    config = make_config(tmp_path, make_numbered_pairs(810), model=(str(tmp_path / "run"),))
    with pytest.raises(UserError, match=r"--model was trained on.*--valid_file"):
        tokenize_corpus(config)
    assert len(tokenize_corpus(replace(config, is_pretrained=False)).valid) == 40


def test_validation_overlap_is_reported(tmp_path):
    store_run(tmp_path / "run", make_config(tmp_path, make_numbered_pairs(10), VALID))
    config = make_config(tmp_path, make_numbered_pairs(30), make_numbered_pairs(13)[8:], model=(str(tmp_path / "run"),))
    assert any(
        "2 of the 5 sources of the validation set" in line for line in tokenize_corpus(config).statistics.warnings
    )


def test_teacher_overlap_with_the_hold_out_is_reported(tmp_path):
    pairs = make_numbered_pairs(60)
    store_run(tmp_path / "forward", make_config(tmp_path, pairs, VALID))
    store_run(tmp_path / "reverse", make_config(tmp_path, pairs, VALID, source_lang="de", target_lang="en"))
    teachers = {"teacher": str(tmp_path / "forward"), "reverse_teacher": str(tmp_path / "reverse")}
    config = make_config(tmp_path, pairs, target_text=("unread.de",), **teachers)
    for (flag, name), warning in zip(teachers.items(), tokenize_corpus(config).statistics.warnings, strict=True):
        assert warning.startswith(f"--{flag} {name} was trained on 3 of the 3 sources of the validation set")


@pytest.mark.parametrize("model_path", ["copy", "copy/best"])
def test_copied_model_history(tmp_path, capsys, model_path):
    pairs, directory, model = make_numbered_pairs(40), tmp_path / "copy/best", str(tmp_path / model_path)
    store_run(tmp_path / "run", make_config(tmp_path, pairs, VALID))
    directory.mkdir(parents=True)
    (directory / "dragoman.json").write_text("{}")
    assert count_training_overlap(model, [pairs[0][0]], LANGUAGES) is None
    assert "is unknown" in capsys.readouterr().err
    (warning,) = tokenize_corpus(make_config(tmp_path, pairs, model=(model,))).statistics.warnings
    assert warning.startswith(f"--model {model} has no {HISTORY_FILE}")

    shutil.copy(tmp_path / "run" / HISTORY_FILE, directory)
    assert count_training_overlap(model, [pairs[0][0]], LANGUAGES) == 1
    assert "is unknown" not in capsys.readouterr().err


def test_resume_without_ancestor(tmp_path):
    store_run(tmp_path / "parent", make_config(tmp_path, make_numbered_pairs(100)))
    config = make_config(tmp_path, make_numbered_pairs(300), model=(str(tmp_path / "parent"),))
    expected = store_run(tmp_path / "child", config).fingerprints
    shutil.rmtree(tmp_path / "parent")
    assert tokenize_corpus(config).fingerprints != expected
    resumed_config = replace(config, resume=str(tmp_path / "child"), cache_dir=str(tmp_path / "empty"))
    assert tokenize_corpus(resumed_config).fingerprints == expected


def test_overlap_includes_ancestors_and_near_duplicates(tmp_path):
    parent, child = str(tmp_path / "parent"), tmp_path / "child"
    train_tiny_model(parent, "--no-validate")
    store_run(child, make_config(tmp_path, make_numbered_pairs(5), VALID, model=(parent,)))
    sources = [f"_{TRAIN_PAIRS[0][0]}..", make_numbered_pairs(1)[0][0], VALID_PAIRS[0][0], VALID[0][0]]
    assert count_training_overlap(parent, sources, LANGUAGES) == 1
    assert count_training_overlap(str(child), sources, ("eng_Latn", "de-DE")) == 2
    assert count_training_overlap(str(child), sources, ("en", "fr")) is None
    assert count_training_overlap("google-t5/t5-small", sources, LANGUAGES) is None


@pytest.mark.parametrize(
    "corrupt", [lambda content: content[:50], lambda content: content[:200] + bytes(50) + content[250:]]
)
def test_corrupt_history_is_refused(tmp_path, corrupt):
    store_run(tmp_path / "run", make_config(tmp_path, make_numbered_pairs(50)))
    path = tmp_path / "run" / HISTORY_FILE
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(UserError, match=HISTORY_FILE):
        count_training_overlap(str(tmp_path / "run"), [], LANGUAGES)


def test_legacy_run_resumes_with_legacy_selection(tmp_path, legacy_config):
    assert tokenize_corpus(legacy_config).valid.sources != LEGACY_HOLD_OUT
    data = tokenize_corpus(replace(legacy_config, resume=str(tmp_path / "legacy")))
    assert data.valid.sources == LEGACY_HOLD_OUT
    assert LEGACY_FINGERPRINTS.items() <= data.fingerprints.items()


def test_legacy_history_is_reconstructed(tmp_path, legacy_config):
    # Version 0.3.0 trained on the other spellings of its hold-out.
    assert count_training_overlap(str(tmp_path / "legacy"), [*LEGACY_HOLD_OUT, "Title 40"], LANGUAGES) == 5


@pytest.mark.parametrize("is_deleted", [False, True])
def test_legacy_run_with_changed_data_reuses_hold_out(tmp_path, legacy_config, is_deleted):
    make_config(tmp_path, build_interface_pairs(200))
    (tmp_path / "grown").mkdir()
    config = make_config(tmp_path / "grown", build_interface_pairs(200), model=(str(tmp_path / "legacy"),))
    if is_deleted:
        Path(legacy_config.train_file[0][0]).unlink()
    assert tokenize_corpus(config).valid.sources == [f"Title {index}" for index in (9, 18, 26, 33, 35)]
    assert count_training_overlap(config.model[0], ["Title 1"], LANGUAGES) is None
