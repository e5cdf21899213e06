"""The artifact's tensor type 169. A row is a header, then each plane's blocks of trits and a scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritium_engine.files import File
from tritium_engine.model.absmean import Planes

BLOCK_COLS = 256
# Element 128 h + 32 s + i of a block sits in byte 32 h + i, at bit 2 s.
BLOCK = np.dtype([("codes", "u1", (2, 1, 32)), ("scale", "<f2")])
SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)[:, None]


def row_type(planes: int, cols: int) -> np.dtype[np.void]:
    header = [("magic", "S4"), ("version", "u1"), ("planes", "u1"), ("cols", "<u4")]
    return np.dtype([*header, ("blocks", BLOCK, (planes, -(-cols // BLOCK_COLS)))])


def _header(planes: int, cols: int) -> dict[str, Any]:
    return {"magic": b"TSLT", "version": 1, "planes": planes, "cols": cols}


def encode(fitted: Planes) -> NDArray[np.void]:
    """Encodes one record per row. Scales are rounded to f16."""
    count, planes, cols = fitted.trits.shape
    rows = np.empty(count, row_type(planes, cols))
    for field, value in _header(planes, cols).items():
        rows[field] = value
    codes = np.pad(fitted.trits, [(0, 0), (0, 0), (0, -cols % BLOCK_COLS)]) + 1
    runs = codes.view(np.uint8).reshape(count, planes, -1, 2, 4, 32)
    rows["blocks"]["codes"] = np.bitwise_or.reduce(runs << SHIFTS, axis=-2, keepdims=True)
    rows["blocks"]["scale"] = fitted.scales[..., None]
    return rows


def read(file: File, count: int, cols: int, planes: int) -> NDArray[np.float32]:
    rows = np.empty(count, row_type(planes, cols))
    file.read(0, rows)
    for field, value in _header(planes, cols).items():
        if (wrong := np.flatnonzero(rows[field] != value)).size:
            raise file.refusal(f"row {wrong[0]} declares {field} {rows[field][wrong[0]]}, not {value}")
    weights = np.zeros((count, cols), np.float32)
    for blocks in rows["blocks"].swapaxes(0, 1):
        codes = (blocks["codes"] >> SHIFTS & 3).view(np.int8).reshape(count, -1, BLOCK_COLS)
        if (wrong := np.flatnonzero(codes.max(axis=(1, 2)) == 3)).size:
            raise file.refusal(f"row {wrong[0]} holds the invalid trit code 3")
        with np.errstate(all="ignore"):
            weights += (blocks["scale"].astype(np.float32)[..., None] * (codes - 1)).reshape(count, -1)[
                :, :cols
            ]
    return weights
