"""Gives every row one plane, then adds planes greedily where they remove the most error per byte."""

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tritium_engine.failure import EngineError
from tritium_engine.model.architecture import Matrix
from tritium_engine.model.ladder import MAX_PLANES, TRITS_PER_BYTE

# Per-row overhead: the plane count as u8 and the scale as f16.
ROW_BYTES = 3
# A single plane also shrinks the row's magnitude, which hurts more than its squared error suggests.
ONE_PLANE_PENALTY = 2
# Up to this many bits per weight, layer matrices get at most three planes. A fourth would gain nothing, and
# would widen their stock GGUF type from 5 bits to 8.
MAX_BITS_FOR_THREE_PLANES = 4


def allocate_planes(matrices: Sequence[Matrix], errors: NDArray[np.float64], size: int) -> NDArray[np.uint8]:
    """Returns each row's plane count, from errors [row, planes - 1], so that all fit in `size` bytes."""
    cols = [matrix.cols for matrix in matrices for _ in range(matrix.rows)]
    used = sum(ROW_BYTES + _trit_bytes(1, width) for width in cols)
    if used > size:
        raise EngineError(
            "input",
            f"one plane in every row takes {used} bytes, but only {size} are allowed; "
            "allow more bits a weight",
        )
    layer_planes = 3 if 8 * size <= MAX_BITS_FOR_THREE_PLANES * sum(cols) else MAX_PLANES
    max_planes = [
        layer_planes if ".layers." in m.name else MAX_PLANES for m in matrices for _ in range(m.rows)
    ]
    penalised = errors * [ONE_PLANE_PENALTY, *[1] * (MAX_PLANES - 1)]
    changes = (np.diff(penalised) / np.array(cols)[:, None]).tolist()

    planes = [1] * len(cols)
    # On a tie the later row wins, as in the native engine.
    candidates = [(change[0], -row) for row, change in enumerate(changes)]
    heapq.heapify(candidates)
    while candidates:
        row = -heapq.heappop(candidates)[1]
        extra_bytes = _trit_bytes(planes[row] + 1, cols[row]) - _trit_bytes(planes[row], cols[row])
        if used + extra_bytes > size:
            continue
        used += extra_bytes
        planes[row] += 1
        if planes[row] < max_planes[row]:
            heapq.heappush(candidates, (changes[row][planes[row] - 1], -row))
    return np.array(planes, np.uint8)


def _trit_bytes(planes: int, cols: int) -> int:
    return -(-planes * cols // TRITS_PER_BYTE)
