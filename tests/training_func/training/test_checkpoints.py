from dataclasses import asdict
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from dragoman.training_func.models.weights import save_snapshot
from dragoman.training_func.training import checkpoints
from dragoman.training_func.training.checkpoints import CheckpointManager, find_intact_checkpoint, read_state
from dragoman.training_func.training.state import TrainingState
from dragoman.utils.config.schema import RunOptions


@pytest.fixture
def manager(tmp_path):
    return CheckpointManager(RunOptions(keep_checkpoints=2), tmp_path)


def write_checkpoints(manager, *steps):
    for step in steps:
        state = asdict(TrainingState({}, step=step)) | manager.state_dict() | {"scaler": None}
        with manager.write_checkpoint(state) as directory:
            (directory / "dragoman.json").write_text("{}")
            for name in "model", "optimizer":
                save_file({"weight": torch.ones(4)}, directory / f"{name}.safetensors")


def list_names(run_directory, pattern="*"):
    return {path.name for path in (run_directory / "checkpoints").glob(pattern)}


def corrupt_file(path):
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))


def test_rotation_keeps_latest_steps(manager, tmp_path):
    write_checkpoints(manager, 8, 9, 10, 11)
    assert list_names(tmp_path) == {"step-10", "step-11"}
    assert read_state(find_intact_checkpoint(tmp_path)) == TrainingState({}, step=11)


def test_failed_write_keeps_previous_checkpoints(manager, tmp_path):
    write_checkpoints(manager, 1, 2)
    with pytest.raises(RuntimeError), manager.write_checkpoint({"step": 3}):
        raise RuntimeError
    assert list_names(tmp_path) == {"step-1", "step-2"}


def test_corrupt_checkpoint_is_skipped_and_excluded_from_rotation(manager, tmp_path):
    write_checkpoints(manager, 10, 20)
    corrupt_file(manager.get_path(20) / "model.safetensors")
    assert find_intact_checkpoint(tmp_path) == manager.get_path(10)
    manager.quarantine_after(10)
    write_checkpoints(manager, 15)
    assert list_names(tmp_path) == {"step-10", "step-15", "corrupt-step-20"}
    for step in 10, 15:
        corrupt_file(manager.get_path(step) / "optimizer.safetensors")
    assert find_intact_checkpoint(tmp_path) is None


def test_rotation_removes_expired_snapshots(manager, tmp_path):
    for step in 1, 2, 3:
        save_snapshot(torch.nn.Linear(4, 4), manager.add_snapshot(step, max_count=2))
    write_checkpoints(manager, 3)
    assert list_names(tmp_path, "*.safetensors") == {"weights-2.safetensors", "weights-3.safetensors"}
    assert not list_names(tmp_path, "*weights-1*")


def test_corrupt_and_missing_snapshots_are_excluded(manager, capsys):
    for step in 1, 2:
        save_snapshot(torch.nn.Linear(4, 4), manager.add_snapshot(step, max_count=3))
    corrupt_file(manager.list_snapshots()[0])
    manager.load_state_dict({"snapshot_steps": [0, 1, 2]})
    assert manager.snapshot_steps == [2]
    assert "does not match its checksum" in capsys.readouterr().err


def test_checkpoint_is_due_by_steps_and_minutes(tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(checkpoints, "time", clock)
    manager = CheckpointManager(RunOptions(save_steps=3, save_minutes=1), tmp_path)
    assert list(filter(manager.is_due_by_step, range(1, 8))) == [3, 6]
    clock.seconds = 59
    assert not manager.is_due_by_time()
    clock.seconds = 60
    assert manager.is_due_by_time()
    manager.restart_timer()
    assert not manager.is_due_by_time()
