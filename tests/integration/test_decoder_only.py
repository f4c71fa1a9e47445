"""Language models as translators, through the whole command."""

import json
import re
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.inference import GenerationOptions, create_translator
from dragoman.training_func.inference.engines.base import GenerationConstraints, GenerationRequest
from dragoman.training_func.models.loading import load_model
from dragoman.training_func.reporting.tensorboard import read_curves
from tests.support.runs import TRAIN_PAIRS, VALID_PAIRS, build_tiny_flags, run_main, train_tiny_model, write_pairs
from tests.support.stopped_runs import assert_same_weights, run_forked, stop_in_update
from tests.support.tiny_models import ENGLISH, GERMAN, get_tiny_model_directory, load_tiny_tokenizer


def decode_encoded_pair(pair_tokenizer):
    (source,), (target,) = pair_tokenizer.encode_sources(["Hello."]), pair_tokenizer.encode_targets(["Hallo."])
    return pair_tokenizer.tokenizer.transformers_tokenizer.decode(
        source
    ), pair_tokenizer.tokenizer.transformers_tokenizer.decode(target)


def test_chat_template_builds_frames():
    pair_tokenizer = load_tiny_tokenizer("llama")
    chat = [{"role": "user", "content": "Translate English to German:\nHello."}]
    expected = pair_tokenizer.tokenizer.transformers_tokenizer.apply_chat_template(chat, add_generation_prompt=True)[
        "input_ids"
    ]
    assert pair_tokenizer.encode_sources(["Hello."]) == [expected]
    assert decode_encoded_pair(pair_tokenizer)[1] == "Hallo.</turn>"


@pytest.mark.parametrize(
    ("family", "prompt", "source", "target"),
    [
        ("gpt2", None, "English: Hello.\nGerman:", " Hallo."),
        ("llama", "{text} in {target_lang} is ", "Hello. in German is", " Hallo."),
        ("llama", "{a}\\n{text}", "{a}\nHello.\n", "Hallo."),
    ],
)
def test_plain_prompt_is_formatted(family, prompt, source, target):
    pair_tokenizer = load_pair_tokenizer(find_model(str(get_tiny_model_directory(family))), "en", "de", prompt=prompt)
    assert decode_encoded_pair(pair_tokenizer) == (source, f"{target}<|endoftext|>")


@pytest.mark.parametrize("prompt", ["<turn>user\n{text}</turn>\n<turn>", "To <turn>German: {text} =</turn>"])
def test_special_tokens_are_parsed_only_in_prompt(prompt):
    pair_tokenizer = load_pair_tokenizer(find_model(str(get_tiny_model_directory("llama"))), "en", "de", prompt=prompt)
    assert pair_tokenizer.encode_sources(["Hello."]) == [
        pair_tokenizer.tokenizer.transformers_tokenizer(prompt.replace("{text}", "Hello."))["input_ids"]
    ]
    assert pair_tokenizer.encode_sources(["</turn>"])[0].count(pair_tokenizer.ids["source"]["</turn>"]) == 1


@pytest.mark.parametrize("loss_type", ["target", "all"])
@pytest.mark.parametrize("family", ["qwen2", "phi"])
def test_loss_type_selects_tokens(tmp_path, family, loss_type):
    train_tiny_model(tmp_path, "--loss_type", loss_type, "--batch_size", 24, "--logging_steps", 1, family=family)
    model, pair_tokenizer = (
        AutoModelForCausalLM.from_pretrained(get_tiny_model_directory(family)),
        load_tiny_tokenizer(family),
    )

    def compute_mean_loss(pairs, counts_prompt):
        losses = []
        for source, target in pairs:
            (prompt,), (answer,) = pair_tokenizer.encode_sources([source]), pair_tokenizer.encode_targets([target])
            ids = torch.tensor(prompt + answer)
            each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
            losses.append(each if counts_prompt else each[-len(answer) :])
        return pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)

    curves = read_curves(tmp_path)
    assert curves["Loss/train"][0][1] == compute_mean_loss(TRAIN_PAIRS, loss_type == "all")
    assert curves["Loss/valid"][0][1] == compute_mean_loss(VALID_PAIRS, False)


@pytest.mark.parametrize(
    ("family", "flags"),
    [("gpt2", ("--prompt", "{text} =")), ("gpt2", ("--prompt", "<|endoftext|>{text} =")), ("llama", ())],
)
def test_trained_model_translates_in_every_mode(tmp_path, capsys, family, flags):
    run, data = tmp_path / "run", write_pairs(tmp_path / "train.tsv", TRAIN_PAIRS[:3])
    flags = *flags, "--train_file", data, "--max_steps", 90, "-lr", 1e-2, "--dropout", 0, "--no-validate"
    train_tiny_model(run, *flags, family=family)
    (tmp_path / "input").write_text(f"{ENGLISH[0]}\n\n{ENGLISH[2]}\n")
    capsys.readouterr()
    assert run_main("translate", "--model", run, "--input", tmp_path / "input") == 0
    assert capsys.readouterr().out == f"{GERMAN[0]}\n\n{GERMAN[2]}\n"
    card = re.search("```python\n(.*?)```", (run / "best" / "README.md").read_text(), re.DOTALL)[1]
    snippets = [card.replace("'.'", repr(str(run / "best"))).replace("Your sentence here.", ENGLISH[0])]
    for kind in "ctranslate2", "transformers":
        flags = "--format", kind, "--output", tmp_path / kind, "--valid_file", data, "--json"
        assert run_main("export", "--model", run, *flags) == 0
        result = json.loads(capsys.readouterr().out)
        assert (result["identical"], result["export"]["bleu"]) == (3, pytest.approx(100))
        snippets.append(result["snippet"])
    for snippet in snippets:
        exec(snippet, {})
        assert capsys.readouterr().out == f"{GERMAN[0]}\n"


def test_run_resumes_on_two_processes(tmp_path):
    flags = "--optimizer", "sgd", "-lr", 0.1, "--loss_type", "all"
    train_tiny_model(tmp_path / "whole", *flags, family="qwen3")
    stop_in_update(2, *build_tiny_flags(tmp_path / "stopped", *flags, family="qwen3"))
    assert run_forked(["--resume", tmp_path / "stopped"], ranks=2) == [0, 0]
    assert_same_weights(tmp_path / "stopped", tmp_path / "whole", tolerance=1e-5)


def test_newline_token_ends_translation(tmp_path):
    directory = shutil.copytree(get_tiny_model_directory("qwen2"), tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(directory).train_new_from_iterator(["Ein Hund.\n"] * 9, 270)
    tokenizer.save_pretrained(directory)
    model_files = find_model(str(directory))
    pair_tokenizer = load_pair_tokenizer(model_files, "en", "de")
    constraints = GenerationConstraints.from_model(load_model(model_files, pair_tokenizer), pair_tokenizer)
    (output_ids,) = pair_tokenizer.tokenizer.encode("target", ["Ein Hund.\n"])
    assert {pair_tokenizer.target_tokens[id_] for id_ in constraints.ends} == {"</turn>", "<|endoftext|>", "Ċ", ".Ċ"}
    hypothesis = constraints.build_hypothesis(GenerationRequest([]), output_ids, None)
    assert (pair_tokenizer.decode([hypothesis.ids]), hypothesis.is_truncated) == (["Ein Hund."], False)


def test_validation_pair_may_exceed_max_positions(tmp_path):
    valid = write_pairs(tmp_path / "valid.tsv", [("ab " * 200, "cd " * 200)])
    flags = "--valid_file", valid, "--max_input_length", 512, "--max_target_length", 512, "--max_steps", 1
    assert train_tiny_model(tmp_path / "run", *flags, "--no-validate", family="gpt2")["steps"] == 1


def test_distilgpt2_matches_transformers():
    name = "distilbert/distilgpt2"
    pair_tokenizer = load_pair_tokenizer(find_model(name), "en", "de")
    model, tokenizer = load_model(find_model(name), pair_tokenizer), AutoTokenizer.from_pretrained(name)
    with create_translator(model, pair_tokenizer, 1) as translator:
        (hypothesis,) = translator.translate([ENGLISH[4]], GenerationOptions(max_length=16))
    inputs = tokenizer(f"English: {ENGLISH[4]}\nGerman:", return_tensors="pt")
    (output,) = model.generate(**inputs, max_new_tokens=16, eos_token_id=tokenizer.eos_token_id)
    line, line_break, _ = tokenizer.decode(output[inputs["input_ids"].shape[1] :]).partition("\n")
    assert line_break
    assert (hypothesis.text, hypothesis.is_truncated) == (line.strip(), False)


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("t5", ("--loss_type", "all"), "--loss_type all is for decoder-only models"),
        ("t5", ("--prompt", "{text} ="), "--prompt is for decoder-only models"),
        ("gpt2", ("--prompt", "Translate:"), "--prompt must hold {text} once"),
        ("llama", ("--prefix", "<turn>"), "--prefix holds the special token <turn>"),
    ],
)
def test_errors_name_cause(tmp_path, capsys, family, flags, message):
    assert run_main(*build_tiny_flags(tmp_path, *flags, family=family)) == 2
    assert message in capsys.readouterr().err
