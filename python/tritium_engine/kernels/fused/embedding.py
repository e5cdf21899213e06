import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import padded


@triton.jit
def _backward(
    table, stream, tokens, COUNT: tl.constexpr, WIDTH: tl.constexpr, PLACES: tl.constexpr, BLOCK: tl.constexpr
):
    """A token's first position adds up all of its positions, so no two programs write one row."""
    token = tl.load(tokens + tl.program_id(0))
    places = tl.arange(0, PLACES)
    places = tl.where(tl.load(tokens + places, places < COUNT, -1) == token, places, COUNT)
    position = tl.min(places)
    if position == tl.program_id(0):
        cols = tl.arange(0, BLOCK)
        row = table + token.to(tl.int64) * WIDTH + cols
        total = tl.load(row, cols < WIDTH)
        while position < COUNT:
            total += tl.load(stream + position.to(tl.int64) * WIDTH + cols, cols < WIDTH)
            position = tl.min(tl.where(places > position, places, COUNT))
        tl.store(row, total, cols < WIDTH)


def backward(table_gradient: Tensor, stream_gradient: Tensor, tokens: Tensor) -> None:
    count, width = stream_gradient.shape
    _backward[(count,)](table_gradient, stream_gradient, tokens, count, width, padded(count), padded(width))
