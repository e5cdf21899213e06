"""The absmean update: AdamW on the masters, then requantisation of each row to ternary planes."""

import torch
from torch import Tensor

from tritium_engine.kernels.plain.adam import adamw, flag_non_finite, tiles
from tritium_engine.kernels.shapes import AdamState, Rows, UpdateControl


def quantise(masters: Tensor, planes: int) -> Tensor:
    """Fits ternary planes to each row of masters [rows, cols], and returns their sum [rows, cols]."""
    residual, total = masters.clone(), torch.zeros_like(masters)
    for _ in range(planes):
        magnitude = residual.abs()
        scale = magnitude.mean(1, keepdim=True)
        plane = (scale * (2 * magnitude >= scale)).copysign_(residual)
        residual -= plane
        total += plane
    return total


def update(
    weights: Tensor,
    state: AdamState,
    origin: int,
    gradient: Tensor,
    rows: Rows,
    planes: int,
    control: UpdateControl,
) -> None:
    """Runs AdamW on `rows` and rewrites their weights.

    All tensors are flat arrays over the model's matrices, but those of `state` start at element `origin`.
    """
    views = rows.view(weights), rows.view(gradient), *(rows.view(array, origin) for array in state)
    for weight_tile, gradient_tile, masters, m, v in tiles(*views):
        if not control.halted:
            adamw(AdamState(masters, m, v), gradient_tile, control)
        weight_tile.copy_(quantise(masters, planes))
        flag_non_finite(weight_tile, control)
