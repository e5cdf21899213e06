"""Each token's cross-entropy, and `share` times its gradient, which may replace the logits."""

import torch
from torch import Tensor

# Rows at a time, which bounds the temporaries.
ROWS = 16


def dense(losses: Tensor, gradient: Tensor, logits: Tensor, teacher: Tensor, share: float) -> None:
    for loss, out, rows, target in zip(
        *(t.split(ROWS) for t in (losses, gradient, logits, teacher)), strict=True
    ):
        loss.copy_(-(target * rows.log_softmax(1)).sum(1))
        out.copy_(share * (rows.softmax(1) * target.sum(1, keepdim=True) - target))


def sparse(losses: Tensor, gradient: Tensor, logits: Tensor, pairs: Tensor, share: float) -> None:
    """`pairs` is [token, entry, (id, the bits of an f32 weight)]."""
    for loss, out, rows, entries in zip(
        *(t.split(ROWS) for t in (losses, gradient, logits, pairs)), strict=True
    ):
        ids, weights = entries[..., 0].long(), entries.view(torch.float32)[..., 1]
        dense(loss, out, rows, torch.zeros_like(rows).scatter_add_(1, ids, weights), share)
