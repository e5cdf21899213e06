"""The ladder's update: the gradient of each row's scale, AdamW on the gains, then AdamW on the masters."""

from torch import Tensor

from tritium_engine.kernels.plain.adam import adamw, tiles, watch
from tritium_engine.kernels.shapes import AdamState, Control, Ladder, Rows


def measure(scale_gradients: Tensor, squares: Tensor, gradient: Tensor, rows: Rows, ladder: Ladder) -> None:
    """From the weights' gradient: each row's scale's, and the sum of the squares of its masters'."""
    columns = (rows.column(by_row) for by_row in (ladder.scales, scale_gradients, squares))
    for tile, levels, scales, scale_tile, square_tile in tiles(
        rows.view(gradient), rows.view(ladder.levels), *columns
    ):
        scale_tile.copy_((tile * levels).sum(1, keepdim=True))
        square_tile.copy_((tile * scales).square_().sum(1, keepdim=True))


def update_gains(
    values: Tensor, gains: AdamState, gradient: Tensor, bases: Tensor, control: Control, *, are_scales: bool
) -> None:
    """values = bases * gains. A scale's gain stays at zero or above, and the scale is rounded to f16."""
    if not control.halted:
        adamw(gains, gradient, control)
        watch(gains.masters, control)
        if are_scales:
            gains.masters.clamp_(min=0)
    products = bases * gains.masters
    values.copy_(products.half() if are_scales else products)
    watch(values, control)


def update(
    weights: Tensor,
    state: AdamState,
    origin: int,
    gradient: Tensor,
    rows: Rows,
    ladder: Ladder,
    control: Control,
) -> None:
    """The arrays of `state` start at element `origin` of the others."""
    views = (
        *(rows.view(array) for array in (weights, gradient, ladder.levels)),
        *(rows.column(by_row) for by_row in (ladder.tops, ladder.scales, ladder.former_scales)),
        *(rows.view(array, origin) for array in state),
    )
    for weight_tile, gradient_tile, levels, tops, scales, former_scales, masters, m, v in tiles(*views):
        if not control.halted:
            adamw(AdamState(masters, m, v), gradient_tile * former_scales, control)
            watch(masters, control)
            masters.clamp_(-tops - 0.5, tops + 0.5)
        levels.copy_(masters.round().clamp_(-tops, tops))
        weight_tile.copy_(scales * levels)
