"""RMSNorm, joined with the residual sum before it."""

from torch import Tensor


def inverse_rms(values: Tensor, epsilon: float) -> Tensor:
    return (values.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def input_gradient(weighted_gradient: Tensor, values: Tensor, epsilon: float) -> Tensor:
    inverse = inverse_rms(values, epsilon)
    unit = values * inverse
    return inverse * (weighted_gradient - unit * (weighted_gradient * unit).mean(-1, keepdim=True))


def forward(
    normed: Tensor, total: Tensor, stream: Tensor, branch: Tensor | None, weight: Tensor, epsilon: float
) -> None:
    """total = stream + branch, and normed = norm(total)."""
    total.copy_(stream if branch is None else stream + branch)
    normed.copy_(total * inverse_rms(total, epsilon) * weight)


def backward(
    stream_gradient: Tensor,
    branch_gradient: Tensor,
    weight_terms: Tensor | None,
    normed_gradient: Tensor,
    total: Tensor,
    weight: Tensor,
    epsilon: float,
) -> None:
    """Adds to `stream_gradient` and copies it for the branch. The terms sum to the weight's gradient."""
    stream_gradient += input_gradient(normed_gradient * weight, total, epsilon)
    branch_gradient.copy_(stream_gradient)
    if weight_terms is not None:
        weight_terms.copy_(normed_gradient * (total * inverse_rms(total, epsilon)))
