import itertools
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.inference import GenerationOptions
from dragoman.utils.arg_parser import parse_config
from dragoman.utils.config.yaml_file import read_settings
from tests.support.runs import TRAIN_PAIRS, run_main, train_tiny_model, write_pairs
from tests.support.tiny_models import get_tiny_model_directory


def train_and_read_settings(run_directory, *flags, family="t5"):
    train_tiny_model(run_directory, "--max_steps", 1, "--no-validate", *flags, family=family)
    return read_settings(run_directory / "config.yaml")


@pytest.mark.parametrize(("family", "rate"), [("t5", 1e-3), ("marian", 5e-5)])
def test_learning_rate_follows_the_model_family(tmp_path, family, rate):
    settings = train_and_read_settings(tmp_path / "run", family=family)
    assert (settings["learning_rate"], settings["embedding_rate_factor"]) == (rate, 1)


@pytest.fixture
def large_embeddings(tmp_path):
    directory = shutil.copytree(get_tiny_model_directory("t5"), tmp_path / "model")
    model = AutoModelForSeq2SeqLM.from_pretrained(get_tiny_model_directory("t5"))
    with torch.no_grad():
        model.shared.weight *= 20 / model.shared.weight.std()
    model.save_pretrained(directory)
    return directory


def test_only_a_new_language_raises_the_learning_rates(tmp_path, large_embeddings):
    words = ["".join(letters) for letters in itertools.product("бвгджзклм", "аеиоуыэюя")]
    pairs = [(source, " ".join(words[start::9])) for source, _ in TRAIN_PAIRS for start in range(9)]
    new_language_flags = "--train_file", write_pairs(tmp_path / "train.tsv", pairs), "--no-clean"

    def get_learning_rates(name, *flags):
        settings = train_and_read_settings(tmp_path / name, *flags)
        return settings["learning_rate"], settings["embedding_rate_factor"]

    assert get_learning_rates("known", "--model", large_embeddings) == (1e-3, 1)
    assert get_learning_rates("new", "--model", large_embeddings, *new_language_flags) == (4e-3, 80)
    assert get_learning_rates("sgd", "--model", large_embeddings, *new_language_flags, "--optimizer", "sgd") == (
        4e-3,
        1,
    )
    assert get_learning_rates("small embeddings", *new_language_flags) == (4e-3, 1)


@pytest.mark.parametrize("subdirectory", ["", "best"])
def test_decoding_options_are_inherited_unless_set(tmp_path, subdirectory):
    train_tiny_model(tmp_path, "--num_beams", 2, "--length_penalty", 1.5, "--max_steps", 1, "--no-validate")

    def get_decoding_options(*flags):
        options = GenerationOptions.from_model(
            parse_config(["translate", *flags]), find_model(str(tmp_path / subdirectory)), 4
        )
        return options.num_beams, options.length_penalty, options.max_length

    assert get_decoding_options() == (2, 1.5, 80)
    assert get_decoding_options("--num_beams", "5", "--length_penalty", "1", "--max_target_length", "256") == (
        5,
        1,
        256,
    )
    assert get_decoding_options("--n_best", "3") == (4, 1.5, 80)


def test_training_inherits_scoring_options_from_the_model(tmp_path):
    def get_settings(name, *flags):
        settings = train_and_read_settings(tmp_path / name, *flags)
        return settings.get("bleu_tokenizer"), settings["length_penalty"], settings["placeholder_pattern"]

    expected = "intl", 1.5, ("@@",)
    first_flags = "--bleu_tokenizer", "intl", "--length_penalty", 1.5, "--placeholder_pattern", "@@"
    assert get_settings("first", *first_flags) == expected
    assert get_settings("inherited", "--model", tmp_path / "first" / "best") == expected
    assert get_settings("explicit", "--model", tmp_path / "first", "--length_penalty", 1) == ("intl", 1, ("@@",))


def test_validation_preserves_the_thread_count(tmp_path):
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        train_tiny_model(tmp_path / "run")
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(thread_count)


def test_added_character_rate_survives_a_resume(tmp_path, large_embeddings):
    pairs = [(source, f"{target} Ω") for source, target in TRAIN_PAIRS]
    flags = "--model", large_embeddings, "--train_file", write_pairs(tmp_path / "train.tsv", pairs)
    flags += "--scheduler", "constant", "--num_warmup_steps", 0
    train_tiny_model(tmp_path / "reference", *flags, "--max_steps", 2)
    train_tiny_model(tmp_path / "run", *flags, "--max_steps", 1)
    assert run_main("--resume", tmp_path / "run", "--max_steps", 2) == 0
    first, second, reference = (
        load_file(tmp_path / run / "checkpoints" / f"step-{step}" / "model.safetensors")["shared.weight"]
        for run, step in (("run", 1), ("run", 2), ("reference", 2))
    )
    tokens = PairTokenizer.load_saved(tmp_path / "run" / "best").source_tokens
    updated_tokens = [tokens[row] for row in ((second - first).abs().amax(1) > 0.01).nonzero().flatten()]
    assert updated_tokens and all("Ω" in token for token in updated_tokens)
    assert torch.equal(second, reference)


def test_add_language_is_rejected_for_a_model_without_language_tokens(tmp_path, capsys):
    flags = "--model", get_tiny_model_directory("t5"), "--output_dir", tmp_path / "run", "--add_language"
    assert run_main(*flags, "--debug", "--device", "cpu") == 2
    assert "--add_language has no effect" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
