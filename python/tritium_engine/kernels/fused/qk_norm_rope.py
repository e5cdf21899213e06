"""QKV bias, per-head RMSNorm and RoPE: one program per token and block of heads.

Each head is loaded as two halves, `a` and `b`, whose elements RoPE pairs.
"""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import ceil_div, next_power_of_2
from tritium_engine.kernels.fused.norm import inverse_rms
from tritium_engine.kernels.shapes import HeadConstants, HeadShape

BLOCK_HEADS = tl.constexpr(16)


@triton.jit
def _indices(HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HALF: tl.constexpr, PAIRS: tl.constexpr):
    """Returns this program's head and pair indices, their mask, and the offset of its token's row."""
    head, pair = (
        tl.program_id(1) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None],
        tl.arange(0, PAIRS)[None, :],
    )
    row = tl.program_id(0).to(tl.int64) * ((HEADS + 2 * KV_HEADS) * 2 * HALF)
    return head, pair, (head < HEADS + 2 * KV_HEADS) & (pair < HALF), row


@triton.jit
def _halves(first, mask, HALF: tl.constexpr):
    return tl.load(first, mask, 0.0).to(tl.float32), tl.load(first + HALF, mask, 0.0).to(tl.float32)


@triton.jit
def _biased(projected, bias, offsets, mask, HALF: tl.constexpr):
    a, b = _halves(projected + offsets, mask, HALF)
    if bias is not None:
        bias_a, bias_b = _halves(bias + offsets, mask, HALF)
        a, b = a + bias_a, b + bias_b
    return a, b


@triton.jit
def _forward(
    qkv,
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
    """Adds the bias to [BLOCK_HEADS, 2 * HALF], then normalises and rotates the query and key heads."""
    head, pair, mask, row = _indices(HEADS, KV_HEADS, HALF, PAIRS)
    offsets = head * (2 * HALF) + pair
    input_a, input_b = _biased(projected + row, bias, offsets, mask, HALF)
    cosine, sine = _halves(rotations + tl.program_id(0) % length * (2 * HALF) + pair, pair < HALF, HALF)
    a, b = input_a, input_b
    if norms is not None:
        weight_a, weight_b = _halves(norms + tl.where(head < HEADS, 0, 2 * HALF) + pair, mask, HALF)
        inverse = inverse_rms(tl.sum(a * a + b * b, 1, keep_dims=True), 2 * HALF, EPSILON)
        a, b = a * inverse * weight_a, b * inverse * weight_b
    is_value = head >= HEADS + KV_HEADS
    tl.store(qkv + row + offsets, tl.where(is_value, input_a, a * cosine - b * sine), mask)
    tl.store(qkv + row + offsets + HALF, tl.where(is_value, input_b, b * cosine + a * sine), mask)


@triton.jit
def _backward(
    projected_gradient,
    qkv_gradients,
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
    """Sums the gradients of each shared key and value head, then goes back through RoPE and the norm."""
    head, pair, mask, row = _indices(HEADS, KV_HEADS, HALF, PAIRS)
    offsets = head * (2 * HALF) + pair
    first_source = tl.where(head < HEADS, head, HEADS + (head - HEADS) * (HEADS // KV_HEADS))
    sources = qkv_gradients + (tl.program_id(0).to(tl.int64) * (3 * HEADS) + first_source) * (2 * HALF) + pair
    input_a, input_b = _halves(sources, mask, HALF)
    for member in tl.static_range(1, HEADS // KV_HEADS):
        more_a, more_b = _halves(sources + member * (2 * HALF), mask & (head >= HEADS), HALF)
        input_a, input_b = input_a + more_a, input_b + more_b

    cosine, sine = _halves(rotations + tl.program_id(0) % length * (2 * HALF) + pair, pair < HALF, HALF)
    a, b = input_a * cosine + input_b * sine, input_b * cosine - input_a * sine
    if norms is not None:
        weight_a, weight_b = _halves(norms + tl.where(head < HEADS, 0, 2 * HALF) + pair, mask, HALF)
        xhat_a, xhat_b = _biased(projected + row, bias, offsets, mask, HALF)
        inverse = inverse_rms(tl.sum(xhat_a * xhat_a + xhat_b * xhat_b, 1, keep_dims=True), 2 * HALF, EPSILON)
        a, b, xhat_a, xhat_b = (a * weight_a, b * weight_b, xhat_a * inverse, xhat_b * inverse)
        projection = tl.sum(a * xhat_a + b * xhat_b, 1, keep_dims=True) / (2 * HALF)
        a, b = inverse * (a - xhat_a * projection), inverse * (b - xhat_b * projection)
    is_value = head >= HEADS + KV_HEADS
    tl.store(projected_gradient + row + offsets, tl.where(is_value, input_a, a), mask)
    tl.store(projected_gradient + row + offsets + HALF, tl.where(is_value, input_b, b), mask)


def _launch(
    kernel: triton.JITFunction, tensors: tuple[Tensor, ...], constants: HeadConstants, shape: HeadShape
) -> None:
    rotations, bias, norms, epsilon = constants
    head_count, kv_heads, head_dim, length, _ = shape
    grid = len(tensors[0]), ceil_div(head_count + 2 * kv_heads, BLOCK_HEADS.value)
    kernel[grid](
        *tensors,
        rotations,
        bias,
        norms,
        length,
        epsilon,
        head_count,
        kv_heads,
        head_dim // 2,
        next_power_of_2(head_dim // 2),
    )


def forward(qkv: Tensor, projected: Tensor, constants: HeadConstants, shape: HeadShape) -> None:
    """Writes qkv [tokens, qkv_width] from the raw projection, which has the same shape."""
    _launch(_forward, (qkv, projected), constants, shape)


def backward(
    projected_gradient: Tensor,
    qkv_gradients: Tensor,
    projected: Tensor,
    constants: HeadConstants,
    shape: HeadShape,
) -> None:
    """Writes projected_gradient [tokens, qkv_width] from qkv_gradients [tokens, 3, heads, head_dim]."""
    _launch(_backward, (projected_gradient, qkv_gradients, projected), constants, shape)
