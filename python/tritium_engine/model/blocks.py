"""The `blocks` encoding of engine.ts, and its grids."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tritium_engine.contract import Json, integer
from tritium_engine.failure import EngineError
from tritium_engine.files import File
from tritium_engine.kernels.plain.block_student import dequantise
from tritium_engine.kernels.shapes import Blocks

GROUP_SIZES = (16, 32, 64)
MAX_BLOCK_SIZE = 4096
# A remainder counts in this many parts of a code.
REMAINDER_PARTS = 256
MAX_REMAINDER = 127


class Grid(NamedTuple):
    """The BlockGrid of engine.ts."""

    levels: tuple[int, ...]
    block_size: int
    group_size: int
    multipliers: tuple[int, int]
    max_offset_multiplier: int

    @classmethod
    def parse(cls, given: Json, name: str, cols: int) -> Self:
        """Returns the grid of the matrix `name`, which has `cols` columns."""
        levels = tuple(integer(level, f"a level of {name}", -128, 127) for level in given["levels"])
        if len(levels) < 2 or any(lower >= upper for lower, upper in pairwise(levels)):
            raise EngineError("input", f"the levels of {name} do not ascend; give two or more, in order")
        block_size = integer(given["blockSize"], f"the block size of {name}", 1, MAX_BLOCK_SIZE)
        group_size = integer(given["groupSize"], f"the group size of {name}", 1)
        if group_size not in GROUP_SIZES or block_size % group_size or cols % group_size:
            raise EngineError(
                "input",
                f"{name} cannot have groups of {group_size}; "
                f"give 16, 32 or 64, which must divide its blocks of {block_size} and its {cols} columns",
            )
        lowest = integer(given["multipliers"][0], f"the lowest multiplier of {name}", -128, 127)
        highest = integer(given["multipliers"][1], f"the highest multiplier of {name}", max(lowest, 1), 127)
        most = integer(given["maxOffsetMultiplier"], f"the highest offset multiplier of {name}", 0, 255)
        return cls(levels, block_size, group_size, (lowest, highest), most)

    @property
    def has_offsets(self) -> bool:
        return self.max_offset_multiplier > 0

    @property
    def mean_gap(self) -> float:
        return (self.levels[-1] - self.levels[0]) / (len(self.levels) - 1)

    def blocks_per_row(self, cols: int) -> int:
        return -(-cols // self.block_size)


def read(file: File, grid: Grid, rows: int, cols: int, has_remainders: bool) -> tuple[Blocks, Tensor | None]:
    """Returns the matrix on the host, and any remainders [rows, cols]."""
    offset = 0

    def array(width: int, dtype: torch.dtype) -> Tensor:
        nonlocal offset
        values = torch.empty(rows, width, dtype=dtype)
        file.read(offset, values.numpy())
        offset += values.nbytes
        return values

    def within(values: Tensor, lowest: float, highest: float, problem: str) -> Tensor:
        is_valid = (values.amin(1).float() >= lowest) & (values.amax(1).float() <= highest)
        if not is_valid.all():
            raise file.refusal(f"row {int((~is_valid).nonzero()[0])} holds {problem}")
        return values

    def halves() -> Tensor:
        limit = float(np.finfo(np.float16).max)
        values = array(grid.blocks_per_row(cols), torch.float16).float()
        return within(values, -limit, limit, "a non-finite scale")

    groups, outside = cols // grid.group_size, "a multiplier outside its grid"
    scales, offsets = halves(), halves() if grid.has_offsets else None
    multipliers = within(array(groups, torch.int8), *grid.multipliers, outside)
    offset_multipliers = (
        within(array(groups, torch.uint8), 0, grid.max_offset_multiplier, outside)
        if grid.has_offsets
        else None
    )
    codes = within(array(cols, torch.uint8), 0, len(grid.levels) - 1, "a code beyond its levels")
    remainders = (
        within(array(cols, torch.int8), -MAX_REMAINDER, MAX_REMAINDER, "a remainder of half a code")
        if has_remainders
        else None
    )
    levels = torch.tensor(grid.levels, dtype=torch.float32)
    arrays = scales, offsets, multipliers, offset_multipliers, codes
    return Blocks(levels, grid.mean_gap, grid.block_size, *arrays), remainders


def weights_of(blocks: Blocks) -> Tensor:
    weights = torch.empty(blocks.codes.shape)
    dequantise(weights, blocks)
    return weights


def write(file: File, blocks: Blocks, remainders: Tensor | None = None) -> None:
    """Writes a matrix from any device."""
    halves = (values.half() for values in (blocks.scales, blocks.offsets) if values is not None)
    offset = 0
    for values in (*halves, blocks.multipliers, blocks.offset_multipliers, blocks.codes, remainders):
        if values is not None:
            file.write(offset, values.cpu().numpy())
            offset += values.nbytes
