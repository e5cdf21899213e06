"""The `blocks` encoding in NumPy, and block matrices made by plain rounding."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]


def _grid(levels: Sequence[int], block: int, group: int, multipliers: list[int], offsets: int = 0) -> Json:
    sizes = {"blockSize": block, "groupSize": group}
    return {"levels": list(levels), **sizes, "multipliers": multipliers, "maxOffsetMultiplier": offsets}


GRIDS = {
    "IQ4_NL": _grid(
        [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], 32, 32, [1, 1]
    ),
    "Q4_K": _grid(range(16), 256, 32, [0, 63], 63),
    "Q3_K": _grid(range(-4, 4), 256, 16, [-32, 31]),
    "Q2_K": _grid(range(4), 256, 16, [0, 15], 15),
    "Q2_0": _grid(range(-1, 3), 64, 64, [1, 1]),
    "Q8_0": _grid(range(-128, 128), 32, 32, [1, 1]),
}
KINDS = ("q_proj", "k_proj", "down", "v_proj", "o_proj", "gate", "up_", "embed", "lm_head")


def grid_of(name: str) -> Json:
    """Grids differ within each fused matrix, and from layer to layer."""
    kind = next(index for index, kind in enumerate(KINDS) if kind in name)
    return list(GRIDS.values())[(kind + sum(map(int, re.findall(r"\d+", name)))) % len(GRIDS)]


def spread(values: Any, size: int, cols: int) -> Any:  # noqa: ANN401
    """Gives each column the value of its block or group of `size` columns, in NumPy or in torch."""
    return values[:, np.arange(cols) // size]


class BlockArrays(NamedTuple):
    """A grid without offsets has their two arrays with no columns."""

    grid: Json
    scales: NDArray[np.float16]
    offsets: NDArray[np.float16]
    multipliers: NDArray[np.int8]
    offset_multipliers: NDArray[np.uint8]
    codes: NDArray[np.uint8]
    remainders: NDArray[np.int8]

    @classmethod
    def parse(cls, contents: bytes, grid: Json, shape: Sequence[int]) -> Self:
        (rows, cols), has_offsets = shape, grid["maxOffsetMultiplier"] > 0
        blocks, groups = -(-cols // grid["blockSize"]), cols // grid["groupSize"]
        widths = [blocks, blocks * has_offsets, groups, groups * has_offsets, cols]
        arrays = []
        for width, dtype in zip(widths, ("f2", "f2", "i1", "u1", "u1"), strict=True):
            arrays.append(np.frombuffer(contents, dtype, rows * width).reshape(rows, width))
            contents = contents[arrays[-1].nbytes :]
        return cls(grid, *arrays, np.frombuffer(contents, np.int8).reshape(rows, cols if contents else 0))

    def encode(self) -> bytes:
        return b"".join(array.tobytes() for array in self[1:])

    def by_column(self, by_block: Any, by_group: Any) -> Any:  # noqa: ANN401
        cols = self.codes.shape[1]
        if by_block.shape[1] == 0:
            return 0
        return spread(by_block, self.grid["blockSize"], cols) * spread(by_group, self.grid["groupSize"], cols)

    def weights(self) -> NDArray[np.float32]:
        steps = self.by_column(self.scales.astype(np.float32), self.multipliers)
        offsets = self.by_column(self.offsets.astype(np.float32), self.offset_multipliers)
        return np.asarray(steps * np.float32(self.grid["levels"])[self.codes] - offsets)


def block_start(name: str, matrix: NDArray[np.float32]) -> BlockArrays:
    """Rounds to the nearest level under random multipliers, and scales of both signs where that helps."""
    grid, (rows, cols), random = (
        grid_of(name),
        matrix.shape,
        np.random.default_rng(zlib.adler32(name.encode())),
    )
    levels, (lowest, highest), most = (
        np.array(grid["levels"]),
        grid["multipliers"],
        grid["maxOffsetMultiplier"],
    )
    by_block, by_group = (rows, -(-cols // grid["blockSize"])), (rows, cols // grid["groupSize"])
    peak, offsets = np.abs(matrix).max(), slice(None if most else 0)

    def signs(shape: tuple[int, int], is_signed: bool) -> NDArray[np.int64]:
        return random.choice([-1 if is_signed else 1, 1], shape)

    scales = (
        2 * peak / np.ptp(levels) / highest * random.uniform(0.9, 1.3, by_block) * signs(by_block, not most)
    )
    multipliers = random.integers((highest + 1) // 2, highest + 1, by_group) * signs(by_group, lowest < 0)
    arrays = BlockArrays(
        grid,
        scales.astype(np.float16),
        (peak / max(most, 1) * random.uniform(0.9, 1.3, by_block)).astype(np.float16)[:, offsets],
        multipliers.astype(np.int8),
        random.integers(most // 2, most + 1, by_group).astype(np.uint8)[:, offsets],
        np.empty(matrix.shape, np.uint8),
        random.integers(-127, 128, matrix.shape).astype(np.int8),
    )
    shifted = matrix + arrays.by_column(arrays.offsets.astype(np.float32), arrays.offset_multipliers)
    positions = shifted / arrays.by_column(arrays.scales.astype(np.float32), arrays.multipliers)
    arrays.codes[:] = np.interp(positions, levels, range(len(levels))).round()
    return arrays
