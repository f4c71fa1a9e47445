"""Freezes parameters, and creates the optimizer with its parameter groups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import nn

from dragoman.training_func.models.embeddings import get_input_embeddings
from dragoman.training_func.models.loading import get_inner_linear_layers
from dragoman.training_func.training.muon import Muon
from dragoman.utils.config.schema import OptimizerOptions
from dragoman.utils.errors import UserError


def freeze_parameters(model: Any, patterns: Sequence[str]) -> None:
    """A pattern is `embeddings`, complete components of parameter names such as `encoder.block.0`, or a glob."""
    # The names are the same with and without --lora.
    parameters = {name.replace(".base_layer", ""): value for name, value in model.named_parameters()}
    for pattern in patterns:
        if pattern == "embeddings":
            matched = [layer.weight for layer in get_input_embeddings(model).values()]
        else:
            matched = [value for name, value in parameters.items() if fnmatchcase(f".{name}.", f"*.{pattern}.*")]
        if not matched:
            example = list(parameters)[len(parameters) // 4]
            stacks = "encoder, decoder, " if model.config.is_encoder_decoder else ""
            raise UserError(
                f"--freeze {pattern} matches nothing. Give {stacks}embeddings, or a component of {example}."
            )
        for parameter in matched:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError(f"--freeze {' '.join(patterns)} leaves nothing to train. Freeze fewer parameters.")


def create_optimizer(
    options: OptimizerOptions,
    model: Any,
    device: torch.device,
    dtype: torch.dtype,
    proxy_parameters: Mapping[Any, nn.Parameter],
) -> torch.optim.Optimizer:
    """A parameter in `proxy_parameters` is replaced by its proxy."""
    is_adam = options.optimizer in ("adam", "adamw")
    betas = (options.momentum, options.betas[1]) if is_adam and options.momentum is not None else options.betas
    adam_options: dict[str, Any] = {"betas": betas, "eps": options.epsilon, "fused": device.type in ("cpu", "cuda")}
    momentum = options.momentum or 0.0
    factories: dict[str | None, Any] = {
        "adamw": partial(torch.optim.AdamW, **adam_options),
        "adam": partial(torch.optim.Adam, **adam_options),
        "sgd": partial(torch.optim.SGD, momentum=momentum),
        "adagrad": partial(torch.optim.Adagrad, eps=options.epsilon),
        "rmsprop": partial(torch.optim.RMSprop, momentum=momentum, eps=options.epsilon),
        "adafactor": torch.optim.Adafactor,
        "muon": partial(
            Muon, momentum=momentum, dtype=torch.float32 if dtype == torch.float16 else dtype, **adam_options
        ),
    }
    return factories[options.optimizer](
        _build_parameter_groups(options, model, proxy_parameters), lr=options.learning_rate
    )


def _build_parameter_groups(
    options: OptimizerOptions, model: Any, proxy_parameters: Mapping[Any, nn.Parameter]
) -> list[dict[str, Any]]:
    matrices = {layer.weight for layer in get_inner_linear_layers(model).values()}
    embedding_factor = options.embedding_rate_factor or 1.0
    grouped = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            # T5's relative position bias is a matrix, but is exempt like other biases.
            decay = (options.weight_decay or 0.0) if parameter.ndim > 1 and "bias" not in name else 0.0
            factor = embedding_factor if parameter is model.get_input_embeddings().weight else 1.0
            grouped[decay / factor, factor, parameter in matrices].append(proxy_parameters.get(parameter, parameter))
    return [
        {"params": parameters, "weight_decay": decay, "rate_factor": factor, "is_matrix": is_matrix}
        for (decay, factor, is_matrix), parameters in grouped.items()
    ]
