import json
import shutil
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from dragoman.pre_processor.corpus.held_out import load_validation_pairs
from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.pre_processor.tokenization.backends import RustBackend
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.pre_processor.tokenization.training import create_model_files, train_tokenizer
from dragoman.training_func.inference import GenerationOptions, create_translator
from dragoman.training_func.models.loading import load_model
from dragoman.utils.arg_parser import parse_config
from dragoman.utils.config.presets import PRESETS
from dragoman.utils.errors import UserError
from tests.support.runs import VALID_PAIRS, build_tiny_flags, run_main, train_tiny_model, write_pairs
from tests.support.stopped_runs import assert_same_weights, stop_in_update
from tests.support.synthetic_data import EXAMPLE
from tests.support.tiny_models import ENGLISH, GERMAN, get_tiny_model_directory

SHAPE = ("--arch", "tiny", "--encoder_layers", 1, "--decoder_layers", 1, "--width", 16, "--ffn_size", 16)
TWO_EPOCHS = (*SHAPE, "--epochs", 2, "--max_target_length", 100)


def build_config(*flags):
    return parse_config(build_tiny_flags(None, "--arch", "tiny", *flags))


def build_model_files(*flags):
    config = build_config(*flags)
    return create_model_files(config, open_sources(config, None))


def build_pair_tokenizer(*flags):
    return load_pair_tokenizer(build_model_files(*flags), "en", "de")


@cache
def train_backend():
    texts = [*ENGLISH, *GERMAN, "<s> </s> <pad> <unk>"] * 10
    return RustBackend(train_tokenizer(texts, 400).backend_tokenizer.to_str().encode())


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("arch") / "run"
    train_tiny_model(directory, *TWO_EPOCHS)
    return directory


@given(st.text())
@example("  two  spaces\tand a tab ")
@example("a</s><pad> <unk><s>")
@example("हिन्दी 两个 👩‍👩‍👧 e\u0301 ﬁ ²")
def test_any_text_round_trips(text):
    backend = train_backend()
    assert backend.decode(backend.encode([text])) == [text]


def test_tokenizer_excludes_validation_and_test_text(tmp_path):
    valid, test = [("qqq " * 20, "xxx " * 20)], [("jjj " * 20, "yyy " * 20)]
    sets = {"train": [("zzz " * 20, "www " * 20), *valid, *test], "valid": valid, "test": test}
    flags = [word for name, pairs in sets.items() for word in (f"--{name}_file", write_pairs(tmp_path / name, pairs))]
    pieces = set(build_pair_tokenizer(*flags).target_tokens)
    assert pieces & {"Ġzzz", "Ġwww", "Ġqqq", "Ġxxx", "Ġjjj", "Ġyyy"} == {"Ġzzz", "Ġwww"}


def test_tokenizer_excludes_held_out_pairs(tmp_path):
    pairs = [(f"{letter * 3} " * 20, f"{letter.upper() * 3} " * 20) for letter in "abcde"]
    config = replace(build_config("--train_file", write_pairs(tmp_path / "train.tsv", pairs)), valid_file=())
    sources = open_sources(config, None)
    (held_out,) = load_validation_pairs(config, sources).sources
    pieces = load_pair_tokenizer(create_model_files(config, sources), "en", "de").target_tokens
    assert [source[:3] for source, _ in pairs if f"Ġ{source[:3]}" not in pieces] == [held_out[:3]]


@pytest.mark.parametrize(
    ("flag", "value", "settings"),
    [
        ("--encoder_layers", 3, ["encoder_layers"]),
        ("--decoder_layers", 1, ["decoder_layers"]),
        ("--width", 24, ["d_model", "init_std"]),
        ("--heads", 2, ["encoder_attention_heads", "decoder_attention_heads"]),
        ("--ffn_size", 40, ["encoder_ffn_dim", "decoder_ffn_dim"]),
        ("--vocab_size", 270, ["vocab_size"]),
        ("--max_positions", 90, ["max_position_embeddings"]),
    ],
)
def test_shape_flags_set_model_config(flag, value, settings):
    preset, changed = (
        json.loads((build_model_files(*flags).directory / "config.json").read_bytes()) for flags in ((), (flag, value))
    )
    assert {name for name in preset if preset[name] != changed[name]} == set(settings)
    assert changed[settings[0]] == value


def test_cache_key_includes_preset_vocab_size(monkeypatch):
    assert len(build_pair_tokenizer().target_tokens) > 265
    monkeypatch.setitem(PRESETS["tiny"], "vocab_size", 265)
    assert len(build_pair_tokenizer().target_tokens) == 265


@pytest.mark.parametrize("arch", PRESETS)
def test_preset_fills_unset_options(arch):
    config = parse_config(["--arch", arch, "-lr", "0.125", "--weight_decay", "0", "--heads", "2"])
    expected = PRESETS[arch] | {"learning_rate": 0.125, "weight_decay": 0, "heads": 2, "is_pretrained": False}
    expected["weight_decay_steps"] = None
    assert {name: getattr(config, name) for name in expected} == expected


def test_flag_overrides_dependent_preset_values():
    preset = parse_config(["--arch", "tiny"])
    assert preset.epochs and preset.dropout_warmup_epochs and not preset.repair_vocab
    assert build_config("--max_minutes", 1).epochs is None
    assert build_config("--dropout", 0.2).dropout_warmup_epochs is None
    assert build_config("--dropout", 0).token_dropout == 0
    assert preset.weight_decay_steps and build_config("--weight_decay", 0.2).weight_decay_steps is None
    assert build_config("--optimizer", "adamw").learning_rate is None
    assert build_config("--tokenizer", "any").repair_vocab
    assert build_config("--max_target_length", 3000).max_positions > 3000


def test_stored_run_keeps_preset_values(tmp_path):
    recipe = "dropout: 0.3\ndropout_warmup_epochs: 20\nweight_decay: 0.1\n"
    (tmp_path / "config.yaml").write_text(f"format_version: 1\narch: tiny\n{recipe}")
    config = parse_config(["--resume", str(tmp_path), "--no-lora"])
    assert (config.dropout, config.dropout_warmup_epochs, config.token_dropout) == (0.3, 20, 0)
    assert config.weight_decay_steps is None


def test_inspect_uses_new_tokenizer(capsys):
    assert run_main("inspect", "--arch", "tiny", "--json") == 0
    statistics = json.loads(capsys.readouterr().out)
    assert (statistics["kept"], statistics["missing_characters"]) == (800, {})


def assert_ctranslate2_equals_generate(model_files):
    pair_tokenizer = load_pair_tokenizer(model_files, "en", "de")
    torch.manual_seed(0)
    model = load_model(model_files, pair_tokenizer, pretrained=False)
    with torch.no_grad():  # so that the output depends on positions, and is not the start token again
        for name, weight in model.named_parameters():
            if "proj.weight" in name or "fc" in name:
                weight.normal_(std=0.5)
        model.lm_head.weight[model.config.pad_token_id] = 0
    with create_translator(model, pair_tokenizer, 1) as translator:
        assert translator.engine_name.startswith("CTranslate2")
        actual = [
            translation.text for translation in translator.translate(ENGLISH[:3], GenerationOptions(max_length=10))
        ]
    rows = [
        model.generate(torch.tensor([ids]), max_length=11)[0].tolist()
        for ids in pair_tokenizer.encode_sources(ENGLISH[:3])
    ]
    assert [text.split() for text in actual] == [text.split() for text in pair_tokenizer.decode(rows)]
    assert any(actual)


@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "mbart", "mbart25", "nllb"])
def test_existing_tokenizer_keeps_ids(family):
    model_files = build_model_files(*SHAPE, "--tokenizer", get_tiny_model_directory(family))
    original = AutoTokenizer.from_pretrained(get_tiny_model_directory(family))
    pair_tokenizer = load_pair_tokenizer(model_files, "en", "de")
    assert pair_tokenizer.backends["target"].encode(GERMAN) == original(GERMAN, add_special_tokens=False)["input_ids"]
    assert pair_tokenizer.decode(pair_tokenizer.encode_targets(GERMAN)) == GERMAN
    assert_ctranslate2_equals_generate(model_files)


@pytest.fixture
def high_pad_id_tokenizer(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(get_tiny_model_directory("bart"))
    tokenizer.add_special_tokens({"pad_token": "<late>"})
    tokenizer.save_pretrained(tmp_path / "late")
    return tmp_path / "late"


def test_pad_id_must_be_within_max_positions(high_pad_id_tokenizer):
    assert_ctranslate2_equals_generate(build_model_files(*SHAPE, "--tokenizer", high_pad_id_tokenizer))
    with pytest.raises(UserError, match=r"Give --max_positions 3\d\d"):
        build_model_files("--tokenizer", high_pad_id_tokenizer, "--max_positions", 100)


def test_existing_tokenizer_is_repaired(tmp_path):
    train_file = write_pairs(tmp_path / "train.tsv", [("The oil.", "Das Öl."), ("The cat.", "Die Katze.")])
    train_tiny_model(
        tmp_path / "run", *SHAPE, "--tokenizer", get_tiny_model_directory("t5"), "--train_file", train_file
    )
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run/best")
    assert tokenizer.decode(tokenizer("Das Öl.")["input_ids"], skip_special_tokens=True) == "Das Öl."


def test_tokenizer_accepts_run_directory(run_directory):
    assert build_pair_tokenizer("--tokenizer", run_directory).target_tokens == build_pair_tokenizer().target_tokens


def test_further_training_keeps_vocabulary(tmp_path):
    pair_tokenizer = build_pair_tokenizer("--train_file", write_pairs(tmp_path / "train.tsv", EXAMPLE))
    texts = [text for pair in EXAMPLE for text in pair]
    assert repair_vocabulary(pair_tokenizer, Counter("".join(texts)), texts) is pair_tokenizer


def test_saved_model_matches_transformers(run_directory):
    tokenizer, model = (
        AutoTokenizer.from_pretrained(run_directory / "best"),
        AutoModelForSeq2SeqLM.from_pretrained(run_directory / "best"),
    )
    assert type(model).__name__ == "M2M100ForConditionalGeneration"
    sources = [source for source, _ in VALID_PAIRS]
    assert tokenizer(sources)["input_ids"] == build_pair_tokenizer().encode_sources(sources)
    rows = model.generate(**tokenizer(sources, padding=True, return_tensors="pt"), max_length=101)
    saved_translations = (run_directory / "translations/valid.txt").read_text().split("\n")[:-1]
    assert [text.strip() for text in tokenizer.batch_decode(rows, skip_special_tokens=True)] == saved_translations


def test_resume_during_dropout_warmup_is_exact(run_directory, tmp_path):
    stop_in_update(6, *build_tiny_flags(tmp_path / "run", *TWO_EPOCHS, "--cache_dir", tmp_path / "cache"))
    shutil.rmtree(tmp_path / "cache")
    assert run_main("--resume", tmp_path / "run") == 0
    assert_same_weights(tmp_path / "run", run_directory)


def test_report_omits_random_baseline(run_directory):
    page = (run_directory / "report.html").read_text()
    assert "The model scores" in page and "before training" not in page


def test_stored_config_reproduces_run(run_directory, tmp_path):
    flags = ("--output_dir", tmp_path / "again", "--cache_dir", tmp_path / "cache")
    assert run_main("--config", run_directory / "config.yaml", *flags) == 0
    assert_same_weights(tmp_path / "again", run_directory)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--model", "any"), "--model and --arch exclude each other"),
        (("--tokenizer", "any", "--vocab_size", 300), "--tokenizer and --vocab_size exclude each other"),
        (("--heads", 3), "multiple of --heads 3"),
        (("--vocab_size", 100), "at least 260"),
        (("--no-train",), "--arch is for training"),
        (("--tokenizer", "./no/such/directory"), "--tokenizer ./no/such/directory"),
    ],
)
def test_errors_name_flag(flags, message):
    with pytest.raises(UserError, match=message):
        build_model_files(*flags)


@pytest.mark.parametrize("family", ["marian", "m2m100"])
def test_tokenizer_requires_tokenizer_json(family):
    with pytest.raises(UserError, match=r"must have a tokenizer\.json"):
        build_model_files("--tokenizer", get_tiny_model_directory(family))


def test_empty_corpus_is_refused(tmp_path, capsys):
    train_file = write_pairs(tmp_path / "train.tsv", VALID_PAIRS)
    assert run_main(*build_tiny_flags(tmp_path / "run", *SHAPE, "--train_file", train_file)) == 2
    assert "No training pair is left" in capsys.readouterr().err
