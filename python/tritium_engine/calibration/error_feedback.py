"""Error feedback (GPTQ, in the LDL form): each column compensates for those rounded before it."""

import torch
from torch import Tensor

from tritium_engine.failure import EngineError

# The Hessian's diagonal is increased by this fraction, to avoid overfitting the calibration text.
DAMPING = 0.1
# Added to the diagonal, as a fraction of its median, so that columns the text never used still count.
MIN_DIAGONAL = 0.01
BLOCK = 64


def check_finite(hessian: Tensor) -> None:
    if not hessian.isfinite().all():
        raise EngineError(
            "stage", "the model's gradients are not finite; check its weights for extreme values"
        )


def typical_diagonal(ascending: Tensor) -> float:
    """Returns the median of a sorted diagonal, or a small part of its maximum if most columns are unused."""
    return max(float(ascending[len(ascending) // 2]), 1e-6 * float(ascending[-1]))


class ErrorFeedback:
    def __init__(self, hessian: Tensor) -> None:
        """Factorises `hessian` [cols, cols], and overwrites it with the factor."""
        check_finite(hessian)
        # Rounding starts at the end, so the most sensitive columns have the most others to compensate.
        diagonal, self._order = hessian.diagonal().sort(stable=True)
        median = typical_diagonal(diagonal)
        damped = hessian[self._order][:, self._order]
        damped.diagonal().add_(DAMPING * diagonal + max(MIN_DIAGONAL * median, 1e-30))
        upper = torch.linalg.cholesky(damped, upper=True)
        pivots = upper.diagonal()
        self._factor = torch.div(upper, pivots[:, None], out=hessian)
        # [cols]: the cost of one unit of squared error in each column, after compensation.
        self.costs = pivots.square()[self._order.argsort()]

    def round(self, weights: Tensor, scales: Tensor, tops: Tensor) -> Tensor:
        """Returns masters [rows, cols]: the compensated `weights` in units of each row's scale.

        `scales` and `tops`, the highest levels, are [rows].
        """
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
