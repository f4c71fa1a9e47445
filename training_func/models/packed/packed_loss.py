"""The training loss over packed rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dragoman.training_func.models.loss import Loss
from dragoman.training_func.models.packed.kernels import Kernels
from dragoman.training_func.models.packed.packed_model import PackedModel
from dragoman.training_func.models.packed.packing import pack_continuations, pack_pairs
from dragoman.training_func.models.packed.vocabulary_layers import EmbeddingTables


class PackedLoss(Loss):
    def __init__(
        self,
        model: Any,
        kernels: Kernels,
        smoothing: float = 0.0,
        checkpointing: bool = False,
        token_dropout: float = 0.0,
    ) -> None:
        super().__init__(model, smoothing, token_dropout)
        self.kernels, self.dropout_scale = kernels, kernels.dropout_scale
        self._packed = PackedModel(model, kernels, checkpointing)

    def collate(self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> dict[str, Any]:
        if self._packed.encoder is None:
            return pack_continuations(sources, targets, self.kernels.pack, self.kernels.round_row_count)
        start = None if self._packed.family.starts_from_last_label else self.model.config.decoder_start_token_id
        return pack_pairs(sources, targets, start, self.kernels.pack)

    def set_max_lengths(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> None:
        """Give all batches of these pairs the same `max_length`, so that it does not multiply the CUDA graphs."""
        lengths = (
            np.maximum(source_lengths, target_lengths) if self._packed.encoder else source_lengths + target_lengths
        )
        self.kernels.min_positions = int(lengths.max())

    def scale_dropout(self, scale: float) -> None:
        self.kernels.set_dropout_scale(scale)
        self.dropout_scale = self.kernels.dropout_scale

    def forward(self, batch: dict[str, Any], scale: float | Tensor) -> tuple[Tensor, Tensor]:
        packed, kernels, source, target = self._packed, self.kernels, batch.get("source"), batch["target"]
        packed.is_training = self.training
        with torch.autocast(batch["labels"].device.type, enabled=False):
            kernels.begin_forward(self.training)
            tables, memory = EmbeddingTables(kernels.add_rows), None
            if packed.encoder and source:
                memory = packed.encode(
                    self.drop_tokens(tables.look_up_embeddings(packed.encoder.tokens, source["ids"])), source
                )
            embedded = self.drop_tokens(tables.look_up_embeddings(packed.decoder.tokens, target["ids"]))
            hidden = packed.decode(embedded, target, memory, source)
            if "scored" in batch:
                hidden = hidden.index_select(0, batch["scored"])
            weight, smoothing = tables.get_weight(self.model.lm_head), self.smoothing if self.training else 0.0
            return kernels.compute_head_loss(self.model, hidden, weight, batch["labels"], smoothing, scale)
