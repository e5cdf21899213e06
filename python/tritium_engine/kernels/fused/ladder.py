"""The ladder's backward pass and updates: one program per row, or per block of gains."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.adam import (
    PLACEMENT,
    adamw,
    flag_non_finite,
    placement,
    row_number,
    row_start,
)
from tritium_engine.kernels.fused.blocks import ceil_div
from tritium_engine.kernels.shapes import AdamState, GainKind, Ladder, Rows, UpdateControl

GAINS_BLOCK = 1024
# Adding and subtracting this rounds an f32 to the nearest integer, ties to even.
ROUNDER = tl.constexpr(1.5 * 2**23)


@triton.jit(do_not_specialize=PLACEMENT)
def _backward(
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
    """Reduces one row's gradient [COLS] to its scale's gradient and its masters' squared gradient norm."""
    cols = tl.arange(0, BLOCK)
    offsets, row = row_start(start, layer_stride, COLS, ALIGNMENT) + cols, row_number(first_row, layer_rows)
    grads = tl.load(gradient + offsets, cols < COLS, 0.0)
    terms = grads * tl.load(levels + offsets, cols < COLS, 0).to(tl.float32)
    master_grads = grads * tl.load(scales + row)
    tl.store(scale_gradients + row, tl.sum(terms))
    tl.store(squares + row, tl.sum(master_grads * master_grads))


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
    non_finite,
    count,
    CLAMPS: tl.constexpr,
    ARE_SCALES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Runs AdamW on gains [BLOCK], and writes values = bases * gains."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    gain = tl.load(gains + offsets, mask, 0.0)
    if tl.load(halted) == 0:
        gain = adamw(
            gain, m + offsets, v + offsets, mask, tl.load(gradient + offsets, mask, 0.0), scalars, clip
        )
        flag_non_finite(gain, non_finite)
        if CLAMPS:
            gain = tl.maximum(gain, 0.0)
        tl.store(gains + offsets, gain, mask)
    products = tl.load(bases + offsets, mask, 0.0) * gain
    if ARE_SCALES:
        products = products.to(tl.float16).to(tl.float32)
    flag_non_finite(products, non_finite)
    tl.store(values + offsets, products, mask)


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
    previous_scales,
    scalars,
    clip,
    halted,
    non_finite,
    origin,
    start,
    first_row,
    layer_stride,
    layer_rows,
    COLS: tl.constexpr,
    BLOCK: tl.constexpr,
    ALIGNMENT: tl.constexpr,
):
    """Updates one row [COLS] of masters, m and v, and writes its levels and weights."""
    cols = tl.arange(0, BLOCK)
    mask, row = cols < COLS, row_number(first_row, layer_rows)
    offsets = row_start(start, layer_stride, COLS, ALIGNMENT) + cols
    state_offsets = row_start(start - origin, layer_stride, COLS, ALIGNMENT) + cols
    values, top, scale = (
        tl.load(masters + state_offsets, mask, 0.0),
        tl.load(tops + row),
        tl.load(scales + row),
    )
    grads = tl.load(gradient + offsets, mask, 0.0) * tl.load(previous_scales + row)
    if tl.load(halted) == 0:
        values = adamw(values, m + state_offsets, v + state_offsets, mask, grads, scalars, clip)
        flag_non_finite(values, non_finite)
        values = tl.minimum(tl.maximum(values, -top - 0.5), top + 0.5)
        tl.store(masters + state_offsets, values, mask)
    level = tl.minimum(tl.maximum(values, -top), top) + ROUNDER - ROUNDER
    tl.store(levels + offsets, level.to(tl.int8), mask)
    tl.store(weights + offsets, scale * level, mask)


def backward(scale_gradients: Tensor, squares: Tensor, gradient: Tensor, rows: Rows, ladder: Ladder) -> None:
    """From the flat weight gradient, writes `scale_gradients` and `squares`, both [all rows]."""
    _backward[rows.count, rows.layers](
        scale_gradients, squares, gradient, ladder.levels, ladder.scales, **placement(rows)
    )


def update_gains(
    values: Tensor,
    gains: AdamState,
    gradient: Tensor,
    bases: Tensor,
    control: UpdateControl,
    kind: GainKind,
) -> None:
    """Runs AdamW on the gains, and writes values = bases * gains. All tensors are [count]."""
    grid = (ceil_div(len(values), GAINS_BLOCK),)
    _update_gains[grid](
        values,
        *gains,
        gradient,
        bases,
        *control,
        len(values),
        kind is GainKind.ROW_SCALES,
        kind is not GainKind.NORMS,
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
    control: UpdateControl,
) -> None:
    """Runs AdamW on `rows` and rounds them to levels. Tensors are flat; `state` starts at `origin`."""
    _update[rows.count, rows.layers](
        weights, *state, gradient, *ladder, *control, origin, **placement(rows), enable_fp_fusion=False
    )
