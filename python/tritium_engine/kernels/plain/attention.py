"""Causal grouped-query attention, with an optional sliding window."""

import torch
from torch import Tensor

from tritium_engine.kernels.shapes import HeadShape


def _by_head(rows: Tensor, shape: HeadShape) -> Tensor:
    """Reshapes [tokens, heads * head_dim] to [windows, heads, length, head_dim]."""
    return (
        rows.float()
        .reshape(len(rows) // shape.window_length, shape.window_length, -1, shape.head_dim)
        .movedim(2, 1)
    )


def _split_operands(qkv: Tensor, shape: HeadShape) -> tuple[Tensor, Tensor, Tensor]:
    """Returns query, key and value, each [windows, heads, length, head_dim], repeating shared heads."""
    query, key, value = _by_head(qkv, shape).split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
    group = shape.heads // shape.kv_heads
    return query, key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)


def _scores(query: Tensor, key: Tensor, shape: HeadShape) -> Tensor:
    """Returns the scaled and causally masked scores [windows, heads, length, length]."""
    positions = torch.arange(shape.window_length, device=query.device)
    scores = (query @ key.mT).mul_(shape.head_dim**-0.5)
    hidden = positions > positions[:, None]
    if shape.sliding_window:
        hidden |= positions <= positions[:, None] - shape.sliding_window
    return scores.masked_fill_(hidden, -torch.inf)


def forward(attention_output: Tensor, logsumexp: Tensor, qkv: Tensor, shape: HeadShape) -> None:
    """From qkv [tokens, qkv_width], writes attention_output [tokens, query_width].

    Also writes logsumexp [windows, heads, length], the log of each softmax's denominator.
    """
    query, key, value = _split_operands(qkv, shape)
    scores = _scores(query, key, shape)
    logsumexp.copy_(scores.logsumexp(-1))
    attention_output.copy_((scores.softmax(-1) @ value).movedim(1, 2).reshape_as(attention_output))


def backward(
    qkv_gradients: Tensor,
    output_gradient: Tensor,
    attention_output: Tensor,
    logsumexp: Tensor,
    qkv: Tensor,
    shape: HeadShape,
) -> None:
    """Writes qkv_gradients [tokens, 3, heads, head_dim] from output_gradient [tokens, query_width].

    Key and value gradients are per query head, not yet summed. The other tensors are the forward pass's.
    """
    query, key, value = _split_operands(qkv, shape)
    gradient = _by_head(output_gradient, shape)
    weights = _scores(query, key, shape).sub_(logsumexp[..., None]).exp_()
    expected = (gradient * _by_head(attention_output, shape)).sum(-1, keepdim=True)
    score_gradient = (gradient @ value.mT).sub_(expected).mul_(weights).mul_(shape.head_dim**-0.5)
    parts = [score_gradient @ key, score_gradient.mT @ query, weights.mT @ gradient]
    qkv_gradients.copy_(torch.stack(parts, dim=1).movedim(3, 1).flatten(0, 1))
