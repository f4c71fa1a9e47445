import os
import time

import pytest

from dragoman.training_func.training.teacher_cache import TeacherCache, TeacherOutput, read_chunk
from dragoman.utils import checksums
from dragoman.utils.cache.disk_cache import EVICTION_POLICIES, DiskCache, EvictionPolicy, evict_entries, release_entries
from dragoman.utils.cache.keys import hash_json
from dragoman.utils.checksums import compute_checksum, find_corruption, write_directory

KEYS = [hash_json(index) for index in range(4)]


@pytest.fixture
def cache(tmp_path):
    return DiskCache(tmp_path, "baselines")


def store_entries(cache, idle_days):
    for key in KEYS[: len(idle_days)]:
        cache.write_json(key, "x" * 100_000)
    for key, days in zip(KEYS, idle_days, strict=False):
        os.utime(cache.get_path(key), (0, time.time() - days * 86_400))
    release_entries()


def get_stored_keys(cache):
    return {path.name for path in (cache.root / cache.namespace).iterdir()}


def test_checksum_covers_every_block(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_BLOCK_SIZE", 1 << 16)
    content, results = b"x" * 150_000, set()
    variants = [b"", content, content[:-1], *(content[:at] + b"\0" + content[at + 1 :] for at in (0, 70_000, 149_999))]
    for variant in variants:
        (tmp_path / "file").write_bytes(variant)
        results.add(compute_checksum(tmp_path / "file"))
    assert len(results) == len(variants)


def test_manifest_follows_a_replaced_directory_and_allows_edited_settings(tmp_path):
    for content in "1", "2":
        with write_directory(tmp_path / "model") as directory:
            (directory / "config.json").write_text(content)
        assert find_corruption(tmp_path / "model") is None
    (tmp_path / "model/config.json").write_text("3")
    assert find_corruption(tmp_path / "model") == "config.json does not match its checksum"
    assert find_corruption(tmp_path / "model", ("config.json",)) is None


@pytest.mark.parametrize("name", ["value.json", checksums.MANIFEST])
def test_corrupt_entry_is_reported_and_missed(cache, capsys, name):
    cache.write_json(KEYS[0], [1, 2])
    assert cache.read_json(KEYS[0]) == [1, 2]
    (cache.get_path(KEYS[0]) / name).write_text("[1, 3]")
    assert cache.read_json(KEYS[0]) is None
    assert "is corrupt" in capsys.readouterr().err


@pytest.mark.parametrize(
    "policy",
    [EvictionPolicy(max_entries=2), EvictionPolicy(9, max_idle_days=4), EvictionPolicy(9, max_bytes=250_000)],
)
def test_least_recently_used_entries_are_evicted(cache, monkeypatch, policy):
    store_entries(cache, idle_days=[9, 7, 5, 3])
    cache.find_entry(KEYS[0])
    release_entries()
    monkeypatch.setitem(EVICTION_POLICIES, "baselines", policy)
    evict_entries(cache.root)
    assert get_stored_keys(cache) == {KEYS[0], KEYS[3]}


def test_entries_in_use_and_foreign_files_are_never_evicted(cache):
    store_entries(cache, idle_days=[99, 99])
    cache.get_path("notes").mkdir()
    for path in cache.find_entry(KEYS[0]), cache.get_path("notes"):
        os.utime(path, (0, 0))
    DiskCache(cache.root, "models").write_json(KEYS[2], 1)
    assert get_stored_keys(cache) == {KEYS[0], "notes"}
    release_entries()
    evict_entries(cache.root)
    assert get_stored_keys(cache) == {"notes"}


def test_alias_of_a_corrupt_entry_is_built_under_its_own_key(cache):
    cache.write_json(KEYS[0], "target")
    cache.add_alias(KEYS[1], KEYS[0])
    assert cache.read_json(KEYS[1]) == "target"
    (cache.get_path(KEYS[0]) / "value.json").unlink()
    cache.get_or_build(KEYS[1], lambda directory: (directory / "value.json").write_text('"alias"'))
    assert [cache.read_json(key) for key in KEYS[:2]] == [None, "alias"]


@pytest.mark.parametrize("lines", [["a", "b"], ["b", "c"]])
@pytest.mark.parametrize(("has_sidecar", "corrupt_text"), [(True, b'"X"'), (False, bytes(3))])
def test_corrupt_teacher_chunk_is_translated_again(tmp_path, capsys, lines, has_sidecar, corrupt_text):
    def translate(texts):
        return [TeacherOutput(text, text.upper(), True) for text in texts]

    entry = tmp_path / "teachers" / KEYS[0]
    chunk = TeacherCache(entry, translate).get_chunk(["a", "b"])
    chunk.write_bytes(chunk.read_bytes().replace(b'"B"', corrupt_text))
    if not has_sidecar:
        chunk.with_suffix(".checksum").unlink()
    assert read_chunk(TeacherCache(entry, translate).get_chunk(lines)) == translate(lines)
    assert "is corrupt" in capsys.readouterr().err
