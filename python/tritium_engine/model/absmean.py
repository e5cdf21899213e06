"""Ternary planes exactly as the artifact format defines them, with a sequential f32 sum for each scale."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_PLANES = 3


class Planes(NamedTuple):
    trits: NDArray[np.int8]  # [row, plane, col]
    scales: NDArray[np.float32]  # [row, plane]

    def weights(self) -> NDArray[np.float32]:
        total = np.zeros_like(self.trits[:, 0], dtype=np.float32)
        with np.errstate(all="ignore"):
            for plane in range(self.scales.shape[1]):
                total += self.scales[:, plane, None] * self.trits[:, plane]
        return total


def fit(masters: NDArray[np.float32], planes: int) -> Planes:
    """Absmean quantisation of masters [rows, cols]: each plane fits the previous planes' residual."""
    rows, cols = masters.shape
    fitted = Planes(np.empty((rows, planes, cols), np.int8), np.empty((rows, planes), np.float32))
    residual = masters.copy()
    # A zero scale makes every quotient fail the comparisons, and callers look for infinite ones.
    with np.errstate(all="ignore"):
        for plane in range(planes):
            # Unlike sum, cumsum adds from left to right.
            scale = np.abs(residual).cumsum(axis=1)[:, -1:] / np.float32(cols)
            quotient = residual / np.where(scale == 0, np.float32(np.nan), scale)
            trits = (quotient >= 0.5).view(np.int8) - (quotient <= -0.5).view(np.int8)
            residual -= scale * trits
            fitted.trits[:, plane], fitted.scales[:, plane] = trits, scale[:, 0]
    return fitted
