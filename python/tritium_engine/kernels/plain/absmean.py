"""AdamW on the masters, and the sum of the ternary planes that are then fitted to each row."""

import torch
from torch import Tensor

from tritium_engine.kernels.plain.adam import adamw, tiles, watch
from tritium_engine.kernels.shapes import AdamState, Control, Rows


def quantise(masters: Tensor, planes: int) -> Tensor:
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
    control: Control,
) -> None:
    """The arrays of `state` start at element `origin` of the others."""
    views = rows.view(weights), rows.view(gradient), *(rows.view(array, origin) for array in state)
    for weight_tile, gradient_tile, masters, m, v in tiles(*views):
        if not control.halted:
            adamw(AdamState(masters, m, v), gradient_tile, control)
        weight_tile.copy_(quantise(masters, planes))
        watch(weight_tile, control)
