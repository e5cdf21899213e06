"""FlashAttention's forward pass: one program per block of queries, with an online softmax."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import ceil_div, next_power_of_2
from tritium_engine.kernels.shapes import HeadShape


class Tiling(NamedTuple):
    outer_block: int  # positions that one program owns
    inner_block: int  # positions per iteration of its loop
    warps: int
    stages: int


def tiling(dtype: torch.dtype, head_dim: int) -> Tiling:
    """Tuned on an H100 for head_dim 64. Up to 128, each fits the 99 KB of shared memory of any GPU."""
    if dtype != torch.float32:
        return Tiling(64, 64, 4, 3) if head_dim <= 64 else Tiling(64, 32, 4, 2)
    return Tiling(16, 64, 4, 1) if head_dim <= 64 else Tiling(16, 32, 4, 1)


@triton.jit
def dot(left, right):
    """left [M, K] @ right [K, N]. For f32 operands, three TF32 matmuls give f32 accuracy."""
    return tl.dot(left.to(right.dtype), right, input_precision="tf32x3")


@triton.jit
def tile(first, positions, length, STRIDE: tl.constexpr, DIM: tl.constexpr, DIMS: tl.constexpr):
    """Returns the pointers and the mask of a [positions, DIMS] tile."""
    dims = tl.arange(0, DIMS)[None, :]
    return first + positions[:, None] * STRIDE + dims, (positions[:, None] < length) & (dims < DIM)


@triton.jit
def load_tile(first, positions, length, STRIDE: tl.constexpr, DIM: tl.constexpr, DIMS: tl.constexpr):
    pointers, mask = tile(first, positions, length, STRIDE, DIM, DIMS)
    return tl.load(pointers, mask, 0.0)


@triton.jit
def qkv_pointers(qkv, length, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr):
    """Returns this program's first token and head, and pointers to its queries, keys and values."""
    window, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first_token = window.to(tl.int64) * length
    row = qkv + first_token * ((HEADS + 2 * KV_HEADS) * DIM)
    keys = row + (HEADS + head // (HEADS // KV_HEADS)) * DIM
    return first_token, head, row + head * DIM, keys, keys + KV_HEADS * DIM


@triton.jit
def first_key(first_query, SLIDING: tl.constexpr, BLOCK: tl.constexpr):
    """Returns the start of the earliest block of keys that queries from `first_query` on can see."""
    return tl.maximum(first_query + 1 - SLIDING, 0) // BLOCK * BLOCK if SLIDING else 0


@triton.jit
def _forward(
    attention_output,
    logsumexp,
    qkv,
    length,
    SCALE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    DIMS: tl.constexpr,
    SLIDING: tl.constexpr,
    BLOCK_OUTER: tl.constexpr,
    BLOCK_INNER: tl.constexpr,
):
    """Computes the output [BLOCK_OUTER, DIM] and logsumexp [BLOCK_OUTER] of one head's block of queries."""
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    first_token, head, queries, keys, values = qkv_pointers(qkv, length, HEADS, KV_HEADS, DIM)
    # The last queries attend to the most keys, so they are scheduled first.
    block = tl.num_programs(1) - 1 - tl.program_id(1)
    rows = block * BLOCK_OUTER + tl.arange(0, BLOCK_OUTER)
    query = load_tile(queries, rows, length, WIDTH, DIM, DIMS)
    row_max = tl.full([BLOCK_OUTER], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_OUTER], tl.float32)
    result = tl.zeros([BLOCK_OUTER, DIMS], tl.float32)
    start = first_key(block * BLOCK_OUTER, SLIDING, BLOCK_INNER)
    for first in range(start, tl.minimum((block + 1) * BLOCK_OUTER, length), BLOCK_INNER):
        cols = first + tl.arange(0, BLOCK_INNER)
        scores = dot(query, tl.trans(load_tile(keys, cols, length, WIDTH, DIM, DIMS))) * SCALE
        scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
        if SLIDING:
            # A whole block may be too old for a query. With -inf its maximum would give NaN, whereas the
            # weights that a finite score gives decay to zero at the first visible key.
            scores = tl.where(cols[None, :] > rows[:, None] - SLIDING, scores, -1e30)
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        row_max, total = new_max, total * decay + tl.sum(weights, 1)
        result = result * decay[:, None] + dot(weights, load_tile(values, cols, length, WIDTH, DIM, DIMS))
    target, mask = tile(
        attention_output + (first_token * HEADS + head) * DIM, rows, length, HEADS * DIM, DIM, DIMS
    )
    tl.store(target, result / total[:, None], mask)
    tl.store(logsumexp + tl.program_id(0) * length + rows, row_max + tl.log(total), rows < length)


def kernel_constants(shape: HeadShape) -> tuple[float, ...]:
    head_count, kv_heads, head_dim, length, sliding_window = shape
    padded_dim = max(16, next_power_of_2(head_dim))
    return length, head_dim**-0.5, head_count, kv_heads, head_dim, padded_dim, sliding_window


def forward(attention_output: Tensor, logsumexp: Tensor, qkv: Tensor, shape: HeadShape) -> None:
    """From qkv [tokens, qkv_width], writes the output [tokens, query_width] and logsumexp.

    `logsumexp` is [windows, heads, length].
    """
    outer_block, inner_block, warps, stages = tiling(qkv.dtype, shape.head_dim)
    grid = len(logsumexp) * shape.heads, ceil_div(shape.window_length, outer_block)
    _forward[grid](
        attention_output,
        logsumexp,
        qkv,
        *kernel_constants(shape),
        outer_block,
        inner_block,
        num_warps=warps,
        num_stages=stages,
    )
