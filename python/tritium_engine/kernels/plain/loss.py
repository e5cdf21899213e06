"""Each token's cross-entropy, and `gradient_scale` times its gradient, which may overwrite the logits."""

import torch
from torch import Tensor

# Tokens are processed this many at a time, to bound the size of temporaries.
ROWS = 16


def dense(losses: Tensor, gradient: Tensor, logits: Tensor, teacher: Tensor, gradient_scale: float) -> None:
    """Writes losses [tokens] and gradient [tokens, vocab], from logits and teacher [tokens, vocab]."""
    for loss, out, rows, target in zip(
        *(t.split(ROWS) for t in (losses, gradient, logits, teacher)), strict=True
    ):
        loss.copy_(-(target * rows.log_softmax(1)).sum(1))
        out.copy_(gradient_scale * (rows.softmax(1) * target.sum(1, keepdim=True) - target))


def sparse(losses: Tensor, gradient: Tensor, logits: Tensor, pairs: Tensor, gradient_scale: float) -> None:
    """Like `dense`, for a teacher given as pairs [tokens, entries, (id, the bits of an f32 weight)]."""
    for loss, out, rows, entries in zip(
        *(t.split(ROWS) for t in (losses, gradient, logits, pairs)), strict=True
    ):
        ids, weights = entries[..., 0].long(), entries.view(torch.float32)[..., 1]
        dense(loss, out, rows, torch.zeros_like(rows).scatter_add_(1, ids, weights), gradient_scale)
