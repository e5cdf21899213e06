"""A block student's matrices on the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.shapes import BlockGradients, Blocks
from tritium_engine.model.architecture import Architecture
from tritium_engine.model.blocks import Grid


class BlockMatrices:
    def __init__(self, arena: Arena, architecture: Architecture, grids: Sequence[Grid]) -> None:
        pairs = list(zip(architecture.matrices, grids, strict=True))
        # Each matrix's [(scales, offsets), rows, blocks], and the like for its multipliers.
        self._shapes = [(1 + grid.has_offsets, m.rows, grid.blocks_per_row(m.cols)) for m, grid in pairs]
        group_shapes = [(1 + grid.has_offsets, m.rows, m.cols // grid.group_size) for m, grid in pairs]

        # Each matrix's scales and then its offsets, in the order of their gains.
        self.values = arena.allocate("weights", sum(_sizes(self._shapes)))
        multipliers = arena.allocate("weights", sum(_sizes(group_shapes)), dtype=torch.uint8)
        codes = arena.allocate("weights", architecture.elements, dtype=torch.uint8)
        self.blocks = [
            Blocks(
                arena.allocate("weights", len(grid.levels)),
                grid.mean_gap,
                grid.block_size,
                by_block[0],
                by_block[1] if grid.has_offsets else None,
                by_group[0].view(torch.int8),
                by_group[1] if grid.has_offsets else None,
                codes[matrix.elements].view(matrix.rows, matrix.cols),
            )
            for (matrix, grid), by_block, by_group in zip(
                pairs, self.by_matrix(self.values), _split(multipliers, group_shapes), strict=True
            )
        ]

    def by_matrix(self, flat: Tensor) -> list[Tensor]:
        """Splits an array like `values` into each matrix's [(scales, offsets), rows, blocks]."""
        return _split(flat, self._shapes)

    def gradients(self, flat: Tensor, squares: Tensor | None = None) -> list[BlockGradients]:
        """Returns each matrix's views of arrays like `values`."""
        by_squares = None if squares is None else self.by_matrix(squares)
        return [
            BlockGradients(
                part[0],
                part[1] if len(part) > 1 else None,
                None if by_squares is None else by_squares[index][0],
            )
            for index, part in enumerate(self.by_matrix(flat))
        ]


def _sizes(shapes: Sequence[tuple[int, int, int]]) -> list[int]:
    return [arrays * rows * width for arrays, rows, width in shapes]


def _split(flat: Tensor, shapes: Sequence[tuple[int, int, int]]) -> list[Tensor]:
    return [part.view(shape) for part, shape in zip(flat.split(_sizes(shapes)), shapes, strict=True)]
