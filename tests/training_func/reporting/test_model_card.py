import re
from pathlib import Path

import pytest
import yaml

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.inference import GenerationOptions
from dragoman.training_func.inference.snippets import render_transformers_snippet
from dragoman.training_func.models.loading import load_model, save_model
from dragoman.training_func.reporting.model_card import render_model_card
from tests.support.tiny_models import get_tiny_model_directory


def parse_front_matter(card):
    return yaml.safe_load(card.split("---\n")[1])


def test_card_has_languages_base_model_and_scores(summary):
    card = render_model_card(summary, "")
    assert parse_front_matter(card)["language"] == ["en", "no"]
    assert parse_front_matter(card)["base_model"] == "google-t5/t5-small"
    assert "| Validation | 37.46 | 60.00 |" in card
    assert "| Test" not in card


def test_card_omits_local_paths(summary, tmp_path):
    card = render_model_card({**summary, "model": str(tmp_path / "first-run")}, "")
    assert "first-run" in card
    assert tmp_path.name not in card
    assert "base_model" not in parse_front_matter(card)


def test_random_initialization_has_no_base_model(summary):
    card = render_model_card({**summary, "is_pretrained": False}, "")
    assert "starting from random weights" in card
    assert "base_model" not in parse_front_matter(card)


@pytest.mark.parametrize(("family", "prefix"), [("bart", 'it\'s "{x}"\n```: '), ("nllb", None)])
def test_snippet_uses_prefix_and_target_token(summary, tmp_path, monkeypatch, family, prefix):
    model_files = find_model(str(get_tiny_model_directory(family)))
    pair_tokenizer = load_pair_tokenizer(model_files, "en", "de", prefix)
    save_model(load_model(model_files, pair_tokenizer), pair_tokenizer, tmp_path)
    monkeypatch.chdir(tmp_path)
    card = render_model_card(
        summary, render_transformers_snippet(Path(), pair_tokenizer, "Hello.", GenerationOptions(max_length=3))
    )
    names = {}

    exec(re.search(r"^```python\n(.*?)^```", card, re.S | re.M)[1], names)

    assert names["ids"].tolist() == pair_tokenizer.encode_sources(["Hello."])
    assert pair_tokenizer.target_tokens[names["output"][1]] == (pair_tokenizer.target_token if prefix else "deu_Latn")
