"""RMSNorm fused with the residual addition before it."""

from torch import Tensor


def inverse_rms(values: Tensor, epsilon: float) -> Tensor:
    return (values.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def input_gradient(weighted_gradient: Tensor, values: Tensor, epsilon: float) -> Tensor:
    """Returns the gradient of values [..., width], given the output's gradient times the norm's weight."""
    inverse = inverse_rms(values, epsilon)
    normalised = values * inverse
    return inverse * (
        weighted_gradient - normalised * (weighted_gradient * normalised).mean(-1, keepdim=True)
    )


def forward(
    normed: Tensor,
    residual_out: Tensor,
    residual: Tensor,
    branch: Tensor | None,
    weight: Tensor,
    epsilon: float,
) -> None:
    """residual_out = residual + branch, and normed = norm(residual_out), all [tokens, hidden]."""
    residual_out.copy_(residual if branch is None else residual + branch)
    normed.copy_(residual_out * inverse_rms(residual_out, epsilon) * weight)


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

    All tensors are [tokens, hidden], except weight [hidden]. Summed over tokens, `weight_terms` gives the
    weight's gradient.
    """
    residual_gradient += input_gradient(normed_gradient * weight, residual_out, epsilon)
    branch_gradient.copy_(residual_gradient)
    if weight_terms is not None:
        weight_terms.copy_(normed_gradient * (residual_out * inverse_rms(residual_out, epsilon)))
