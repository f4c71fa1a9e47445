"""Both engines against plain transformers."""

import copy
import tempfile
from collections import Counter
from functools import cache

import pytest
import torch
import transformers

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.inference import GenerationOptions, create_translator
from dragoman.training_func.inference.engines.base import GenerationRequest
from dragoman.training_func.inference.loading import create_reference_translator
from dragoman.training_func.models.loading import load_model, resize_vocabulary
from tests.support.tiny_models import DECODERS, ENGLISH, FAMILIES, VARIANTS, get_tiny_model_directory

LINES = [*ENGLISH[:4], "Čeština", "Yes"]
LIMIT = 10
ENGINES = {
    "ctranslate2": lambda model, pair_tokenizer: create_translator(model, pair_tokenizer, 2),
    "generate": create_reference_translator,
}
each_engine = pytest.mark.parametrize("make", ENGINES.values(), ids=ENGINES)


@cache
def load_perturbed_model(family):
    """A repaired model in which every weight has moved, as after training."""
    source = find_model(str(get_tiny_model_directory(family)))
    original = load_pair_tokenizer(source, "en", "de")
    model = load_model(source, original)
    pair_tokenizer = repair_vocabulary(original, Counter("Čeština" * 20), ["Čeština"] * 20)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(1)
        resize_vocabulary(model, original, pair_tokenizer)
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight) * (0.05 if "shared" in name else 0.2))
            if "norm.weight" in name:  # Else a model with a tied head repeats its last token.
                weight[::2] *= -1
    return model, pair_tokenizer


def plain(model, pair_tokenizer, line, **options):
    ids = torch.tensor(pair_tokenizer.encode_sources([line]))
    (output,) = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=LIMIT, **options).tolist()
    return output[ids.shape[1] - 1 :] if pair_tokenizer.family.is_decoder_only else output


def text_of(pair_tokenizer, ids):
    return " ".join(pair_tokenizer.decode([ids[1:]])[0].split())


def texts(translations):
    return [" ".join(translation.text.split()) for translation in translations]


@pytest.mark.parametrize("family", FAMILIES + VARIANTS + DECODERS)
def test_both_engines_write_and_score_what_plain_transformers_does(family):
    model, pair_tokenizer = load_perturbed_model(family)
    expected = [plain(model, pair_tokenizer, line) for line in LINES]
    assert any(text_of(pair_tokenizer, ids) for ids in expected)
    found = {}
    for name, make in ENGINES.items():
        with make(model, pair_tokenizer) as translator:
            assert translator.engine_name.startswith("CTranslate2 float32") == (name == "ctranslate2")
            found[name] = translator.translate(LINES, GenerationOptions(max_length=LIMIT, scores=True))
        assert texts(found[name]) == [text_of(pair_tokenizer, ids) for ids in expected]
        assert [it.is_truncated for it in found[name]] == [ids[-1] != model.config.eos_token_id for ids in expected]
    if not pair_tokenizer.family.bans_pad:  # CTranslate2 shares out a banned token's probability.
        scores = [[it.score for it in translations] for translations in found.values()]
        assert scores[0] == pytest.approx(scores[1], abs=2e-4)


@pytest.mark.parametrize("family", ["t5", "bart", "nllb", "gpt2", "llama"])
@each_engine
def test_beam_search_agrees_with_plain_transformers(family, make):
    model, pair_tokenizer = load_perturbed_model(family)
    with make(model, pair_tokenizer) as translator:
        found = translator.translate(LINES, GenerationOptions(num_beams=3, max_length=LIMIT))
    assert texts(found) == [text_of(pair_tokenizer, plain(model, pair_tokenizer, line, num_beams=3)) for line in LINES]


@pytest.mark.parametrize("family", ["t5", "marian", "m2m100", "llama"])
@each_engine
def test_training_finds_its_model_and_random_state_as_they_were(family, make, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model, pair_tokenizer = load_perturbed_model(family)
    expected = [text_of(pair_tokenizer, plain(model, pair_tokenizer, line)) for line in LINES]
    model = copy.deepcopy(model).train()
    model.get_encoder().eval()

    def state():
        modes = [module.training for module in model.modules()]
        return modes, model.config.to_dict(), model.generation_config.to_dict(), torch.get_rng_state().tolist()

    before, weights = state(), copy.deepcopy(model.state_dict())
    with make(model, pair_tokenizer) as translator:
        assert texts(translator.translate(LINES, GenerationOptions(max_length=LIMIT))) == expected
        translator.translate(LINES, GenerationOptions(max_length=LIMIT, temperature=1.0))
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert not list(tmp_path.glob("dragoman-*"))


def test_generate_runs_at_full_precision_under_a_mixed_precision_wrapper():
    model, pair_tokenizer = load_perturbed_model("t5")
    wrapped = copy.deepcopy(model)
    wrapped.forward = torch.autocast("cpu", torch.bfloat16)(wrapped.forward)
    found = []
    for candidate in (model, wrapped):
        with create_reference_translator(candidate, pair_tokenizer) as translator:
            found.append(translator.translate(LINES, GenerationOptions(max_length=LIMIT, scores=True)))
    assert found[0] == found[1]


def test_generate_halves_a_batch_that_does_not_fit():
    model, pair_tokenizer = load_perturbed_model("t5")

    def refuse_large_batches(module, arguments):
        if len(arguments[0]) > 2:
            raise torch.OutOfMemoryError

    small = copy.deepcopy(model)
    small.lm_head.register_forward_pre_hook(refuse_large_batches)
    with create_reference_translator(small, pair_tokenizer) as translator:
        found = translator.translate(LINES, GenerationOptions(max_length=LIMIT))
    assert texts(found) == [text_of(pair_tokenizer, plain(model, pair_tokenizer, line)) for line in LINES]


@each_engine
def test_sampling_follows_the_seed_and_gives_equal_lines_their_own_samples(make):
    def sample(seed):
        with make(*load_perturbed_model("flan-t5")) as translator:
            return texts(
                translator.translate(["Yes"] * 40, GenerationOptions(max_length=LIMIT, temperature=1.0, seed=seed))
            )

    first = sample(1)
    assert first == sample(1) != sample(2)
    assert len(set(first)) > 30


@each_engine
def test_n_best_draws_several_samples(make):
    with make(*load_perturbed_model("flan-t5")) as translator:
        (found,) = translator.translate(["Yes"], GenerationOptions(max_length=LIMIT, temperature=1.0, n_best=3))
    assert len(set(texts([found, *found.alternatives]))) == 3


@each_engine
def test_n_best_are_sorted_by_score_and_start_with_the_best(make):
    lines = [LINES[0], f"{LINES[0]} {LINES[1]}"]
    with make(*load_perturbed_model("flan-t5")) as translator:
        best = translator.translate(lines, GenerationOptions(num_beams=3, max_length=LIMIT))
        found = translator.translate(lines, GenerationOptions(num_beams=3, n_best=3, max_length=LIMIT))
    assert texts(found) == texts(best)
    for translation in found:
        scores = [it.score for it in (translation, *translation.alternatives)]
        assert len(set(scores)) == 3
        assert scores == sorted(scores, reverse=True)


@each_engine
def test_input_and_output_stay_within_the_position_table(make):
    model, pair_tokenizer = load_perturbed_model("bart")
    config = copy.deepcopy(model.config)
    config.max_position_embeddings = 24
    short = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    short.final_logits_bias[0, pair_tokenizer.encode_targets(["x"])[0][1]] = 100
    with make(short, pair_tokenizer) as translator:
        (found,) = translator.translate(["the dog " * 30], GenerationOptions())
    assert found.is_truncated
    assert len(found.text.split()) > 2
    assert set(found.text.split()) == {"x" * 22}


def test_ctranslate2_reads_beyond_its_default_of_1024_tokens(monkeypatch):
    monkeypatch.setattr("dragoman.training_func.inference.translator._MAX_SENTENCE_TOKENS", 2000)
    model, pair_tokenizer = load_perturbed_model("flan-t5")
    lines = ["a " * 1030 + ending for ending in ENGLISH[:2]]
    with create_translator(model, pair_tokenizer, 1) as translator:
        first, second = translator.translate(lines, GenerationOptions(max_length=3, scores=True))
    assert first.score != second.score


def test_a_model_that_ctranslate2_does_not_serve_uses_generate():
    model, pair_tokenizer = load_perturbed_model("bart")
    config = copy.deepcopy(model.config)
    config.activation_function = "mish"
    unserved = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    unserved.generation_config = model.generation_config
    with create_translator(unserved, pair_tokenizer, 1) as translator:
        assert translator.engine_name == "transformers float32 on cpu"
        found = translator.translate(LINES[:1], GenerationOptions(max_length=LIMIT))
    assert texts(found) == [text_of(pair_tokenizer, plain(unserved, pair_tokenizer, LINES[0]))]


def test_each_request_has_its_own_target_prefix():
    model, pair_tokenizer = load_perturbed_model("nllb")
    (source,), ids = pair_tokenizer.encode_sources(LINES[:1]), pair_tokenizer.ids["target"]
    prefixes = [(ids["deu_Latn"],), (ids["fra_Latn"],), (ids["fra_Latn"], source[2])]
    requests, options = [GenerationRequest(source, it) for it in prefixes], GenerationOptions(max_length=4, scores=True)
    for make in ENGINES.values():
        with make(model, pair_tokenizer) as translator:
            results = [best for _, (best,) in sorted(translator._engine.generate(requests, options))]
        assert len({round(result.score, 3) for result in results}) == 3
        for prefix, result in zip(prefixes, results, strict=True):
            labels = torch.tensor([*prefix, *result.ids])
            log_probabilities = model(torch.tensor([source]), labels=labels[None]).logits[0].log_softmax(1)
            scores, best_ids = log_probabilities[len(prefix) :].max(1)
            assert (result.ids, result.score) == (best_ids.tolist(), pytest.approx(scores.sum().item() / 4, abs=1e-3))
