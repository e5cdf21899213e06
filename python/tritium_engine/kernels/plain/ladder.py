"""The ladder's update: the gradient of each row's scale, AdamW on the gains, then AdamW on the masters."""

from torch import Tensor

from tritium_engine.kernels.plain.adam import adamw, flag_non_finite, tiles
from tritium_engine.kernels.shapes import AdamState, GainKind, Ladder, Rows, UpdateControl


def backward(scale_gradients: Tensor, squares: Tensor, gradient: Tensor, rows: Rows, ladder: Ladder) -> None:
    """Backward through weight = scale * level, from the flat weight gradient.

    For each of `rows`, writes its scale's gradient to scale_gradients [all rows], and the squared norm of its
    masters' gradient to squares [all rows].
    """
    columns = (rows.column(by_row) for by_row in (ladder.scales, scale_gradients, squares))
    for tile, levels, scales, scale_tile, square_tile in tiles(
        rows.view(gradient), rows.view(ladder.levels), *columns
    ):
        scale_tile.copy_((tile * levels).sum(1, keepdim=True))
        square_tile.copy_((tile * scales).square_().sum(1, keepdim=True))


def update_gains(
    values: Tensor,
    gains: AdamState,
    gradient: Tensor,
    bases: Tensor,
    control: UpdateControl,
    kind: GainKind,
) -> None:
    """Runs AdamW on the gains, and writes values = bases * gains. All tensors are [count]."""
    if not control.halted:
        adamw(gains, gradient, control)
        flag_non_finite(gains.masters, control)
        if kind is GainKind.ROW_SCALES:
            gains.masters.clamp_(min=0)
    products = bases * gains.masters
    values.copy_(products if kind is GainKind.NORMS else products.half())
    flag_non_finite(values, control)


def update(
    weights: Tensor,
    state: AdamState,
    origin: int,
    gradient: Tensor,
    rows: Rows,
    ladder: Ladder,
    control: UpdateControl,
) -> None:
    """Runs AdamW on the masters of `rows`, clamps them, and rewrites their levels and weights.

    All tensors are flat arrays over the model's matrices, but those of `state` start at element `origin`.
    """
    views = (
        *(rows.view(array) for array in (weights, gradient, ladder.levels)),
        *(rows.column(by_row) for by_row in (ladder.tops, ladder.scales, ladder.previous_scales)),
        *(rows.view(array, origin) for array in state),
    )
    for weight_tile, gradient_tile, levels, tops, scales, previous_scales, masters, m, v in tiles(*views):
        if not control.halted:
            adamw(AdamState(masters, m, v), gradient_tile * previous_scales, control)
            flag_non_finite(masters, control)
            masters.clamp_(-tops - 0.5, tops + 0.5)
        levels.copy_(masters.round().clamp_(-tops, tops))
        weight_tile.copy_(scales * levels)
