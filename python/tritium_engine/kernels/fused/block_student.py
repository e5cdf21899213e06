"""A block student's weights, backward pass and update. A program takes a tile of whole blocks."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.adam import adamw, flag_non_finite
from tritium_engine.kernels.fused.blocks import ceil_div, next_power_of_2, warp_count
from tritium_engine.kernels.fused.ladder import ROUNDER
from tritium_engine.kernels.shapes import AdamState, BlockGradients, Blocks, UpdateControl

TILE = 1024
# These vary from matrix to matrix in size or alignment, which would multiply the kernels to compile.
VARYING = ["levels", "scales", "offsets", "multipliers", "offset_multipliers", "count"]


@triton.jit
def _tile(count, cols, BLOCK_SIZE: tl.constexpr, BLOCKS: tl.constexpr, WIDTH: tl.constexpr):
    """Returns this program's blocks [BLOCKS], and its elements and their mask [BLOCKS, WIDTH]."""
    blocks, lanes = tl.program_id(0) * BLOCKS + tl.arange(0, BLOCKS), tl.arange(0, WIDTH)[None, :]
    per_row = (cols + BLOCK_SIZE - 1) // BLOCK_SIZE
    columns = (blocks % per_row * BLOCK_SIZE)[:, None] + lanes
    mask = (blocks < count)[:, None] & (columns < cols) & (lanes < BLOCK_SIZE)
    return blocks, (blocks // per_row).to(tl.int64)[:, None] * cols + columns, mask


@triton.jit
def _of_block(values, blocks, count):
    return tl.load(values + blocks, blocks < count, 0.0)[:, None]


@triton.jit
def _of_group(values, elements, mask, GROUP_SIZE: tl.constexpr):
    return tl.load(values + elements // GROUP_SIZE, mask, 0).to(tl.float32)


@triton.jit
def _add_sums(sums, terms, blocks, count):
    tl.store(sums + blocks, tl.load(sums + blocks, blocks < count, 0.0) + tl.sum(terms, 1), blocks < count)


@triton.jit
def _weights(
    code,
    levels,
    scales,
    offsets,
    multipliers,
    offset_multipliers,
    blocks,
    count,
    elements,
    mask,
    GROUP_SIZE: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
):
    steps = _of_block(scales, blocks, count) * _of_group(multipliers, elements, mask, GROUP_SIZE)
    values = steps * tl.load(levels + code)
    if HAS_OFFSETS:
        values -= _of_block(offsets, blocks, count) * _of_group(
            offset_multipliers, elements, mask, GROUP_SIZE
        )
    return values


@triton.jit(do_not_specialize=VARYING)
def _dequantise(
    weights,
    codes,
    levels,
    scales,
    offsets,
    multipliers,
    offset_multipliers,
    count,
    cols,
    BLOCK_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
    BLOCKS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    blocks, elements, mask = _tile(count, cols, BLOCK_SIZE, BLOCKS, WIDTH)
    code = tl.load(codes + elements, mask, 0).to(tl.int32)
    values = _weights(
        code, levels, scales, offsets, multipliers, offset_multipliers,
        blocks, count, elements, mask, GROUP_SIZE, HAS_OFFSETS,
    )  # fmt: skip
    tl.store(weights + elements, values, mask)


@triton.jit(do_not_specialize=["scale_sums", "offset_sums", "square_sums", *VARYING])
def _backward(
    scale_sums,
    offset_sums,
    square_sums,
    gradient,
    mean_gap,
    codes,
    levels,
    scales,
    offsets,
    multipliers,
    offset_multipliers,
    count,
    cols,
    HAS_SQUARES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
    BLOCKS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    blocks, elements, mask = _tile(count, cols, BLOCK_SIZE, BLOCKS, WIDTH)
    grads = tl.load(gradient + elements, mask, 0.0)
    multiplied = grads * _of_group(multipliers, elements, mask, GROUP_SIZE)
    level = tl.load(levels + tl.load(codes + elements, mask, 0).to(tl.int32))
    _add_sums(scale_sums, multiplied * level, blocks, count)
    if HAS_OFFSETS:
        terms = -grads * _of_group(offset_multipliers, elements, mask, GROUP_SIZE)
        _add_sums(offset_sums, terms, blocks, count)
    if HAS_SQUARES:
        slopes = multiplied * (_of_block(scales, blocks, count) * mean_gap)
        _add_sums(square_sums, slopes * slopes, blocks, count)


@triton.jit(do_not_specialize=["previous_scales", *VARYING])
def _update_codes(
    weights,
    masters,
    m,
    v,
    gradient,
    previous_scales,
    mean_gap,
    last_code,
    scalars,
    clip,
    halted,
    non_finite,
    codes,
    levels,
    scales,
    offsets,
    multipliers,
    offset_multipliers,
    count,
    cols,
    BLOCK_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
    BLOCKS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    blocks, elements, mask = _tile(count, cols, BLOCK_SIZE, BLOCKS, WIDTH)
    values = tl.load(masters + elements, mask, 0.0)
    steps = _of_block(previous_scales, blocks, count) * _of_group(multipliers, elements, mask, GROUP_SIZE)
    grads = tl.load(gradient + elements, mask, 0.0) * (steps * mean_gap)
    if tl.load(halted) == 0:
        values = adamw(values, m + elements, v + elements, mask, grads, scalars, clip)
        flag_non_finite(values, non_finite)
        values = tl.minimum(tl.maximum(values, -0.5), last_code + 0.5)
        tl.store(masters + elements, values, mask)
    # A NaN fails the comparison, so it cannot index outside the levels.
    code = (tl.where(values > 0, tl.minimum(values, last_code), 0.0) + ROUNDER - ROUNDER).to(tl.int32)
    tl.store(codes + elements, code.to(tl.uint8), mask)
    rounded = _weights(
        code, levels, scales, offsets, multipliers, offset_multipliers,
        blocks, count, elements, mask, GROUP_SIZE, HAS_OFFSETS,
    )  # fmt: skip
    tl.store(weights + elements, rounded, mask)


def _or_unused(tensor: Tensor | None, unused: Tensor) -> Tensor:
    return unused if tensor is None else tensor


def _launch(kernel: triton.JITFunction, blocks: Blocks, *operands: object, **constants: bool) -> None:
    width, count = next_power_of_2(blocks.block_size), blocks.scales.numel()
    per_program = max(1, TILE // width)
    kernel[(ceil_div(count, per_program),)](
        *operands,
        blocks.codes,
        blocks.levels,
        blocks.scales,
        _or_unused(blocks.offsets, blocks.scales),
        blocks.multipliers,
        _or_unused(blocks.offset_multipliers, blocks.multipliers),
        count,
        blocks.codes.shape[1],
        **constants,
        BLOCK_SIZE=blocks.block_size,
        GROUP_SIZE=blocks.group_size,
        HAS_OFFSETS=blocks.offsets is not None,
        BLOCKS=per_program,
        WIDTH=width,
        num_warps=warp_count(per_program * width),
        enable_fp_fusion=False,
    )


def dequantise(weights: Tensor, blocks: Blocks) -> None:
    """Writes weights [rows, cols]."""
    _launch(_dequantise, blocks, weights)


def backward(sums: BlockGradients, gradient: Tensor, blocks: Blocks) -> None:
    """Takes the weights' gradient [rows, cols] back to the blocks, and adds the results to `sums`."""
    targets = (_or_unused(target, sums.scales) for target in sums)
    _launch(_backward, blocks, *targets, gradient, blocks.mean_gap, HAS_SQUARES=sums.squares is not None)


def update_codes(
    weights: Tensor,
    state: AdamState,
    gradient: Tensor,
    blocks: Blocks,
    previous_scales: Tensor,
    control: UpdateControl,
) -> None:
    """Runs AdamW on the masters, clamps them, and rewrites their codes and weights, all [rows, cols]."""
    last_code = len(blocks.levels) - 1.0
    _launch(
        _update_codes,
        blocks,
        weights,
        *state,
        gradient,
        previous_scales,
        blocks.mean_gap,
        last_code,
        *control,
    )
