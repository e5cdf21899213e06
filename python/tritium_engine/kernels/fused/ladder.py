import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.adam import PLACEMENT, adamw, placement, row_number, row_start, watch
from tritium_engine.kernels.fused.blocks import blocks_in
from tritium_engine.kernels.shapes import AdamState, Control, Ladder, Rows

GAINS_BLOCK = 1024
# Adding this leaves an f32 no bits for a fraction, which rounds to the nearest whole number, ties to even.
ROUNDER = tl.constexpr(1.5 * 2**23)


@triton.jit(do_not_specialize=PLACEMENT)
def _measure(
    scale_gradients,
    squares,
    gradient,
    levels,
    scales,
    start,
    first_row,
    layer_stride,
    layer_rows,
    COLS: tl.constexpr,
    BLOCK: tl.constexpr,
    ALIGNMENT: tl.constexpr,
):
    cols = tl.arange(0, BLOCK)
    at, row = row_start(start, layer_stride, COLS, ALIGNMENT) + cols, row_number(first_row, layer_rows)
    slopes = tl.load(gradient + at, cols < COLS, 0.0)
    terms = slopes * tl.load(levels + at, cols < COLS, 0).to(tl.float32)
    master_slopes = slopes * tl.load(scales + row)
    tl.store(scale_gradients + row, tl.sum(terms))
    tl.store(squares + row, tl.sum(master_slopes * master_slopes))


@triton.jit
def _update_gains(
    values,
    gains,
    m,
    v,
    gradient,
    bases,
    scalars,
    clip,
    halted,
    broken,
    count,
    ARE_SCALES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    gain = tl.load(gains + at, inside, 0.0)
    if tl.load(halted) == 0:
        gain = adamw(gain, m + at, v + at, inside, tl.load(gradient + at, inside, 0.0), scalars, clip)
        watch(gain, broken)
        if ARE_SCALES:
            gain = tl.maximum(gain, 0.0)
        tl.store(gains + at, gain, inside)
    products = tl.load(bases + at, inside, 0.0) * gain
    if ARE_SCALES:
        products = products.to(tl.float16).to(tl.float32)
    watch(products, broken)
    tl.store(values + at, products, inside)


@triton.jit(do_not_specialize=PLACEMENT)
def _update(
    weights,
    masters,
    m,
    v,
    gradient,
    levels,
    tops,
    scales,
    former_scales,
    scalars,
    clip,
    halted,
    broken,
    origin,
    start,
    first_row,
    layer_stride,
    layer_rows,
    COLS: tl.constexpr,
    BLOCK: tl.constexpr,
    ALIGNMENT: tl.constexpr,
):
    cols = tl.arange(0, BLOCK)
    inside, row = cols < COLS, row_number(first_row, layer_rows)
    at = row_start(start, layer_stride, COLS, ALIGNMENT) + cols
    held = row_start(start - origin, layer_stride, COLS, ALIGNMENT) + cols
    values, top, scale = tl.load(masters + held, inside, 0.0), tl.load(tops + row), tl.load(scales + row)
    slopes = tl.load(gradient + at, inside, 0.0) * tl.load(former_scales + row)
    if tl.load(halted) == 0:
        values = adamw(values, m + held, v + held, inside, slopes, scalars, clip)
        watch(values, broken)
        values = tl.minimum(tl.maximum(values, -top - 0.5), top + 0.5)
        tl.store(masters + held, values, inside)
    level = tl.minimum(tl.maximum(values, -top), top) + ROUNDER - ROUNDER
    tl.store(levels + at, level.to(tl.int8), inside)
    tl.store(weights + at, scale * level, inside)


def measure(scale_gradients: Tensor, squares: Tensor, gradient: Tensor, rows: Rows, ladder: Ladder) -> None:
    _measure[rows.count, rows.layers](
        scale_gradients, squares, gradient, ladder.levels, ladder.scales, **placement(rows)
    )


def update_gains(
    values: Tensor, gains: AdamState, gradient: Tensor, bases: Tensor, control: Control, *, are_scales: bool
) -> None:
    grid = (blocks_in(len(values), GAINS_BLOCK),)
    _update_gains[grid](
        values,
        *gains,
        gradient,
        bases,
        *control,
        len(values),
        are_scales,
        GAINS_BLOCK,
        enable_fp_fusion=False,
    )


def update(
    weights: Tensor,
    state: AdamState,
    origin: int,
    gradient: Tensor,
    rows: Rows,
    ladder: Ladder,
    control: Control,
) -> None:
    _update[rows.count, rows.layers](
        weights, *state, gradient, *ladder, *control, origin, **placement(rows), enable_fp_fusion=False
    )
