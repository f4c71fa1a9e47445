"""Python snippets that translate with a saved or exported model directory, without Dragoman."""

from pathlib import Path

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.inference.engines.ctranslate2_engine import (
    build_search_options,
    read_constraints,
    read_vocabularies,
)
from dragoman.training_func.inference.options import GenerationOptions


def render_ctranslate2_snippet(
    directory: Path, pair_tokenizer: PairTokenizer, text: str, options: GenerationOptions
) -> str:
    constraints = read_constraints(directory)
    search_options = build_search_options(constraints, read_vocabularies(directory)[1], options)
    arguments = [f"{name}={value!r}" for name, value in search_options.items()]
    if pair_tokenizer.target_token:
        arguments.insert(0, f"target_prefix={[[pair_tokenizer.target_token]]!r}")
    class_name, method_name, output_expression = "Translator", "translate_batch", "result.hypotheses[0]"
    if constraints.is_decoder_only:
        class_name, method_name, output_expression = "Generator", "generate_batch", "result.sequences[0]"
    decode_call = f"decode(tokenizer.convert_tokens_to_ids({output_expression}), skip_special_tokens=True)"
    if pair_tokenizer.source_tokens != pair_tokenizer.target_tokens:  # The tokenizer would look up source ids.
        decode_call = f"convert_tokens_to_string({output_expression})"
    return f"""\
import ctranslate2
from transformers import AutoTokenizer

directory = {str(directory)!r}
tokenizer, translator = AutoTokenizer.from_pretrained(directory), ctranslate2.{class_name}(directory)
text = {text!r}
tokens = {_render_source_tokens(pair_tokenizer)}
(result,) = translator.{method_name}([tokens], {", ".join(arguments)})
print(tokenizer.{decode_call}.strip())"""


def render_transformers_snippet(
    directory: Path, pair_tokenizer: PairTokenizer, text: str, options: GenerationOptions
) -> str:
    class_name, output_expression = "AutoModelForSeq2SeqLM", "output"
    if pair_tokenizer.family.is_decoder_only:
        class_name, output_expression = "AutoModelForCausalLM", "output[ids.shape[1] :]"
    beam_kwargs = f"num_beams={options.num_beams}"
    if options.num_beams > 1:
        beam_kwargs += f", length_penalty={options.length_penalty}, early_stopping=True"
    return f"""\
import torch
from transformers import {class_name}, AutoTokenizer

directory = {str(directory)!r}
tokenizer, model = AutoTokenizer.from_pretrained(directory), {class_name}.from_pretrained(directory)
text = {text!r}
ids = torch.tensor([tokenizer.convert_tokens_to_ids({_render_source_tokens(pair_tokenizer)})])
(output,) = model.generate(ids, attention_mask=torch.ones_like(ids), {beam_kwargs}, max_new_tokens={options.max_length})
print(tokenizer.decode({output_expression}, skip_special_tokens=True).strip())"""


def _render_source_tokens(pair_tokenizer: PairTokenizer) -> str:
    """The special tokens are explicit, because a tokenizer does not always add the correct language token."""
    before, after = pair_tokenizer.settings.frames["source"]
    prefix, suffix = pair_tokenizer.text_prefix, pair_tokenizer.settings.suffix
    text = " + ".join([repr(prefix)] * bool(prefix) + ["text"] + [repr(suffix)] * bool(suffix))
    return " + ".join([repr(before)] * bool(before) + [f"tokenizer.tokenize({text})"] + [repr(after)] * bool(after))
