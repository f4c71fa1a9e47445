import pytest
import sacrebleu

from dragoman.pre_processor.corpus.held_out import (
    TextPairs,
    load_validation_pairs,
    prefetch_selection,
    read_evaluation_set,
    select_training_pairs,
)
from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.utils.errors import UserError
from tests.support.runs import VALID_PAIRS, train_tiny_model
from tests.support.synthetic_data import (
    EXAMPLE,
    load_synthetic_tokenizer,
    make_config,
    make_corpus,
    tokenize_corpus,
    write_aligned,
)


def test_evaluation_set_is_unfiltered_and_warns_of_empty_sides(capsys):
    pairs = read_evaluation_set(
        [make_corpus([("Öl", "Öl"), ("", ""), ("Öl", "Öl"), ("Yes", ""), ("a", "b" * 999)], "dev")]
    )
    assert pairs == TextPairs(["Öl", "", "Öl", "Yes", "a"], ["Öl", "", "Öl", "", "b" * 999])
    assert "empty side: 1, the first at dev line 4" in capsys.readouterr().err


def test_translations_align_with_blank_reference_lines(tmp_path):
    pairs = [*VALID_PAIRS[:2], ("", ""), *VALID_PAIRS[2:], ("", "")]
    summary = train_tiny_model(tmp_path / "run", "--valid_file", *write_aligned(tmp_path, "valid", pairs))
    lines = (tmp_path / "run/translations/valid.txt").read_text().splitlines()
    assert (len(lines), lines[2], lines[-1]) == (9, "", "")
    without_blanks = sacrebleu.corpus_chrf(lines[:2] + lines[3:-1], [[target for _, target in VALID_PAIRS]])
    assert summary["valid"]["chrf"] == pytest.approx(without_blanks.score, abs=0.01)


def test_empty_evaluation_set_is_refused():
    with pytest.raises(UserError, match="no pairs in dev"):
        read_evaluation_set([make_corpus([("", "")], "dev")])


def test_hold_out_is_independent_of_model(tmp_path):
    config = make_config(tmp_path, EXAMPLE[:100], test=EXAMPLE[:20], seed=7, max_target_length=45, repair_vocab=False)
    pairs = load_validation_pairs(config, open_sources(config, None))
    assert len(pairs) == 4
    assert set(zip(pairs.sources, pairs.references, strict=True)) <= set(EXAMPLE[20:100])
    assert pairs == tokenize_corpus(config).valid == tokenize_corpus(config, load_synthetic_tokenizer("bart")).valid


def test_prefetched_selection_is_reused_once(tmp_path):
    config = make_config(tmp_path, EXAMPLE[:40])
    sources = open_sources(config, None)
    selection = prefetch_selection(config, sources)
    assert select_training_pairs(config, sources) is selection
    assert select_training_pairs(config, sources) is not selection
    prefetch_selection(config, sources)
    make_config(tmp_path, EXAMPLE[:30])
    assert len(select_training_pairs(config, sources).table) == 30


def test_single_source_has_no_hold_out(tmp_path):
    with pytest.raises(UserError, match="--valid_file"):
        tokenize_corpus(make_config(tmp_path, [("Yes.", "Ja."), ("Yes.", "Doch.")]))
