"""Error feedback (GPTQ, in the LDL form): each column makes up for the errors of those rounded before it."""

import torch
from torch import Tensor

from tritium_engine.failure import EngineError

# The diagonal grows by this share, so that correlations peculiar to the calibration text count for little.
DAMPING = 0.1
# A column that the text never used still counts for this share of the median one.
LEAST_DIAGONAL = 0.01
BLOCK = 64


class Feedback:
    def __init__(self, curvature: Tensor) -> None:
        """Takes over the curvature's memory."""
        if not curvature.isfinite().all():
            raise EngineError(
                "stage", "the model's gradients are not finite; check its weights for extreme values"
            )
        # Columns are rounded from the last, so that the dearest have most to help them.
        diagonal, self._order = curvature.diagonal().sort(stable=True)
        typical = max(float(diagonal[len(diagonal) // 2]), 1e-6 * float(diagonal[-1]))
        damped = curvature[self._order][:, self._order]
        damped.diagonal().add_(DAMPING * diagonal + max(LEAST_DIAGONAL * typical, 1e-30))
        upper = torch.linalg.cholesky(damped, upper=True)
        pivots = upper.diagonal()
        self._factor = torch.div(upper, pivots[:, None], out=curvature)
        # For each column, the cost of a unit of squared error that no other column can make up for.
        self.costs = pivots.square()[self._order.argsort()]

    def round(self, weights: Tensor, scales: Tensor, tops: Tensor) -> Tensor:
        """The masters: what was rounded, in levels."""
        columns = weights.T[self._order].contiguous()
        masters, errors = columns.clone(), torch.empty_like(columns)
        divisors = scales.where(scales > 0, torch.inf)
        bottoms, highest, lowest = -tops, tops + 0.5, -tops - 0.5
        for end in range(len(columns), 0, -BLOCK):
            first = max(0, end - BLOCK)
            masters[first:end].addmm_(self._factor[first:end, end:], errors[end:])
            for col in reversed(range(first, end)):
                master = masters[col].div_(divisors).clamp_(lowest, highest)
                levels = master.round().clamp_(bottoms, tops)
                torch.addcmul(columns[col], levels, scales, value=-1, out=errors[col])
                masters[first:col].addr_(self._factor[first:col, col], errors[col])
        return masters[self._order.argsort()].T.contiguous()
