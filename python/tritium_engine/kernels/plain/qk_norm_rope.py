"""Prepares attention's inputs from the fused QKV projection: bias, then per-head RMSNorm, then RoPE."""

import torch
from torch import Tensor

from tritium_engine.kernels.plain.norm import input_gradient, inverse_rms
from tritium_engine.kernels.shapes import HeadConstants, HeadShape


def _biased(projected: Tensor, constants: HeadConstants, shape: HeadShape) -> tuple[Tensor, ...]:
    """Adds the bias, and returns query, key and value as [windows, length, heads or kv_heads, head_dim]."""
    rows = projected.float() if constants.bias is None else projected + constants.bias
    qkv = rows.view(-1, shape.window_length, shape.heads + 2 * shape.kv_heads, shape.head_dim)
    return tuple(qkv.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=2))


def _rotate(vectors: Tensor, rotations: Tensor, direction: int) -> Tensor:
    """Applies RoPE to [windows, length, heads, head_dim], or its transpose if `direction` is -1."""
    cosine, sine = rotations[:, :1], direction * rotations[:, 1:]
    first, second = vectors.chunk(2, dim=-1)
    return torch.cat([first * cosine - second * sine, second * cosine + first * sine], dim=-1)


def forward(qkv: Tensor, projected: Tensor, constants: HeadConstants, shape: HeadShape) -> None:
    """Writes qkv [tokens, qkv_width] from the raw projection, which has the same shape."""
    parts = list(_biased(projected, constants, shape))
    for kind in (0, 1):
        if constants.norms is not None:
            parts[kind] = parts[kind] * inverse_rms(parts[kind], constants.epsilon) * constants.norms[kind]
        parts[kind] = _rotate(parts[kind], constants.rotations, 1)
    qkv.copy_(torch.cat(parts, dim=2).view_as(qkv))


def backward(
    projected_gradient: Tensor,
    qkv_gradients: Tensor,
    projected: Tensor,
    constants: HeadConstants,
    shape: HeadShape,
) -> None:
    """Writes projected_gradient [tokens, qkv_width] from qkv_gradients [tokens, 3, heads, head_dim].

    The gradients of query heads that share a key and value head are summed here.
    """
    query, key, value = qkv_gradients.unflatten(0, (-1, shape.window_length)).unbind(2)
    parts = [query, *(shared.unflatten(2, (shape.kv_heads, -1)).sum(3) for shared in (key, value))]
    for kind in (0, 1):
        parts[kind] = _rotate(parts[kind], constants.rotations, -1)
        if constants.norms is not None:
            inputs = _biased(projected, constants, shape)[kind]
            parts[kind] = input_gradient(parts[kind] * constants.norms[kind], inputs, constants.epsilon)
    projected_gradient.copy_(torch.cat(parts, dim=2).view_as(projected_gradient))
