"""Isolates a call of the Python API from the process-wide state of its caller, and restores that state afterwards.

A library that the caller has not imported is not imported here. If the call imports it, it gets its defaults back.
"""

import csv
import gc
import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

from dragoman.utils.cache.disk_cache import release_entries
from dragoman.utils.interrupts import handle_stop_signals
from dragoman.utils.logging import VERBOSITY_VARIABLES

_ACCELERATE_SINGLETONS = ("PartialState", "AcceleratorState", "GradientState")

_call_lock = threading.RLock()
_cache_holders: set[object] = set()


@contextmanager
def isolate_global_state() -> Iterator[None]:
    """Calls from several threads run one at a time, because they share the random generators and Accelerate."""
    with (
        _call_lock,
        hold_cache_entries(),
        handle_stop_signals(),
        warnings.catch_warnings(action=None if sys.warnoptions else "ignore"),
        _preserve_environment(),
        _preserve_csv_field_limit(),
        _lower_verbosity(),
        _preserve_progress_bars(),
        _preserve_random_state(),
        _isolate_torch_state(),
        _isolate_accelerate_state(),
    ):
        yield


@contextmanager
def hold_cache_entries() -> Iterator[None]:
    """Cache entries stay protected from eviction until the last call has ended and the last translator is closed."""
    _cache_holders.add(holder := object())
    try:
        yield
    finally:
        _cache_holders.remove(holder)
        if not _cache_holders:
            release_entries()


def _restore_mapping(mapping: MutableMapping[str, Any], saved: dict[str, Any]) -> None:
    for key in mapping.keys() - saved.keys():
        del mapping[key]
    mapping.update({key: value for key, value in saved.items() if mapping.get(key) != value})


@contextmanager
def _preserve_csv_field_limit() -> Iterator[None]:
    limit = csv.field_size_limit()
    try:
        yield
    finally:
        csv.field_size_limit(limit)


@contextmanager
def _preserve_environment() -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(_restore_mapping, os.environ, dict(os.environ))
        yield


@contextmanager
def _lower_verbosity() -> Iterator[None]:
    """A library reads its variable on import, and WARNING is its default. A variable that is set takes precedence."""
    with ExitStack() as cleanup:
        for library, variable in VERBOSITY_VARIABLES.items():
            if variable not in os.environ:
                library_logger = logging.getLogger(library)
                cleanup.callback(library_logger.setLevel, library_logger.level or logging.WARNING)
                library_logger.setLevel(logging.ERROR)
                os.environ[variable] = "error"
        yield


@contextmanager
def _preserve_progress_bars() -> Iterator[None]:
    """transformers' switch also overwrites that of huggingface_hub, which may have had another value."""
    hub: Any = sys.modules.get("huggingface_hub.utils.tqdm")
    transformers: Any = sys.modules.get("transformers.utils.logging")
    hub_states = dict(hub.progress_bar_states) if hub else {}
    was_enabled = transformers and transformers.is_progress_bar_enabled()
    try:
        yield
    finally:
        if hub := sys.modules.get("huggingface_hub.utils.tqdm"):
            _restore_mapping(hub.progress_bar_states, hub_states)
        if transformers := sys.modules.get("transformers.utils.logging"):
            is_enabled = not hub.are_progress_bars_disabled() if was_enabled is None else was_enabled
            vars(transformers)["_tqdm_active"] = is_enabled


@contextmanager
def _preserve_random_state() -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            cleanup.callback(numpy_random.set_state, numpy_random.get_state())
        yield


@contextmanager
def _isolate_torch_state() -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(_release_gpu_memory)
        if torch := sys.modules.get("torch"):
            if torch.cuda.is_initialized():
                cleanup.callback(torch.cuda.set_device, torch.cuda.current_device())
                cleanup.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            else:
                cleanup.callback(_reset_cuda_device)
            cleanup.callback(torch.set_rng_state, torch.get_rng_state())
            cleanup.callback(torch.manual_seed, torch.initial_seed())  # for devices that are not initialized yet
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            cleanup.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
            cleanup.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            cleanup.enter_context(torch.inference_mode(False))  # also enables gradients
        else:
            cleanup.callback(_reset_torch_state)
        yield


def _reset_torch_state() -> None:
    if torch := sys.modules.get("torch"):
        torch.seed()
        torch.backends.cuda.enable_cudnn_sdp(True)
        _reset_cuda_device()


def _reset_cuda_device() -> None:
    if (cuda := sys.modules["torch"].cuda).is_initialized():
        cuda.set_device(0)


def _release_gpu_memory() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def _isolate_accelerate_state() -> Iterator[None]:
    """Accelerate fixes the device and precision in one dict for each class. Existing instances keep their dict."""

    def swap_states(states: dict[str, Any]) -> dict[str, Any]:
        previous_states = {}
        if module := sys.modules.get("accelerate.state"):
            for name in _ACCELERATE_SINGLETONS:
                singleton = getattr(module, name)
                previous_states[name] = vars(singleton)["_shared_state"]
                singleton._shared_state = states.get(name, module.SharedDict())
        return previous_states

    with ExitStack() as cleanup:
        cleanup.callback(swap_states, swap_states({}))
        yield
