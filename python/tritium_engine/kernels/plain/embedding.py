from torch import Tensor


def backward(table_gradient: Tensor, stream_gradient: Tensor, tokens: Tensor) -> None:
    """Adds each position's gradient to its token's row, in order of position."""
    table_gradient.index_add_(0, tokens, stream_gradient)
