"""Dropout masks as a hash of the element index, so the backward pass recomputes a mask and stores none."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Dropout(NamedTuple):
    """Kernel arguments for one use of dropout. The tensors may change between replays of a CUDA graph."""

    seed: Tensor  # int32 scalar
    rate_scale: Tensor  # float32 scalar that multiplies `rate`
    rate: float
    site: int  # distinguishes the masks of one forward pass


@triton.jit
def _hash_bits(value):  # type: ignore[no-untyped-def]
    """MurmurHash3's finalizer on uint32."""
    value = (value ^ (value >> 16)) * 0x85EBCA6B
    value = (value ^ (value >> 13)) * 0xC2B2AE35
    return value ^ (value >> 16)


@triton.jit
def apply_dropout(values, indices, seed_pointer, rate_scale_pointer, rate, site):  # type: ignore[no-untyped-def]
    if rate > 0:
        probability = rate * tl.load(rate_scale_pointer)
        key = _hash_bits(_hash_bits(tl.load(seed_pointer).to(tl.uint32)) + site.to(tl.uint32))
        is_kept = _hash_bits(indices.to(tl.uint32) + key) >> 8 >= (probability * 16777216.0).to(tl.uint32)
        values = tl.where(is_kept, values * (1 / (1 - probability)), 0.0)
    return values
