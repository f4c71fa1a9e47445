"""Start-up checks for faults that transformers accepts, after which a model writes fluent but wrong text."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig
from transformers.utils import SAFE_WEIGHTS_NAME
from xxhash import xxh3_64_hexdigest

from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.model_files import ModelFiles
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.embeddings import get_input_embeddings
from dragoman.training_func.models.loss import IGNORE_INDEX
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES

_VOCABULARY_KEY = "dragoman_vocabulary"
_MAX_LISTED_TENSORS = 3
# Published models pad their embedding tables, by up to a few percent.
_MAX_PADDING_ROW_RATIO = 0.1
_MAX_ALIGNMENT_ROWS = 128
_PROBE_SOURCES = ("The train is late.", "The train to the coast is late again this morning.")
_PROBE_TARGET = "Der Zug"
_LOGIT_TOLERANCE = 0.01  # relative to the logits' standard deviation


def is_head_tied(model: Any) -> bool:
    return model.get_output_embeddings().weight is model.get_input_embeddings().weight


def check_weights(model_files: ModelFiles, model: Any, loading_info: Mapping[str, Any]) -> None:
    """transformers initializes a missing tensor at random, and drops layers that the config does not count."""
    missing = set(loading_info["missing_keys"])
    unreported, path = (
        get_model_family(model_files.model_type).unreported_tensors,
        model_files.directory / SAFE_WEIGHTS_NAME,
    )
    if unreported and path.is_file():
        with safe_open(path, "pt") as weights:
            missing |= set(unreported) - set(weights.keys())
    if is_head_tied(model) and model_files.read_json("config.json").get("tie_word_embeddings") is False:
        missing.add("lm_head.weight or shared.weight")  # T5 fills in either from the other.
    patterns = {_mask_indices(name) for name in model.state_dict()}
    problems = {
        "missing": missing,
        "of another shape than config.json sets": {name for name, *_ in loading_info["mismatched_keys"]},
        "in layers that config.json does not have": {
            name for name in loading_info["unexpected_keys"] if _mask_indices(name) in patterns
        },
    }
    for problem, names in problems.items():
        if names:
            count = "1 tensor is" if len(names) == 1 else f"{len(names):,} tensors are"
            raise UserError(
                f"The weights of {model_files.label} do not fit its architecture: {count} {problem} "
                f"({_format_names(names)}). Restore the original weights and config.json, or give another model."
            )
    # A sum is not finite if any element is not. A buffer may hold -inf as a mask.
    names = {name for name, value in model.named_parameters() if not value.detach().sum().isfinite()}
    names |= {name for name, value in model.named_buffers() if value.is_floating_point() and value.sum().isnan()}
    if names:
        raise UserError(
            f"The weights of {model_files.label} hold NaN or infinite values ({_format_names(names)}). "
            "Restore the original weights, or give another model."
        )


def record_vocabulary(model: Any, pair_tokenizer: PairTokenizer) -> None:
    """Store a digest in the config, so that `check_tokenizer` also detects another tokenizer of a similar size."""
    tokens = {side: pair_tokenizer.backends[side].tokens for side in SIDES}
    setattr(model.config, _VOCABULARY_KEY, {side: [len(tokens[side]), _hash_tokens(tokens[side])] for side in SIDES})


def check_tokenizer(model_files: ModelFiles, model: Any, pair_tokenizer: PairTokenizer) -> None:
    def raise_mismatch(problem: str) -> NoReturn:
        raise UserError(
            f"The tokenizer of {model_files.label} does not fit the model: {problem}. "
            "Restore the tokenizer files that were saved with these weights."
        )

    recorded_digests = getattr(model.config, _VOCABULARY_KEY, {}) if model_files.read_saved_settings() else {}
    for side, table in get_input_embeddings(model).items():
        tokens, row_count = pair_tokenizer.backends[side].tokens, len(table.weight)
        # Special tokens that no text or frame produces need no rows, as with Gemma's image token.
        tokens_without_rows = set(tokens[row_count:]) - set(pair_tokenizer.added_languages)
        if tokens_without_rows:
            special_tokens = set(pair_tokenizer.tokenizer.transformers_tokenizer.all_special_tokens)
            tokens_without_rows -= special_tokens.difference(*pair_tokenizer.template.frames[side])
        if tokens_without_rows or row_count > len(tokens) * (1 + _MAX_PADDING_ROW_RATIO) + _MAX_ALIGNMENT_ROWS:
            raise_mismatch(f"it has {len(tokens):,} tokens, and the embedding table has {row_count:,} rows")
        if side in recorded_digests and _hash_tokens(tokens[: recorded_digests[side][0]]) != recorded_digests[side][1]:
            raise_mismatch("its vocabulary differs from the one that the model was trained with")
    # Chat models often change these tokens in the tokenizer alone, and a prompt's frames take them from there.
    for role in () if pair_tokenizer.family.uses_prompt else ("eos", "pad"):
        token, configured_id = (
            pair_tokenizer.tokenizer.special_tokens[role],
            getattr(model.config, f"{role}_token_id", None),
        )
        if (
            token
            and isinstance(configured_id, int)
            and (token_id := pair_tokenizer.ids["target"][token]) != configured_id
        ):
            raise_mismatch(f"{token} has id {token_id}, and config.json has {role}_token_id {configured_id}")


def check_decoding(model_files: ModelFiles, model: Any, pair_tokenizer: PairTokenizer) -> None:
    """The training loss and `generate`, on a padded batch, must give one target the same probabilities."""
    sources = [torch.tensor(ids) for ids in pair_tokenizer.encode_sources(_PROBE_SOURCES)]
    target = torch.tensor(pair_tokenizer.encode_targets([_PROBE_TARGET])[0])
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            generation_logits = _generate_logits(model, sources, target, pair_tokenizer.family.is_decoder_only)
            training_logits, loss = _compute_training_logits(
                model, sources[0], target, pair_tokenizer.family.is_decoder_only
            )
            tolerance = _LOGIT_TOLERANCE * training_logits.std()
            differences = (
                (generation_logits - training_logits).abs().max(),
                (F.cross_entropy(generation_logits, target) - loss).abs(),
            )
        problem = None if max(differences) <= tolerance else "its training and decoding passes give different logits"
    except Exception as error:
        problem = f"a test forward pass fails ({type(error).__name__}: {str(error).strip().partition(chr(10))[0]})"
    if problem:
        raise UserError(
            f"{model_files.label} is of type {model_files.model_type}, which Dragoman cannot use: {problem}. "
            "Choose a model of a family in docs/models.md."
        )


def _generate_logits(model: Any, sources: list[Tensor], target: Tensor, is_decoder_only: bool) -> Tensor:
    """[target length, vocabulary] for the first source, with `generate` forced to write `target`."""
    side, pad_id = "left" if is_decoder_only else "right", getattr(model.config, "pad_token_id", None) or 0
    input_ids = pad_sequence(sources, batch_first=True, padding_value=pad_id, padding_side=side)
    mask = pad_sequence(list(map(torch.ones_like, sources)), batch_first=True, padding_side=side)
    start = input_ids.shape[1] if is_decoder_only else 1
    output = model.generate(
        input_ids=input_ids,
        attention_mask=mask,
        generation_config=GenerationConfig(
            max_new_tokens=len(target), use_cache=True, output_logits=True, return_dict_in_generate=True
        ),
        prefix_allowed_tokens_fn=lambda _, prefix_ids: [int(target[len(prefix_ids) - start])],
    )
    return torch.stack(output.logits)[:, 0]


def _compute_training_logits(
    model: Any, source: Tensor, target: Tensor, is_decoder_only: bool
) -> tuple[Tensor, Tensor]:
    input_ids, labels = source, target
    if is_decoder_only:
        input_ids, labels = torch.cat([source, target]), torch.cat([torch.full_like(source, IGNORE_INDEX), target])
    batch = {"input_ids": input_ids[None], "attention_mask": torch.ones_like(input_ids)[None], "labels": labels[None]}
    output = model(**batch, use_cache=False)
    return output.logits[0, len(source) - 1 : -1] if is_decoder_only else output.logits[0], output.loss


def _format_names(names: set[str]) -> str:
    return ", ".join(sorted(names)[:_MAX_LISTED_TENSORS]) + ", ..." * (len(names) > _MAX_LISTED_TENSORS)


def _mask_indices(tensor_name: str) -> str:
    return re.sub(r"\.\d+\.", ".N.", tensor_name)


def _hash_tokens(tokens: list[str]) -> str:
    return xxh3_64_hexdigest("\0".join(tokens).encode())
