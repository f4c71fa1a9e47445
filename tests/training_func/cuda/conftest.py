"""Without a GPU, the Triton kernels run in Triton's interpreter, which is slow and has no 16-bit arithmetic."""

import pytest
import torch

from dragoman.training_func.models.packed import packing

pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(packing, "_MIN_BUCKET_STEP", 32)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
