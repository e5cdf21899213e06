"""The absmean update: AdamW and requantisation in one pass, with one program per row."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.adam import PLACEMENT, adamw, placement, row_start
from tritium_engine.kernels.shapes import AdamState, Rows, UpdateControl


@triton.jit(do_not_specialize=PLACEMENT)
def _update(
    weights,
    masters,
    m,
    v,
    gradient,
    scalars,
    clip,
    halted,
    non_finite,
    origin,
    start,
    first_row,
    layer_stride,
    layer_rows,
    PLANES: tl.constexpr,
    COLS: tl.constexpr,
    BLOCK: tl.constexpr,
    ALIGNMENT: tl.constexpr,
):
    """Updates one row [COLS] of masters, m and v, and writes its dequantised ternary weights."""
    cols = tl.arange(0, BLOCK)
    mask = cols < COLS
    offsets = row_start(start, layer_stride, COLS, ALIGNMENT) + cols
    state_offsets = row_start(start - origin, layer_stride, COLS, ALIGNMENT) + cols
    residual, grads = tl.load(masters + state_offsets, mask, 0.0), tl.load(gradient + offsets, mask, 0.0)
    if tl.load(halted) == 0:
        residual = adamw(residual, m + state_offsets, v + state_offsets, mask, grads, scalars, clip)
        tl.store(masters + state_offsets, residual, mask)

    total = tl.zeros([BLOCK], tl.float32)
    for _ in tl.static_range(PLANES):
        scale = tl.div_rn(tl.sum(tl.abs(residual)), float(COLS))
        # Doubling is exact, so this gives the same trits as the format's division.
        plane = tl.where(2 * tl.abs(residual) >= scale, tl.where(residual < 0, -scale, scale), 0.0)
        residual, total = residual - plane, total + plane
        tl.store(non_finite, 1, scale * 0.0 != 0.0)
    tl.store(weights + offsets, total, mask)


def update(
    weights: Tensor,
    state: AdamState,
    origin: int,
    gradient: Tensor,
    rows: Rows,
    planes: int,
    control: UpdateControl,
) -> None:
    """Runs AdamW on `rows` and requantises them. All tensors are flat, and `state` starts at `origin`."""
    _update[rows.count, rows.layers](
        weights, *state, gradient, *control, origin, PLANES=planes, **placement(rows), enable_fp_fusion=False
    )
