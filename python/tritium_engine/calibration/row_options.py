"""Finds each row's best scale for each number of planes, and the expected rounding error."""

import torch
from torch import Tensor

# The best step for normally distributed weights, in standard deviations, indexed by planes - 1.
NORMAL_STEPS = (1.22, 0.53, 0.215, 0.083)
# Candidate scales, as fractions of the way from that step to the step that clips nothing.
CANDIDATES = (0, 0.12, 0.3, 0.6, 1)
MIN_HALF = 2**-24


def find_row_options(weights: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """Returns scales and errors, both [rows, planes - 1], for weights [rows, cols] and costs [cols].

    A scale too large for f16 has an infinite error.
    """
    magnitudes = weights.abs()
    abs_max, rms = magnitudes.amax(1), weights.square().mean(1).sqrt()
    # An unclipped weight's error is modelled as uniform over one step, since error feedback makes the exact
    # error unpredictable.
    rounding_cost = costs.sum().double() / 12
    fractions = torch.tensor(CANDIDATES, device=weights.device)[:, None]
    best_scales, best_errors = [], []
    for planes, step in enumerate(NORMAL_STEPS, 1):
        top, normal = 3**planes // 2, rms * step
        candidates = (normal + fractions * (abs_max / top - normal)).clamp(min=MIN_HALF)
        scales = candidates.half().float()
        clipped = ((magnitudes / scale[:, None]).sub_(top + 0.5).relu_() for scale in scales)
        clipping_costs = torch.stack([(each * (each + 1)) @ costs for each in clipped])
        errors, best = ((rounding_cost + clipping_costs) * scales * scales).min(0)
        best_scales.append(scales.gather(0, best[None])[0])
        best_errors.append(errors)
    is_used = abs_max[:, None] > 0
    return torch.stack(best_scales, 1) * is_used, torch.stack(best_errors, 1) * is_used
