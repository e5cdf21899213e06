"""Attention over a KV cache, with one program per slot and key head, and sampling, with one per row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.attention import dot, kernel_constants, load_tile, tile
from tritium_engine.kernels.fused.blocks import next_power_of_2, warp_count
from tritium_engine.kernels.shapes import HeadShape

MIN_DOT_ROWS = 16
# The keys of one iteration take at most this much shared memory, and so do the values.
TILE_BYTES = 8192
MAX_LOGIT_BLOCK = 4096


@triton.jit
def _attend(
    attention_output,
    cache,
    qkv,
    cursor,
    ROWS: tl.constexpr,
    LENGTH: tl.constexpr,
    SCALE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    DIMS: tl.constexpr,
    SLIDING: tl.constexpr,
    MEMBERS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Computes the output [group, DIM] of the query heads that share a key head, reading its cache once."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    slot, kv_head = tl.program_id(0) // KV_HEADS, tl.program_id(0) % KV_HEADS
    position, row = tl.load(cursor), ((tl.load(cursor + 1) + slot) % ROWS).to(tl.int64)
    heads = qkv + row * ((HEADS + 2 * KV_HEADS) * DIM)
    members, dims = tl.arange(0, MEMBERS), tl.arange(0, DIMS)
    query = load_tile(heads + kv_head * (GROUP * DIM), members, GROUP, DIM, DIM, DIMS)
    key = tl.load(heads + (HEADS + kv_head) * DIM + dims, dims < DIM, 0.0)
    value = tl.load(heads + (HEADS + KV_HEADS + kv_head) * DIM + dims, dims < DIM, 0.0)
    keys = cache + tl.program_id(0).to(tl.int64) * (2 * LENGTH * DIM)
    values = keys + LENGTH * DIM
    tl.store(keys + position * DIM + dims, key, dims < DIM)
    tl.store(values + position * DIM + dims, value, dims < DIM)

    # The online softmax starts with the new position, so the loop never reads what was just stored.
    row_max = tl.sum(query.to(tl.float32) * key.to(tl.float32)[None, :], 1) * SCALE
    total = tl.full([MEMBERS], 1.0, tl.float32)
    result = tl.zeros([MEMBERS, DIMS], tl.float32) + value.to(tl.float32)[None, :]
    oldest = tl.maximum(position + 1 - SLIDING, 0) if SLIDING else 0
    for first in range(oldest, position, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        scores = dot(query, tl.trans(load_tile(keys, cols, position, DIM, DIM, DIMS))) * SCALE
        scores = tl.where(cols[None, :] < position, scores, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        row_max, total = new_max, total * decay + tl.sum(weights, 1)
        result = result * decay[:, None] + dot(weights, load_tile(values, cols, position, DIM, DIM, DIMS))
    target, mask = tile(
        attention_output + (row * HEADS + kv_head * GROUP) * DIM, members, GROUP, DIM, DIM, DIMS
    )
    tl.store(target, result / total[:, None], mask)


@triton.jit
def _sample(tokens, logits, draws, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    """Reads a row of logits once for the softmax's denominator, and again as far as the chosen token."""
    row = logits + tl.program_id(0).to(tl.int64) * VOCAB
    cols = tl.arange(0, BLOCK)
    # Each lane keeps its own maximum, which spares the loop a reduction.
    lane_max = tl.full([BLOCK], -1e30, tl.float32)
    lane_total = tl.zeros([BLOCK], tl.float32)
    for first in range(0, VOCAB, BLOCK):
        block = tl.load(row + first + cols, first + cols < VOCAB, -1e30)
        new_max = tl.maximum(lane_max, block)
        # 0 * block turns an infinite logit into NaN, like a logit that is NaN already.
        lane_total = lane_total * tl.exp(lane_max - new_max) + tl.exp(block - new_max) + 0.0 * block
        lane_max = new_max
    row_max = tl.max(lane_max)
    total = tl.sum(lane_total * tl.exp(lane_max - row_max))

    rest = tl.load(draws + tl.program_id(0)) * total
    start = 0
    passed = 0
    while (start < VOCAB) & (passed == start):
        weights = tl.exp(tl.load(row + start + cols, start + cols < VOCAB, -1e30) - row_max)
        passed += tl.sum((tl.cumsum(weights) <= rest).to(tl.int32))
        rest -= tl.sum(weights)
        start += BLOCK
    # The two sums round differently, so the largest draws can pass every token.
    tl.store(tokens + tl.program_id(0), tl.where(total > 0, tl.minimum(passed, VOCAB - 1), -1))


def attention_constants(rows: int, shape: HeadShape, dtype: torch.dtype) -> tuple[float, ...]:
    members = max(MIN_DOT_ROWS, next_power_of_2(shape.heads // shape.kv_heads))
    block = max(16, min(64, TILE_BYTES // (next_power_of_2(shape.head_dim) * dtype.itemsize)))
    return rows, *kernel_constants(shape), members, block


def attend(attention_output: Tensor, cache: Tensor, qkv: Tensor, cursor: Tensor, shape: HeadShape) -> None:
    """From qkv [rows, qkv_width], writes attention_output [rows, query_width] and appends to the cache."""
    constants = attention_constants(len(qkv), shape, qkv.dtype)
    grid = (len(cache) * shape.kv_heads,)
    _attend[grid](attention_output, cache, qkv, cursor, *constants, num_warps=4, num_stages=3)


def sample(tokens: Tensor, logits: Tensor, draws: Tensor) -> None:
    """Chooses tokens [rows] from logits [rows, vocab], by draws [rows]."""
    rows, vocab = logits.shape
    block = min(MAX_LOGIT_BLOCK, next_power_of_2(vocab))
    _sample[(rows,)](tokens, logits, draws, vocab, block, num_warps=warp_count(block // 2))
