"""Triton kernels for CUDA devices.

No kernel uses atomics, so results are deterministic. None reads a value on the host or has a shape other than the
row count, so a step can be captured in a CUDA graph.
"""
