import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.utils.run_directory import list_checkpoints
from tests.support.runs import TRAIN_PAIRS, build_tiny_flags, read_summary, run_main, train_tiny_model, write_pairs
from tests.support.stopped_runs import load_best_weights, run_forked, stop_in_update
from tests.support.tiny_models import get_tiny_model_directory, load_tiny_tokenizer

LORA_FLAGS = ("--lora", "--lora_rank", 4)
ACCENTED_PAIRS = (*TRAIN_PAIRS, ("The oil", "Das Öl"), ("The anger", "Der Ärger"))


def test_checkpoint_is_peft_adapter_and_best_is_merged(tmp_path):
    train_tiny_model(tmp_path, *LORA_FLAGS)
    checkpoint = list_checkpoints(tmp_path)[-1]
    stored = [name for path in checkpoint.glob("*.safetensors") for name in load_file(path)]
    assert stored
    assert all("lora_" in name for name in stored)
    base = AutoModelForSeq2SeqLM.from_pretrained(get_tiny_model_directory("t5"))
    before = {name: value.clone() for name, value in base.state_dict().items()}
    expected = PeftModel.from_pretrained(base, checkpoint).merge_and_unload().state_dict()
    torch.testing.assert_close(AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "best").state_dict(), expected)
    torch.testing.assert_close(torch.load(tmp_path / "model_state.pt", weights_only=True), expected)
    changed = {name.split(".")[-2] for name in before if not torch.equal(before[name], expected[name])}
    assert changed == {"q", "k", "v", "o", "wi", "wo"}


@pytest.mark.parametrize("family", ["flan-t5", "marian"])
def test_only_added_embedding_rows_are_trained(tmp_path, family):
    data_flags = "--train_file", write_pairs(tmp_path / "train.tsv", ACCENTED_PAIRS)
    for name, learning_rate in ("initial", 1e-12), ("trained", 1e-2):
        train_tiny_model(
            tmp_path / name, *LORA_FLAGS, *data_flags, "-lr", learning_rate, "--weight_decay", 0.1, family=family
        )
    ids = PairTokenizer.load_saved(tmp_path / "trained" / "best").ids["target"]
    added = sorted(row for token, row in ids.items() if token not in load_tiny_tokenizer(family).ids["target"])
    initial, trained = (load_best_weights(tmp_path / name) for name in ("initial", "trained"))
    matrix_names = [name for name in initial if name.endswith(("shared.weight", "lm_head.weight"))]
    assert len(added) >= 2
    assert len(matrix_names) == (2 if family == "flan-t5" else 1)
    for name in matrix_names:
        assert (initial[name] != trained[name]).any(1).nonzero().flatten().tolist() == added


@pytest.mark.parametrize(
    ("family", "flags"), [("t5", ("--average_last", 2)), ("llama", ("--optimizer", "muon", "--trim_vocab"))]
)
def test_resume_is_bit_identical(tmp_path, family, flags):
    flags = (
        *LORA_FLAGS,
        *flags,
        "--train_file",
        write_pairs(tmp_path / "train.tsv", ACCENTED_PAIRS),
        "-e",
        2,
        "--best_metric",
        "loss",
    )
    expected = train_tiny_model(tmp_path / "reference", *flags, family=family)
    stop_in_update(7, *build_tiny_flags(tmp_path / "stopped", *flags, family=family))
    assert run_main("--resume", tmp_path / "stopped") == 0
    torch.testing.assert_close(
        load_best_weights(tmp_path / "stopped"), load_best_weights(tmp_path / "reference"), rtol=0, atol=0
    )
    assert read_summary(tmp_path / "stopped")["valid"] == expected["valid"]


def test_two_processes_match_one(tmp_path):
    data_flags = "--train_file", write_pairs(tmp_path / "train.tsv", ACCENTED_PAIRS)
    flags = *LORA_FLAGS, *data_flags, "--dropout", 0, "--optimizer", "sgd", "-lr", 0.05
    train_tiny_model(tmp_path / "one", *flags)
    assert run_forked(build_tiny_flags(tmp_path / "two", *flags), ranks=2) == [0, 0]
    torch.testing.assert_close(
        load_best_weights(tmp_path / "two"), load_best_weights(tmp_path / "one"), rtol=0, atol=1e-5
    )


def test_resume_refuses_changed_initial_model(tmp_path, capsys):
    initial_model = shutil.copytree(get_tiny_model_directory("t5"), tmp_path / "initial_model")
    stop_in_update(2, *build_tiny_flags(tmp_path / "run", *LORA_FLAGS, "--model", initial_model))
    model = AutoModelForSeq2SeqLM.from_pretrained(get_tiny_model_directory("t5"))
    model.shared.weight.data[5] += 1
    model.save_pretrained(initial_model)
    assert run_main("--resume", tmp_path / "run") == 2
    assert "changed since this run started" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--lora", "--lora_targets", "q_proj"), "This model has q, k, v, o, wi, wo."),
        (("--lora", "--arch", "tiny"), "--lora adapts a pretrained model"),
        (("--lora_rank", 8), "--lora_rank needs --lora"),
    ],
)
def test_invalid_options_are_refused(tmp_path, capsys, flags, message):
    assert run_main(*build_tiny_flags(tmp_path, *flags)) == 2
    assert message in capsys.readouterr().err
