"""`--lora`: peft's adapters, injected into the transformers model. peft is imported only when they are used."""

__lazy_modules__ = ["peft"]

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model_state_dict, inject_adapter_in_model, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dragoman.training_func.models.loading import get_inner_linear_layers
from dragoman.training_func.models.weights import copy_with_shared_storage
from dragoman.utils.config.schema import AdaptationOptions
from dragoman.utils.errors import UserError

_ADAPTER_NAME = "default"
_WEIGHTS_FILE = "adapter_model.safetensors"
_PEFT_PREFIX = "base_model.model."  # of the parameter names in a PeftModel
# The adapters' product is scaled by alpha / sqrt(rank), so that one learning rate suits every rank.
_ALPHA = 16


def add_adapters(options: AdaptationOptions, model: Any, trainable_parameters: Iterable[nn.Parameter]) -> None:
    """Freeze the model, except for the adapters and `trainable_parameters`."""
    targets = _find_target_layers(options, model)
    lora_config = LoraConfig(
        r=options.lora_rank,
        lora_alpha=_ALPHA,
        use_rslora=True,
        target_modules=sorted(targets),
        fan_in_fan_out=not any(isinstance(layer, nn.Linear) for layer in targets.values()),
    )
    inject_adapter_in_model(lora_config, model, _ADAPTER_NAME)
    for parameter in trainable_parameters:
        parameter.requires_grad_(True)


def has_adapters(model: Any) -> bool:
    return hasattr(model, "peft_config")


def is_adapted(layer: nn.Module) -> bool:
    return hasattr(layer, "lora_A")


def get_lora_factors(layer: Any, weight: Tensor) -> tuple[Tensor, Tensor]:
    """[rank, inputs] and [outputs, rank], whose product adds to `weight`. Their rank is 0 where there is no adapter."""
    if not is_adapted(layer):
        return weight.new_empty(0, weight.shape[1]), weight.new_empty(len(weight), 0)
    return layer.lora_A[_ADAPTER_NAME].weight, layer.lora_B[_ADAPTER_NAME].weight * layer.scaling[_ADAPTER_NAME]


@torch.no_grad()
def merge_adapters(model: Any) -> Any:
    """A standard model with the adapters merged. It shares the memory of all other weights."""
    merged_model = copy_with_shared_storage(model)
    for name, layer in list(merged_model.named_modules()):
        if is_adapted(layer):
            layer.base_layer.weight.data = layer.base_layer.weight + layer.get_delta_weight(_ADAPTER_NAME)
            merged_model.set_submodule(name, layer.base_layer)
    del merged_model.peft_config
    return merged_model


def save_adapters(model: Any, directory: Path) -> None:
    """Save in the format of `PeftModel.from_pretrained`."""
    model.peft_config[_ADAPTER_NAME].save_pretrained(directory)
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    save_file({_PEFT_PREFIX + name: value for name, value in weights.items()}, directory / _WEIGHTS_FILE)


def load_adapters(model: Any, directory: Path) -> None:
    weights = load_file(directory / _WEIGHTS_FILE)
    set_peft_model_state_dict(model, {name.removeprefix(_PEFT_PREFIX): value for name, value in weights.items()})


def _find_target_layers(options: AdaptationOptions, model: Any) -> dict[str, nn.Module]:
    linear_layers = get_inner_linear_layers(model)
    target_layers: dict[str, nn.Module] = {}
    for target in options.lora_targets:
        if not (
            matched_layers := {name: layer for name, layer in linear_layers.items() if f".{target}." in f".{name}."}
        ):
            names = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in linear_layers))
            raise UserError(f"--lora_targets {target} matches no linear layer. This model has {names}.")
        target_layers |= matched_layers
    return target_layers or linear_layers
