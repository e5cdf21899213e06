"""Each row's best scale for each number of planes, and the error that rounding is then expected to leave."""

import torch
from torch import Tensor

# The step that suits normally distributed weights, in their standard deviations, by planes - 1.
NORMAL_STEPS = (1.22, 0.53, 0.215, 0.083)
# Candidates lie this far from that step towards the one that clips nothing.
CANDIDATES = (0, 0.12, 0.3, 0.6, 1)
LEAST_HALF = 2**-24


def find_row_options(weights: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """Scales and errors as [row, planes - 1]. A scale that f16 cannot hold has an infinite error."""
    magnitudes = weights.abs()
    largest, deviation = magnitudes.amax(1), weights.square().mean(1).sqrt()
    # Within reach, an error is taken to be uniform over a step. Feedback makes the exact one unknowable.
    rounding_cost = costs.sum().double() / 12
    shares = torch.tensor(CANDIDATES, device=weights.device)[:, None]
    best_scales, best_errors = [], []
    for planes, step in enumerate(NORMAL_STEPS, 1):
        top, normal = 3**planes // 2, deviation * step
        wanted = (normal + shares * (largest / top - normal)).clamp(min=LEAST_HALF)
        scales = wanted.half().float()
        clipped = ((magnitudes / scale[:, None]).sub_(top + 0.5).relu_() for scale in scales)
        clipping_costs = torch.stack([(each * (each + 1)) @ costs for each in clipped])
        errors, best = ((rounding_cost + clipping_costs) * scales * scales).min(0)
        best_scales.append(scales.gather(0, best[None])[0])
        best_errors.append(errors)
    is_used = largest[:, None] > 0
    return torch.stack(best_scales, 1) * is_used, torch.stack(best_errors, 1) * is_used
