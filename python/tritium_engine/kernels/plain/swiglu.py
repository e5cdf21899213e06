"""SwiGLU. A token's row of `gate_up` holds its gate values, then its up values."""

import torch
from torch import Tensor


def forward(gated: Tensor, gate_up: Tensor) -> None:
    """gated [tokens, intermediate] = silu(gate) * up, from gate_up [tokens, 2 * intermediate]."""
    gate, up = gate_up.float().chunk(2, dim=1)
    gated.copy_(gate * gate.sigmoid() * up)


def backward(gate_up_gradient: Tensor, gated_gradient: Tensor, gate_up: Tensor) -> None:
    """Writes gate_up_gradient [tokens, 2 * intermediate] from gated_gradient [tokens, intermediate]."""
    gate, up = gate_up.float().chunk(2, dim=1)
    sigmoid = gate.sigmoid()
    silu = gate * sigmoid
    slope = sigmoid + silu * (1 - sigmoid)
    gate_up_gradient.copy_(torch.cat([gated_gradient * up * slope, gated_gradient * silu], dim=1))
