"""The two layers as wide as the vocabulary: the embedding, and the output projection fused with cross-entropy.

Logits exist for a chunk of rows at a time, and are turned into their own gradient in place. So the largest tensor
of a step is bounded whatever the vocabulary, at the price of computing gradients in the forward pass.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dragoman.training_func.models.loss import IGNORE_INDEX
from dragoman.training_func.models.packed.buffers import allocate_pooled
from dragoman.training_func.models.packed.products import multiply_matrices

_CPU_CHUNK_LOGITS = 2**25
_GPU_CHUNK_LOGITS = 2**28
# Each chunk reads the whole head and adds to its gradient, which too few rows would not pay for.
_MIN_CHUNK_ROWS = 512
_CPU_SLICE_TOKENS = 4096
_MIN_PROBABILITY = 2.0**-15
_SUBSET_MULTIPLE = 2048
_MAX_KEPT_FRACTION = 0.7
_MEAN_SAMPLE_SIZE = 512

AddRows = Callable[[Tensor, Tensor, Tensor], Tensor]  # table, ids, rows


class EmbeddingTables:
    """The embedding tables of one forward pass.

    Autograd would build a full-size gradient for each use of a shared table, then add them. Passing the table from
    each use to the next lets them all add to one.
    """

    def __init__(self, add_rows: AddRows) -> None:
        self._add_rows = add_rows
        self._chained: dict[Tensor, Tensor] = {}

    def get_weight(self, layer: Any) -> Tensor:
        return self._chained.get(layer.weight, layer.weight)

    def look_up_embeddings(self, embedding: nn.Embedding, ids: Tensor) -> Tensor:
        if not embedding.weight.requires_grad:
            return embedding.weight.index_select(0, ids)
        table = self.get_weight(embedding)
        rows, self._chained[embedding.weight] = LookUp.apply(table, ids, embedding.padding_idx, self._add_rows)
        return rows


class LookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, padding: int | None, add_rows: AddRows) -> tuple[Tensor, Tensor]:
        ctx.ids, ctx.padding, ctx.shape, ctx.add_rows = ids, padding, table.shape, add_rows
        ctx.set_materialize_grads(False)
        return table.index_select(0, ids), table.detach()

    @staticmethod
    def backward(ctx: Any, grad_rows: Tensor | None, grad_table: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad_rows is None:
            return grad_table, None, None, None
        if grad_table is None:
            grad_table = allocate_pooled(ctx.shape, grad_rows.dtype, grad_rows.device).zero_()
        if ctx.padding is not None:
            grad_rows = grad_rows * (ctx.ids != ctx.padding)[:, None]
        return ctx.add_rows(grad_table, ctx.ids, grad_rows), None, None, None


def compute_head_loss(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float, scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    """`scale` times the summed, smoothed loss, and the summed plain cross-entropy, which has no gradient."""
    return _HeadLoss.apply(hidden, weight, bias, labels, smoothing, scale, torch.is_grad_enabled())


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        smoothing: float,
        scale: float | Tensor,
        is_training: bool,
    ) -> tuple[Tensor, Tensor]:
        dtype, device = hidden.dtype, hidden.device
        head = weight if weight.dtype == dtype else allocate_pooled(weight.shape, dtype, device).copy_(weight)
        bias = None if bias is None else bias.flatten().to(dtype)
        max_logits = _CPU_CHUNK_LOGITS if hidden.is_cpu else _GPU_CHUNK_LOGITS
        chunks = -(-len(hidden) // max(_MIN_CHUNK_ROWS, max_logits // len(head)))
        losses = hidden.new_zeros(2, dtype=torch.float32)
        ctx.grad_hidden, ctx.grad_weight, ctx.scale = [], None, scale
        for rows, chunk_labels in zip(hidden.chunk(chunks), labels[:, None].chunk(chunks), strict=True):
            logits = _compute_logits(rows, head, bias)
            is_scored = chunk_labels != IGNORE_INDEX
            losses += _compute_cross_entropy_(logits, chunk_labels.clamp(min=0), is_scored, smoothing, is_training)
            if is_training:
                kept_ids = None if smoothing else _select_vocabulary_subset(logits, chunk_labels, is_scored)
                if kept_ids is not None:
                    # As integers, since torch gathers bf16 through fp32 copies.
                    logits = logits.view(torch.int16).gather(1, kept_ids.expand(len(rows), -1)).view(dtype)
                ctx.grad_hidden.append(_compute_hidden_gradient(logits, head, kept_ids) * is_scored)
                if ctx.needs_input_grad[1]:
                    ctx.grad_weight = _add_head_gradient(
                        ctx.grad_weight, logits, rows * is_scored, kept_ids, head.shape
                    )
            del logits
        objective, plain = losses[0] * scale, losses[1].clone()
        ctx.mark_non_differentiable(plain)
        return objective, plain

    @staticmethod
    def backward(ctx: Any, grad_objective: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        factor = grad_objective * ctx.scale
        grad_weight, ctx.grad_weight = ctx.grad_weight, None
        grad_hidden = torch.cat(ctx.grad_hidden).float().mul_(factor)
        return grad_hidden, None if grad_weight is None else grad_weight.mul_(factor), None, None, None, None, None


def _split_vocabulary(head: Tensor) -> list[slice]:
    """On a CPU, ranges of the vocabulary whose products stay in the cache."""
    size = _CPU_SLICE_TOKENS if head.is_cpu else len(head)
    return [slice(start, start + size) for start in range(0, len(head), size)]


def _compute_logits(rows: Tensor, head: Tensor, bias: Tensor | None) -> Tensor:
    logits = allocate_pooled((len(rows), len(head)), rows.dtype, rows.device)
    if rows.dtype != torch.float32:
        torch.mm(rows, head.t(), out=logits)
    else:
        for tokens in _split_vocabulary(head):
            logits[:, tokens] = multiply_matrices(rows, head[tokens].t())
    return logits if bias is None else logits.add_(bias)


def _select_vocabulary_subset(grad_logits: Tensor, labels: Tensor, is_scored: Tensor) -> Tensor | None:
    """The tokens whose gradient matters in bf16, or None for all.

    A trained model gives most of its vocabulary a negligible probability. Leaving those columns out changes the
    gradient by a fraction of what bf16's rounding does. A GPU would have to wait for the count, so it keeps them.
    """
    if not grad_logits.is_cpu or grad_logits.dtype != torch.bfloat16 or not is_scored.any():
        return None
    max_gradient = grad_logits[: int(is_scored.sum())].amax(0).float()  # padding rows come last
    max_gradient[labels[is_scored]] = 1
    count = math.ceil(int((max_gradient > _MIN_PROBABILITY).sum()) / _SUBSET_MULTIPLE) * _SUBSET_MULTIPLE
    return (
        max_gradient.topk(count, sorted=False).indices.sort().values
        if count < _MAX_KEPT_FRACTION * len(max_gradient)
        else None
    )


def _compute_hidden_gradient(grad_logits: Tensor, head: Tensor, kept_ids: Tensor | None) -> Tensor:
    """With only the rows of `kept_ids`, it is that of a head whose mean row is zero.

    A row's gradients for its logits add up to zero, so moving all of the head changes nothing. But it makes the rows
    that are left out cancel each other, where in GPT-2 they would all pull one way.
    """
    if kept_ids is None:
        return multiply_matrices(grad_logits, head)
    mean_row = head[:: -(-len(head) // _MEAN_SAMPLE_SIZE)].mean(0)
    # After the product, since moving the head itself would round it a second time.
    return multiply_matrices(grad_logits, head.index_select(0, kept_ids)).addr_(grad_logits.sum(1), mean_row, alpha=-1)


def _add_head_gradient(
    total: Tensor | None, grad_logits: Tensor, rows: Tensor, kept_ids: Tensor | None, shape: torch.Size
) -> Tensor:
    if kept_ids is not None:
        total = allocate_pooled(shape, torch.float32, rows.device).zero_() if total is None else total
        for tokens in _split_vocabulary(kept_ids):
            total.index_add_(0, kept_ids[tokens], multiply_matrices(grad_logits[:, tokens].t(), rows).float())
        return total
    if rows.is_cuda and rows.dtype == torch.float16:
        # This sum over rows is not yet scaled, so fp16's loss scaling cannot keep it in range.
        part = torch.mm(grad_logits.t(), rows, out_dtype=torch.float32)
        return part if total is None else total.add_(part)
    write = Tensor.copy_ if total is None else Tensor.add_
    if total is None:
        total = allocate_pooled(shape, torch.float32, rows.device)
    for tokens in _split_vocabulary(total):
        write(total[tokens], multiply_matrices(grad_logits[:, tokens].t(), rows))
    return total


def _compute_cross_entropy_(
    logits: Tensor, labels: Tensor, is_scored: Tensor, smoothing: float, is_training: bool
) -> Tensor:
    """Return the summed smoothed and plain losses. When `is_training`, overwrite `logits` with their gradient."""
    # torch.log_softmax(out=) computes into a temporary and copies it.
    log_probabilities = torch.ops.aten._log_softmax.out(logits, 1, False, out=logits)
    # Plain indexing, since scatter_ on a CPU makes an fp32 copy of a bf16 tensor.
    label_indices = torch.arange(len(labels), device=labels.device)[:, None], labels
    label_log_probability = log_probabilities[label_indices].float()
    smoothed = label_log_probability
    if smoothing:
        # On a CPU mean copies bf16 to fp32 first. On a GPU a sum could overflow fp16.
        mean = logits.sum(-1, keepdim=True) / logits.shape[1] if logits.is_cpu else logits.mean(-1, keepdim=True)
        smoothed = label_log_probability.lerp(mean.float(), smoothing)
    if is_training:
        # expm1 keeps the small gradients of well-predicted tokens, which p - 1 would round away in bf16.
        log_probabilities.exp_()[label_indices] = (label_log_probability.expm1() + smoothing).to(logits.dtype)
        if smoothing:
            logits.sub_(smoothing / logits.shape[1])
    return -(torch.cat([smoothed, label_log_probability], 1) * is_scored).sum(0)
