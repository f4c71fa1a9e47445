"""A checkpoint's tensors: a transformers model or a peft adapter, and the optimizer state. None of it is pickled,
except under DeepSpeed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import DistributedType
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.devices import all_gather_object
from dragoman.training_func.models.loading import load_model, save_model
from dragoman.training_func.models.lora import has_adapters, load_adapters, save_adapters
from dragoman.training_func.training.checkpoints import OPTIMIZER_FILE, STATE_FILE, CheckpointManager, get_shards_path
from dragoman.training_func.training.trainable_model import TrainableModel
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import read_json_object

_ADDED_ROWS_FILE = "added_rows.safetensors"


def save_checkpoint(
    checkpoints: CheckpointManager, trainable: TrainableModel, pair_tokenizer: PairTokenizer, state: Mapping[str, Any]
) -> None:
    """Every rank must call this."""
    accelerator, model = trainable.accelerator, trainable.gather_full_model()
    checkpoint, optimizer_tensors = checkpoints.get_path(state["step"]), None
    if accelerator.distributed_type != DistributedType.DEEPSPEED:
        optimizer_tensors = trainable.gather_optimizer_tensors(model)
    elif not all_gather_object(checkpoint.exists())[0]:
        # All ranks write the shards first, so the existence of the checkpoint implies that they are complete.
        accelerator.save_state(str(get_shards_path(checkpoint)))
        accelerator.wait_for_everyone()
    if not accelerator.is_main_process:
        return
    scaler_state = accelerator.scaler.state_dict() if accelerator.scaler else None
    with checkpoints.write_checkpoint({"scaler": scaler_state, **state}) as directory:
        if has_adapters(model):
            save_adapters(model, directory)
            save_file(trainable.get_added_row_tensors(), directory / _ADDED_ROWS_FILE)
            pair_tokenizer.save(directory)
        else:
            save_model(model, pair_tokenizer, directory)
        if optimizer_tensors is not None:
            save_file(optimizer_tensors, directory / OPTIMIZER_FILE)


def restore_weights(
    checkpoint: Path, model: Any, pair_tokenizer: PairTokenizer, added_ids: dict[Any, list[int]]
) -> None:
    """Load the checkpoint's weights into the pretrained `model`, which has been resized to the run's vocabulary."""
    if not has_adapters(model):
        model.load_state_dict(load_model(find_model(str(checkpoint)), pair_tokenizer).state_dict())
        return
    with _convert_read_errors(checkpoint):
        load_adapters(model, checkpoint)
        added_rows = load_file(checkpoint / _ADDED_ROWS_FILE)
    for name, rows in added_rows.items():
        matrix = model.get_parameter(name)
        matrix.detach()[added_ids[matrix]] = rows


def restore_optimizer(checkpoint: Path, trainable: TrainableModel) -> None:
    accelerator, shards = trainable.accelerator, get_shards_path(checkpoint)
    if (accelerator.distributed_type == DistributedType.DEEPSPEED) != shards.exists():
        raise UserError(
            f"{checkpoint} was saved {'with' if shards.exists() else 'without'} DeepSpeed, which has its own "
            "optimizer format. Resume with the Accelerate config that saved it."
        )
    if shards.exists():
        accelerator.load_state(str(shards))
        return
    if accelerator.scaler and (scaler_state := read_json_object(checkpoint / STATE_FILE)["scaler"]):
        accelerator.scaler.load_state_dict(scaler_state)
    with _convert_read_errors(checkpoint):
        tensors = load_file(checkpoint / OPTIMIZER_FILE)
    trainable.load_optimizer_tensors(tensors)


@contextmanager
def _convert_read_errors(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"{checkpoint} is corrupt ({error}). Remove it to resume from the previous one.") from error
