"""Runs the array work of diagnostics on several cores. NumPy and Arrow release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from dragoman.utils.host import count_usable_cores, release_freed_memory

_MAX_THREADS = 8  # each holds the arrays of one window


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    # --num_workers sets the variable.
    thread_count = min(int(os.environ.get("RAYON_NUM_THREADS") or 0) or count_usable_cores(), _MAX_THREADS)
    # New threads allocate from their own arenas, so they cannot reuse what earlier steps freed.
    pa.default_memory_pool().release_unused()
    release_freed_memory()
    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, items))
