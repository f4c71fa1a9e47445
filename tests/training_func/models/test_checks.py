import io
import shutil
from contextlib import suppress
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.pre_processor.tokenization.training import _load_existing_tokenizer
from dragoman.training_func.models.checks import check_decoding
from dragoman.training_func.models.loading import load_model, resize_vocabulary, save_model
from dragoman.utils.errors import UserError
from tests.support.tiny_models import (
    copy_tiny_model,
    get_tiny_model_directory,
    load_tiny_repaired_tokenizer,
    load_tiny_tokenizer,
)


def load_directory(directory, **options):
    model_files = find_model(str(directory))
    return load_model(model_files, load_pair_tokenizer(model_files, "en", "de"), **options)


def rename_tensors(directory, old, new):
    """With `new` None, the tensors are removed."""
    tensors = load_file(directory / "model.safetensors")
    renamed = {
        name.replace(old, new or old): value.clone() for name, value in tensors.items() if new or old not in name
    }
    save_file(renamed, directory / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("family", "old", "new", "expected"),
    [
        ("t5", "encoder.block.1.layer.1.DenseReluDense.wo", None, r"1 tensor is missing \(encoder.block.1.layer.1"),
        ("marian", "decoder.layers.0.fc1", "decoder.layers.0.dense", r"2 tensors are missing \(model.decoder.layers"),
        ("marian", "final_logits_bias", "logits_bias", "missing .final_logits_bias"),
        ("llama", "model.norm", None, "missing .model.norm.weight"),
        ("flan-t5", "lm_head", "head", "missing .lm_head.weight"),
    ],
)
def test_missing_and_misnamed_tensors_are_refused(tmp_path, family, old, new, expected):
    rename_tensors(copy_tiny_model(family, tmp_path / "model"), old, new)
    with pytest.raises(UserError, match=expected):
        load_directory(tmp_path / "model")


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("t5", "encoder.final_layer_norm.weight", torch.nan),
        ("llama", "model.norm.weight", -torch.inf),
        ("marian", "final_logits_bias", torch.nan),
    ],
)
def test_non_finite_weights_are_refused(tmp_path, family, name, value):
    path = copy_tiny_model(family, tmp_path / "model") / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    tensors[name].view(-1)[3] = value
    save_file(tensors, path, {"format": "pt"})
    with pytest.raises(UserError, match=rf"NaN or infinite values \({name}\)"):
        load_directory(path.parent)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"num_layers": 1}, "in layers that config.json does not"), ({"d_ff": 8}, "another shape")],
)
def test_mismatched_config_is_refused(tmp_path, changes, expected):
    with pytest.raises(UserError, match=expected):
        load_directory(copy_tiny_model("t5", tmp_path / "model", **changes))


@pytest.mark.parametrize(
    ("family", "tokenizer_family", "expected"),
    [
        ("t5", "bart", "rows"),
        ("nllb", "t5", "rows"),
        ("t5", "madlad", "rows|eos_token_id"),
        ("bart", "llama", "rows|eos_"),
    ],
)
def test_mismatched_tokenizer_is_refused(tmp_path, family, tokenizer_family, expected):
    shutil.copytree(get_tiny_model_directory(tokenizer_family), tmp_path / "model")
    for name in ("config.json", "model.safetensors"):
        shutil.copy(get_tiny_model_directory(family) / name, tmp_path / "model")
    with pytest.raises(UserError, match=f"tokenizer of --model .* does not fit the model: .*({expected})"):
        load_directory(tmp_path / "model")


def test_mismatched_special_ids_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"</s> has id 1, and config\.json has eos_token_id 2"):
        load_directory(copy_tiny_model("t5", tmp_path / "model", eos_token_id=2))


def test_vocabulary_digest_detects_base_tokenizer(tmp_path):
    model = load_directory(get_tiny_model_directory("t5"))
    resize_vocabulary(model, load_tiny_tokenizer("t5"), load_tiny_repaired_tokenizer("t5"))
    save_model(model, load_tiny_repaired_tokenizer("t5"), tmp_path)
    load_directory(tmp_path)
    shutil.copy(get_tiny_model_directory("t5") / "tokenizer.json", tmp_path)
    with pytest.raises(UserError, match="does not fit the model"):
        load_directory(tmp_path)


@pytest.fixture
def add_custom_code(tmp_path, monkeypatch):
    """The module leaves a marker file if it runs, and stdin would approve it."""
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO("Yes\n" * 5))

    def add_module(directory):
        (directory / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w').close()\n")
        return directory

    yield add_module
    assert stdin.tell() == 0 and not (tmp_path / "marker").exists()


def test_custom_model_code_is_refused(tmp_path, add_custom_code):
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    directory = add_custom_code(copy_tiny_model("llama", tmp_path / "model", model_type="custom", auto_map=auto_map))
    with pytest.raises(UserError, match="its own Python code"):
        load_directory(directory)


def test_custom_tokenizer_code_is_refused(tmp_path, add_custom_code):
    changes = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", None]}}
    directory = add_custom_code(copy_tiny_model("t5", tmp_path / "model", "tokenizer_config.json", **changes))
    with pytest.raises(UserError, match="its own Python code"):
        load_directory(directory)
    (directory / "config.json").unlink()
    with suppress(UserError):  # A new model can use the tokenizer.json alone.
        _load_existing_tokenizer(str(directory))


def test_native_model_ignores_custom_code(tmp_path, add_custom_code):
    directory = copy_tiny_model("llama", tmp_path / "model", auto_map={"AutoModelForCausalLM": "custom.Model"})
    assert type(load_directory(add_custom_code(directory))) is transformers.LlamaForCausalLM


@pytest.mark.parametrize("family", ["t5gemma", "t5gemma2", "gemma3", "qwen3_5", "madlad"])
def test_training_and_generation_logits_match(tmp_path, family):
    model_files, pair_tokenizer = find_model(str(get_tiny_model_directory(family))), load_tiny_tokenizer(family)
    model = load_model(model_files, pair_tokenizer, dropout=0.1)
    check_decoding(model_files, model, pair_tokenizer)
    save_model(model, pair_tokenizer, tmp_path)
    check_decoding(model_files, load_directory(tmp_path), pair_tokenizer)
    (target,) = pair_tokenizer.encode_targets(["Hund"])
    ends = model.generation_config.eos_token_id
    assert target[-1] in (ends if isinstance(ends, list) else [ends])
    assert "<bos>" not in [pair_tokenizer.target_tokens[index] for index in target]


def test_wrong_decoder_start_token_is_refused():
    model_files, pair_tokenizer = find_model(str(get_tiny_model_directory("t5gemma"))), load_tiny_tokenizer("t5gemma")
    model = load_model(model_files, pair_tokenizer)
    model.generation_config.decoder_start_token_id = model.config.pad_token_id
    with pytest.raises(UserError, match=r"of type other.*training and decoding passes give different logits"):
        check_decoding(replace(model_files, model_type="other"), model, pair_tokenizer)


def test_unknown_family_runs_decoding_check(monkeypatch):
    monkeypatch.setattr(transformers.PhiForCausalLM, "loss_function", lambda *_, **__: torch.tensor(0.0))
    with pytest.raises(UserError, match="of type phi, which Dragoman cannot use"):
        load_directory(get_tiny_model_directory("phi"))


def test_fsmt_is_refused(tmp_path):
    transformers.FSMTConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"fsmt, which cannot be trained.*Marian"):
        find_model(str(tmp_path))
