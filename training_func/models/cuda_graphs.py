"""Capture of CUDA graphs, and the static buffers from which they read a batch."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dragoman.training_func.models.loss import map_arrays


class GraphPool:
    """Graphs that share one memory pool. They may replay in any order, and each replay invalidates all outputs."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def warm_up(self, function: Callable[[], Tensor]) -> Tensor:
        """Run `function` eagerly, so that it compiles its kernels and allocates its state outside of any capture."""
        with self._use_capture_stream():
            output = function()
        # A capture cannot release cached blocks to grow the pool.
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        return output

    def capture(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Record `function` without running it, and return a function that replays it."""
        graph = torch.cuda.CUDAGraph()
        # torch.cuda.graph would also synchronize and empty the cache. NCCL's watchdog thread needs "thread_local".
        with self._use_capture_stream(), _pause_garbage_collection():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = function()
            finally:
                graph.capture_end()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay

    def reset(self) -> None:
        """Release the memory of graphs that have been deleted, and start a new pool."""
        self._pool = torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            current.wait_stream(self._stream)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Collecting an earlier graph during a capture would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class StaticBatch:
    """A batch's arrays at fixed device addresses, refilled with one copy."""

    def __init__(self, batch: dict[str, Any], device: torch.device) -> None:
        arrays = _list_arrays(batch)
        self._buffer = torch.from_numpy(np.concatenate(arrays, axis=None)).to(device)
        views = iter(self._buffer.split([array.size for array in arrays]))
        self.tensors = map_arrays(lambda array: next(views).view(array.shape), batch)

    def load(self, batch: dict[str, Any]) -> None:
        staged = torch.from_numpy(np.concatenate(_list_arrays(batch), axis=None))
        self._buffer.copy_(staged.pin_memory() if self._buffer.is_cuda else staged, non_blocking=True)


def get_shape_key(batch: dict[str, Any]) -> Hashable:
    """Equal for batches that one graph can serve."""
    return tuple(
        get_shape_key(value) if isinstance(value, dict) else getattr(value, "shape", value) for value in batch.values()
    )


def _list_arrays(batch: dict[str, Any]) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    map_arrays(arrays.append, batch)
    return arrays
