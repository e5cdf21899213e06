"""Every row gets one plane, and each further plane goes where it removes most error for its bytes."""

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tritium_engine.failure import EngineError
from tritium_engine.model.architecture import Matrix
from tritium_engine.model.ladder import MOST_PLANES, TRITS_A_BYTE

# A row's planes as u8 and its scale as f16.
ROW_BYTES = 3
# One plane shrinks a row as well as blurring it, which hurts more than the squared error says.
ONE_PLANE_PENALTY = 2
# Up to here a fourth plane in the layers gains nothing, and would widen their stock type from 5 bits to 8.
MOST_BITS_WITH_THREE_PLANES = 4


def allocate_planes(matrices: Sequence[Matrix], errors: NDArray[np.float64], size: int) -> NDArray[np.uint8]:
    """The planes of all rows, from their errors as [row, planes - 1], for tensors of at most `size` bytes."""
    cols = [matrix.cols for matrix in matrices for _ in range(matrix.rows)]
    used = sum(ROW_BYTES + _trit_bytes(1, width) for width in cols)
    if used > size:
        raise EngineError(
            "input",
            f"one plane in every row takes {used} bytes, but only {size} are allowed; "
            "allow more bits a weight",
        )
    layer_planes = 3 if 8 * size <= MOST_BITS_WITH_THREE_PLANES * sum(cols) else MOST_PLANES
    most = [layer_planes if ".layers." in m.name else MOST_PLANES for m in matrices for _ in range(m.rows)]
    felt = errors * [ONE_PLANE_PENALTY, *[1] * (MOST_PLANES - 1)]
    changes = (np.diff(felt) / np.array(cols)[:, None]).tolist()

    planes = [1] * len(cols)
    # Of equal offers the later row wins, as in the native engine.
    offers = [(change[0], -row) for row, change in enumerate(changes)]
    heapq.heapify(offers)
    while offers:
        row = -heapq.heappop(offers)[1]
        price = _trit_bytes(planes[row] + 1, cols[row]) - _trit_bytes(planes[row], cols[row])
        if used + price > size:
            continue
        used += price
        planes[row] += 1
        if planes[row] < most[row]:
            heapq.heappush(offers, (changes[row][planes[row] - 1], -row))
    return np.array(planes, np.uint8)


def _trit_bytes(planes: int, cols: int) -> int:
    return -(-planes * cols // TRITS_A_BYTE)
