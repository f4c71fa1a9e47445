import json
import re
import shutil

import huggingface_hub
import pytest
import torch
from huggingface_hub import errors
from safetensors.torch import load_file

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.models.loading import load_model, save_model
from dragoman.utils.errors import UserError
from tests.support.tiny_models import copy_tiny_model, get_tiny_model_directory, load_tiny_tokenizer

COMMIT = "a1" * 20


def make_hub_error(error_type):
    error = error_type.__new__(error_type)  # the constructors need an HTTP response
    error.args = ("refused",)
    return error


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """Puts a directory into an empty Hub cache as acme/model. Any request fails the test."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("socket.getaddrinfo", lambda *arguments, **options: pytest.fail("the network was used"))

    def add_snapshot(directory):
        repository = tmp_path / "hub" / "models--acme--model"
        shutil.copytree(directory, repository / "snapshots" / COMMIT)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(COMMIT)

    return add_snapshot


@pytest.fixture
def run_directory(tmp_path):
    model_files = find_model(str(get_tiny_model_directory("t5")))
    pair_tokenizer = load_pair_tokenizer(model_files, "de", "fr", prefix="legal: ")
    save_model(load_model(model_files, pair_tokenizer), pair_tokenizer, tmp_path / "run" / "best")
    return tmp_path / "run"


def test_run_directory_resolves_to_best_model(run_directory):
    model_files = find_model(str(run_directory))
    assert (model_files.location, model_files.run_directory) == (str(run_directory / "best"), run_directory)
    assert (model_files.model_type, model_files.languages, model_files.prefix) == ("t5", ("de", "fr"), "legal: ")


def test_missing_best_model_suggests_resume(tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 1\n")
    with pytest.raises(UserError, match=r"no best/.*--resume"):
        find_model(str(tmp_path))


def test_deleted_best_model_suggests_checkpoint(run_directory):
    (run_directory / "config.yaml").write_text("seed: 1\n")
    (run_directory / "checkpoints").mkdir()
    (run_directory / "best").rename(run_directory / "checkpoints" / "step-8")
    for name in (run_directory, run_directory / "best"):
        with pytest.raises(UserError) as refusal:
            find_model(str(name))
        assert find_model(re.search(r"checkpoint, --model (\S+),", str(refusal.value))[1]).languages == ("de", "fr")


@pytest.mark.parametrize("key", ["source_lang", "target_lang", "prefix", "frames"])
@pytest.mark.parametrize("is_missing", [True, False])
def test_invalid_setting_is_named(tmp_path, key, is_missing):
    load_tiny_tokenizer("t5").save(copy_tiny_model("t5", tmp_path / "model"))
    path = tmp_path / "model" / "dragoman.json"
    settings = json.loads(path.read_text()) | {key: 7}
    path.write_text(json.dumps({name: value for name, value in settings.items() if name != key or not is_missing}))
    with pytest.raises(
        UserError, match=rf"dragoman\.json is invalid: key '{key}' {'is missing' if is_missing else 'must be of'}"
    ):
        load_pair_tokenizer(find_model(str(path.parent)), "en", "de")


def test_invalid_model_path_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a model directory"):
        find_model(str(tmp_path))
    with pytest.raises(UserError, match="no such directory"):
        find_model(str(tmp_path / "typo"))


def test_invalid_config_json_is_named(tmp_path):
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(UserError, match=r"config\.json is not valid JSON"):
        find_model(str(tmp_path))


def test_encoder_only_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "architectures": ["BertForMaskedLM"]}))
    with pytest.raises(UserError, match="bert, which is neither a text-to-text encoder-decoder"):
        find_model(str(tmp_path))


def test_marian_declares_single_pair():
    assert find_model(str(get_tiny_model_directory("marian"))).languages == ("en", "de")
    assert find_model(str(get_tiny_model_directory("marian-multi"))).languages is None


@pytest.mark.parametrize("revision", [None, COMMIT])
@pytest.mark.parametrize("family", ["t5", "marian"])
def test_cached_model_loads_offline(hub_cache, family, revision):
    hub_cache(get_tiny_model_directory(family))
    model_files = find_model("acme/model", revision)
    assert (model_files.location, model_files.revision) == ("acme/model", COMMIT)
    assert load_model(model_files, load_pair_tokenizer(model_files, "en", "de")).config.model_type == family


@pytest.mark.parametrize("cached", [["tokenizer.json"], ["tokenizer.json", "tokenizer_config.json"]])
def test_partial_hub_cache_is_completed(hub_cache, tmp_path, monkeypatch, cached):
    repository = get_tiny_model_directory("llama")
    (tmp_path / "partial").mkdir()
    for name in ("config.json", *cached):
        shutil.copy(repository / name, tmp_path / "partial")
    hub_cache(tmp_path / "partial")
    model_files = find_model("acme/model")

    def download_file(name, file_name, revision):
        if not (repository / file_name).exists():
            raise make_hub_error(errors.RemoteEntryNotFoundError)
        return shutil.copy(repository / file_name, model_files.directory)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    assert load_pair_tokenizer(model_files, "en", "de").settings == load_tiny_tokenizer("llama").settings


def test_bin_weights_skip_safetensors_conversion(hub_cache, tmp_path, monkeypatch):
    directory = copy_tiny_model("t5", tmp_path / "model")
    torch.save(load_file(directory / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    hub_cache(directory)
    model_files, threads = find_model("acme/model"), []
    # The cache records the files that the repository lacks, and the weights arrive with the first request.
    (absent := model_files.directory.parents[1] / ".no_exist" / COMMIT).mkdir(parents=True)
    (absent / "adapter_config.json").touch()
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.has_file", lambda *arguments, **options: False)
    monkeypatch.setattr("transformers.modeling_utils.Thread", lambda **options: threads.append(options))
    monkeypatch.setattr(
        "transformers.modeling_utils.cached_file",
        lambda name, file_name, **options: str(tmp_path / file_name) if (tmp_path / file_name).exists() else None,
    )
    assert load_model(model_files, load_tiny_tokenizer("t5")).config.model_type == "t5"
    assert not threads


def test_hub_model_keeps_languages(hub_cache, run_directory):
    hub_cache(run_directory / "best")
    assert find_model("acme/model").languages == ("de", "fr")


@pytest.mark.parametrize(
    ("error_type", "hint"),
    [
        (errors.GatedRepoError, "gated.*hf auth login"),
        (errors.RepositoryNotFoundError, "Check the spelling"),
        (errors.RevisionNotFoundError, "Check --revision"),
        (errors.LocalEntryNotFoundError, "cannot be reached.*give its directory"),
    ],
)
def test_hub_errors_include_hint(hub_cache, monkeypatch, error_type, hint):
    def raise_hub_error(*arguments, **options):
        raise make_hub_error(error_type)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_hub_error)
    with pytest.raises(UserError, match=f"acme/model.*{hint}"):
        find_model("acme/model")


def test_gated_weights_error_is_unwrapped(hub_cache):
    def load_gated_model(location, **options):
        raise OSError("wrapped by transformers") from make_hub_error(errors.GatedRepoError)

    hub_cache(get_tiny_model_directory("t5"))
    with pytest.raises(UserError, match="gated"):
        find_model("acme/model").load(load_gated_model)


@pytest.mark.parametrize(("removed", "message"), [("tokenizer.json", "no tokenizer"), ("model.safetensors", "safet")])
def test_missing_model_file_is_refused(tmp_path, removed, message):
    shutil.copytree(get_tiny_model_directory("t5"), tmp_path / "model", ignore=shutil.ignore_patterns(removed))
    model_files = find_model(str(tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        load_model(model_files, load_pair_tokenizer(model_files, "en", "de"))
