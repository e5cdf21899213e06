"""RMSNorm fused with the residual addition before it: one program per token."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import next_power_of_2, warp_count


@triton.jit
def inverse_rms(squares, WIDTH: tl.constexpr, EPSILON: tl.constexpr):
    return tl.div_rn(1.0, tl.sqrt_rn(squares / WIDTH + EPSILON))


@triton.jit
def _forward(
    normed,
    residual_out,
    residual,
    branch,
    weight,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Adds the branch to one token's residual [WIDTH], and normalises the sum."""
    cols = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0).to(tl.int64) * WIDTH + cols, cols < WIDTH
    values, weights = tl.load(residual + offsets, mask, 0.0), tl.load(weight + cols, mask, 0.0)
    if branch is not None:
        values += tl.load(branch + offsets, mask, 0.0).to(tl.float32)
    tl.store(residual_out + offsets, values, mask)
    tl.store(normed + offsets, values * inverse_rms(tl.sum(values * values), WIDTH, EPSILON) * weights, mask)


@triton.jit
def _backward(
    residual_gradient,
    branch_gradient,
    weight_terms,
    normed_gradient,
    residual_out,
    weight,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Adds the gradient of the norm's input to one token's residual gradient [WIDTH]."""
    cols = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0).to(tl.int64) * WIDTH + cols, cols < WIDTH
    values, result = (
        tl.load(residual_out + offsets, mask, 0.0),
        tl.load(residual_gradient + offsets, mask, 0.0),
    )
    gradient = tl.load(normed_gradient + offsets, mask, 0.0).to(tl.float32)
    weighted = gradient * tl.load(weight + cols, mask, 0.0)
    inverse = inverse_rms(tl.sum(values * values), WIDTH, EPSILON)
    normalised = values * inverse
    result += inverse * (weighted - normalised * (tl.sum(weighted * normalised) / WIDTH))
    tl.store(residual_gradient + offsets, result, mask)
    tl.store(branch_gradient + offsets, result, mask)
    if weight_terms is not None:
        tl.store(weight_terms + offsets, gradient * normalised, mask)


def forward(
    normed: Tensor,
    residual_out: Tensor,
    residual: Tensor,
    branch: Tensor | None,
    weight: Tensor,
    epsilon: float,
) -> None:
    """residual_out = residual + branch, and normed = norm(residual_out), all [tokens, hidden]."""
    tokens, width = residual_out.shape
    _forward[(tokens,)](
        normed,
        residual_out,
        residual,
        branch,
        weight,
        epsilon,
        width,
        next_power_of_2(width),
        num_warps=warp_count(width),
    )


def backward(
    residual_gradient: Tensor,
    branch_gradient: Tensor,
    weight_terms: Tensor | None,
    normed_gradient: Tensor,
    residual_out: Tensor,
    weight: Tensor,
    epsilon: float,
) -> None:
    """Adds the norm's input gradient to `residual_gradient`, and copies the sum to `branch_gradient`.

    All tensors are [tokens, hidden], except weight [hidden].
    """
    tokens, width = residual_out.shape
    tensors = residual_gradient, branch_gradient, weight_terms, normed_gradient, residual_out, weight
    _backward[(tokens,)](*tensors, epsilon, width, next_power_of_2(width), num_warps=warp_count(width))
