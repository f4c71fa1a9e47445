import json
import shutil
from collections import Counter

import ctranslate2
import pytest
import torch
import transformers
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.models.loading import load_model, resize_vocabulary, save_model
from tests.support.tiny_models import (
    ENGLISH,
    FAMILIES,
    FOREIGN,
    GERMAN,
    VARIANTS,
    get_tiny_model_directory,
    load_tiny_repaired_tokenizer,
    load_tiny_tokenizer,
)


def load_tiny_model(family, **options):
    return load_model(find_model(str(get_tiny_model_directory(family))), load_tiny_tokenizer(family), **options)


def run_forward(model, pair_tokenizer, target=GERMAN[0], **options):
    sources, targets = pair_tokenizer.encode_sources(ENGLISH[:1]), pair_tokenizer.encode_targets([target])
    return model(input_ids=torch.tensor(sources), labels=torch.tensor(targets), **options)


def train_one_step(model, pair_tokenizer):
    run_forward(model, pair_tokenizer).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def has_untied_head(model):
    return model.lm_head.weight is not model.get_decoder().get_input_embeddings().weight


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
def test_loaded_logits_match_transformers(family):
    plain, model = AutoModelForSeq2SeqLM.from_pretrained(get_tiny_model_directory(family)), load_tiny_model(family)
    plain.config.decoder_start_token_id = model.config.decoder_start_token_id
    model.tie_weights()
    assert torch.equal(
        run_forward(model, load_tiny_tokenizer(family)).logits, run_forward(plain, load_tiny_tokenizer(family)).logits
    )


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
def test_resize_keeps_existing_logits(family):
    model, original, repaired = (
        load_tiny_model(family),
        load_tiny_tokenizer(family),
        load_tiny_repaired_tokenizer(family),
    )
    before = run_forward(model, original).logits[..., : len(original.target_tokens)]
    resize_vocabulary(model, original, repaired)
    model.tie_weights()
    after = run_forward(model, repaired).logits[
        ..., [repaired.ids["target"][token] for token in original.target_tokens]
    ]
    torch.testing.assert_close(after, before)
    assert has_untied_head(model) == (family in ("flan-t5", "mt5"))
    assert len(model.lm_head.weight[: len(repaired.target_tokens)].unique(dim=0)) == len(repaired.target_tokens)


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
def test_resized_model_reloads_in_transformers(family, tmp_path):
    model, pair_tokenizer = load_tiny_model(family), load_tiny_repaired_tokenizer(family)
    resize_vocabulary(model, load_tiny_tokenizer(family), pair_tokenizer)
    train_one_step(model, pair_tokenizer)
    save_model(model, pair_tokenizer, tmp_path)
    batch = AutoTokenizer.from_pretrained(tmp_path)(
        pair_tokenizer.prefix + ENGLISH[0], text_target=FOREIGN[0], return_tensors="pt"
    )
    reloaded = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded(**batch).logits, run_forward(model, pair_tokenizer, FOREIGN[0]).logits)
    assert (
        load_pair_tokenizer(find_model(str(tmp_path)), "en", "de").compute_fingerprint()
        == pair_tokenizer.compute_fingerprint()
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_resized_model_converts_to_ctranslate2(family, tmp_path):
    model, pair_tokenizer = load_tiny_model(family), load_tiny_repaired_tokenizer(family)
    resize_vocabulary(model, load_tiny_tokenizer(family), pair_tokenizer)
    save_model(model, pair_tokenizer, tmp_path / "model")
    ctranslate2.converters.TransformersConverter(str(tmp_path / "model")).convert(str(tmp_path / "converted"))
    (source,), (target,) = pair_tokenizer.encode_sources(ENGLISH[:1]), pair_tokenizer.encode_targets(FOREIGN[:1])
    (scored,) = ctranslate2.Translator(str(tmp_path / "converted"), intra_threads=1).score_batch(
        [[pair_tokenizer.source_tokens[index] for index in source]],
        [[pair_tokenizer.target_tokens[index] for index in target[:-1]]],
    )
    assert -sum(scored.log_probs) / len(target) == pytest.approx(
        run_forward(model, pair_tokenizer, FOREIGN[0]).loss.item(), abs=0.02
    )


def test_added_rows_keep_t5_small_translations():
    model_files = find_model("google-t5/t5-small")
    original = load_pair_tokenizer(model_files, "en", "de")
    model, texts = load_model(model_files, original), [*FOREIGN, "Öl Őz"] * 25
    before = run_forward(model, original).logits.argmax(dim=-1)
    repaired = repair_vocabulary(original, Counter("".join(texts)), texts)
    resize_vocabulary(model, original, repaired)
    assert torch.equal(run_forward(model, repaired).logits.argmax(dim=-1), before)
    rows = model.shared.weight.detach() - model.shared.weight.detach().mean(dim=0)
    likeness = torch.cosine_similarity(rows[:32100], rows[repaired.ids["target"]["Ő"]])
    assert original.target_tokens[likeness.argmax()] == "O"


@pytest.mark.parametrize(
    ("family", "token"),
    [("nllb", "gsw_Latn"), ("mbart", "gsw_XX"), ("m2m100", "gsw_Latn"), ("marian-multi", ">>gsw<<")],
)
def test_added_language_survives_repair_and_reload(family, token, tmp_path):
    model_files = find_model(str(get_tiny_model_directory(family)))
    original = load_pair_tokenizer(model_files, "en", "gsw", add_language=True)
    model, pair_tokenizer = load_model(model_files, original), repair_vocabulary(original, Counter("Öl"), ["Öl"])
    resize_vocabulary(model, original, pair_tokenizer)
    save_model(model, pair_tokenizer, tmp_path)
    model_files = find_model(str(tmp_path))
    reloaded = load_pair_tokenizer(model_files, "en", "gsw")
    assert token in (reloaded.target_token, reloaded.prefix.strip())
    assert reloaded.decode(reloaded.encode_targets(["Öl"])) == ["Öl"]
    assert AutoTokenizer.from_pretrained(tmp_path).convert_tokens_to_ids(token) == pair_tokenizer.ids["target"][token]
    torch.testing.assert_close(
        run_forward(load_model(model_files, reloaded), reloaded).logits, run_forward(model, pair_tokenizer).logits
    )


@pytest.mark.parametrize(
    ("family", "first_tokens"),
    [
        ("mbart", ["</s>", "de_DE"]),
        ("mbart25", ["de_DE"]),
        ("m2m100", ["</s>", "__de__"]),
        ("nllb", ["</s>", "deu_Latn"]),
        ("marian", ["<pad>"]),
    ],
)
def test_saved_generation_config_sets_language_and_length(family, first_tokens, tmp_path):
    model, pair_tokenizer = load_tiny_model(family), load_tiny_repaired_tokenizer(family)
    resize_vocabulary(model, load_tiny_tokenizer(family), pair_tokenizer)
    save_model(model, pair_tokenizer, tmp_path)
    (written,) = AutoModelForSeq2SeqLM.from_pretrained(tmp_path).generate(
        torch.tensor(pair_tokenizer.encode_sources(ENGLISH[:1])),
        min_length=30,
        stopping_criteria=[lambda ids, scores, **options: torch.tensor([ids.shape[1] == 30])],
    )
    assert [pair_tokenizer.target_tokens[index] for index in written[: len(first_tokens)]] == first_tokens
    assert len(written) == 30


def test_summarization_settings_are_dropped(tmp_path):
    shutil.copytree(get_tiny_model_directory("bart"), tmp_path / "start")
    config = tmp_path / "start" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"min_length": 56, "no_repeat_ngram_size": 3}))
    save_model(
        load_model(find_model(str(tmp_path / "start")), load_tiny_tokenizer("bart")),
        load_tiny_tokenizer("bart"),
        tmp_path,
    )
    for name in ("config.json", "generation_config.json"):
        assert not {"min_length", "no_repeat_ngram_size", "num_beams"} & set(json.loads((tmp_path / name).read_text()))


def test_marian_position_embeddings_are_frozen():
    frozen = [name for name, parameter in load_tiny_model("marian").named_parameters() if not parameter.requires_grad]
    assert frozen == ["model.encoder.embed_positions.weight", "model.decoder.embed_positions.weight"]
    assert all(parameter.requires_grad for parameter in load_tiny_model("bart").parameters())


def test_half_precision_checkpoint_loads_in_fp32(tmp_path):
    save_model(load_tiny_model("t5").half(), load_tiny_tokenizer("t5"), tmp_path)
    for pretrained in (True, False):
        model = load_model(find_model(str(tmp_path)), load_tiny_tokenizer("t5"), pretrained=pretrained)
        assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


@pytest.mark.parametrize("family", FAMILIES)
def test_random_weights_are_seeded(family, tmp_path):
    shutil.copytree(
        get_tiny_model_directory(family), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    model_files, pair_tokenizer = find_model(str(tmp_path / "model")), load_tiny_tokenizer(family)

    def random_model(seed):
        torch.manual_seed(seed)
        return load_model(model_files, pair_tokenizer, pretrained=False)

    first, again, other = (run_forward(random_model(seed), pair_tokenizer).logits for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    model, pretrained = random_model(1), load_tiny_model(family)
    assert len(list(model.parameters())) == len(list(pretrained.parameters()))
    model.load_state_dict(pretrained.state_dict())
    assert torch.equal(run_forward(model, pair_tokenizer).logits, run_forward(pretrained, pair_tokenizer).logits)


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_dropout_can_be_disabled(family):
    def is_random(model):
        return not torch.equal(*(run_forward(model.train(), load_tiny_tokenizer(family)).logits for _ in range(2)))

    assert is_random(load_tiny_model(family))
    assert not is_random(load_tiny_model(family, dropout=0.0))


@pytest.mark.parametrize("family", FAMILIES)
def test_output_scale_matches_model_logits(family):
    model, pair_tokenizer = load_tiny_model(family), load_tiny_tokenizer(family)
    output = run_forward(model, pair_tokenizer, output_hidden_states=True)
    scaled = output.decoder_hidden_states[-1] * pair_tokenizer.family.get_output_scale(model.config)
    torch.testing.assert_close(model.lm_head(scaled) + getattr(model, "final_logits_bias", 0), output.logits)


def test_unknown_architecture_uses_generic_family(tmp_path):
    config = transformers.LongT5Config(vocab_size=384, d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    transformers.LongT5ForConditionalGeneration(config).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    model_files = find_model(str(tmp_path))
    pair_tokenizer = load_pair_tokenizer(model_files, "en", "de")
    assert (pair_tokenizer.family.name, pair_tokenizer.prefix) == ("generic", "")
    assert pair_tokenizer.decode(pair_tokenizer.encode_targets(FOREIGN)) == FOREIGN
    assert repair_vocabulary(pair_tokenizer, Counter("".join(FOREIGN)), FOREIGN) is pair_tokenizer
    assert run_forward(load_model(model_files, pair_tokenizer, dropout=0.2), pair_tokenizer).loss.isfinite()
