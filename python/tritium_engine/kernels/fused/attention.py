"""FlashAttention's forward pass: a program for each block of queries, with a running softmax."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import blocks_in, padded
from tritium_engine.kernels.shapes import HeadShape


class Tiling(NamedTuple):
    held: int  # positions that a program holds
    passing: int  # positions that go past them at a time
    warps: int
    stages: int


def tiling(dtype: torch.dtype, head_dim: int) -> Tiling:
    """The fastest on an H100 for heads of 64. Up to 128, each fits the 99 KB of shared memory of any GPU."""
    if dtype != torch.float32:
        return Tiling(64, 64, 4, 3) if head_dim <= 64 else Tiling(64, 32, 4, 2)
    return Tiling(16, 64, 4, 1) if head_dim <= 64 else Tiling(16, 32, 4, 1)


@triton.jit
def product(left, right):
    """On f32 operands, three TF32 products that carry each other's rounding give f32's accuracy."""
    return tl.dot(left.to(right.dtype), right, input_precision="tf32x3")


@triton.jit
def tile(first, positions, length, STRIDE: tl.constexpr, DIM: tl.constexpr, DIMS: tl.constexpr):
    """The pointers of [position, dimension], and which of them exist."""
    dims = tl.arange(0, DIMS)[None, :]
    return first + positions[:, None] * STRIDE + dims, (positions[:, None] < length) & (dims < DIM)


@triton.jit
def load_tile(first, positions, length, STRIDE: tl.constexpr, DIM: tl.constexpr, DIMS: tl.constexpr):
    pointers, inside = tile(first, positions, length, STRIDE, DIM, DIMS)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def operands(heads, length, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr):
    """For this program's window and head: its first token, and where its queries, keys and values start."""
    window, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first_token = window.to(tl.int64) * length
    row = heads + first_token * ((HEADS + 2 * KV_HEADS) * DIM)
    keys = row + (HEADS + head // (HEADS // KV_HEADS)) * DIM
    return first_token, head, row + head * DIM, keys, keys + KV_HEADS * DIM


@triton.jit
def _forward(
    attended,
    log_sums,
    heads,
    length,
    SCALE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    DIMS: tl.constexpr,
    HELD: tl.constexpr,
    PASSING: tl.constexpr,
):
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    first_token, head, queries, keys, values = operands(heads, length, HEADS, KV_HEADS, DIM)
    # The last queries have the most to do, so they start first.
    block = tl.num_programs(1) - 1 - tl.program_id(1)
    rows = block * HELD + tl.arange(0, HELD)
    query = load_tile(queries, rows, length, WIDTH, DIM, DIMS)
    peak = tl.full([HELD], float("-inf"), tl.float32)
    total = tl.zeros([HELD], tl.float32)
    result = tl.zeros([HELD, DIMS], tl.float32)
    for first in range(0, tl.minimum((block + 1) * HELD, length), PASSING):
        cols = first + tl.arange(0, PASSING)
        scores = product(query, tl.trans(load_tile(keys, cols, length, WIDTH, DIM, DIMS))) * SCALE
        scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        result = result * decay[:, None] + product(weights, load_tile(values, cols, length, WIDTH, DIM, DIMS))
    target, inside = tile(attended + (first_token * HEADS + head) * DIM, rows, length, HEADS * DIM, DIM, DIMS)
    tl.store(target, result / total[:, None], inside)
    tl.store(log_sums + tl.program_id(0) * length + rows, peak + tl.log(total), rows < length)


def constants_of(shape: HeadShape) -> tuple[float, ...]:
    heads, kv_heads, head_dim, length = shape
    return length, head_dim**-0.5, heads, kv_heads, head_dim, max(16, padded(head_dim))


def forward(attended: Tensor, log_sums: Tensor, heads: Tensor, shape: HeadShape) -> None:
    held, passing, warps, stages = tiling(heads.dtype, shape.head_dim)
    grid = len(log_sums) * shape.heads, blocks_in(shape.window_length, held)
    _forward[grid](
        attended, log_sums, heads, *constants_of(shape), held, passing, num_warps=warps, num_stages=stages
    )
