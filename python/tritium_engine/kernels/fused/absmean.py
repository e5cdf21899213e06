import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.adam import PLACEMENT, adamw, placement, row_start
from tritium_engine.kernels.shapes import AdamState, Control, Rows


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
    broken,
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
    cols = tl.arange(0, BLOCK)
    inside = cols < COLS
    at = row_start(start, layer_stride, COLS, ALIGNMENT) + cols
    held = row_start(start - origin, layer_stride, COLS, ALIGNMENT) + cols
    residual, slopes = tl.load(masters + held, inside, 0.0), tl.load(gradient + at, inside, 0.0)
    if tl.load(halted) == 0:
        residual = adamw(residual, m + held, v + held, inside, slopes, scalars, clip)
        tl.store(masters + held, residual, inside)

    total = tl.zeros([BLOCK], tl.float32)
    for _ in tl.static_range(PLANES):
        scale = tl.div_rn(tl.sum(tl.abs(residual)), float(COLS))
        # Doubling is exact, and decides as the format's quotient does.
        plane = tl.where(2 * tl.abs(residual) >= scale, tl.where(residual < 0, -scale, scale), 0.0)
        residual, total = residual - plane, total + plane
        tl.store(broken, 1, scale * 0.0 != 0.0)
    tl.store(weights + at, total, inside)


def update(
    weights: Tensor,
    state: AdamState,
    origin: int,
    gradient: Tensor,
    rows: Rows,
    planes: int,
    control: Control,
) -> None:
    _update[rows.count, rows.layers](
        weights, *state, gradient, *control, origin, PLANES=planes, **placement(rows), enable_fp_fusion=False
    )
