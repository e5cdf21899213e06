"""A program for each token and run of heads. It holds the two halves of each head, which RoPE pairs."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import blocks_in, padded
from tritium_engine.kernels.fused.norm import inverse_rms
from tritium_engine.kernels.shapes import HeadConstants, HeadShape

RUN = tl.constexpr(16)


@triton.jit
def _places(HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HALF: tl.constexpr, PAIRS: tl.constexpr):
    """Each element's head and pair, whether it exists, and where its token's row starts."""
    head, pair = tl.program_id(1) * RUN + tl.arange(0, RUN)[:, None], tl.arange(0, PAIRS)[None, :]
    row = tl.program_id(0).to(tl.int64) * ((HEADS + 2 * KV_HEADS) * 2 * HALF)
    return head, pair, (head < HEADS + 2 * KV_HEADS) & (pair < HALF), row


@triton.jit
def _halves(first, inside, HALF: tl.constexpr):
    return tl.load(first, inside, 0.0).to(tl.float32), tl.load(first + HALF, inside, 0.0).to(tl.float32)


@triton.jit
def _biased(projected, bias, at, inside, HALF: tl.constexpr):
    a, b = _halves(projected + at, inside, HALF)
    if bias is not None:
        bias_a, bias_b = _halves(bias + at, inside, HALF)
        a, b = a + bias_a, b + bias_b
    return a, b


@triton.jit
def _forward(
    heads,
    projected,
    rotations,
    bias,
    norms,
    length,
    EPSILON: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    PAIRS: tl.constexpr,
):
    head, pair, inside, row = _places(HEADS, KV_HEADS, HALF, PAIRS)
    at = head * (2 * HALF) + pair
    given_a, given_b = _biased(projected + row, bias, at, inside, HALF)
    cosine, sine = _halves(rotations + tl.program_id(0) % length * (2 * HALF) + pair, pair < HALF, HALF)
    a, b = given_a, given_b
    if norms is not None:
        weight_a, weight_b = _halves(norms + tl.where(head < HEADS, 0, 2 * HALF) + pair, inside, HALF)
        inverse = inverse_rms(tl.sum(a * a + b * b, 1, keep_dims=True), 2 * HALF, EPSILON)
        a, b = a * inverse * weight_a, b * inverse * weight_b
    is_value = head >= HEADS + KV_HEADS
    tl.store(heads + row + at, tl.where(is_value, given_a, a * cosine - b * sine), inside)
    tl.store(heads + row + at + HALF, tl.where(is_value, given_b, b * cosine + a * sine), inside)


@triton.jit
def _backward(
    projected_gradient,
    head_gradients,
    projected,
    rotations,
    bias,
    norms,
    length,
    EPSILON: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    PAIRS: tl.constexpr,
):
    head, pair, inside, row = _places(HEADS, KV_HEADS, HALF, PAIRS)
    at = head * (2 * HALF) + pair
    first_source = tl.where(head < HEADS, head, HEADS + (head - HEADS) * (HEADS // KV_HEADS))
    sources = (
        head_gradients + (tl.program_id(0).to(tl.int64) * (3 * HEADS) + first_source) * (2 * HALF) + pair
    )
    given_a, given_b = _halves(sources, inside, HALF)
    for member in tl.static_range(1, HEADS // KV_HEADS):
        more_a, more_b = _halves(sources + member * (2 * HALF), inside & (head >= HEADS), HALF)
        given_a, given_b = given_a + more_a, given_b + more_b

    cosine, sine = _halves(rotations + tl.program_id(0) % length * (2 * HALF) + pair, pair < HALF, HALF)
    a, b = given_a * cosine + given_b * sine, given_b * cosine - given_a * sine
    if norms is not None:
        weight_a, weight_b = _halves(norms + tl.where(head < HEADS, 0, 2 * HALF) + pair, inside, HALF)
        unit_a, unit_b = _biased(projected + row, bias, at, inside, HALF)
        inverse = inverse_rms(tl.sum(unit_a * unit_a + unit_b * unit_b, 1, keep_dims=True), 2 * HALF, EPSILON)
        a, b, unit_a, unit_b = a * weight_a, b * weight_b, unit_a * inverse, unit_b * inverse
        along = tl.sum(a * unit_a + b * unit_b, 1, keep_dims=True) / (2 * HALF)
        a, b = inverse * (a - unit_a * along), inverse * (b - unit_b * along)
    is_value = head >= HEADS + KV_HEADS
    tl.store(projected_gradient + row + at, tl.where(is_value, given_a, a), inside)
    tl.store(projected_gradient + row + at + HALF, tl.where(is_value, given_b, b), inside)


def _launch(
    kernel: triton.JITFunction, tensors: tuple[Tensor, ...], constants: HeadConstants, shape: HeadShape
) -> None:
    rotations, bias, norms, epsilon = constants
    heads, kv_heads, head_dim, length = shape
    grid = len(tensors[0]), blocks_in(heads + 2 * kv_heads, RUN.value)
    kernel[grid](
        *tensors,
        rotations,
        bias,
        norms,
        length,
        epsilon,
        heads,
        kv_heads,
        head_dim // 2,
        padded(head_dim // 2),
    )


def forward(heads: Tensor, projected: Tensor, constants: HeadConstants, shape: HeadShape) -> None:
    _launch(_forward, (heads, projected), constants, shape)


def backward(
    projected_gradient: Tensor,
    head_gradients: Tensor,
    projected: Tensor,
    constants: HeadConstants,
    shape: HeadShape,
) -> None:
    _launch(_backward, (projected_gradient, head_gradients, projected), constants, shape)
