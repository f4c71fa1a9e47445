import copy
from functools import cache

import numpy as np
import pytest
import torch

from dragoman.training_func.inference import GenerationOptions, create_translator
from dragoman.training_func.inference.engines.base import GenerationConstraints, GenerationRequest
from dragoman.training_func.inference.engines.beam_search import run_beam_search
from dragoman.training_func.inference.engines.generate_engine import GenerateEngine
from dragoman.training_func.inference.engines.packed_engine import PackedEngine
from tests.support.tiny_models import ENGLISH, FAMILIES, VARIANTS
from tests.training_func.inference.test_engines import load_perturbed_model
from tests.training_func.models.test_packed import DEVICE


@cache
def load_early_ending_model(family):
    """A random model would run every hypothesis to the length limit."""
    model, pair_tokenizer = load_perturbed_model(family)
    model, constraints = copy.deepcopy(model), GenerationConstraints.from_model(model, pair_tokenizer)
    with torch.no_grad():
        model.lm_head.weight[constraints.end] *= 3
    return model.to(DEVICE), pair_tokenizer, constraints


def make_requests(sources, constraints):
    return [GenerationRequest(source, constraints.default_target_prefix) for source in sources]


def search_all(engine, sources, decoding):
    return [row for _, row in sorted(engine.generate(make_requests(sources, engine.constraints), decoding))]


def assert_same_hypotheses(actual, expected):
    assert [[it[:2] for it in row] for row in actual] == [[it[:2] for it in row] for row in expected]
    scores = [[it.score for row in rows for it in row] for rows in (actual, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@pytest.mark.parametrize("family", ["flan-t5", "marian", "nllb"])
@pytest.mark.parametrize(("beams", "n_best", "length_penalty"), [(1, 1, 1.0), (3, 3, 0.5), (4, 1, 1.5)])
@torch.no_grad()
def test_beam_search_equals_generate(family, beams, n_best, length_penalty):
    model, pair_tokenizer, constraints = load_early_ending_model(family)
    sources = pair_tokenizer.encode_sources(ENGLISH[:6])
    decoding = GenerationOptions(
        num_beams=beams, max_length=7, length_penalty=length_penalty, n_best=n_best, scores=True
    )
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sources)), True, -1).to(DEVICE)
    state = {"sources": padded, "prefixes": padded[:, :0]}

    def decode_step(parents, tokens, k):
        ids = state["sources"] = state["sources"][parents]
        state["prefixes"] = torch.cat([state["prefixes"][parents], torch.tensor(tokens, device=DEVICE)[:, None]], 1)
        logits = model(ids.where(ids >= 0, model.config.pad_token_id), ids >= 0, state["prefixes"]).logits
        log_probabilities = logits[:, -1].log_softmax(1)
        log_probabilities[:, [token for (token,) in constraints.banned]] = -np.inf
        return tuple(each.cpu().numpy() for each in log_probabilities.topk(k))

    expected = search_all(GenerateEngine(model, constraints), sources, decoding)
    assert_same_hypotheses(
        run_beam_search(decode_step, make_requests(sources, constraints), constraints, decoding), expected
    )


@pytest.mark.parametrize(
    "family",
    [pytest.param(it, marks=() if it in ("flan-t5", "marian") else pytest.mark.gpu) for it in FAMILIES + VARIANTS],
)
def test_engine_equals_generate(family):
    model, pair_tokenizer, constraints = load_early_ending_model(family)
    if DEVICE.type == "cuda":
        sources, settings = pair_tokenizer.encode_sources(ENGLISH * 2), [(1, 40), (4, 40)]
    else:
        sources, settings = pair_tokenizer.encode_sources(["Yes", "The cat"]), [(2, 4)]
    for beams, max_length in settings:
        decoding = GenerationOptions(num_beams=beams, n_best=beams, max_length=max_length, scores=True)
        actual = search_all(PackedEngine(model, constraints, torch.float32), sources, decoding)
        assert_same_hypotheses(actual, search_all(GenerateEngine(model, constraints), sources, decoding))


@pytest.mark.gpu
def test_fp16_is_the_default_and_falls_back_to_bf16_on_overflow():
    model, pair_tokenizer, constraints = load_early_ending_model("marian")
    with create_translator(model, pair_tokenizer, 1) as translator:
        assert translator.engine_name == "Triton float16 on cuda"
    model = copy.deepcopy(model)
    model.get_encoder().layers[0].fc1.weight.detach().mul_(1e5)
    sources, decoding = pair_tokenizer.encode_sources(ENGLISH), GenerationOptions(max_length=8, scores=True)
    results = [
        search_all(PackedEngine(model, constraints, it), sources, decoding) for it in (torch.float16, torch.bfloat16)
    ]
    assert results[0] == results[1]
    assert np.isfinite([best.score for (best,) in results[0]]).all()
