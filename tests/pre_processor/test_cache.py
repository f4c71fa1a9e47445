import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from dragoman.pre_processor import cache, pre_processor
from dragoman.utils.errors import UserError
from tests.support.synthetic_data import (
    decode_targets,
    load_synthetic_tokenizer,
    make_config,
    make_numbered_pairs,
    tokenize_corpus,
)
from tests.support.tiny_models import GERMAN, PAIRS

VALID = [("Good night.", "Gute Nacht.")]


@pytest.fixture
def build_calls(monkeypatch):
    calls, prepare = [], pre_processor._write_entry
    monkeypatch.setattr(pre_processor, "_write_entry", lambda *arguments: calls.append(prepare(*arguments)))
    return calls


def get_contents(data):
    tokens = [[ids.tolist() for ids in side] for side in data.train.take(range(len(data.train)))]
    return tokens, data.valid, data.test, data.statistics, data.fingerprints, data.dropped_file.read_bytes()


def test_cache_hit_skips_build(tmp_path, build_calls):
    config = make_config(tmp_path, PAIRS * 2, VALID)
    assert get_contents(tokenize_corpus(config)) == get_contents(tokenize_corpus(replace(config, seed=1, epochs=9)))
    assert len(build_calls) == 1


def test_edit_with_same_size_and_mtime_invalidates_entry(tmp_path):
    config = make_config(tmp_path, PAIRS, VALID)
    tokenize_corpus(config)
    path = Path(config.train_file[0][1])
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"Katze", b"Ratte"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert decode_targets(tokenize_corpus(config))[-1].startswith("Die Ratte")


@pytest.mark.parametrize(
    "change",
    [
        {"n_samples": 5},
        {"clean": False},
        {"max_input_length": 30},
        {"max_target_length": 20},
        {"repair_vocab": False},
        {"n_samples": 5, "seed": 1},
        {"encoding": "cp1252"},
        {"valid": PAIRS[:1]},
        {"test": PAIRS[:1]},
        {"pair_tokenizer": ("t5", "Say: ")},
        {"pair_tokenizer": ("bart",)},
    ],
    ids=str,
)
def test_warm_cache_equals_cold_cache(tmp_path, change):
    train = [*PAIRS, *PAIRS, *make_numbered_pairs(40), ("Oil.", "Öl.")]
    before = get_contents(tokenize_corpus(make_config(tmp_path, train)))
    pair_tokenizer = load_synthetic_tokenizer(*change.get("pair_tokenizer", ()))
    config = make_config(tmp_path, train, **{name: value for name, value in change.items() if name != "pair_tokenizer"})
    cold = get_contents(tokenize_corpus(replace(config, cache_dir=str(tmp_path / "cold")), pair_tokenizer))
    assert get_contents(tokenize_corpus(config, pair_tokenizer)) == cold != before


def test_seed_affects_key_only_when_sampling(tmp_path, build_calls):
    for seed in 1, 2:
        tokenize_corpus(make_config(tmp_path, PAIRS, seed=seed))
        tokenize_corpus(make_config(tmp_path, PAIRS, seed=seed, n_samples=5))
    assert len(build_calls) == 3


def test_source_code_change_invalidates_entry(tmp_path, build_calls, monkeypatch):
    config = make_config(tmp_path, PAIRS, VALID)
    tokenize_corpus(config)
    monkeypatch.setattr(cache, "hash_source_code", lambda: "next")
    tokenize_corpus(config)
    assert len(build_calls) == 2


def test_concurrent_requests_build_once(tmp_path, build_calls):
    config, pair_tokenizer = make_config(tmp_path, PAIRS, VALID), load_synthetic_tokenizer()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: tokenize_corpus(config, pair_tokenizer), range(4)))
    assert [decode_targets(data) for data in results] == [GERMAN] * 4
    assert len(build_calls) == 1


def zero_bytes(path):
    content = path.read_bytes()
    path.write_bytes(content[:400] + bytes(200) + content[600:])


@pytest.mark.parametrize("corrupt", [Path.unlink, lambda path: os.truncate(path, 10), zero_bytes])
def test_corrupt_entry_is_rebuilt_and_partial_entry_is_removed(tmp_path, capsys, corrupt):
    config = make_config(tmp_path, PAIRS, VALID)
    entry = tokenize_corpus(config).dropped_file.parent
    corrupt(entry / "train.arrow")
    (entry.parent / f".partial-0-{entry.name}").mkdir()
    assert decode_targets(tokenize_corpus(config)) == GERMAN
    assert "is corrupt: train.arrow" in capsys.readouterr().err
    assert not list(entry.parent.glob(".partial*"))


def test_full_disk_leaves_no_entry(tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pre_processor, "write_dropped_pairs", raise_disk_full)
    with pytest.raises(UserError, match=r"No space left.*--cache_dir"):
        tokenize_corpus(make_config(tmp_path, PAIRS, VALID))
    assert not list(tmp_path.rglob("*.arrow"))


def test_file_changed_during_build_is_not_cached(tmp_path, monkeypatch):
    config, prepare = make_config(tmp_path, PAIRS, VALID), pre_processor._write_entry

    def edit_then_prepare(*arguments):
        make_config(tmp_path, PAIRS[:3], VALID)
        prepare(*arguments)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="changed while"):
        patch.setattr(pre_processor, "_write_entry", edit_then_prepare)
        tokenize_corpus(config)
    assert decode_targets(tokenize_corpus(make_config(tmp_path, PAIRS, VALID))) == GERMAN
