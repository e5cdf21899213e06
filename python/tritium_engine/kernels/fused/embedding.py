"""The embedding's backward pass: one program per position."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import next_power_of_2

# Each program holds all tokens of a launch in registers. Launches add in order, so this changes no bit.
MAX_TOKENS = 2048


@triton.jit
def _backward(
    table,
    residual,
    tokens,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The program at a token's first position sums all its positions, so no two write the same row."""
    token = tl.load(tokens + tl.program_id(0))
    positions = tl.arange(0, POSITIONS)
    positions = tl.where(tl.load(tokens + positions, positions < COUNT, -1) == token, positions, COUNT)
    position = tl.min(positions)
    if position == tl.program_id(0):
        cols = tl.arange(0, BLOCK)
        row = table + token.to(tl.int64) * WIDTH + cols
        total = tl.load(row, cols < WIDTH)
        while position < COUNT:
            total += tl.load(residual + position.to(tl.int64) * WIDTH + cols, cols < WIDTH)
            position = tl.min(tl.where(positions > position, positions, COUNT))
        tl.store(row, total, cols < WIDTH)


def backward(table_gradient: Tensor, residual_gradient: Tensor, tokens: Tensor) -> None:
    """Adds residual_gradient [tokens, hidden] to the tokens' rows of table_gradient [vocab, hidden]."""
    for part, ids in zip(residual_gradient.split(MAX_TOKENS), tokens.split(MAX_TOKENS), strict=True):
        count, width = part.shape
        _backward[(count,)](
            table_gradient, part, ids, count, width, next_power_of_2(count), next_power_of_2(width)
        )
