"""The ladder's two encodings: `ladder-start` from calibration, and the artifact's packed `ladder`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritium_engine.files import File

MAX_PLANES = 4
TRITS_PER_BYTE = 5
POWERS = 3 ** np.arange(TRITS_PER_BYTE, dtype=np.uint8)
# The digits of each valid byte, lowest first.
DIGITS = np.arange(3**TRITS_PER_BYTE, dtype=np.uint8)[:, None] // POWERS % 3


def top_levels(planes: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Returns each row's highest level."""
    return ((3**planes - 1) // 2).astype(np.float32)


class Start(NamedTuple):
    planes: NDArray[np.uint8]
    scales: NDArray[np.float32]
    masters: NDArray[np.float32]

    def weights(self) -> NDArray[np.float32]:
        tops = top_levels(self.planes)[:, None]
        levels = np.rint(self.masters).clip(-tops, tops)
        levels *= self.scales[:, None]
        return levels


def read_start(file: File, rows: int, cols: int) -> Start:
    planes, scales = _read_header(file, rows, np.float32)
    with np.errstate(over="ignore"):
        _refuse_any(file, scales.astype(np.float16) != scales, "has a scale that f16 cannot hold")
    masters = np.empty((rows, cols), np.float32)
    file.read(planes.nbytes + scales.nbytes, masters)
    is_within = np.abs(masters).max(axis=1) <= top_levels(planes) + 0.5
    _refuse_any(file, ~is_within, "holds a master that is non-finite or beyond its planes")
    return Start(planes, scales, masters)


def encode(planes: NDArray[np.uint8], levels: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Packs levels [rows, cols] into the trit bytes that follow a tensor's planes and scales."""
    cols = levels.shape[1]
    used = _used_bytes(planes, cols)
    packed = np.zeros(used.shape, np.uint8)
    for count in np.unique(planes).tolist():
        # The base-3 digits of level + top are the level's trits plus one.
        shifted = (levels[planes == count] + 3**count // 2).view(np.uint8)
        digits = np.hstack([shifted // 3**power % 3 for power in reversed(range(count))])
        digits = np.pad(digits, [(0, 0), (0, -count * cols % TRITS_PER_BYTE)])
        row_bytes = digits.reshape(len(digits), -1, TRITS_PER_BYTE) @ POWERS
        packed[planes == count, : row_bytes.shape[1]] = row_bytes
    return packed[used]


def read(file: File, rows: int, cols: int, size: int) -> NDArray[np.float32]:
    planes, scales = _read_header(file, rows, np.float16)
    used, header_bytes = _used_bytes(planes, cols), planes.nbytes + scales.nbytes
    trits = np.empty(np.count_nonzero(used), np.uint8)
    if header_bytes + len(trits) != size:
        raise file.refusal(f"has planes that take {header_bytes + len(trits)} bytes, not {size}")
    file.read(header_bytes, trits)
    packed = np.zeros(used.shape, np.uint8)
    packed[used] = trits
    _refuse_any(file, packed.max(axis=1) >= len(DIGITS), "holds a byte that is not five trits")

    levels, padding = np.empty((rows, cols), np.float32), np.zeros(rows, np.bool_)
    for count in np.unique(planes).tolist():
        digits = DIGITS[packed[planes == count]].reshape(-1, len(packed[0]) * TRITS_PER_BYTE)
        padding[planes == count] = digits[:, count * cols :].any(axis=1)
        shifted = np.zeros((len(digits), cols), np.uint8)
        for plane in range(count):
            shifted = 3 * shifted + digits[:, plane * cols : (plane + 1) * cols]
        levels[planes == count] = shifted.view(np.int8) - 3**count // 2
    _refuse_any(file, padding, "has digits after its last trit")
    levels *= scales[:, None]
    return levels


def _used_bytes(planes: NDArray[np.uint8], cols: int) -> NDArray[np.bool_]:
    """Returns a mask [rows, the longest row's bytes] of the bytes that each row uses."""
    lengths = -(-planes.astype(np.int64) * cols // TRITS_PER_BYTE)
    return np.asarray(np.arange(lengths.max()) < lengths[:, None])


def _read_header(file: File, rows: int, scale_type: type) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    planes = np.empty(rows, np.uint8)
    scales: NDArray[Any] = np.empty(rows, scale_type)
    file.read(0, planes)
    file.read(rows, scales)
    _refuse_any(file, (planes < 1) | (planes > MAX_PLANES), f"does not have 1 to {MAX_PLANES} planes")
    _refuse_any(file, ~np.isfinite(scales) | (scales < 0), "has a negative or non-finite scale")
    return planes, scales


def _refuse_any(file: File, invalid_rows: NDArray[np.bool_], problem: str) -> None:
    if invalid_rows.any():
        raise file.refusal(f"row {invalid_rows.argmax()} {problem}")
