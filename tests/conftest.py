import os
import sys
from functools import cache

import pytest
import torch
from hypothesis import settings

import main  # noqa: F401 (registers the checkout as the dragoman package)
from dragoman.pre_processor.corpus.diagnostics import identify
from dragoman.utils.logging import log_to_stderr

log_to_stderr()
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # The usual check initializes CUDA, which a fork cannot inherit.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # The Triton kernels then run in numpy. Read when triton is imported.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DRAGOMAN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def fresh_accelerate_state():
    """Accelerate keeps its device and precision for the whole process, and each run picks its own."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session", autouse=True)
def cache_language_identifier():
    """Loading the identifier's model takes longer than preparing a test corpus."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(identify, "_load_model", cache(identify._load_model))
        yield
