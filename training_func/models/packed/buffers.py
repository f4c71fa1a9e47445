"""Reuses the few very large tensors of a CPU step, which glibc would map and fault in anew each time."""

import math
import weakref
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

_MIN_POOLED_BYTES = 2**23
_ALIGNMENT = 64

_free_blocks: defaultdict[int, list[np.ndarray]] = defaultdict(list)


def release_buffers() -> None:
    _free_blocks.clear()


def allocate_pooled(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`torch.empty`, from a block that returns to a pool when the last tensor on it dies."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _MIN_POOLED_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    # Pages that are never touched cost nothing, so few and generous sizes are free.
    capacity = 1 << (size - 1).bit_length()
    free = _free_blocks[capacity]
    block = free.pop() if free else np.empty(capacity + _ALIGNMENT, dtype=np.uint8)
    view = block[-block.ctypes.data % _ALIGNMENT :][:size]
    weakref.finalize(view, free.append, block)
    return torch.from_numpy(view).view(dtype).view(*shape)
