import gzip
import io
from itertools import islice
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from dragoman.pre_processor.formats.text import read_lines
from dragoman.utils.errors import UserError
from tests.support.corpus_files import (
    COMPRESSORS,
    PAIRS,
    format_tsv,
    open_corpus,
    read_languages,
    read_pairs,
    swap_sides,
    write_archive,
    write_file,
)

ENGLISH, GERMAN = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in (0, 1))
OPUS_FILES = {
    "Books.de-en.de": GERMAN,
    "Books.de-en.en": ENGLISH,
    "Books.de-en.ids": "de/a.xml.gz\ten/a.xml.gz\ts1\ts1\n" * 4,
    "Books.de-en.scores": "0.9\n" * 4,
    "Books.de-en.xml": '<?xml version="1.0"?>\n<!DOCTYPE cesAlign PUBLIC "" "">\n<cesAlign version="1.0"/>',
    "README": "Corpus Name: Books\n",
    "LICENSE": "Free\n",
}
SUFFIXES = [".gz", ".bz2", ".xz", ".zst"]


@pytest.fixture
def lower_expansion_limit(monkeypatch):
    monkeypatch.setattr("dragoman.pre_processor.formats.streams.EXPANSION_ALLOWANCE_BYTES", 2_000_000)
    monkeypatch.setattr("dragoman.pre_processor.formats.streams._SUSPICIOUS_EXCESS_BYTES", 100_000)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_compressed_files_keep_their_format_and_languages(suffix):
    paths = write_file(f"a.de{suffix}", GERMAN), write_file(f"a.en{suffix}", ENGLISH)
    assert (read_pairs(*paths), read_languages(*paths)) == (swap_sides(PAIRS), ("de", "en"))
    assert read_languages(write_file(f"a.fr-en.tsv{suffix}", format_tsv(PAIRS))) == ("fr", "en")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_concatenated_streams_are_read_and_truncated_ones_refused(suffix):
    stream = COMPRESSORS[suffix](GERMAN.encode())
    assert list(read_lines(write_file("joined", stream * 2))) == GERMAN.splitlines() * 2
    with pytest.raises(UserError, match="cut is a damaged"):
        list(read_lines(write_file("cut", stream[:-6])))


def test_compressed_parquet_is_read():
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"en": ["one"], "de": ["eins"]}), buffer)
    assert read_pairs(write_file("a.parquet.gz", buffer.getvalue())) == [("one", "eins")]
    assert read_pairs(write_archive("a.zip", {"a.parquet": buffer.getvalue()})) == [("one", "eins")]


@pytest.mark.parametrize("name", ["de-en.txt.zip", "a.tar", "a.tar.gz", "a.tgz", "a.tar.xz", "a.tar.bz2", "a.tar.zst"])
def test_opus_archive_is_read_without_its_metadata(name):
    write_archive(name, {**OPUS_FILES, "__MACOSX/._Books.de-en.de": b"\0\5"})
    assert (read_pairs(name), read_languages(name)) == (swap_sides(PAIRS), ("de", "en"))
    assert read_pairs(name, source_lang="en") == PAIRS


def test_glob_excludes_opus_metadata():
    paths = [write_file(name, content) for name, content in OPUS_FILES.items()]
    assert read_pairs("Books.de-en.*") == read_pairs(*paths) == swap_sides(PAIRS)


def test_member_fingerprint_depends_on_its_content():
    fingerprints = {
        open_corpus(write_archive("a.zip", {"a.tsv": format_tsv(rows)})).compute_fingerprint()
        for rows in (PAIRS, PAIRS[::-1])
    }
    assert len(fingerprints) == 2


def test_archive_with_several_splits_needs_a_member_pattern():
    members = {"train.src.gz": gzip.compress(GERMAN.encode()), "train.trg": ENGLISH, "train.id": "Books\n" * 4}
    members |= {"test.src": "eins\n", "test.trg": "one\n"}
    write_archive("a.tar", {f"data/deu-eng/{name}": content for name, content in members.items()})
    with pytest.raises(UserError, match=r"several splits.*'a\.tar/data/deu-eng/train\.\*'"):
        read_pairs("a.tar")
    assert read_pairs("a.tar/data/deu-eng/train.*") == swap_sides(PAIRS)
    assert read_languages("a.tar/*/test.*") == ("deu", "eng")
    with pytest.raises(UserError, match="no such files"):
        read_pairs("a.tar/dev.*")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("is_truncated", [False, True])
def test_damaged_archive_is_refused(name, is_truncated):
    content = Path(write_archive(name, {"a.tsv": format_tsv(PAIRS)})).read_bytes()
    Path(name).write_bytes(content[:70] if is_truncated else content[:70] + bytes(20) + content[90:])
    with pytest.raises(UserError, match=r"damaged|as an archive"):
        read_pairs(name)


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".zst"])
def test_expansion_past_the_limit_is_refused_before_the_lines_are_parsed(suffix, lower_expansion_limit):
    with pytest.raises(UserError, match="200 times its size"):
        list(islice(read_lines(write_file(f"a{suffix}", b"\n" * 8_000_000)), 1_000_000))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.xz"])
def test_archive_past_the_expansion_limit_is_refused(name, lower_expansion_limit):
    with pytest.raises(UserError, match="200 times its size"):
        read_pairs(write_archive(name, {"a.tsv": "a\tb\n" * 1_000_000}))
