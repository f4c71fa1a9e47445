"""One update as CUDA graph replays, which removes the host's launch overhead.

Each bucket of batch shapes has a graph of the forward and backward pass, which adds to one flat gradient buffer. One
more graph clips and applies that buffer. It serves a single process.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from dragoman.pre_processor.batching import Update, UpdateLoader
from dragoman.training_func.models.cuda_graphs import GraphPool, StaticBatch, get_shape_key
from dragoman.training_func.models.packed.packed_loss import PackedLoss
from dragoman.training_func.models.packed.packing import round_up
from dragoman.training_func.training.step import StepOptions, TrainStep

_ALIGNMENT = 64  # elements; multi-tensor kernels vectorize only on aligned tensors


class GraphedTrainStep(TrainStep):
    loss: PackedLoss

    def __init__(self, loss: PackedLoss, optimizer: Any, accelerator: Accelerator, options: StepOptions) -> None:
        super().__init__(loss, optimizer, accelerator, options)
        self._pool = GraphPool(device := accelerator.device)
        self._parameters = [parameter for parameter in loss.parameters() if parameter.requires_grad]
        sizes = [round_up(parameter.numel(), _ALIGNMENT) for parameter in self._parameters]
        self._flat_gradient = torch.zeros(sum(sizes), device=device)
        parts = zip(self._flat_gradient.split(sizes), self._parameters, strict=True)
        self._gradients = [part[: parameter.numel()].view_as(parameter) for part, parameter in parts]
        self._loss_scale = torch.zeros((), device=device)
        self._learning_rates = [torch.zeros((), device=device) for _ in optimizer.param_groups]
        self._backward_graphs: dict[Hashable, tuple[StaticBatch, Callable[[], Tensor]]] = {}
        self._optimizer_graphs: dict[float, Callable[[], Tensor]] = {}
        self._warm_up_microbatch: np.ndarray | None = None
        self._has_optimizer_state = False

    def _prepare_loss_and_optimizer(self, optimizer: Any) -> tuple[Any, Any]:
        self.loss.to(self._accelerator.device)
        return self.loss, self._accelerator.prepare(optimizer)

    def _set_hyperparameters(self, learning_rate: float) -> None:
        # Weight decay is a constant of the graph, and a time limit revises its factor on every step.
        self.weight_decay_factor = round(self.weight_decay_factor, 1)
        super()._set_hyperparameters(learning_rate)
        if self._is_fused:
            for group, tensor in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
                group["lr"], group["capturable"] = tensor.fill_(group["lr"]), True

    def _compute_gradients(
        self, loader: UpdateLoader, update: Update, step: int, microbatches: list[np.ndarray]
    ) -> Tensor:
        if not self._backward_graphs:
            self._warm_up(loader)
        return super()._compute_gradients(loader, update, step, microbatches)

    def _warm_up(self, loader: UpdateLoader) -> None:
        """Capture the largest microbatch first. The blocks that it leaves in the pool then serve all smaller ones."""
        self.loss.set_max_lengths(loader.pairs.source_lengths, loader.pairs.target_lengths)
        indices = loader.find_largest_microbatch(self.microbatch_tokens, self._accelerator.num_processes)
        self._warm_up_microbatch = indices
        batch = self.loss.collate(*loader.pairs.take(indices))
        self._pool.warm_up(partial(self._accumulate_gradients, StaticBatch(batch, self._accelerator.device)))
        self._get_backward_graph(batch)
        self._flat_gradient.zero_()
        self._warm_up_microbatch = None

    def _get_attempted_microbatches(self, microbatches: list[np.ndarray]) -> list[np.ndarray]:
        return microbatches if self._warm_up_microbatch is None else [self._warm_up_microbatch]

    def _run_microbatch(self, batch: dict[str, Any], scale: float, is_last: bool) -> Tensor:
        static_batch, replay = self._get_backward_graph(batch)
        static_batch.load(batch)
        self._loss_scale.fill_(scale)
        return replay().clone()

    def _get_backward_graph(self, batch: dict[str, Any]) -> tuple[StaticBatch, Callable[[], Tensor]]:
        if (key := get_shape_key(batch)) not in self._backward_graphs:
            static_batch = StaticBatch(batch, self._accelerator.device)
            replay = self._pool.capture(partial(self._accumulate_gradients, static_batch))
            self._backward_graphs[key] = static_batch, replay
        return self._backward_graphs[key]

    def _accumulate_gradients(self, batch: StaticBatch) -> Tensor:
        objective, plain = self.loss(batch.tensors, self._loss_scale)
        scaler = self._accelerator.scaler
        objective = scaler.scale(objective) if scaler else objective
        gradients = torch.autograd.grad(objective, self._parameters, materialize_grads=True)
        torch._foreach_add_(self._gradients, gradients)
        return plain

    def _discard_gradients(self) -> None:
        self._backward_graphs.clear()
        self._optimizer_graphs.clear()
        self._flat_gradient.zero_()
        self._pool.reset()

    def _apply_gradients(self) -> Tensor:
        if not self._is_fused:  # The others read the gradient norm on the host.
            return self._step_optimizer()
        if not self._has_optimizer_state:
            self._has_optimizer_state = True
            return self._pool.warm_up(self._step_optimizer)
        if self.weight_decay_factor not in self._optimizer_graphs:
            self._optimizer_graphs[self.weight_decay_factor] = self._pool.capture(self._step_optimizer)
        return self._optimizer_graphs[self.weight_decay_factor]().clone()

    def _step_optimizer(self) -> Tensor:
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        norm = super()._apply_gradients()
        self._flat_gradient.zero_()
        return norm
