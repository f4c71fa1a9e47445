"""A model that is prepared for training, with its loss, optimizer and `TrainStep`."""

__lazy_modules__ = ["torch.distributed.checkpoint.state_dict"]

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict

from dragoman.pre_processor.batching import Update, UpdateLoader
from dragoman.training_func.models.devices import DTYPES, is_sharded
from dragoman.training_func.models.lora import merge_adapters
from dragoman.training_func.models.packed import GRAPHED_PATH, create_loss
from dragoman.training_func.models.weights import broadcast_weights
from dragoman.training_func.training.added_rows import AddedRows, TrainableEmbeddingRows, create_step_context
from dragoman.training_func.training.graphed_step import GraphedTrainStep
from dragoman.training_func.training.optimizers import create_optimizer
from dragoman.training_func.training.step import StepOptions, StepOutput, TrainStep
from dragoman.training_func.training.weight_interpolation import PretrainedWeights
from dragoman.utils.config.schema import TrainerOptions
from dragoman.utils.host import use_huge_pages

# Larger microbatches are no faster on a CPU, where running out of memory kills the process and allows no retry.
_CPU_MICROBATCH_TOKENS = 3072
_SMALL_MODEL_PARAMETERS, _SMALL_MODEL_MICROBATCH_TOKENS = 20_000_000, 8192
_GPU_MICROBATCH_TOKENS = 2**16


class TrainableModel:
    def __init__(
        self,
        options: TrainerOptions,
        model: Any,
        accelerator: Accelerator,
        added_rows: AddedRows,
        added_ids: dict[Any, list[int]],
        pretrained_weights: PretrainedWeights | None,
    ) -> None:
        """`added_ids` maps each vocabulary matrix to the indices of the rows that the pretrained model lacked."""
        self.accelerator, self._model, self._pretrained_weights = accelerator, model, pretrained_weights
        self._has_adapters, self._tuned_share = options.lora, options.tuned_share
        device = accelerator.device
        if device.type == "cpu":
            use_huge_pages()
        self._replica = copy.deepcopy(model) if is_sharded(accelerator) else None
        for parameter in model.parameters():
            # Loaded weights are memory-mapped at any alignment, which is slower and changes fp32 rounding.
            parameter.data = parameter.data.to("cpu" if is_sharded(accelerator) else device, copy=True)
        self._loss, self.path = create_loss(options, model, accelerator)
        if accelerator.ddp_handler:
            has_layer_drop = any(getattr(model.config, f"{stack}_layerdrop", 0) for stack in ("encoder", "decoder"))
            accelerator.ddp_handler.find_unused_parameters = has_layer_drop
        # FSDP's auto-wrap policy reads this from the root module.
        self._loss._no_split_modules = model._no_split_modules
        trainable_rows = TrainableEmbeddingRows(added_ids if options.lora else {})
        self._proxy_parameters = trainable_rows.proxy_parameters
        dtype = DTYPES[accelerator.mixed_precision]
        optimizer = create_optimizer(options, model, device, dtype, self._proxy_parameters)
        added_rows = AddedRows() if is_sharded(accelerator) else added_rows
        optimizer_context = create_step_context(model, added_rows, trainable_rows)
        step_options = StepOptions(
            options.seed, options.clip, _choose_microbatch_tokens(model, device), optimizer_context
        )
        step_class: Any = GraphedTrainStep if self.path == GRAPHED_PATH else TrainStep
        self._train_step: TrainStep = step_class(self._loss, optimizer, accelerator, step_options)
        self._prepared, self._optimizer = self._train_step.prepared, self._train_step.optimizer

    @property
    def microbatch_tokens(self) -> int:
        return self._train_step.microbatch_tokens

    def count_trained_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self._list_trained_parameters())

    def scale_dropout(self, factor: float) -> None:
        self._loss.scale_dropout(factor)

    def run_step(
        self, loader: UpdateLoader, update: Update, step: int, learning_rate: float, weight_decay_factor: float
    ) -> StepOutput:
        if self._replica is not None:
            self._replica.to("cpu")
        self._train_step.weight_decay_factor = weight_decay_factor
        return self._train_step.run(loader, update, step, learning_rate)

    def gather_full_model(self) -> Any:
        """Return the transformers model with the current weights. Every rank must call this."""
        if self._replica is None:
            return self._model
        gathered = self.accelerator.get_state_dict(self._prepared)
        if self.accelerator.is_main_process:
            self._replica.load_state_dict({name.removeprefix("model."): value for name, value in gathered.items()})
        return broadcast_weights(self._replica.to(self.accelerator.device))

    def build_inference_model(self, trained_model: Any = None) -> Any:
        """Return the standard model that is scored and saved, for the current weights or those of `trained_model`."""
        model = self.gather_full_model() if trained_model is None else trained_model
        if self._has_adapters:
            model = merge_adapters(model)
        if self._pretrained_weights and self._tuned_share:
            model = self._pretrained_weights.interpolate_with(model, self._tuned_share)
        return model

    def get_added_row_tensors(self) -> dict[str, Tensor]:
        """The rows that `--lora` trains in the frozen vocabulary matrices, by parameter name."""
        proxies = self._proxy_parameters
        return {name: proxies[matrix].detach() for name, matrix in self._model.named_parameters() if matrix in proxies}

    def gather_optimizer_tensors(self, full_model: Any) -> dict[str, Tensor]:
        """Keyed `parameter_name/key`, which is independent of parameter groups and of sharding."""
        if self.accelerator.distributed_type == DistributedType.FSDP:
            # Gathered on the main process, because FSDP's sharded files contain a pickle.
            options = StateDictOptions(full_state_dict=True, cpu_offload=True)
            gathered: Any = get_optimizer_state_dict(self._prepared, self._optimizer.optimizer, options=options)
            states = {name.removeprefix("model."): state for name, state in gathered.get("state", {}).items()}
        else:
            names = self._list_trained_names(full_model)
            states = {names[index]: state for index, state in self._optimizer.state_dict()["state"].items()}
        return {f"{name}/{key}": value.contiguous() for name, state in states.items() for key, value in state.items()}

    def load_optimizer_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        states: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for tensor_name, value in tensors.items():
            name, _, key = tensor_name.rpartition("/")
            states[name][key] = value.clone()
        if self.accelerator.distributed_type == DistributedType.FSDP:
            optimizer = self._optimizer.optimizer
            full_state: Any = get_optimizer_state_dict(self._prepared, optimizer)
            full_state["state"] = {f"model.{name}": state for name, state in states.items()}
            options = StateDictOptions(full_state_dict=True)
            set_optimizer_state_dict(self._prepared, optimizer, full_state, options=options)
        else:
            names = self._list_trained_names(self.gather_full_model())
            indexed_states = {index: states[name] for index, name in enumerate(names) if name in states}
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": indexed_states})

    def release_optimizer_state(self) -> None:
        self._optimizer.state.clear()

    def _list_trained_parameters(self) -> list[Tensor]:
        return [parameter for group in self._optimizer.param_groups for parameter in group["params"]]

    def _list_trained_names(self, full_model: Any) -> list[str]:
        names = {self._proxy_parameters.get(value, value): name for name, value in full_model.named_parameters()}
        return [names[parameter] for parameter in self._list_trained_parameters()]


def _choose_microbatch_tokens(model: Any, device: torch.device) -> int:
    if device.type != "cpu":
        return _GPU_MICROBATCH_TOKENS
    is_small = model.num_parameters() < _SMALL_MODEL_PARAMETERS
    return _SMALL_MODEL_MICROBATCH_TOKENS if is_small else _CPU_MICROBATCH_TOKENS
