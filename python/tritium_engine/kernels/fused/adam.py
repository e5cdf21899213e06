"""What the updates share. A program takes one row, and visits each of its numbers once."""

import triton
import triton.language as tl

from tritium_engine.kernels.fused.blocks import padded, warps_for
from tritium_engine.kernels.shapes import Rows

# One compiled kernel serves whole arrays and staged pieces, which is why both policies have the same bits.
PLACEMENT = ["origin", "start", "first_row", "layer_stride", "layer_rows"]


def placement(rows: Rows) -> dict[str, int]:
    """The arguments that lead a program to its row."""
    return {
        "start": rows.start,
        "first_row": rows.first_row,
        "layer_stride": rows.layer_stride,
        "layer_rows": rows.layer_rows,
        "COLS": rows.cols,
        "BLOCK": padded(rows.cols),
        "ALIGNMENT": rows.alignment,
        "num_warps": warps_for(rows.cols),
    }


@triton.jit
def row_start(start, layer_stride, COLS: tl.constexpr, ALIGNMENT: tl.constexpr):
    first = start + tl.program_id(1).to(tl.int64) * layer_stride + tl.program_id(0).to(tl.int64) * COLS
    return first // ALIGNMENT * ALIGNMENT


@triton.jit
def row_number(first_row, layer_rows):
    return first_row + tl.program_id(1) * layer_rows + tl.program_id(0)


@triton.jit
def adamw(masters, m, v, inside, gradient, scalars, clip):
    """Stores the moments and returns the masters. Launch it without fused multiply-adds."""
    lr, beta1, beta2, eps = tl.load(scalars), tl.load(scalars + 1), tl.load(scalars + 2), tl.load(scalars + 3)
    correction1, correction2, keep = tl.load(scalars + 4), tl.load(scalars + 5), tl.load(scalars + 6)
    gradient *= tl.load(clip)
    # Exact division has a slow path for zeros, so the padding is ones.
    first = beta1 * tl.load(m, inside, 1.0) + (1 - beta1) * gradient
    second = beta2 * tl.load(v, inside, 1.0) + (1 - beta2) * gradient * gradient
    tl.store(m, first, inside)
    tl.store(v, second, inside)
    direction = tl.div_rn(tl.div_rn(first, correction1), tl.sqrt_rn(tl.div_rn(second, correction2)) + eps)
    return tl.where(inside, masters * keep - lr * direction, 0.0)


@triton.jit
def watch(values, broken):
    """Zero times anything finite is zero. Every program that writes here writes the same."""
    tl.store(broken, 1, tl.sum(values * 0.0) != 0.0)
