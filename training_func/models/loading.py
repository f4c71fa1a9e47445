"""Loads, resizes and saves a model, always as a standard transformers model."""

from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    Conv1D,
    GenerationConfig,
    PreTrainedModel,
)
from transformers.utils import logging

from dragoman.pre_processor.hub_files import wrap_load_errors
from dragoman.pre_processor.model_families import ModelFamily
from dragoman.pre_processor.model_files import SETTINGS_CONFIG_KEY, SINGLE_PAIR_CONFIG_KEY, ModelFiles
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.checks import (
    check_decoding,
    check_tokenizer,
    check_weights,
    is_head_tied,
    record_vocabulary,
)
from dragoman.training_func.models.embeddings import resize_embeddings
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import check_model_checksums

_MAX_GENERATION_LENGTH = 512
_MAX_NEW_TOKENS = 256
_FINAL_PUNCTUATION = ("", *'.!?:;)"”“»。！？', '."', ".”", ".“", "...")


def load_model(
    model_files: ModelFiles, pair_tokenizer: PairTokenizer, *, pretrained: bool = True, dropout: float | None = None
) -> PreTrainedModel:
    """The model in fp32 on the CPU, in evaluation mode. `pair_tokenizer` must be that of `model_files`."""
    check_model_checksums(model_files.directory)
    logging.disable_progress_bar()
    config = model_files.load(AutoConfig.from_pretrained)
    if dropout is not None:
        _set_dropout(config, pair_tokenizer.family, dropout)
    if pretrained:
        model, loading_info = model_files.load(
            _get_auto_class(pair_tokenizer.family).from_pretrained,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # `check_weights` names them
        )
        check_weights(model_files, model, loading_info)
    else:
        with wrap_load_errors(model_files.name, model_files.flag):
            model = create_random_model(config, pair_tokenizer.family)
    check_tokenizer(model_files, model, pair_tokenizer)
    if not pretrained or model_files.is_single_pair():
        setattr(model.config, SINGLE_PAIR_CONFIG_KEY, True)
    if pair_tokenizer.family.has_untied_head(config) and not is_head_tied(model):
        # T5 configs always report a tied head, so any later `tie_weights` would overwrite the head.
        model.config.tie_word_embeddings = False
    for name, parameter in model.named_parameters():
        if name.endswith(pair_tokenizer.family.frozen_parameter_suffixes):
            parameter.requires_grad_(False)
    if pair_tokenizer.added_languages:
        resize_embeddings(model, pair_tokenizer, pair_tokenizer, pair_tokenizer.added_languages)
    _set_generation_config(model, pair_tokenizer)
    model.eval()
    if pair_tokenizer.family.needs_decoding_check:
        check_decoding(model_files, model, pair_tokenizer)
    return model


def resize_vocabulary(model: PreTrainedModel, original: PairTokenizer, repaired: PairTokenizer) -> None:
    """Resize the embeddings for `repaired`. This replaces parameters, so call it before building the optimizer."""
    if (repaired.source_tokens, repaired.target_tokens) != (original.source_tokens, original.target_tokens):
        resize_embeddings(model, original, repaired)
        _set_generation_config(model, repaired)
    if original.ids["target"].keys() - repaired.ids["target"].keys():  # --trim_vocab
        setattr(model.config, SINGLE_PAIR_CONFIG_KEY, True)


def save_model(model: PreTrainedModel, pair_tokenizer: PairTokenizer, directory: Path) -> None:
    setattr(model.config, SETTINGS_CONFIG_KEY, True)
    record_vocabulary(model, pair_tokenizer)
    model.save_pretrained(directory)
    pair_tokenizer.save(directory)


def get_inner_linear_layers(model: PreTrainedModel) -> dict[str, Any]:
    """All but the output head, by name."""
    layer_types, head = (torch.nn.Linear, Conv1D), model.get_output_embeddings()
    return {
        name: layer for name, layer in model.named_modules() if isinstance(layer, layer_types) and layer is not head
    }


def _set_dropout(config: Any, family: ModelFamily, dropout: float) -> None:
    # Gemma 3 and T5Gemma read their dropout from nested configs.
    configs = [config, *filter(None, (getattr(config, name, None) for name in config.sub_configs))]
    targets = [(section, key) for section in configs for key in family.dropout_keys if hasattr(section, key)]
    if not targets:
        raise UserError(f"A {config.model_type} model has no dropout that --dropout can change. Remove the flag.")
    for section, key in targets:
        setattr(section, key, dropout)


def _get_auto_class(family: ModelFamily) -> Any:
    return AutoModelForCausalLM if family.is_decoder_only else AutoModelForSeq2SeqLM


def create_random_model(config: Any, family: ModelFamily) -> PreTrainedModel:
    model = _get_auto_class(family).from_config(config, dtype=torch.float32, trust_remote_code=False)
    head = model.get_output_embeddings()
    if family.has_untied_head(config) and is_head_tied(model):
        head.weight = torch.nn.Parameter(torch.randn_like(head.weight) * head.in_features**-0.5)
        model.all_tied_weights_keys.pop("lm_head.weight", None)
    return model


def _set_generation_config(model: PreTrainedModel, pair_tokenizer: PairTokenizer) -> None:
    """Replace the checkpoint's generation config, which may be for summarization or for another language."""
    config, ids = model.config, pair_tokenizer.ids["target"]
    if pair_tokenizer.family.is_decoder_only:
        _set_decoder_only_generation_config(model, pair_tokenizer)
        return
    if pair_tokenizer.start_token:
        config.decoder_start_token_id = ids[pair_tokenizer.start_token]
    elif pair_tokenizer.family.starts_from_bos:
        config.decoder_start_token_id = config.decoder.bos_token_id
    elif getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = model.generation_config.decoder_start_token_id or config.pad_token_id
    if hasattr(config, "task_specific_params"):
        config.task_specific_params = None
    if hasattr(config, "forced_eos_token_id"):
        config.forced_eos_token_id = None
    config.update(pair_tokenizer.family.get_converter_config(pair_tokenizer.start_token))
    model.generation_config = GenerationConfig(
        decoder_start_token_id=config.decoder_start_token_id,
        eos_token_id=ids[pair_tokenizer.eos_token] if pair_tokenizer.eos_token else config.eos_token_id,
        pad_token_id=config.pad_token_id,
        forced_bos_token_id=ids[pair_tokenizer.target_token] if pair_tokenizer.target_token else None,
        bad_words_ids=[[config.pad_token_id]] if pair_tokenizer.family.bans_pad else None,
        max_length=min(_MAX_GENERATION_LENGTH, getattr(config, "max_position_embeddings", _MAX_GENERATION_LENGTH)),
    )


def _set_decoder_only_generation_config(model: PreTrainedModel, pair_tokenizer: PairTokenizer) -> None:
    """A line break ends a translation too. Otherwise an untrained model would generate up to the length limit."""
    backend, ids = pair_tokenizer.backends["target"], pair_tokenizer.ids["target"]
    model.config.eos_token_id = eos_id = ids[pair_tokenizer.template.frames["target"][1][0]]
    # Some tokenizers merge a line break with the preceding punctuation.
    last_ids = [
        row[-1]
        for row in backend.encode([f"a{mark}{newline}" for mark in _FINAL_PUNCTUATION for newline in ("\n", "\n\n")])
    ]
    newline_ids = [id_ for id_ in last_ids if backend.decode([[id_]])[0].endswith("\n")]
    eos_ids = list(dict.fromkeys([eos_id, ids[pair_tokenizer.eos_token or ""], *newline_ids]))
    model.generation_config = GenerationConfig(
        eos_token_id=eos_ids, pad_token_id=eos_id, max_new_tokens=_MAX_NEW_TOKENS
    )
