import pytest
import torch

from dragoman.training_func.inference.engines.base import GenerationRequest
from dragoman.training_func.inference.engines.generate_engine import search_with_halving
from dragoman.training_func.models import devices
from dragoman.utils.errors import UserError


@pytest.fixture
def unusable_gpu(monkeypatch):
    def allocate(*arguments, **options):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", allocate)
    monkeypatch.setattr(devices, "_get_cuda_unusable_reason", devices._get_cuda_unusable_reason.__wrapped__)


def test_auto_falls_back_to_the_cpu_with_the_reason(unusable_gpu, capsys):
    assert devices.find_device("auto") == torch.device("cpu")
    assert "driver on your system is too old (found version 11040)" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_an_explicit_unusable_gpu_is_refused(unusable_gpu, name):
    with pytest.raises(UserError, match=f"--device {name}: .* too old"):
        devices.find_device(name)


def test_mps_out_of_memory_halves_the_batch_and_other_errors_propagate():
    def search_batch(requests, message="MPS backend out of memory (MPS allocated: 9.1 GB)", max_size=2):
        if len(requests) > max_size:
            raise RuntimeError(message)
        return [request.source_ids for request in requests]

    requests = [GenerationRequest([index]) for index in range(7)]
    assert search_with_halving(search_batch, requests) == [[index] for index in range(7)]
    with pytest.raises(UserError, match="--num_beams"):
        search_with_halving(lambda batch: search_batch(batch, max_size=0), requests)
    with pytest.raises(RuntimeError, match="shape"):
        search_with_halving(lambda batch: search_batch(batch, "shape mismatch"), requests)
