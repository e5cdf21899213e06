"""Causal attention, in which groups of query heads share a key head and a value head."""

import torch
from torch import Tensor

from tritium_engine.kernels.shapes import HeadShape


def _by_head(rows: Tensor, shape: HeadShape) -> Tensor:
    """[window, head, position, head_dim]"""
    return (
        rows.float()
        .reshape(len(rows) // shape.window_length, shape.window_length, -1, shape.head_dim)
        .movedim(2, 1)
    )


def _operands(heads: Tensor, shape: HeadShape) -> tuple[Tensor, Tensor, Tensor]:
    query, key, value = _by_head(heads, shape).split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
    group = shape.heads // shape.kv_heads
    return query, key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)


def _scores(query: Tensor, key: Tensor, shape: HeadShape) -> Tensor:
    positions = torch.arange(shape.window_length, device=query.device)
    scores = (query @ key.mT).mul_(shape.head_dim**-0.5)
    return scores.masked_fill_(positions > positions[:, None], -torch.inf)


def forward(attended: Tensor, log_sums: Tensor, heads: Tensor, shape: HeadShape) -> None:
    """`log_sums` is [window, head, position]: the logarithm of each softmax's denominator."""
    query, key, value = _operands(heads, shape)
    scores = _scores(query, key, shape)
    log_sums.copy_(scores.logsumexp(-1))
    attended.copy_((scores.softmax(-1) @ value).movedim(1, 2).reshape_as(attended))


def backward(
    head_gradients: Tensor,
    attended_gradient: Tensor,
    attended: Tensor,
    log_sums: Tensor,
    heads: Tensor,
    shape: HeadShape,
) -> None:
    """`head_gradients` is [token, (query, key, value), query head, head_dim]."""
    query, key, value = _operands(heads, shape)
    gradient = _by_head(attended_gradient, shape)
    weights = _scores(query, key, shape).sub_(log_sums[..., None]).exp_()
    expected = (gradient * _by_head(attended, shape)).sum(-1, keepdim=True)
    score_gradient = (gradient @ value.mT).sub_(expected).mul_(weights).mul_(shape.head_dim**-0.5)
    parts = [score_gradient @ key, score_gradient.mT @ query, weights.mT @ gradient]
    head_gradients.copy_(torch.stack(parts, dim=1).movedim(3, 1).flatten(0, 1))
