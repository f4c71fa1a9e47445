"""The training loss as a module that Accelerate can wrap, and its plain form, which serves any model."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate.utils import recursively_apply
from torch import Tensor, nn

from dragoman.training_func.models.embeddings import get_input_embeddings

IGNORE_INDEX = -100


class Loss(nn.Module):
    """`forward(batch, scale)` returns `scale` times the summed objective, and the summed plain cross-entropy.

    Sums let the caller divide by the tokens of a whole update, however it is split over microbatches and processes.
    """

    def __init__(self, model: Any, smoothing: float = 0.0, token_dropout: float = 0.0) -> None:
        super().__init__()
        self.model, self.smoothing = model, smoothing
        self._token_dropout = token_dropout
        self.dropout_scale: float | Tensor = 1.0

    def collate(self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> dict[str, Any]:
        raise NotImplementedError

    def scale_dropout(self, scale: float) -> None:
        """Train with each dropout rate multiplied by `scale`."""
        raise NotImplementedError

    def drop_tokens(self, embedded: Tensor) -> Tensor:
        """Zero the embeddings of whole tokens, which leaves the model only their positions."""
        if not (self.training and self._token_dropout):
            return embedded
        draws = torch.rand(embedded.shape[:-1], device=embedded.device)
        return embedded * (draws >= self._token_dropout * self.dropout_scale)[..., None]

    def build_device_batch(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], device: torch.device
    ) -> Any:
        return send_batch(self.collate(sources, targets), device)


class PlainLoss(Loss):
    """Padded batches through the model's own forward pass."""

    def __init__(self, model: Any, smoothing: float = 0.0, token_dropout: float = 0.0) -> None:
        super().__init__(model, smoothing, token_dropout)
        self._full_rates = {
            (module, name): rate
            for module in model.modules()
            for name in ("p", "dropout", "activation_dropout")
            if isinstance(rate := getattr(module, name, None), float)
        }

    def scale_dropout(self, scale: float) -> None:
        self.dropout_scale = scale
        for (module, name), rate in self._full_rates.items():
            setattr(module, name, rate * scale)

    def collate(self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> dict[str, Any]:
        if not self.model.config.is_encoder_decoder:
            sources, targets = build_causal_sequences(sources, targets)
        return {
            "input_ids": _pad_sequences(sources, getattr(self.model.config, "pad_token_id", None) or 0),
            "attention_mask": _pad_sequences([np.ones_like(source) for source in sources], 0),
            "labels": _pad_sequences(targets, IGNORE_INDEX),
        }

    def forward(self, batch: dict[str, Any], scale: float) -> tuple[Tensor, Tensor]:
        with ExitStack() as hooks:
            for table in set(get_input_embeddings(self.model).values()) if self._token_dropout else ():
                hooks.enter_context(table.register_forward_hook(lambda _, __, embedded: self.drop_tokens(embedded)))
            output = self.model(**batch, use_cache=False)
        labels = batch["labels"]
        objective = plain = output.loss.float() * (labels != IGNORE_INDEX).sum()
        if self.training and self.smoothing:
            if not self.model.config.is_encoder_decoder:
                labels = labels.roll(-1, 1)  # Each position predicts the next token, and no first one has a label.
            logits = output.logits.flatten(0, 1).float()
            objective = F.cross_entropy(logits, labels.flatten(), reduction="sum", label_smoothing=self.smoothing)
        return objective * scale, plain.detach()


def map_arrays(function: Callable[[np.ndarray], Any], batch: Any) -> Any:
    return recursively_apply(function, batch, test_type=lambda item: isinstance(item, np.ndarray))


def send_batch(batch: Any, device: torch.device) -> Any:
    def send_array(array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if device.type != "cuda":
            return tensor.to(device)
        # From pinned memory the copy is queued, so the host prepares this batch while the GPU works on the last.
        return tensor.pin_memory().to(device, non_blocking=True)

    return map_arrays(send_array, batch)


def build_causal_sequences(
    sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """A decoder-only model's sequences, and the same as labels in which the sources do not count."""
    pairs = list(zip(sources, targets, strict=True))
    labels = [np.concatenate([np.full(len(source), IGNORE_INDEX), target]) for source, target in pairs]
    return [np.concatenate(pair) for pair in pairs], labels


def _pad_sequences(sentences: Sequence[np.ndarray], padding_value: int) -> np.ndarray:
    padded = np.full((len(sentences), max(map(len, sentences))), padding_value, dtype=np.int64)
    for row, sentence in zip(padded, sentences, strict=True):
        row[: len(sentence)] = sentence
    return padded
