"""Picks the device and the precision, and sets Accelerate up for them. A user's Accelerate config comes first."""

__lazy_modules__ = ["triton.runtime"]

import os
import platform
import re
import warnings
from functools import cache
from typing import Any

import psutil
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, DistributedType, PartialState
from accelerate.utils import GradScalerKwargs, gather_object
from accelerate.utils.memory import should_reduce_batch_size
from triton.runtime import driver

from dragoman.pre_processor.model_families import ModelFamily, get_model_family
from dragoman.utils.config.schema import TrainerOptions
from dragoman.utils.errors import UserError
from dragoman.utils.host import disable_heap_trimming
from dragoman.utils.logging import logger

DTYPES = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# From the usual 2**16, a short fp16 run could spend all its updates on overflows.
_INITIAL_LOSS_SCALE = 2.0**10


def create_accelerator(options: TrainerOptions, model_type: str) -> Accelerator:
    device = find_device(options.device)
    precision = _resolve_precision(options.precision, device, get_model_family(model_type))
    if device.index is not None:
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)
        torch.cuda.set_device(device)
    # Each process scores the starting model, so each must load its weights.
    os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"
    accelerator = Accelerator(
        cpu=device.type == "cpu" and (options.device == "cpu" or "PJRT_DEVICE" not in os.environ),
        mixed_precision="no" if precision == "fp32" else precision,
        kwargs_handlers=[
            # Buffers are constant, and sending them would make every rank's forward pass wait for the others.
            DistributedDataParallelKwargs(broadcast_buffers=False),
            GradScalerKwargs(init_scale=_INITIAL_LOSS_SCALE, growth_interval=100),
        ],
    )
    if accelerator.distributed_type == DistributedType.XLA and accelerator.num_processes > 1:
        raise UserError("Accelerate cannot exchange translations between TPU processes. Launch one process.")
    if is_sharded(accelerator) and options.optimizer == "muon":
        raise UserError("--optimizer muon needs whole matrices, which FSDP and DeepSpeed split. Give adamw.")
    if is_sharded(accelerator) and options.lora:
        raise UserError("--lora does not run under FSDP or DeepSpeed. It has little to shard: use plain processes.")
    # The loss is already divided by the tokens of the whole update.
    accelerator.gradient_accumulation_steps = 1
    if plugin := getattr(accelerator.state, "deepspeed_plugin", None):
        overrides = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": options.clip,
        }
        plugin.deepspeed_config.update(overrides, train_batch_size=accelerator.num_processes)
    # cuDNN's attention builds a graph for each new shape, and nearly every batch has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if accelerator.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(accelerator.device)  # An earlier run in this process must not count.
    if accelerator.device.type == "cpu":
        disable_heap_trimming()
    return accelerator


def get_precision(accelerator: Accelerator) -> str:
    return "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision


def is_sharded(accelerator: Accelerator) -> bool:
    """Whether a process holds only a part of the model or its optimizer."""
    return accelerator.distributed_type in (DistributedType.FSDP, DistributedType.DEEPSPEED)


def all_gather_object(value: Any) -> list[Any]:
    """In the order of the ranks. Every process must ask at once."""
    return gather_object([value]) if PartialState().num_processes > 1 else [value]


def get_memory_gb(device: torch.device) -> float:
    used_bytes = (
        torch.cuda.max_memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss
    )
    return used_bytes / 1e9


def describe_device(accelerator: Accelerator) -> str:
    device, processes = accelerator.device, accelerator.num_processes
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    if device.type == "cpu":
        name += f" ({torch.get_num_threads()} threads)" if torch.get_num_threads() > 1 else " (1 thread)"
    return name if processes == 1 else f"{processes} processes, each on {name}"


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an error class for it. MPS and the CPU allocator raise a plain RuntimeError."""
    is_mps = isinstance(error, RuntimeError) and "backend out of memory" in str(error)
    return is_mps or isinstance(error, MemoryError | torch.OutOfMemoryError) or should_reduce_batch_size(error)


@cache
def get_triton_unsupported_reason(device: torch.device) -> str | None:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "the Triton kernels need an NVIDIA GPU of compute capability 8.0 or later"
    try:
        driver.active.get_current_target()  # builds Triton's C extension
    except Exception as error:  # a missing package, C compiler, Python.h or libcuda, each with its own error class
        return f"Triton needs a C compiler and Python's headers: {str(error).partition(chr(10))[0][:200]}"
    return None


@cache
def _get_cuda_unusable_reason(index: int | None) -> str | None:
    """The driver also counts a GPU that is too old for this build of torch, or that is too old itself."""
    if index is None:
        index = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=torch.device("cuda", index)).item()
    except (RuntimeError, AssertionError) as error:
        return None if is_out_of_memory(error) else str(error).strip().partition("\n")[0].rstrip(".")
    return None


def find_device(requested: str) -> torch.device:
    device_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    local_rank_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if requested == "auto":
        is_cpu_forced = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("true", "1")
        requested = "cpu" if is_cpu_forced else next(kind for kind, count in device_counts.items() if count)
        if requested == "cuda" and (reason := _get_cuda_unusable_reason(None)):
            logger.warning(f"Using the CPU, because torch {torch.__version__} cannot use the GPU: {reason}.")
            requested = "cpu"
    match = re.fullmatch(r"(cpu|mps|cuda)(?:(?<=cuda):(\d+))?", requested)
    if not match or int(match[2] or 0) >= device_counts[match[1]]:
        available = ", ".join(kind for kind, count in device_counts.items() if count)
        raise UserError(f"--device {requested} is not available here. Give auto or one of: {available}.")
    if match[1] == "cuda" and (reason := _get_cuda_unusable_reason(match[2] and int(match[2]))):
        raise UserError(
            f"--device {requested}: torch {torch.__version__} cannot use the GPU: {reason}. Give --device cpu."
        )
    if match[1] != "cpu" and local_rank_count > (1 if match[2] else device_counts[match[1]]):
        raise UserError(
            f"{local_rank_count} processes need a GPU each. Lower --num_processes, or give --device cpu or cuda."
        )
    return torch.device(requested)


def _resolve_precision(requested: str, device: torch.device, family: ModelFamily) -> str:
    # `accelerate launch` says "no" also when nobody chose, which must not halve the speed.
    if requested == "auto" and (configured := os.environ.get("ACCELERATE_MIXED_PRECISION", "no")) != "no":
        requested = configured
    if requested == "auto":
        if _has_native_bf16(device):
            return "bf16"
        return "fp16" if device.type == "cuda" and family.allows_fp16 else "fp32"
    family.check_precision(requested)
    if requested == "fp16" and device.type == "cpu":
        raise UserError("--precision fp16 needs a GPU. On a CPU give auto, bf16 or fp32.")
    if requested not in ("fp32", "bf16", "fp16"):
        raise UserError(f"The Accelerate config asks for {requested}. Give --precision bf16, fp16 or fp32.")
    return requested


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if platform.machine() == "x86_64":
        # oneDNN's own test also passes where it only emulates bf16, which is slower than fp32.
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()
