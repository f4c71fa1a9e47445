"""Picks the engine and the precision for a model that torch decodes."""

__lazy_modules__ = ["dragoman.training_func.inference.engines.packed_engine"]

from typing import Any

import torch

from dragoman.pre_processor.model_families import get_model_family
from dragoman.training_func.inference.engines.base import Engine, GenerationConstraints
from dragoman.training_func.inference.engines.generate_engine import GenerateEngine
from dragoman.training_func.inference.engines.packed_engine import PackedEngine
from dragoman.training_func.models.devices import get_triton_unsupported_reason
from dragoman.training_func.models.packed.layout import is_supported

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def create_torch_engine(model: Any, constraints: GenerationConstraints, precision: str) -> Engine:
    """The model is used on its device, and stays unchanged."""
    if not _supports_packed_engine(model, constraints, model.device):
        return GenerateEngine(model, constraints)
    if precision == "auto":  # fp16 rounds 8 times finer than bf16, so fewer translations differ from fp32's.
        precision = "fp16" if get_model_family(model.config.model_type).allows_fp16 else "bf16"
    return PackedEngine(model, constraints, _DTYPES[precision])


def move_for_decoding(model: Any, constraints: GenerationConstraints, device: str, precision: str) -> Any:
    """`PackedEngine` makes its own 16-bit copies. `generate` computes in the dtype of the weights."""
    is_packed = _supports_packed_engine(model, constraints, torch.device(device))
    return model.to(device, torch.float32 if is_packed else _DTYPES.get(precision, torch.float32))


def _supports_packed_engine(model: Any, constraints: GenerationConstraints, device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and is_supported(model.config)
        and not constraints.is_decoder_only
        and all(len(sequence) == 1 for sequence in constraints.banned)
        and not get_triton_unsupported_reason(device)
    )
