"""--keep_general, general data, and the extra validation sets that show their effect."""

import pytest
import sacrebleu
import torch

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.reporting.tensorboard import read_curves
from tests.support.runs import (
    TRAIN_PAIRS,
    VALID_PAIRS,
    build_tiny_flags,
    read_summary,
    run_main,
    train_tiny_model,
    write_pairs,
)
from tests.support.stopped_runs import assert_same_weights, load_best_weights, run_forked, stop_in_update
from tests.support.tiny_models import GERMAN, load_tiny_tokenizer

ACCENTED_PAIRS = (*TRAIN_PAIRS, ("The oil", "Das Öl"))


@pytest.mark.parametrize("flags", [(), ("--lora",)], ids=["full", "lora"])
def test_best_model_interpolates_all_but_added_rows(tmp_path, flags):
    flags = *flags, "--train_file", write_pairs(tmp_path / "train.tsv", ACCENTED_PAIRS), "--no-validate"
    runs = {"initial": ("-lr", 1e-12), "finetuned": (), "interpolated": ("--keep_general", "--tuned_share", 0.25)}
    for name, variant_flags in runs.items():
        train_tiny_model(tmp_path / name, *flags, *variant_flags, family="flan-t5")
    initial, finetuned, interpolated = (load_best_weights(tmp_path / name) for name in runs)
    ids = PairTokenizer.load_saved(tmp_path / "interpolated" / "best").ids["target"]
    added = [row for token, row in ids.items() if token not in load_tiny_tokenizer("flan-t5").ids["target"]]
    expected = {
        name: initial[name].lerp(finetuned[name], 0.5 if name.startswith("encoder") else 0.125) for name in finetuned
    }
    for name in "shared.weight", "lm_head.weight":
        assert not torch.allclose(expected[name][added], finetuned[name][added])
        expected[name][added] = finetuned[name][added]
    torch.testing.assert_close(interpolated, expected)


def test_resume_on_two_ranks_keeps_extra_valid(tmp_path):
    flags = "--keep_general", "--train_file", write_pairs(tmp_path / "train.tsv", ACCENTED_PAIRS), "-e", 2
    flags += "--extra_valid", "news", write_pairs(tmp_path / "news.tsv", VALID_PAIRS[:3]), "--best_metric", "loss"
    flags += "--optimizer", "sgd", "-lr", 0.1, "--dropout", 0
    expected = train_tiny_model(tmp_path / "reference", *flags)
    stop_in_update(7, *build_tiny_flags(tmp_path / "stopped", *flags))
    assert run_forked(["--resume", tmp_path / "stopped"], ranks=2) == [0, 0]
    assert_same_weights(tmp_path / "stopped", tmp_path / "reference", tolerance=1e-5)
    assert read_summary(tmp_path / "stopped")["extra_valid"] == expected["extra_valid"]


def test_extra_valid_is_scored_and_excluded_from_training(tmp_path, capsys):
    run, news = tmp_path / "run", write_pairs(tmp_path / "news.tsv", TRAIN_PAIRS[:2])
    flags = "--extra_valid", "news", news, "--max_steps", 40, "--valid_steps", 20, "-lr", 1e-2
    summary = train_tiny_model(run, *flags, family="bart")
    assert summary["train_pairs"] == len(TRAIN_PAIRS) - 2
    translations = (run / "translations" / "news.txt").read_text().splitlines()
    chrf = sacrebleu.corpus_chrf(translations, [GERMAN[:2]]).score
    assert summary["extra_valid"]["news"]["best"]["chrf"] == pytest.approx(chrf, abs=0.01)
    curve = dict(read_curves(run)["chrF/news"])
    assert list(curve) == [0, 20, 40]
    assert curve[0] == pytest.approx(summary["extra_valid"]["news"]["baseline"]["chrf"], abs=0.01)
    assert curve[summary["best_step"]] == pytest.approx(chrf, abs=0.01)
    assert "After, news" in capsys.readouterr().out
    assert "BLEU, news" in (run / "report.html").read_text()


def test_general_pairs_follow_ratio_and_are_not_held_out(tmp_path):
    general = write_pairs(tmp_path / "general.tsv", [(f"Room {number}.", f"Zimmer {number}.") for number in range(99)])
    flags = build_tiny_flags(None, "--max_steps", 1)
    del flags[flags.index("--valid_file") : flags.index("--valid_file") + 2]
    assert run_main(*flags, "--output_dir", tmp_path / "in_domain") == 0
    assert run_main(*flags, "--output_dir", tmp_path / "mixed", "--general_file", general, "--general_ratio", 2) == 0
    in_domain, mixed = (
        (tmp_path / name / "translations" / "valid.jsonl").read_text() for name in ("in_domain", "mixed")
    )
    assert in_domain == mixed
    assert read_summary(tmp_path / "mixed")["train_pairs"] == 3 * read_summary(tmp_path / "in_domain")["train_pairs"]


@pytest.mark.parametrize("arguments", [("news.en", "news.de"), ("news",), ("validation", "news.tsv")])
def test_extra_valid_requires_unique_name_and_files(tmp_path, capsys, arguments):
    assert run_main(*build_tiny_flags(tmp_path, "--extra_valid", *arguments)) == 2
    assert "--extra_valid takes a name" in capsys.readouterr().err
