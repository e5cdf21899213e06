"""Attention's gradient without atomics: some programs hold queries and others keys, and each rescores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.attention import constants_of, load_tile, operands, product, tile, tiling
from tritium_engine.kernels.fused.blocks import blocks_in, padded
from tritium_engine.kernels.shapes import HeadShape


@triton.jit
def _expectations(
    expected,
    attended_gradient,
    attended,
    length,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    DIMS: tl.constexpr,
    HELD: tl.constexpr,
):
    """The term that softmax's gradient subtracts, for each query."""
    window, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start = (window.to(tl.int64) * length * HEADS + head) * DIM
    rows = tl.program_id(1) * HELD + tl.arange(0, HELD)
    gradient = load_tile(attended_gradient + start, rows, length, HEADS * DIM, DIM, DIMS).to(tl.float32)
    terms = gradient * load_tile(attended + start, rows, length, HEADS * DIM, DIM, DIMS).to(tl.float32)
    tl.store(expected + tl.program_id(0) * length + rows, tl.sum(terms, 1), rows < length)


@triton.jit
def _backward(
    head_gradients,
    attended_gradient,
    expected,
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
    gradients = attended_gradient + (first_token * HEADS + head) * DIM
    targets = head_gradients + (first_token * (3 * HEADS) + head) * DIM
    expected += tl.program_id(0) * length
    log_sums += tl.program_id(0) * length
    # The first keys and the last queries have the most to do, so they start first.
    block = tl.program_id(1) // 2

    if tl.program_id(1) % 2 == 0:
        cols = block * HELD + tl.arange(0, HELD)
        key = load_tile(keys, cols, length, WIDTH, DIM, DIMS)
        value = load_tile(values, cols, length, WIDTH, DIM, DIMS)
        key_gradient = tl.zeros([HELD, DIMS], tl.float32)
        value_gradient = tl.zeros([HELD, DIMS], tl.float32)
        for first in range(block * HELD, length, PASSING):
            # Tiles are [key, query] here. A query past the end has a zero gradient, and so adds nothing.
            later = first + tl.arange(0, PASSING)
            later_query = load_tile(queries, later, length, WIDTH, DIM, DIMS)
            later_gradient = load_tile(gradients, later, length, HEADS * DIM, DIM, DIMS)
            logs = (
                product(key, tl.trans(later_query)) * SCALE
                - tl.load(log_sums + later, later < length, 0.0)[None, :]
            )
            shares = tl.where(cols[:, None] <= later[None, :], tl.exp(logs), 0.0)
            value_gradient += product(shares, later_gradient)
            pulls = (
                product(value, tl.trans(later_gradient))
                - tl.load(expected + later, later < length, 0.0)[None, :]
            )
            key_gradient += product(shares * pulls, later_query)
        target, inside = tile(targets + HEADS * DIM, cols, length, 3 * HEADS * DIM, DIM, DIMS)
        tl.store(target, key_gradient * SCALE, inside)
        tl.store(target + HEADS * DIM, value_gradient, inside)
    else:
        end = (tl.num_programs(1) // 2 - block) * HELD
        rows = end - HELD + tl.arange(0, HELD)
        query = load_tile(queries, rows, length, WIDTH, DIM, DIMS)
        gradient = load_tile(gradients, rows, length, HEADS * DIM, DIM, DIMS)
        log_sum = tl.load(log_sums + rows, rows < length, 0.0)[:, None]
        expectation = tl.load(expected + rows, rows < length, 0.0)[:, None]
        query_gradient = tl.zeros([HELD, DIMS], tl.float32)
        for first in range(0, tl.minimum(end, length), PASSING):
            earlier = first + tl.arange(0, PASSING)
            earlier_key = load_tile(keys, earlier, length, WIDTH, DIM, DIMS)
            earlier_value = load_tile(values, earlier, length, WIDTH, DIM, DIMS)
            weights = tl.exp(product(query, tl.trans(earlier_key)) * SCALE - log_sum)
            weights = tl.where(earlier[None, :] <= rows[:, None], weights, 0.0)
            query_gradient += product(
                weights * (product(gradient, tl.trans(earlier_value)) - expectation), earlier_key
            )
        target, inside = tile(targets, rows, length, 3 * HEADS * DIM, DIM, DIMS)
        tl.store(target, query_gradient * SCALE, inside)


def backward(
    head_gradients: Tensor,
    attended_gradient: Tensor,
    attended: Tensor,
    log_sums: Tensor,
    heads: Tensor,
    shape: HeadShape,
) -> None:
    count, _, head_dim, length = shape
    all_heads, expected = len(log_sums) * count, torch.empty_like(log_sums)
    _expectations[all_heads, blocks_in(length, 16)](
        expected, attended_gradient, attended, length, count, head_dim, padded(head_dim), 16
    )
    held, passing, warps, stages = tiling(heads.dtype, head_dim)
    tensors = head_gradients, attended_gradient, expected, log_sums, heads
    _backward[all_heads, 2 * blocks_in(length, held)](
        *tensors, *constants_of(shape), held, passing, num_warps=warps, num_stages=stages
    )
