"""Error feedback between rows, as in YAQA.

Errors E cost tr(G E H E^T) under a Hessian G of the outputs, so later rows can offset earlier ones. Rows are
rounded in waves, most sensitive first.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tritium_engine.calibration.error_feedback import check_finite, typical_diagonal

# Gradients from sampled labels are much noisier than inputs.
DAMPING = 0.6
MIN_DIAGONAL = 0.4
# More waves compensate slightly better, but leave fewer rows to round at once.
MAX_WAVES = 12
# Waves are whole panels of the native engine, so that both engines round in the same order.
PANEL = 48


class RowFeedback:
    def __init__(self, output_hessian: Tensor) -> None:
        check_finite(output_hessian)
        diagonal, self._order = output_hessian.diagonal().sort(stable=True)
        damped = output_hessian[self._order][:, self._order]
        damped.diagonal().add_(DAMPING * diagonal + max(MIN_DIAGONAL * typical_diagonal(diagonal), 1e-30))
        self._upper: Tensor = torch.linalg.cholesky(damped, upper=True)
        size = PANEL * math.ceil(len(diagonal) / MAX_WAVES / PANEL)
        self._waves = [slice(max(0, end - size), end) for end in range(len(diagonal), 0, -size)]

    def remaining_loss(self) -> float:
        """The loss with this feedback, as a fraction of the loss without it, if all rows err alike."""
        losses = self._upper.double().square_()
        return float(torch.stack([losses[wave, wave].sum() for wave in self._waves]).sum() / losses.sum())

    def round(self, weights: Tensor, rounding: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Calls `rounding(rows, targets)` for each wave of weights [rows, cols]. It returns their errors."""
        errors = torch.zeros_like(weights)
        for wave in self._waves:
            earlier = self._upper[wave, wave.stop :] @ errors[wave.stop :]
            shift = torch.linalg.solve_triangular(self._upper[wave, wave], earlier, upper=True)
            rows = self._order[wave]
            errors[wave] = rounding(rows, weights[rows] + shift) - shift
