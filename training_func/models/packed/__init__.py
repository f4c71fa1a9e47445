"""The fast path: the model's own parameters, run over tokens packed end to end, with the head and loss fused.

The model stays a standard transformers model and is never changed. The cost is one forward pass of our own, shared
by all families and devices, which the tests hold to the loss and gradients of the model's.
"""

__lazy_modules__ = ["dragoman.training_func.models.packed.cuda.kernels"]

from typing import Any

from accelerate import Accelerator
from accelerate.utils import DynamoBackend

from dragoman.training_func.models.devices import DTYPES, get_triton_unsupported_reason, is_sharded
from dragoman.training_func.models.loss import Loss, PlainLoss
from dragoman.training_func.models.packed.cuda.kernels import TritonKernels
from dragoman.training_func.models.packed.kernels import CpuKernels, Kernels
from dragoman.training_func.models.packed.layout import is_capturable, is_supported
from dragoman.training_func.models.packed.packed_loss import PackedLoss
from dragoman.utils.config.schema import TrainerOptions

GRAPHED_PATH = "fast path with CUDA graphs"


def create_loss(options: TrainerOptions, model: Any, accelerator: Accelerator) -> tuple[Loss, str]:
    """The fastest loss that serves this model and set-up, and a description of the path it takes."""
    smoothing = options.label_smoothing or 0.0
    if reason := _get_unsupported_reason(options, model, accelerator):
        if options.gradient_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        return PlainLoss(model, smoothing, options.token_dropout), f"plain path ({reason})"
    kernels, path = _create_kernels(model, accelerator, options.seed)
    return PackedLoss(model, kernels, smoothing, options.gradient_checkpointing, options.token_dropout), path


def _create_kernels(model: Any, accelerator: Accelerator, seed: int) -> tuple[Kernels, str]:
    dtype, device = DTYPES[accelerator.mixed_precision], accelerator.device
    if device.type == "cpu":
        return CpuKernels(dtype, seed), "fast path"
    if reason := get_triton_unsupported_reason(device):
        return Kernels(dtype), f"fast path without CUDA graphs ({reason})"
    has_graphs = is_capturable(model.config) and accelerator.num_processes == 1  # DDP's hooks do not run in a replay.
    return TritonKernels(dtype, device), GRAPHED_PATH if has_graphs else "fast path"


def _get_unsupported_reason(options: TrainerOptions, model: Any, accelerator: Accelerator) -> str | None:
    if not options.fast_path:
        return "as asked"
    if not is_supported(model.config):
        return f"the fast one does not know {model.config.model_type} models"
    if is_sharded(accelerator):
        return f"{accelerator.distributed_type.value} needs the model's own forward pass"
    if accelerator.state.dynamo_plugin.backend != DynamoBackend.NO:
        return "Accelerate is set to compile the model"
    if accelerator.device.type not in ("cpu", "cuda"):
        return f"the fast one does not run on {accelerator.device.type}"
    return None
