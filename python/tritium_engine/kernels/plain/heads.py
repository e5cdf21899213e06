"""From the joined projection to attention's operands: biases, then the heads' norms, then RoPE."""

import torch
from torch import Tensor

from tritium_engine.kernels.plain.norm import input_gradient, inverse_rms
from tritium_engine.kernels.shapes import HeadConstants, HeadShape


def _biased(projected: Tensor, constants: HeadConstants, shape: HeadShape) -> tuple[Tensor, ...]:
    rows = projected.float() if constants.bias is None else projected + constants.bias
    heads = rows.view(-1, shape.window_length, shape.heads + 2 * shape.kv_heads, shape.head_dim)
    return tuple(heads.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=2))


def _rotate(heads: Tensor, rotations: Tensor, direction: int) -> Tensor:
    cosine, sine = rotations[:, :1], direction * rotations[:, 1:]
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cosine - second * sine, second * cosine + first * sine], dim=-1)


def forward(heads: Tensor, projected: Tensor, constants: HeadConstants, shape: HeadShape) -> None:
    parts = list(_biased(projected, constants, shape))
    for kind in (0, 1):
        if constants.norms is not None:
            parts[kind] = parts[kind] * inverse_rms(parts[kind], constants.epsilon) * constants.norms[kind]
        parts[kind] = _rotate(parts[kind], constants.rotations, 1)
    heads.copy_(torch.cat(parts, dim=2).view_as(heads))


def backward(
    projected_gradient: Tensor,
    head_gradients: Tensor,
    projected: Tensor,
    constants: HeadConstants,
    shape: HeadShape,
) -> None:
    """`head_gradients` is attention's: the query heads that share a key and value are summed here."""
    query, key, value = head_gradients.unflatten(0, (-1, shape.window_length)).unbind(2)
    parts = [query, *(shared.unflatten(2, (shape.kv_heads, -1)).sum(3) for shared in (key, value))]
    for kind in (0, 1):
        parts[kind] = _rotate(parts[kind], constants.rotations, -1)
        if constants.norms is not None:
            inputs = _biased(projected, constants, shape)[kind]
            parts[kind] = input_gradient(parts[kind] * constants.norms[kind], inputs, constants.epsilon)
    projected_gradient.copy_(torch.cat(parts, dim=2).view_as(projected_gradient))
