"""Muon for the layers' matrices, with AdamW for everything else, as one optimizer.

The update equals torch's Muon with `match_rms_adamw`. Matrices of one shape are orthogonalised in one batch, because
torch's loop over them takes longer than a small model's forward pass.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_CPU_BATCH_VALUES, _GPU_BATCH_VALUES = 2**22, 2**25


class Muon(torch.optim.AdamW):
    """Groups marked `is_matrix` take Muon's update."""

    def __init__(self, groups: list[dict[str, Any]], momentum: float, dtype: torch.dtype, **adamw: Any) -> None:
        super().__init__(groups, **adamw)
        self._momentum, self._dtype = momentum, dtype
        # On CUDA the step itself applies `grad_scale` and `found_inf`, as fused AdamW does, so a graph can capture it.
        self._step_supports_amp_scaling = bool(adamw.get("fused")) and groups[0]["params"][0].is_cuda

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not group["is_matrix"]:
                continue
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    by_shape[matrix.shape].append(matrix)
            for shape, matrices in by_shape.items():
                size = max(1, (_CPU_BATCH_VALUES if matrices[0].is_cpu else _GPU_BATCH_VALUES) // shape.numel())
                for start in range(0, len(matrices), size):
                    self._update_matrices(matrices[start : start + size], group)
        super().step()

    def _update_matrices(self, matrices: list[Any], group: dict[str, Any]) -> None:
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix] = {"step": torch.zeros(()), "momentum_buffer": torch.zeros_like(matrix)}
        stacked, rate = torch.stack([matrix.grad for matrix in matrices]), group["lr"]
        if (grad_scale := getattr(self, "grad_scale", None)) is not None:
            stacked.div_(grad_scale)
        if (found_inf := getattr(self, "found_inf", None)) is not None:
            # A skipped update leaves the weights unchanged, and only decays the momentum.
            stacked, rate = stacked.masked_fill_(found_inf > 0, 0), rate * (found_inf == 0)
        gradients, momenta = stacked.unbind(), [self.state[matrix]["momentum_buffer"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - self._momentum)
        torch._foreach_lerp_(gradients, momenta, self._momentum)
        stacked.copy_(_orthogonalize_matrices(stacked.to(self._dtype)))
        step_size = -rate * 0.2 * max(matrices[0].shape) ** 0.5
        if group["weight_decay"]:
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
        if isinstance(step_size, Tensor):
            stacked.mul_(step_size)
        torch._foreach_add_(matrices, gradients, alpha=1 if isinstance(step_size, Tensor) else step_size)
        for matrix in matrices:
            matrix.grad = None  # so that AdamW passes over it


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT.contiguous()).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
