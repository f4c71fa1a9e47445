"""One update, run eagerly: forward, backward, gradient clipping and the optimizer step."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from dragoman.pre_processor.batching import Update, UpdateLoader
from dragoman.training_func.models.devices import is_out_of_memory, is_sharded
from dragoman.training_func.models.loss import Loss, send_batch
from dragoman.utils.errors import UserError
from dragoman.utils.logging import logger


class StepOutput(NamedTuple):
    """On the device, since reading a value would synchronize the host with it."""

    loss: Tensor  # summed over this process's target tokens
    gradient_norm: Tensor  # not finite where the update was skipped


class StepOptions(NamedTuple):
    seed: int
    max_gradient_norm: float  # 0 turns clipping off
    microbatch_tokens: int
    # Entered around each optimizer step.
    optimizer_context: Callable[[], AbstractContextManager[None]] = nullcontext


class TrainStep:
    def __init__(self, loss: Loss, optimizer: Any, accelerator: Accelerator, options: StepOptions) -> None:
        self.loss, self._accelerator, self._options = loss, accelerator, options
        self.microbatch_tokens = options.microbatch_tokens
        self.weight_decay_factor = 1.0
        self.prepared, self.optimizer = self._prepare_loss_and_optimizer(optimizer)
        self._weight_decays = [group["weight_decay"] for group in optimizer.param_groups]
        self._has_begun_all_reduce = False
        self._is_fused = getattr(optimizer, "_step_supports_amp_scaling", False)

    def run(self, loader: UpdateLoader, update: Update, step: int, learning_rate: float) -> StepOutput:
        if not self.loss.training or not self.loss.model.training:
            self.prepared.train()
        self._set_hyperparameters(learning_rate)  # first, since DeepSpeed steps within the backward pass
        return StepOutput(self._compute_gradients_with_retry(loader, update, step), self._apply_gradients())

    def _prepare_loss_and_optimizer(self, optimizer: Any) -> tuple[Any, Any]:
        return self._accelerator.prepare(self.loss, optimizer)

    def _set_hyperparameters(self, learning_rate: float) -> None:
        for group, weight_decay in zip(self.optimizer.param_groups, self._weight_decays, strict=True):
            group["lr"] = learning_rate * group["rate_factor"]
            group["weight_decay"] = weight_decay * self.weight_decay_factor

    def _compute_gradients_with_retry(self, loader: UpdateLoader, update: Update, step: int) -> Tensor:
        """When out of memory, restart the same update with smaller microbatches."""
        rank, process_count = self._accelerator.process_index, self._accelerator.num_processes
        while True:
            microbatches = loader.split_microbatches(update, self.microbatch_tokens, rank, process_count)
            self._has_begun_all_reduce = is_sharded(self._accelerator)
            try:
                return self._compute_gradients(loader, update, step, microbatches)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                largest = max(self._get_attempted_microbatches(microbatches), key=lambda it: loader.lengths[it].sum())
                if self._has_begun_all_reduce or max(map(len, [largest, *microbatches])) <= 1:
                    raise UserError(
                        "Out of memory, and this batch cannot be split further. Resume with --gradient_checkpointing, "
                        "or start anew with smaller batches, lower length limits or --optimizer adafactor."
                    ) from error
            self._discard_gradients()
            self.microbatch_tokens = min(self.microbatch_tokens, int(loader.lengths[largest].sum())) // 2 or 1
            logger.warning(
                f"Out of memory. Microbatches now have {self.microbatch_tokens:,} tokens. Updates are unchanged."
            )

    def _get_attempted_microbatches(self, microbatches: list[np.ndarray]) -> list[np.ndarray]:
        return microbatches

    def _compute_gradients(
        self, loader: UpdateLoader, update: Update, step: int, microbatches: list[np.ndarray]
    ) -> Tensor:
        self._seed_generators(step)
        losses = []
        for indices in microbatches:
            # A rank with an empty microbatch runs one example with loss weight 0, so that it joins the all-reduce.
            weight = float(len(indices) > 0)
            batch = self.loss.collate(*loader.pairs.take(indices if weight else update.batches[0][:1]))
            # Gradients are averaged over the processes, and should be summed.
            scale = weight * self._accelerator.num_processes / update.target_tokens
            losses.append(self._run_microbatch(batch, scale, is_last=indices is microbatches[-1]) * weight)
        return torch.stack(losses).sum() if len(losses) > 1 else losses[0]

    def _run_microbatch(self, batch: dict[str, Any], scale: float, is_last: bool) -> Tensor:
        accelerator = self._accelerator
        accelerator.sync_gradients = is_last
        with nullcontext() if is_last else accelerator.no_sync(self.prepared):
            objective, plain = self.prepared(send_batch(batch, accelerator.device), scale)
            self._has_begun_all_reduce |= is_last and accelerator.num_processes > 1
            accelerator.backward(objective)
        return plain

    def _discard_gradients(self) -> None:
        self.loss.zero_grad()

    def _apply_gradients(self) -> Tensor:
        with self._options.optimizer_context():
            norm = self._clip_and_step()
        self.optimizer.zero_grad()
        return norm

    def _clip_and_step(self) -> Tensor:
        accelerator, max_norm = self._accelerator, self._options.max_gradient_norm or math.inf
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        if is_sharded(accelerator):
            parameters = list(self.prepared.parameters())  # by which Accelerate recognizes a sharded model
        elif self._is_fused and not accelerator.scaler:
            # A fused optimizer divides by a scale and skips on a flag in its own pass, with no host synchronization.
            with_gradient = [parameter.grad for parameter in parameters if parameter.grad is not None]
            norm = torch.nn.utils.get_total_norm(with_gradient, foreach=True)
            inner = self.optimizer.optimizer
            inner.grad_scale, inner.found_inf = (norm / max_norm).clamp(min=1), (~norm.isfinite()).float()
            self.optimizer.step()
            return norm
        norm = accelerator.clip_grad_norm_(parameters, max_norm)
        norm = norm.full_tensor() if hasattr(norm, "full_tensor") else norm  # FSDP2's is a distributed tensor
        norm = torch.as_tensor(0.0 if norm is None else norm, device=accelerator.device)
        if accelerator.scaler or norm.isfinite():  # fp16's scaler skips by itself, and must see the overflow
            self.optimizer.step()
        return norm

    def _seed_generators(self, step: int) -> None:
        """Seeding each update leaves no random state to save, and none for validation to disturb."""
        entropy = np.random.SeedSequence([self._options.seed, step, self._accelerator.process_index])
        seed, device = int(entropy.generate_state(1)[0]), self._accelerator.device
        # torch.manual_seed spends a millisecond on absent devices.
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif device.type != "cpu":
            torch.manual_seed(seed)
