from collections import Counter

import pytest
import torch

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.models.loading import load_model, resize_vocabulary
from dragoman.training_func.training.added_rows import (
    AddedRows,
    TrainableEmbeddingRows,
    create_step_context,
    find_added_rows,
    plan_added_rows,
)
from dragoman.utils.config.schema import Config
from tests.support.tiny_models import get_tiny_model_directory, load_tiny_repaired_tokenizer, load_tiny_tokenizer


def add_characters(pair_tokenizer, characters="ÅÑ<"):
    return repair_vocabulary(pair_tokenizer, Counter(characters), [characters])


def load_tiny_model(family):
    return load_model(find_model(str(get_tiny_model_directory(family))), load_tiny_tokenizer(family))


@pytest.fixture(name="resized_t5_small", scope="module")
def create_resized_t5_small():
    source = find_model("google-t5/t5-small")
    original = load_pair_tokenizer(source, "en", "de")
    model, repaired = load_model(source, original), add_characters(original, "ÄÖÅÑ<")
    resize_vocabulary(model, original, repaired)
    return model, original, repaired


def compute_unknown_position_logits(resized_t5_small, source, target):
    """Return the logits by token where the pretrained tokenizer has its first `<unk>` in `target`."""
    model, original, repaired = resized_t5_small
    (labels,) = original.encode_targets([target])
    index = labels.index(original.ids["target"]["<unk>"])
    with torch.no_grad():
        logits = model(input_ids=torch.tensor(repaired.encode_sources([source])), labels=torch.tensor([labels])).logits
    return dict(zip(repaired.target_tokens, logits[0, index].tolist(), strict=False))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("Mr. Dvořák", "Herr Dvořák"),
        ("I read about 東京.", "Ich las über 東京."),
        ("Good morning 😀", "Guten Morgen 😀"),
    ],
)
def test_added_characters_do_not_replace_copied_unknown_token(resized_t5_small, source, target):
    logits = compute_unknown_position_logits(resized_t5_small, source, target)
    assert max(logits[character] for character in "ÅÑ<") < logits["<unk>"] - 8
    assert max(logits["Ä"], logits["Ö"]) < logits["<unk>"] - 1


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("Many doctors work here.", "Hier arbeiten viele Ärzte.", "Ä"),
        ("He travelled to Egypt.", "Er reiste nach Ägypten.", "Ä"),
        ("The similarity is striking.", "Die Ähnlichkeit ist auffallend.", "Ä"),
        ("The public has a right to know.", "Die Öffentlichkeit hat ein Recht darauf.", "Ö"),
        ("The ecosystem is fragile.", "Das Ökosystem ist zerbrechlich.", "Ö"),
    ],
)
def test_added_capital_is_predicted_before_training(resized_t5_small, source, target, expected):
    logits = compute_unknown_position_logits(resized_t5_small, source, target)
    assert max(logits, key=logits.get) == expected


@pytest.mark.parametrize(("lora", "rate_factor"), [(False, 1.0), (True, 93.0)])
def test_added_capitals_train_at_base_learning_rate(resized_t5_small, lora, rate_factor):
    model, original, repaired = resized_t5_small
    config = Config(learning_rate=1e-3, optimizer="adamw", embedding_rate_factor=rate_factor, lora=lora)
    matrix, ids = model.shared.weight, repaired.ids["target"]
    trainable_rows = TrainableEmbeddingRows(find_added_rows(model, original, repaired) if lora else {})
    wrap_step = create_step_context(model, plan_added_rows(config, model, original, repaired), trainable_rows)
    initial_weights, matrix.grad = matrix.detach().clone(), torch.zeros_like(matrix)
    with wrap_step():
        trainable_rows.proxy_parameters.get(matrix, matrix).detach().add_(1e-3 * rate_factor)
    updates = (matrix.detach() - initial_weights).mean(dim=1)
    matrix.detach().copy_(initial_weights)
    assert updates[[ids["Ä"], ids["Ö"]]].tolist() == pytest.approx([1e-3, 1e-3], rel=0.05)
    assert updates[ids["<"]].item() == pytest.approx(0.04 * initial_weights.std().item(), rel=0.05)


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", ["t5", "flan-t5", "marian-separate"])
def test_added_character_rate_is_relative_to_matrix_std(family, lora):
    model, original = load_tiny_model(family), load_tiny_tokenizer(family)
    repaired, learning_rate = add_characters(original), original.family.learning_rate
    config = Config(learning_rate=learning_rate, optimizer="adamw", embedding_rate_factor=1.0, lora=lora)
    added_rows = plan_added_rows(config, model, original, repaired)
    resize_vocabulary(model, original, repaired)
    added_ids = find_added_rows(model, original, repaired)
    trainable_rows = TrainableEmbeddingRows(added_ids if lora else {})
    optimizer = torch.optim.Adam(trainable_rows.proxy_parameters.values() if lora else added_ids, lr=learning_rate)
    initial_weights = {matrix: matrix.detach().clone() for matrix in added_ids}
    for matrix in added_ids:
        matrix.grad = torch.ones_like(matrix)
    with create_step_context(model, added_rows, trainable_rows)():
        optimizer.step()
    assert len(added_ids) == (1 if family == "t5" else 2)
    for matrix, ids in added_ids.items():
        updates = (initial_weights[matrix] - matrix.detach()).mean(dim=1)
        assert updates[ids].tolist() == pytest.approx([0.04 * initial_weights[matrix].std().item()] * len(ids), rel=0.1)
        assert updates[0].item() == pytest.approx(0 if lora else learning_rate, rel=0.01)


def test_subwords_in_small_scale_matrix_keep_learning_rate():
    config = Config(learning_rate=5e-5, optimizer="adamw", embedding_rate_factor=1.0)
    tokenizers = load_tiny_tokenizer("marian"), load_tiny_repaired_tokenizer("marian")
    assert plan_added_rows(config, load_tiny_model("marian"), *tokenizers) == AddedRows()
