"""Saves, averages, copies, hashes and broadcasts a model's weights."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast
from safetensors import safe_open
from safetensors.torch import save_file
from xxhash import xxh3_128

from dragoman.utils.checksums import update_sidecar
from dragoman.utils.files import write_file_atomically


def save_snapshot(model: Any, path: Path) -> None:
    trainable_weights = {name: value.detach() for name, value in model.named_parameters() if value.requires_grad}
    with update_sidecar(path), write_file_atomically(path) as temporary_path:
        save_file(trainable_weights, temporary_path)


@torch.no_grad()
def average_snapshots(model: Any, snapshots: Sequence[Path]) -> Any:
    """A copy of the model with the mean of the snapshots, which only the main process reads."""
    averaged_model = copy.deepcopy(model)
    if PartialState().is_main_process:
        for count, path in enumerate(snapshots, 1):
            with safe_open(path, "pt") as snapshot:
                for name in snapshot.keys():  # noqa: SIM118 (not a dict)
                    averaged_model.get_parameter(name).lerp_(snapshot.get_tensor(name).to(model.device), 1 / count)
    return broadcast_weights(averaged_model)


def copy_with_shared_storage(model: Any) -> Any:
    """New modules and parameters on the same memory. Assigning to a parameter's `data` leaves the model as it is."""
    memo: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    memo |= {id(value): torch.nn.Parameter(value.data, value.requires_grad) for value in model.parameters()}
    return copy.deepcopy(model, memo)


def hash_weights(model: Any) -> str:
    digest = xxh3_128()
    for tensor in (*model.parameters(), *model.buffers()):
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def broadcast_weights(model: Any) -> Any:
    """Broadcast the main process's weights to every rank."""
    if PartialState().num_processes > 1:
        broadcast([parameter.data for parameter in model.parameters()])
    return model


def get_cpu_state_dict(model: Any) -> dict[str, torch.Tensor]:
    """A state dict that loads on any machine, in which tied weights are still stored once."""
    copies: dict[int, torch.Tensor] = {}
    state = model.state_dict(keep_vars=True)
    return {name: copies.setdefault(id(value), value.detach().cpu()) for name, value in state.items()}
