"""Helpers for the update kernels, in which each program handles one row in a single pass."""

import triton
import triton.language as tl

from tritium_engine.kernels.fused.blocks import next_power_of_2, warp_count
from tritium_engine.kernels.shapes import Rows

# Triton must not specialise on these. One compiled kernel then serves both resident and offloaded state, so
# the two policies give the same bits.
PLACEMENT = ["origin", "start", "first_row", "layer_stride", "layer_rows"]


def placement(rows: Rows) -> dict[str, int]:
    """Returns the launch arguments with which a program finds its row."""
    return {
        "start": rows.start,
        "first_row": rows.first_row,
        "layer_stride": rows.layer_stride,
        "layer_rows": rows.layer_rows,
        "COLS": rows.cols,
        "BLOCK": next_power_of_2(rows.cols),
        "ALIGNMENT": rows.alignment,
        "num_warps": warp_count(rows.cols),
    }


@triton.jit
def row_start(start, layer_stride, COLS: tl.constexpr, ALIGNMENT: tl.constexpr):
    """Returns the offset of this program's row. The rounding only tells the compiler its alignment."""
    first = start + tl.program_id(1).to(tl.int64) * layer_stride + tl.program_id(0).to(tl.int64) * COLS
    return first // ALIGNMENT * ALIGNMENT


@triton.jit
def row_number(first_row, layer_rows):
    """Returns the index of this program's row among all rows of the model."""
    return first_row + tl.program_id(1) * layer_rows + tl.program_id(0)


@triton.jit
def adamw(masters, m, v, mask, gradient, scalars, clip):
    """One AdamW step on a block [BLOCK]: stores the moments and returns the new masters.

    Callers must launch with enable_fp_fusion=False.
    """
    lr, beta1, beta2, eps = tl.load(scalars), tl.load(scalars + 1), tl.load(scalars + 2), tl.load(scalars + 3)
    correction1, correction2, decay_factor = tl.load(scalars + 4), tl.load(scalars + 5), tl.load(scalars + 6)
    gradient *= tl.load(clip)
    # Exact division has a slow path for zeros, so the padding is ones.
    first = beta1 * tl.load(m, mask, 1.0) + (1 - beta1) * gradient
    second = beta2 * tl.load(v, mask, 1.0) + (1 - beta2) * gradient * gradient
    tl.store(m, first, mask)
    tl.store(v, second, mask)
    direction = tl.div_rn(tl.div_rn(first, correction1), tl.sqrt_rn(tl.div_rn(second, correction2)) + eps)
    return tl.where(mask, masters * decay_factor - lr * direction, 0.0)


@triton.jit
def flag_non_finite(values, non_finite):
    """Sets `non_finite` if any value is not finite. Programs may race, since all write the same value."""
    tl.store(non_finite, 1, tl.sum(values * 0.0) != 0.0)
