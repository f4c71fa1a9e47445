from collections import Counter
from dataclasses import replace
from functools import cache

import pytest
import torch
from transformers import AutoTokenizer

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization import trimming
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.pre_processor.tokenization.trimming import trim_vocabulary
from dragoman.training_func.inference import GenerationOptions, create_translator
from dragoman.training_func.models.loading import load_model, resize_vocabulary, save_model
from dragoman.training_func.models.loss import PlainLoss
from tests.support.tiny_models import ENGLISH, FAMILIES, GERMAN, VARIANTS, get_tiny_model_directory, load_tiny_tokenizer

SOURCES, TARGETS = ENGLISH[:2], GERMAN[:2]


def trim_tokenizer(pair_tokenizer, sources=SOURCES, targets=TARGETS):
    return trim_vocabulary(pair_tokenizer, Counter("".join(sources + targets)), [(sources, targets)])


def list_pieces(pair_tokenizer, sources, targets):
    return (
        [[pair_tokenizer.source_tokens[id_] for id_ in ids] for ids in pair_tokenizer.encode_sources(sources)],
        [[pair_tokenizer.target_tokens[id_] for id_ in ids] for ids in pair_tokenizer.encode_targets(targets)],
    )


def compute_logits(model, pair_tokenizer):
    loss = PlainLoss(model)
    return model(
        **loss.build_device_batch(
            pair_tokenizer.encode_sources(SOURCES), pair_tokenizer.encode_targets(TARGETS), model.device
        )
    ).logits


@pytest.mark.parametrize("family", [*FAMILIES, *VARIANTS, "gpt2", "qwen2", "phi"])
def test_trimmed_model_keeps_logits_and_reloads(family, tmp_path, monkeypatch):
    monkeypatch.setattr(trimming, "load_common_words", lambda language: ["window"])
    original = load_tiny_tokenizer(family)
    pair_tokenizer = trim_tokenizer(original)
    assert len(pair_tokenizer.target_tokens) < len(original.target_tokens) - 20
    assert list_pieces(pair_tokenizer, SOURCES, TARGETS) == list_pieces(original, SOURCES, TARGETS)
    assert pair_tokenizer.decode(pair_tokenizer.encode_targets(GERMAN)) == GERMAN

    model = load_model(find_model(str(get_tiny_model_directory(family))), original)
    before, end = compute_logits(model, original), model.config.eos_token_id
    resize_vocabulary(model, original, pair_tokenizer)
    save_model(model, pair_tokenizer, tmp_path)
    model_files = find_model(str(tmp_path))
    reloaded_pair_tokenizer = load_pair_tokenizer(model_files, "en", "de")
    assert reloaded_pair_tokenizer.compute_fingerprint() == PairTokenizer.load_saved(tmp_path).compute_fingerprint()
    reloaded = load_model(model_files, reloaded_pair_tokenizer)
    old_ids = [original.ids["target"][token] for token in pair_tokenizer.target_tokens]
    torch.testing.assert_close(compute_logits(reloaded, pair_tokenizer)[..., : len(old_ids)], before[..., old_ids])
    assert pair_tokenizer.target_tokens[reloaded.config.eos_token_id] == original.target_tokens[end]
    if not (pair_tokenizer.family.is_decoder_only or pair_tokenizer.family.language_in_prefix):
        plain = AutoTokenizer.from_pretrained(tmp_path)([pair_tokenizer.prefix + text for text in SOURCES])["input_ids"]
        assert plain == pair_tokenizer.encode_sources(SOURCES)
    with create_translator(reloaded, pair_tokenizer, 1) as translator:
        assert len(translator.translate(SOURCES, GenerationOptions(max_length=3))) == 2


@cache
def load_t5_small(*languages):
    return load_pair_tokenizer(replace(find_model("google-t5/t5-small"), is_for_training=True), *languages)


def test_trimming_keeps_common_words_of_both_languages():
    original = load_t5_small("en", "de")
    pair_tokenizer = trim_tokenizer(original)
    news = (
        ["The Senate rejected the budget by 52 votes in 2019."],
        ["Die Straße zum Europäischen Parlament ist gesperrt."],
    )
    assert list_pieces(pair_tokenizer, *news) == list_pieces(original, *news)
    assert {"▁aujourd", "▁trebuie"} <= original.ids["target"].keys() - pair_tokenizer.ids["target"].keys()
    assert pair_tokenizer.decode(pair_tokenizer.encode_targets(["Il faut aujourd'hui"])) == ["Il faut aujourd'hui"]


def test_language_without_word_list_keeps_tokens_in_its_alphabet():
    pair_tokenizer = trim_tokenizer(
        load_t5_small("en", "sw"), targets=["Kivuko kinaondoka bandarini saa moja.", "Mbwa anaruka juu."]
    )
    assert "▁aujourd" in pair_tokenizer.ids["target"]
    assert "▁être" not in pair_tokenizer.ids["target"]
