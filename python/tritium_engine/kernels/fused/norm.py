"""A program for each token."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import padded, warps_for


@triton.jit
def inverse_rms(squares, WIDTH: tl.constexpr, EPSILON: tl.constexpr):
    return tl.div_rn(1.0, tl.sqrt_rn(squares / WIDTH + EPSILON))


@triton.jit
def _forward(
    normed, total, stream, branch, weight, EPSILON: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    cols = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * WIDTH + cols, cols < WIDTH
    values, weights = tl.load(stream + at, inside, 0.0), tl.load(weight + cols, inside, 0.0)
    if branch is not None:
        values += tl.load(branch + at, inside, 0.0).to(tl.float32)
    tl.store(total + at, values, inside)
    tl.store(normed + at, values * inverse_rms(tl.sum(values * values), WIDTH, EPSILON) * weights, inside)


@triton.jit
def _backward(
    stream_gradient,
    branch_gradient,
    weight_terms,
    normed_gradient,
    total,
    weight,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    cols = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * WIDTH + cols, cols < WIDTH
    values, result = tl.load(total + at, inside, 0.0), tl.load(stream_gradient + at, inside, 0.0)
    gradient = tl.load(normed_gradient + at, inside, 0.0).to(tl.float32)
    weighted = gradient * tl.load(weight + cols, inside, 0.0)
    inverse = inverse_rms(tl.sum(values * values), WIDTH, EPSILON)
    unit = values * inverse
    result += inverse * (weighted - unit * (tl.sum(weighted * unit) / WIDTH))
    tl.store(stream_gradient + at, result, inside)
    tl.store(branch_gradient + at, result, inside)
    if weight_terms is not None:
        tl.store(weight_terms + at, gradient * unit, inside)


def forward(
    normed: Tensor, total: Tensor, stream: Tensor, branch: Tensor | None, weight: Tensor, epsilon: float
) -> None:
    tokens, width = total.shape
    _forward[(tokens,)](
        normed, total, stream, branch, weight, epsilon, width, padded(width), num_warps=warps_for(width)
    )


def backward(
    stream_gradient: Tensor,
    branch_gradient: Tensor,
    weight_terms: Tensor | None,
    normed_gradient: Tensor,
    total: Tensor,
    weight: Tensor,
    epsilon: float,
) -> None:
    tokens, width = total.shape
    tensors = stream_gradient, branch_gradient, weight_terms, normed_gradient, total, weight
    _backward[(tokens,)](*tensors, epsilon, width, padded(width), num_warps=warps_for(width))
