"""Train the embedding rows of added tokens at their own learning rate, or while the rest of the matrix is frozen.

A pretrained T5's embeddings are about 50 times as large as its other weights, so they barely change at the same
learning rate. That preserves the pretrained rows, but a new row would never be learned.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.embeddings import find_capitals_written_as_unknown, get_vocabulary_matrices
from dragoman.utils.config.schema import Config, OptimizerOptions
from dragoman.utils.languages import SIDES

_MAX_SAMPLED_ROWS = 32_000
_MIN_LARGE_EMBEDDING_STD = 4.0
_RATE_FACTOR_PER_STD = 4
# The peak learning rate of an added character's row, divided by the standard deviation of its matrix. The character
# may occur in only a dozen updates, and must outscore `<unk>` and the other added characters after those.
_CHARACTER_RELATIVE_RATE = 0.04


@dataclass
class AddedRows:
    """Token ids of added rows, and the factors for their updates. Checkpoints store the fields under these names."""

    ids: list[int] = field(default_factory=list)  # in the input embeddings
    factor: float = 1.0
    head_ids: list[int] = field(default_factory=list)  # in an output head that is not tied to the input embeddings
    head_factor: float = 1.0
    capital_ids: list[int] = field(default_factory=list)  # in the input embeddings
    capital_factor: float = 1.0


def compute_embedding_rate_factor(options: OptimizerOptions, model: Any) -> float:
    std = _compute_std(model.get_input_embeddings().weight)
    # SGD's step size is proportional to the gradient, and Adafactor's to the scale of the weights.
    if std < _MIN_LARGE_EMBEDDING_STD or options.optimizer in ("sgd", "adafactor"):
        return 1.0
    return float(round(_RATE_FACTOR_PER_STD * std))


def _compute_std(matrix: torch.Tensor) -> float:
    return matrix[:_MAX_SAMPLED_ROWS].std().item()


def plan_added_rows(config: Config, model: Any, original: PairTokenizer, repaired: PairTokenizer) -> AddedRows:
    """Choose the factors for the rows that `repaired` adds. `config` must have its defaults resolved."""
    source_ids, target_ids = (_find_added_ids(original, repaired, side) for side in SIDES)
    if not (source_ids or target_ids) or not config.is_pretrained or config.optimizer == "sgd":
        return AddedRows()
    added_tokens = {repaired.target_tokens[index] for index in target_ids} - {*original.added_languages}
    # These capitals are predicted from the first update. At a high rate they would instead learn the one context that
    # their few examples share, a bare word boundary, and be generated in any such context.
    source_capital_ids, target_capital_ids = (
        [repaired.ids[side][capital] for capital in find_capitals_written_as_unknown(original, repaired, side)]
        for side in SIDES
    )
    source_ids = [index for index in source_ids if index not in source_capital_ids]
    target_ids = [index for index in target_ids if index not in target_capital_ids]
    rate_factor, added_rows = config.embedding_rate_factor or 1.0, AddedRows()
    if config.lora:  # There, `embedding_rate_factor` defaults to a rate for rows that are learned from scratch.
        added_rows.capital_ids, added_rows.capital_factor = source_capital_ids, 1 / rate_factor
    if not added_tokens or any(len(token) > 1 for token in added_tokens):  # Subwords are frequent by construction.
        if rate_factor == 1 and not config.lora and (factor := compute_embedding_rate_factor(config, model)) != 1:
            added_rows.ids, added_rows.factor = source_ids, factor
        return added_rows
    # A learning rate below the family's default slows the added rows too.
    learning_rate = max(config.learning_rate or 0.0, repaired.family.learning_rate)

    def compute_factor(matrix: torch.Tensor, matrix_rate: float) -> float:
        scale = 1.0 if config.optimizer == "adafactor" else _compute_std(matrix)  # Adafactor's rate is relative.
        return float(max(1, round(_CHARACTER_RELATIVE_RATE * scale / matrix_rate)))

    embeddings, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    added_rows.ids, added_rows.factor = source_ids, compute_factor(embeddings, learning_rate * rate_factor)
    if head is not embeddings:
        added_rows.head_ids, added_rows.head_factor = target_ids, compute_factor(head, learning_rate)
    return added_rows


def find_added_rows(model: Any, original: PairTokenizer, repaired: PairTokenizer) -> dict[Any, list[int]]:
    """Map each vocabulary matrix that has added rows to their token ids."""
    matrices = get_vocabulary_matrices(model)
    return {matrix: ids for matrix, side in matrices.items() if (ids := _find_added_ids(original, repaired, side))}


def _find_added_ids(original: PairTokenizer, repaired: PairTokenizer, side: str) -> list[int]:
    pretrained_tokens = original.ids[side].keys() - original.added_languages
    return [index for token, index in repaired.ids[side].items() if token not in pretrained_tokens]


@contextmanager
def scale_row_updates(matrix: torch.Tensor, indices: torch.Tensor, factor: float) -> Iterator[None]:
    """Multiply the block's update of `matrix[indices]` by `factor`. An optimizer has one learning rate per tensor."""
    initial_rows = matrix.detach()[indices]
    yield
    matrix.detach()[indices] = initial_rows.lerp(matrix.detach()[indices], factor)


class TrainableEmbeddingRows:
    """Trains only some rows of each matrix. The optimizer gets a copy of them, and keeps no state for the others."""

    def __init__(self, row_ids: dict[Any, list[int]]) -> None:
        self.row_ids = {matrix: ids for matrix, ids in row_ids.items() if matrix.requires_grad}
        self._indices = {matrix: torch.tensor(ids, device=matrix.device) for matrix, ids in self.row_ids.items()}
        self.proxy_parameters = {
            matrix: torch.nn.Parameter(matrix.detach()[indices]) for matrix, indices in self._indices.items()
        }

    @contextmanager
    def synchronize_proxies(self) -> Iterator[None]:
        """Move the gradients to the proxy parameters, and copy their updated values back after the block."""
        for matrix, proxy in self.proxy_parameters.items():
            proxy.grad, matrix.grad = matrix.grad[self._indices[matrix]], None
        yield
        for matrix, proxy in self.proxy_parameters.items():
            matrix.detach()[self._indices[matrix]] = proxy.detach()


def create_step_context(
    model: Any, added_rows: AddedRows, trainable_rows: TrainableEmbeddingRows
) -> Callable[[], AbstractContextManager[None]]:
    """Build the context manager that wraps each optimizer step. It does not synchronize with the host."""
    embeddings, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    scaled_rows = []
    for matrix, ids, factor in (
        (embeddings, added_rows.ids, added_rows.factor),
        (embeddings, added_rows.capital_ids, added_rows.capital_factor),
        (head, added_rows.head_ids, added_rows.head_factor),
    ):
        if ids and factor != 1:
            parameter = trainable_rows.proxy_parameters.get(matrix, matrix)
            indices = ids if parameter is matrix else list(map(trainable_rows.row_ids[matrix].index, ids))
            scaled_rows.append((parameter, torch.tensor(indices, device=parameter.device), factor))

    @contextmanager
    def wrap_step() -> Iterator[None]:
        with trainable_rows.synchronize_proxies(), ExitStack() as stack:
            for arguments in scaled_rows:
                stack.enter_context(scale_row_updates(*arguments))
            yield

    return wrap_step
