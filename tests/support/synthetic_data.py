"""Corpora for the tests of cleaning, diagnostics and caching."""

from functools import cache

from dragoman.pre_processor.corpus.sources import EXAMPLE_DIRECTORY, open_sources
from dragoman.pre_processor.formats.base import Corpus, Pair
from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.pre_processor import tokenize_datasets
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.utils.config.schema import Config
from tests.support.tiny_models import get_tiny_model_directory

EXAMPLE = [tuple(line.split("\t")) for line in (EXAMPLE_DIRECTORY / "train.tsv").read_text("utf-8").splitlines()[1:]]


def make_numbered_pairs(count):
    return [(f"The house number {number}.", f"Das Haus Nummer {number}.") for number in range(count)]


def make_corpus(pairs, name="pairs"):
    rows = [Pair(source, target, name, line) for line, (source, target) in enumerate(pairs, 1)]
    return Corpus(name, [], lambda skip: iter(rows), "in memory")


def write_aligned(directory, name, pairs):
    paths = tuple(directory / f"{name}.{language}" for language in ("en", "de"))
    for side, path in enumerate(paths):
        path.write_bytes("".join(f"{pair[side]}\n" for pair in pairs).encode())
    return tuple(map(str, paths))


def make_config(directory, train, valid=None, test=None, **flags):
    return Config(
        train_file=(write_aligned(directory, "train", train),),
        valid_file=() if valid is None else write_aligned(directory, "valid", valid),
        test_file=() if test is None else write_aligned(directory, "test", test),
        **{"cache_dir": str(directory / "cache"), **flags},
    )


@cache
def load_synthetic_tokenizer(family="t5", prefix=None):
    return load_pair_tokenizer(find_model(str(get_tiny_model_directory(family))), "en", "de", prefix)


def tokenize_corpus(config, pair_tokenizer=None):
    return tokenize_datasets(config, open_sources(config, None), pair_tokenizer or load_synthetic_tokenizer())


def decode_targets(data):
    return data.pair_tokenizer.decode([ids.tolist() for ids in data.train.take(range(len(data.train)))[1]])


def build_interface_pairs(count):
    """Each label in three spellings, which are near-duplicates."""
    spellings = ("Title {}", "Titel {}"), ("_Title {}", "_Titel {}"), ("Title {}...", "Titel {}…")
    return [(source.format(index), target.format(index)) for index in range(count) for source, target in spellings]
