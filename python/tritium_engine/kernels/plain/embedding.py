from torch import Tensor


def backward(table_gradient: Tensor, residual_gradient: Tensor, tokens: Tensor) -> None:
    """Adds residual_gradient [tokens, hidden] to the tokens' rows of table_gradient [vocab, hidden].

    Positions are added in order.
    """
    table_gradient.index_add_(0, tokens, residual_gradient)
