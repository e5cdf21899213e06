"""Ladder training: the masters, plus gains on the rows' scales and on the residual stream's norms."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.contract import Json
from tritium_engine.files import File
from tritium_engine.kernels.shapes import AdamState, GainKind, Ladder, Rows, UpdateControl
from tritium_engine.model import ladder
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.row_chunks import map_row_chunks
from tritium_engine.model.source import ModelSource
from tritium_engine.training.export import ExportStatistics, export_exactly
from tritium_engine.training.gains import Gains
from tritium_engine.training.gradient import Gradient
from tritium_engine.training.state import State


class LadderTraining:
    def __init__(self, arena: Arena, decoder: Decoder, gradient: Gradient, state: State) -> None:
        self._decoder, self._gradient, self._state = decoder, gradient, state
        rows = decoder.architecture.rows
        levels = arena.allocate("weights", decoder.architecture.elements, dtype=torch.int8)
        self._ladder = Ladder(levels, *(arena.allocate("weights", rows) for _ in range(3)))
        self._planes = arena.allocate("weights", rows, dtype=torch.uint8)
        self._scales = Gains(arena, self._ladder.scales, GainKind.ROW_SCALES)
        self._norms = Gains(arena, decoder.norms.view(-1), GainKind.NORMS)
        self._row_squares = arena.allocate("gradient", rows)
        self.parts = [state.arrays, self._scales.state, self._norms.state]

    def load(self, source: ModelSource) -> None:
        for matrix in self._decoder.architecture.matrices:
            start, rows = source.ladder_start(matrix), matrix.row_numbers
            self._planes[rows] = torch.from_numpy(start.planes)
            self._ladder.tops[rows] = torch.from_numpy(ladder.top_levels(start.planes))
            self._ladder.scales[rows] = torch.from_numpy(start.scales)
            self._state.arrays.masters[matrix.elements] = torch.from_numpy(start.masters).flatten()
        self._scales.start()
        self._norms.start()

    def finish_gradient(self) -> None:
        """Computes the gains' gradients. The masters' gradient is computed inside the update kernel."""
        backward, gradient = self._decoder.device.kernels.ladder_backward, self._gradient
        for rows in self._decoder.architecture.all_rows:
            backward(self._scales.gradient, self._row_squares, gradient.flat, rows, self._ladder)
        self._scales.gradient.mul_(self._scales.bases)
        assert gradient.norms is not None
        torch.mul(gradient.norms.view(-1), self._norms.bases, out=self._norms.gradient)
        self._ladder.previous_scales.copy_(self._ladder.scales)

    def squared_norm(self) -> Tensor:
        squares = self._row_squares, self._scales.gradient.square(), self._norms.gradient.square()
        return torch.cat(squares).sum(dtype=torch.float64)

    def update(self, control: UpdateControl, gain_control: UpdateControl) -> None:
        kernels, weights = self._decoder.device.kernels, self._decoder.matrices.flat
        self._scales.update(gain_control)
        self._norms.update(gain_control)

        def update_rows(state: AdamState, origin: int, rows: Rows) -> None:
            kernels.update_ladder(weights, state, origin, self._gradient.flat, rows, self._ladder, control)

        self._state.visit(update_rows)

    def export(self, targets: Sequence[Json]) -> ExportStatistics:
        all_planes, all_scales = self._planes.cpu().numpy(), self._ladder.scales.half().cpu().numpy()

        def write(file: File, index: int) -> None:
            matrix = self._decoder.architecture.matrices[index]
            planes, scales = all_planes[matrix.row_numbers], all_scales[matrix.row_numbers]
            levels = matrix.view(self._ladder.levels).cpu().numpy()
            file.write(0, np.concatenate([planes, scales.view(np.uint8), *_pack(planes, levels)]))

        return export_exactly(self._decoder, targets, write)


def _pack(planes: NDArray[np.uint8], levels: NDArray[np.int8]) -> list[NDArray[np.uint8]]:
    return map_row_chunks(lambda rows: ladder.encode(planes[rows], levels[rows]), *levels.shape)
