"""The dense matrix product, by the library that is fastest on this device."""

import torch
from torch import Tensor

_MIN_ONEDNN_PRODUCT = 2**20


def has_avx() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def multiply_matrices(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, outside autograd."""
    if (
        left.is_cpu
        and left.dtype == torch.float32
        and left.numel() * right.shape[1] >= _MIN_ONEDNN_PRODUCT
        and torch.backends.mkldnn.is_available()
        and has_avx()
    ):
        # torch sends fp32 products to MKL, which runs at half of oneDNN's speed on AMD processors.
        return torch.ops.mkldnn._linear_pointwise(left, right.t(), bias, "none", [], "")
    return left @ right if bias is None else torch.addmm(bias, left, right)
