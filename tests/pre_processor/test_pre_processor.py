import json
from dataclasses import replace
from pathlib import Path

import pytest

from dragoman.pre_processor.corpus import filters, table
from dragoman.utils.errors import UserError
from tests.support.synthetic_data import (
    decode_targets,
    load_synthetic_tokenizer,
    make_config,
    make_numbered_pairs,
    tokenize_corpus,
    write_aligned,
)
from tests.support.tiny_models import GERMAN, PAIRS

VALID = [("Good night.", "Gute Nacht.")]


def read_dropped_pairs(data):
    rows = map(json.loads, data.dropped_file.read_text("utf-8").splitlines())
    return [(row["reason"], Path(row["file"]).name, row["line"]) for row in rows]


@pytest.mark.parametrize("family", ["t5", "marian-separate", "nllb"])
def test_random_access_returns_tokenizer_output(tmp_path, monkeypatch, family):
    monkeypatch.setattr(table, "_BATCH_SIZE", 5)
    data = tokenize_corpus(make_config(tmp_path, PAIRS, VALID), load_synthetic_tokenizer(family))
    order = [11, 0, 5, 4, 5, 10]
    sources, targets = data.train.take(order)
    assert [ids.tolist() for ids in sources] == data.pair_tokenizer.encode_sources([PAIRS[row][0] for row in order])
    assert [ids.tolist() for ids in targets] == data.pair_tokenizer.encode_targets([PAIRS[row][1] for row in order])
    assert data.train.source_lengths[order].tolist() == list(map(len, sources))
    assert data.train.target_lengths[order].tolist() == list(map(len, targets))


def test_blank_side_drops_only_its_pair(tmp_path):
    data = tokenize_corpus(make_config(tmp_path, [PAIRS[0], ("", "Allein."), *PAIRS[1:]], VALID))
    assert read_dropped_pairs(data) == [("empty", "train.en", 2)]
    assert decode_targets(data) == GERMAN
    assert data.train.take([11])[0][0].tolist() == data.pair_tokenizer.encode_sources([PAIRS[11][0]])[0]


def test_overlap_is_dropped_and_counted(tmp_path):
    data = tokenize_corpus(make_config(tmp_path, PAIRS, valid=[PAIRS[1]], test=[(PAIRS[3][0], "Ein anderes Ziel.")]))
    assert read_dropped_pairs(data) == [("overlap", "train.en", 2), ("overlap", "train.en", 4)]
    assert (data.statistics.read, data.statistics.kept, data.statistics.dropped) == (12, 10, {"overlap": 2})
    assert (data.valid.references, data.test.references) == ([GERMAN[1]], ["Ein anderes Ziel."])


def test_long_pairs_are_dropped_and_references_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_BATCH_SIZE", 1)
    lengths = list(map(len, load_synthetic_tokenizer().encode_targets(GERMAN)))
    limit = sorted(lengths)[5]
    long_reference = "Nacht ☾ " * 50 + "Ende"
    data = tokenize_corpus(make_config(tmp_path, PAIRS, [("Night.", long_reference)], max_target_length=limit))
    assert decode_targets(data) == [text for text, length in zip(GERMAN, lengths, strict=True) if length <= limit]
    assert data.statistics.dropped == {"too_long": 12 - len(data.train)}
    assert data.valid.references == [long_reference]


def test_vocabulary_repair_uses_training_text_and_is_cached(tmp_path):
    config = make_config(tmp_path, [*PAIRS, ("The oil is warm.", "Das Öl ist warm."), ("", "Ж")], [("Being.", "Être.")])
    first, second = tokenize_corpus(config), tokenize_corpus(config)
    assert first.statistics.missing_characters == {"Ö": 1}
    assert decode_targets(second)[-1] == "Das Öl ist warm."
    assert not {"Ê", "Ж"} & set("".join(second.pair_tokenizer.target_tokens))
    assert (
        second.pair_tokenizer.compute_fingerprint()
        == first.fingerprints["tokenizer"]
        != load_synthetic_tokenizer().compute_fingerprint()
    )


def test_no_repair_keeps_tokenizer_and_warns(tmp_path):
    data = tokenize_corpus(make_config(tmp_path, [("Oil.", "Öl.")], VALID, repair_vocab=False))
    assert data.pair_tokenizer is load_synthetic_tokenizer()
    assert data.test is None
    assert "Characters the model lacks: Ö" in data.statistics.format_summary()
    assert "--no-repair_vocab" in data.statistics.warnings[0]


def test_n_samples_excludes_hold_out(tmp_path):
    statistics = tokenize_corpus(
        make_config(tmp_path, make_numbered_pairs(3) + make_numbered_pairs(100), n_samples=30)
    ).statistics
    assert (statistics.read, statistics.kept, statistics.held_out, statistics.unused) == (103, 30, 5, 65)


def test_debug_checks_line_counts_of_all_files(tmp_path, monkeypatch):
    monkeypatch.setattr(filters, "MAX_DEBUG_PAIRS", 4)
    config, extra_paths = (
        make_config(tmp_path, PAIRS, VALID, n_samples=2, debug=True),
        write_aligned(tmp_path, "more", make_numbered_pairs(5)),
    )
    Path(extra_paths[1]).write_text("Zeile\n" * 6)
    with pytest.raises(UserError, match=r"5 lines.* 6"):
        tokenize_corpus(replace(config, train_file=(*config.train_file, extra_paths)))


@pytest.mark.parametrize(
    ("train", "flags", "reason"),
    [
        ([], {}, "empty"),
        ([("Yes.", "")], {}, "1 with an empty side"),
        (VALID, {}, "1 with a source that is in the validation or test set"),
        (PAIRS, {"max_input_length": 2}, "12 over --max_input_length"),
    ],
)
def test_empty_selection_is_refused_with_reason(tmp_path, train, flags, reason):
    with pytest.raises(UserError, match=reason):
        tokenize_corpus(make_config(tmp_path, train, VALID, **flags))


def test_swapped_sides_are_reported_before_training(tmp_path):
    summary_lines = tokenize_corpus(
        make_config(tmp_path, [pair[::-1] for pair in PAIRS], VALID)
    ).statistics.format_summary()
    assert any(line.startswith("Warning: The sides of the training data look swapped") for line in summary_lines)


def test_fingerprints_ignore_paths(tmp_path):
    (tmp_path / "moved").mkdir()
    original = tokenize_corpus(make_config(tmp_path, PAIRS, VALID)).fingerprints
    assert tokenize_corpus(make_config(tmp_path / "moved", PAIRS, VALID)).fingerprints == original
    reordered = tokenize_corpus(make_config(tmp_path, PAIRS[::-1], VALID)).fingerprints
    assert [name for name in original if original[name] != reordered[name]] == ["train"]
