import json

import datasets
import pytest

from dragoman.utils.errors import UserError
from tests.support.corpus_files import PAIRS, format_tsv, get_texts, open_data_sources, write_file

EN_DE = {"source_lang": "en", "target_lang": "de"}


@pytest.fixture(autouse=True)
def use_offline_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def build_records(rows):
    return [{"translation": {"de": target, "en": source}} for source, target in rows]


def write_dataset(directory, **splits):
    for split, rows in splits.items():
        write_file(f"{directory}/{split}.jsonl", "\n".join(map(json.dumps, build_records(rows))))
    return directory


def test_file_flags_override_dataset_splits():
    directory = write_dataset("data", train=PAIRS[:2], validation=PAIRS[2:3], test=PAIRS[3:])
    sources = open_data_sources(dataset=directory, **EN_DE)
    assert [get_texts(*corpora) for corpora in (sources.train, sources.valid, sources.test)] == [
        PAIRS[:2],
        PAIRS[2:3],
        PAIRS[3:],
    ]
    assert sources.train[0].compute_fingerprint() != sources.test[0].compute_fingerprint()
    assert (
        get_texts(
            *open_data_sources(dataset=directory, valid_file=(write_file("v.tsv", format_tsv(PAIRS)),), **EN_DE).valid
        )
        == PAIRS
    )
    with pytest.raises(UserError, match="holds de, en"):
        open_data_sources(dataset=directory, target_lang="fr")


def test_configuration_is_chosen_by_flag():
    write_dataset("data/one", train=PAIRS[:1])
    write_dataset("data/two", train=PAIRS[1:])
    configs = "".join(f"- config_name: {name}\n  data_files: {name}/train.jsonl\n" for name in ("one", "two"))
    write_file("data/README.md", f"---\nconfigs:\n{configs}---\n")
    assert get_texts(*open_data_sources(dataset="data", dataset_config="two", **EN_DE).train) == PAIRS[1:]
    for name in (None, "three"):
        with pytest.raises(UserError, match=r"(?s)'one', 'two'.*--dataset_config"):
            open_data_sources(dataset="data", dataset_config=name)


def test_saved_dataset_with_the_translation_feature_is_read():
    features = datasets.Features({"translation": datasets.Translation(["de", "en"])})
    datasets.DatasetDict(train=datasets.Dataset.from_list(build_records(PAIRS), features)).save_to_disk("saved")
    sources = open_data_sources(dataset="saved", **EN_DE)
    assert (get_texts(*sources.train), sources.valid, sources.test) == (PAIRS, [], [])


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("./absent", "no such directory"),
        ("reviews/train.jsonl", "--train_file"),
        ("reviews", "review, stars"),
        ("empty", "train.jsonl"),
    ],
)
def test_invalid_dataset_is_refused(dataset, message):
    write_file("reviews/train.jsonl", '{"review": "Good", "stars": 5}\n')
    write_file("empty/README.md", "Nothing yet")
    with pytest.raises(UserError, match=message):
        open_data_sources(dataset=dataset)


@pytest.mark.parametrize(
    ("error", "hint"), [(ConnectionError("no route"), "network"), (FileNotFoundError("not on the Hub"), "wmt/wmt16")]
)
def test_hub_errors_include_a_hint(monkeypatch, error, hint):
    def raise_error(*arguments, **options):
        raise error

    monkeypatch.setattr(datasets, "load_dataset_builder", raise_error)
    with pytest.raises(UserError, match=hint):
        open_data_sources(dataset="wmt16")


@pytest.mark.parametrize("suffix", ["tsv", "csv", "txt"])
def test_delimited_dataset_keeps_its_text(suffix):
    rows = [("null", "None"), ("NA", "007"), ('Say "Go" now', "1.50"), ("one", "eins")]
    rows += [] if suffix == "csv" else [('"Open', '"Offen'), ('closed"', "zu")]
    write_file(
        f"data/train.{suffix}", format_tsv([("en", "de"), *rows]).replace("\t", "," if suffix == "csv" else "\t")
    )
    assert get_texts(*open_data_sources(dataset="data").train) == rows


def test_column_names_come_from_the_dataset_card():
    write_file("data/train.tsv", "eins\tone\n")
    write_file(
        "data/README.md", "---\nconfigs:\n- config_name: default\n  data_files: train.tsv\n  names: [de, en]\n---\n"
    )
    assert get_texts(*open_data_sources(dataset="data", **EN_DE).train) == [("one", "eins")]


def test_json_dataset_keeps_dates_as_text():
    write_file("data/train.jsonl", '{"en": "2020-01-01", "de": "2020-01-02"}\n')
    assert get_texts(*open_data_sources(dataset="data").train) == [("2020-01-01", "2020-01-02")]
