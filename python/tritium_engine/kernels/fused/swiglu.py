"""SwiGLU: one program per token and block of columns."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import ceil_div

BLOCK = 512


@triton.jit
def _split_operands(gate_up, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64) * WIDTH, tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_up + 2 * row + cols, cols < WIDTH, 0.0).to(tl.float32)
    up = tl.load(gate_up + 2 * row + WIDTH + cols, cols < WIDTH, 0.0).to(tl.float32)
    return row, cols, gate, up


@triton.jit
def _forward(gated, gate_up, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """gated [BLOCK] = silu(gate) * up"""
    row, cols, gate, up = _split_operands(gate_up, WIDTH, BLOCK)
    tl.store(gated + row + cols, gate * tl.sigmoid(gate) * up, cols < WIDTH)


@triton.jit
def _backward(gate_up_gradient, gated_gradient, gate_up, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Writes the gradients of gate [BLOCK] and up [BLOCK]."""
    row, cols, gate, up = _split_operands(gate_up, WIDTH, BLOCK)
    gradient = tl.load(gated_gradient + row + cols, cols < WIDTH, 0.0).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    target = gate_up_gradient + 2 * row + cols
    tl.store(target, gradient * up * (sigmoid + silu * (1 - sigmoid)), cols < WIDTH)
    tl.store(target + WIDTH, gradient * silu, cols < WIDTH)


def forward(gated: Tensor, gate_up: Tensor) -> None:
    """gated [tokens, intermediate] = silu(gate) * up, from gate_up [tokens, 2 * intermediate]."""
    tokens, width = gated.shape
    _forward[tokens, ceil_div(width, BLOCK)](gated, gate_up, width, BLOCK, num_warps=2)


def backward(gate_up_gradient: Tensor, gated_gradient: Tensor, gate_up: Tensor) -> None:
    """Writes gate_up_gradient [tokens, 2 * intermediate] from gated_gradient [tokens, intermediate]."""
    tokens, width = gated_gradient.shape
    _backward[tokens, ceil_div(width, BLOCK)](
        gate_up_gradient, gated_gradient, gate_up, width, BLOCK, num_warps=2
    )
