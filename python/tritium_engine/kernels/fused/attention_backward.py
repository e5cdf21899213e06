"""FlashAttention's backward pass without atomics.

Even programs compute key and value gradients, and odd ones query gradients. Both recompute the scores.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.attention import (
    dot,
    first_key,
    kernel_constants,
    load_tile,
    qkv_pointers,
    tile,
    tiling,
)
from tritium_engine.kernels.fused.blocks import ceil_div, next_power_of_2
from tritium_engine.kernels.shapes import HeadShape


@triton.jit
def _deltas(
    deltas,
    output_gradient,
    attention_output,
    length,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    DIMS: tl.constexpr,
    BLOCK_OUTER: tl.constexpr,
):
    """deltas [windows, heads, length] = each query's output . its gradient, for softmax's backward pass."""
    window, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start = (window.to(tl.int64) * length * HEADS + head) * DIM
    rows = tl.program_id(1) * BLOCK_OUTER + tl.arange(0, BLOCK_OUTER)
    gradient = load_tile(output_gradient + start, rows, length, HEADS * DIM, DIM, DIMS).to(tl.float32)
    terms = gradient * load_tile(attention_output + start, rows, length, HEADS * DIM, DIM, DIMS).to(
        tl.float32
    )
    tl.store(deltas + tl.program_id(0) * length + rows, tl.sum(terms, 1), rows < length)


@triton.jit
def _backward(
    qkv_gradients,
    output_gradient,
    deltas,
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
    """Computes one head's key and value gradients, or its query gradient, each [BLOCK_OUTER, DIM]."""
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    first_token, head, queries, keys, values = qkv_pointers(qkv, length, HEADS, KV_HEADS, DIM)
    gradients = output_gradient + (first_token * HEADS + head) * DIM
    targets = qkv_gradients + (first_token * (3 * HEADS) + head) * DIM
    deltas += tl.program_id(0) * length
    logsumexp += tl.program_id(0) * length
    # The first keys and the last queries have the most work, so they are scheduled first.
    block = tl.program_id(1) // 2

    if tl.program_id(1) % 2 == 0:
        cols = block * BLOCK_OUTER + tl.arange(0, BLOCK_OUTER)
        key = load_tile(keys, cols, length, WIDTH, DIM, DIMS)
        value = load_tile(values, cols, length, WIDTH, DIM, DIMS)
        key_gradient = tl.zeros([BLOCK_OUTER, DIMS], tl.float32)
        value_gradient = tl.zeros([BLOCK_OUTER, DIMS], tl.float32)
        queries_end = tl.minimum((block + 1) * BLOCK_OUTER + SLIDING - 1, length) if SLIDING else length
        for first in range(block * BLOCK_OUTER, queries_end, BLOCK_INNER):
            # Tiles are [key, query] here. A query past the end has a zero gradient, and so adds nothing.
            later = first + tl.arange(0, BLOCK_INNER)
            later_query = load_tile(queries, later, length, WIDTH, DIM, DIMS)
            later_gradient = load_tile(gradients, later, length, HEADS * DIM, DIM, DIMS)
            log_probabilities = (
                dot(key, tl.trans(later_query)) * SCALE
                - tl.load(logsumexp + later, later < length, 0.0)[None, :]
            )
            probabilities = tl.where(cols[:, None] <= later[None, :], tl.exp(log_probabilities), 0.0)
            if SLIDING:
                probabilities = tl.where(cols[:, None] > later[None, :] - SLIDING, probabilities, 0.0)
            value_gradient += dot(probabilities, later_gradient)
            probability_grads = (
                dot(value, tl.trans(later_gradient)) - tl.load(deltas + later, later < length, 0.0)[None, :]
            )
            key_gradient += dot(probabilities * probability_grads, later_query)
        target, mask = tile(targets + HEADS * DIM, cols, length, 3 * HEADS * DIM, DIM, DIMS)
        tl.store(target, key_gradient * SCALE, mask)
        tl.store(target + HEADS * DIM, value_gradient, mask)
    else:
        end = (tl.num_programs(1) // 2 - block) * BLOCK_OUTER
        rows = end - BLOCK_OUTER + tl.arange(0, BLOCK_OUTER)
        query = load_tile(queries, rows, length, WIDTH, DIM, DIMS)
        gradient = load_tile(gradients, rows, length, HEADS * DIM, DIM, DIMS)
        log_sum = tl.load(logsumexp + rows, rows < length, 0.0)[:, None]
        delta = tl.load(deltas + rows, rows < length, 0.0)[:, None]
        query_gradient = tl.zeros([BLOCK_OUTER, DIMS], tl.float32)
        keys_start = first_key(end - BLOCK_OUTER, SLIDING, BLOCK_INNER)
        for first in range(keys_start, tl.minimum(end, length), BLOCK_INNER):
            earlier = first + tl.arange(0, BLOCK_INNER)
            earlier_key = load_tile(keys, earlier, length, WIDTH, DIM, DIMS)
            earlier_value = load_tile(values, earlier, length, WIDTH, DIM, DIMS)
            weights = tl.exp(dot(query, tl.trans(earlier_key)) * SCALE - log_sum)
            weights = tl.where(earlier[None, :] <= rows[:, None], weights, 0.0)
            if SLIDING:
                weights = tl.where(earlier[None, :] > rows[:, None] - SLIDING, weights, 0.0)
            query_gradient += dot(weights * (dot(gradient, tl.trans(earlier_value)) - delta), earlier_key)
        target, mask = tile(targets, rows, length, 3 * HEADS * DIM, DIM, DIMS)
        tl.store(target, query_gradient * SCALE, mask)


def backward(
    qkv_gradients: Tensor,
    output_gradient: Tensor,
    attention_output: Tensor,
    logsumexp: Tensor,
    qkv: Tensor,
    shape: HeadShape,
) -> None:
    """Writes qkv_gradients [tokens, 3, heads, head_dim] from output_gradient [tokens, query_width].

    The other tensors are the forward pass's.
    """
    count, _, head_dim, length, _ = shape
    all_heads, deltas = len(logsumexp) * count, torch.empty_like(logsumexp)
    _deltas[all_heads, ceil_div(length, 16)](
        deltas, output_gradient, attention_output, length, count, head_dim, next_power_of_2(head_dim), 16
    )
    outer_block, inner_block, warps, stages = tiling(qkv.dtype, head_dim)
    tensors = qkv_gradients, output_gradient, deltas, logsumexp, qkv
    _backward[all_heads, 2 * ceil_div(length, outer_block)](
        *tensors, *kernel_constants(shape), outer_block, inner_block, num_warps=warps, num_stages=stages
    )
