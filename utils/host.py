"""This machine's cores, and process-wide switches for speed and memory that do nothing where they do not apply."""

import ctypes
import mmap
import os
import platform
from pathlib import Path

_AVX512_FLAGS = {"avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq", "avx512_vnni"}
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4  # from glibc's malloc.h
_DEFAULT_MMAP_MAX = 65536
_DEFAULT_TOP_PAD = 128 << 10
_MAX_MMAP_THRESHOLD = 32 << 20
_HUGE_PAGE_BYTES = 4 << 30


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def limit_tokenizer_threads(count: int | None) -> None:
    # The tokenizers library has no other control, and reads this once, before its first batch.
    if count is not None:
        os.environ["RAYON_NUM_THREADS"] = str(max(count, 1))


def prefer_avx512() -> None:
    """CTranslate2 defaults to AVX2. Requiring VNNI excludes the early AVX-512 processors, which throttle."""
    cpu_info_path = Path("/proc/cpuinfo")
    if cpu_info_path.exists() and _AVX512_FLAGS.issubset(cpu_info_path.read_text().split()):
        os.environ.setdefault("CT2_FORCE_CPU_ISA", "AVX512")


def disable_heap_trimming() -> None:
    """Keep freed blocks for the next step: the page faults of new blocks can cost more than the arithmetic."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)


def reset_allocator() -> None:
    """Undo `disable_heap_trimming` and `use_huge_pages`.

    glibc's thresholds cannot be read or made dynamic again, so they get the values that large blocks raise them to.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD)
        mallopt(_M_TOP_PAD, _DEFAULT_TOP_PAD)
        mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
    release_freed_memory()


def use_huge_pages() -> None:
    """Request huge pages for the heap's next growth: 512 times fewer page faults, and fewer TLB misses.

    A large block is taken from the heap's top, marked, and freed without being touched, so it costs no memory.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.mallopt(_M_MMAP_MAX, 0)
    block = libc.malloc(ctypes.c_size_t(_HUGE_PAGE_BYTES))
    libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
    if block:
        libc.madvise(
            ctypes.c_void_p(block - block % mmap.PAGESIZE), ctypes.c_size_t(_HUGE_PAGE_BYTES), mmap.MADV_HUGEPAGE
        )
        libc.free(ctypes.c_void_p(block))


def limit_kernel_caches() -> None:
    """oneDNN and torch each cache kernels for 1,024 shapes, about 400 MB. They read this at the first matmul."""
    for name in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(name, "640")


def release_freed_memory() -> None:
    """Return freed memory to the system: training and decoding cannot reuse each other's free blocks."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
