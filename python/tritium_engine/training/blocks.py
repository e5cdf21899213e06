"""Training on block grids: gains on the scales, offsets and norms, and optionally the codes."""

from bisect import bisect_right
from collections.abc import Sequence

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.contract import Json
from tritium_engine.files import File
from tritium_engine.kernels.shapes import AdamState, Blocks, GainKind, Rows, UpdateControl
from tritium_engine.model import blocks
from tritium_engine.model.architecture import Matrix
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.source import ModelSource
from tritium_engine.training.block_matrices import BlockMatrices
from tritium_engine.training.export import ExportStatistics, export_exactly
from tritium_engine.training.gains import Gains
from tritium_engine.training.gradient import Gradient, sum_of_squares
from tritium_engine.training.state import State


class BlockTraining:
    """Trains the gains alone. `gradient.matrices` is then the gradient of the scales and offsets."""

    def __init__(self, arena: Arena, decoder: Decoder, gradient: Gradient, matrices: BlockMatrices) -> None:
        self._decoder, self._gradient, self._matrices = decoder, gradient, matrices
        self._kernels = decoder.device.kernels
        self._scales = Gains(arena, matrices.values, GainKind.BLOCK_SCALES)
        self._norms = Gains(arena, decoder.norms.view(-1), GainKind.NORMS)
        self.parts = [self._scales.state, self._norms.state]

    def load(self, source: ModelSource) -> None:
        for matrix, target in self._each_matrix():
            start, remainders = source.block_start(matrix)
            for array, values in zip(target, start, strict=True):
                if isinstance(array, Tensor) and isinstance(values, Tensor):
                    array.copy_(values)
            self._load_masters(matrix, start.codes, remainders)
        self._scales.start()
        self._norms.start()

    def finish_gradient(self) -> None:
        torch.mul(self._value_gradient(), self._scales.bases, out=self._scales.gradient)
        assert self._gradient.norms is not None
        torch.mul(self._gradient.norms.view(-1), self._norms.bases, out=self._norms.gradient)

    def squared_norm(self) -> Tensor:
        return sum_of_squares(self._scales.gradient) + sum_of_squares(self._norms.gradient)

    def update(self, control: UpdateControl, gain_control: UpdateControl) -> None:
        self._scales.update(gain_control)
        self._norms.update(gain_control)
        self._update_weights(control)

    def export(self, targets: Sequence[Json]) -> ExportStatistics:
        def write(file: File, index: int) -> None:
            blocks.write(file, self._matrices.blocks[index])

        return export_exactly(self._decoder, targets, write)

    def _each_matrix(self) -> list[tuple[Matrix, Blocks]]:
        return list(zip(self._decoder.architecture.matrices, self._matrices.blocks, strict=True))

    def _load_masters(self, matrix: Matrix, codes: Tensor, remainders: Tensor | None) -> None:
        """Frozen codes have no masters."""

    def _value_gradient(self) -> Tensor:
        return self._gradient.matrices

    def _update_weights(self, _control: UpdateControl) -> None:
        for matrix, stored in self._each_matrix():
            self._kernels.dequantise_blocks(matrix.view(self._decoder.matrices.flat), stored)


class CodeTraining(BlockTraining):
    """Also trains a master for each weight. `state` must not put two matrices in one range of rows."""

    def __init__(
        self, arena: Arena, decoder: Decoder, gradient: Gradient, matrices: BlockMatrices, state: State
    ) -> None:
        super().__init__(arena, decoder, gradient, matrices)
        self._state = state
        self.parts.insert(0, state.arrays)
        self._previous, self._squares = (arena.allocate("gradient", len(matrices.values)) for _ in range(2))
        self._previous_scales = [part[0] for part in matrices.by_matrix(self._previous)]
        self._sums = matrices.gradients(self._scales.gradient, self._squares)
        self._first_rows = [matrix.first_row for matrix in decoder.architecture.matrices]

    def squared_norm(self) -> Tensor:
        return super().squared_norm() + self._squares.sum().double()

    def _load_masters(self, matrix: Matrix, codes: Tensor, remainders: Tensor | None) -> None:
        masters = matrix.view(self._state.arrays.masters).copy_(codes)
        if remainders is not None:
            masters.add_(remainders.to(masters.device), alpha=1 / blocks.REMAINDER_PARTS)

    def _value_gradient(self) -> Tensor:
        self._scales.gradient.zero_()
        self._squares.zero_()
        for (matrix, stored), sums in zip(self._each_matrix(), self._sums, strict=True):
            self._kernels.blocks_backward(sums, matrix.view(self._gradient.matrices), stored)
        self._previous.copy_(self._matrices.values)
        return self._scales.gradient

    def _update_weights(self, control: UpdateControl) -> None:
        def update_rows(state: AdamState, origin: int, rows: Rows) -> None:
            index = bisect_right(self._first_rows, rows.first_row) - 1
            first = rows.first_row - self._first_rows[index]
            within = slice(first, first + rows.count)
            self._kernels.update_codes(
                rows.view(self._decoder.matrices.flat)[0],
                AdamState(*(rows.view(array, origin)[0] for array in state)),
                rows.view(self._gradient.matrices)[0],
                self._matrices.blocks[index].of_rows(within),
                self._previous_scales[index][within],
                control,
            )

        self._state.visit(update_rows)
