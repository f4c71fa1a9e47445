import pytest
import torch

from dragoman.training_func.training.muon import Muon


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_updates_equal_torchs_muon_and_adamw(dtype):
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(16, 32), (16, 32), (48, 16), (16, 16), (20, 16)]]
    ours, theirs = ([value.clone().requires_grad_() for value in start] for _ in range(2))
    groups = [{"params": ours[:-1], "is_matrix": True}, {"params": ours[-1:], "is_matrix": False}]
    shared = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(groups, momentum=0.95, dtype=dtype, fused=True, **shared),
        torch.optim.Muon(theirs[:-1], adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(theirs[-1:], **shared),
    ]
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for first, one, other in zip(start, ours, theirs, strict=True):
        assert (one - other).norm() < 0.05 * (other - first).norm()
