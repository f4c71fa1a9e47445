from pathlib import Path

import datasets
import pytest

from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.pre_processor.formats.in_memory import InMemoryWriter
from dragoman.utils.config.resolution import resolve_config
from dragoman.utils.errors import UserError

PAIRS = [("source", "target"), ("null", "007"), ('"Oil', "Öl\u2028猫"), ("A dog.", "Ein Hund.")]
RECORDS = [{"en": source, "de": target} for source, target in PAIRS]


def resolve_options(directory, mode="train", **options):
    return resolve_config(InMemoryWriter(directory).convert_options(options, mode), mode)


def read_pairs(corpora):
    return [pair[:2] for corpus in corpora for pair in corpus]


@pytest.mark.parametrize(
    "create_data",
    [
        lambda: PAIRS,
        lambda: map(list, PAIRS),
        lambda: RECORDS,
        lambda: datasets.Dataset.from_list(RECORDS).with_format("numpy"),
        lambda: datasets.Dataset.from_list(RECORDS).to_iterable_dataset(),
        lambda: datasets.Dataset.from_list(RECORDS).to_pandas(),
    ],
    ids=["tuples", "iterator", "dicts", "dataset", "iterable_dataset", "data_frame"],
)
def test_pairs_are_read_unchanged(tmp_path, create_data):
    config = resolve_options(tmp_path, train_file=create_data(), extra_valid={"news": create_data()})
    sources = open_sources(config, ("en", "de"))
    assert read_pairs(sources.train) == read_pairs(sources.extra_valid["news"]) == PAIRS


def test_encoding_option_does_not_apply(tmp_path):
    config = resolve_options(tmp_path, train_file=PAIRS, encoding="utf-16")
    assert read_pairs(open_sources(config, None).train) == PAIRS


def test_dataset_selection_is_respected(tmp_path):
    config = resolve_options(tmp_path, dataset=datasets.Dataset.from_list(RECORDS).select([3, 1]))
    assert read_pairs(open_sources(config, ("en", "de")).train) == [PAIRS[3], PAIRS[1]]


def test_evaluate_takes_the_validation_split(tmp_path):
    config = resolve_options(tmp_path, "evaluate", dataset={"train": PAIRS, "test": PAIRS, "dev": PAIRS[1:]})
    sources = open_sources(config, None)
    assert (sources.train, read_pairs(sources.valid), sources.test) == ([], PAIRS[1:], [])


@pytest.mark.parametrize(
    ("options", "name", "expected"),
    [
        ({"train_file": ("a.en", Path("a.de"))}, "train_file", (("a.en", "a.de"),)),
        ({"train_file": [("a.en", "a.de"), ["b/*"]]}, "train_file", (("a.en", "a.de"), ("b/*",))),
        ({"hypotheses": ["missing.txt"], "mode": "evaluate"}, "hypotheses", ("missing.txt",)),
    ],
)
def test_file_names_stay_paths(tmp_path, options, name, expected):
    assert getattr(resolve_options(tmp_path, **options), name) == expected


def test_each_text_is_one_line(tmp_path):
    config = resolve_options(tmp_path, "evaluate", hypotheses=["example.com", "a\r\nb", ""])
    assert Path(*config.hypotheses).read_text() == "example.com\na b\n\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_file": []}, "train_file is empty"),
        ({"dataset": datasets.Dataset.from_dict({"en": [], "de": []})}, "train_file is empty"),
        ({"train_file": [("a", "b"), ("a", "b", "c")]}, r"train_file\[1\] must be"),
        ({"valid_file": [("a", 1)]}, r"valid_file\[0\] must be"),
        ({"train_file": {"en": ["a"], "de": ["b"]}}, "not a dict"),
        ({"train_file": PAIRS, "dataset": PAIRS}, "exclude each other"),
        ({"references": ["a b", None]}, r"references\[1\] must be a string"),
        ({"references": ["a \udcff"]}, "surrogate"),
    ],
)
def test_invalid_data_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        resolve_options(tmp_path, **options)
