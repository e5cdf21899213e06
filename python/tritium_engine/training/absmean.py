"""Training with the absmean quantiser, in which only the masters train."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tritium_engine.contract import Json
from tritium_engine.failure import EngineError
from tritium_engine.files import File
from tritium_engine.kernels.shapes import AdamState, Rows, UpdateControl
from tritium_engine.model import absmean, salt_rows
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.row_chunks import map_row_chunks
from tritium_engine.model.source import ModelSource
from tritium_engine.training.export import ExportStatistics, check_targets
from tritium_engine.training.gradient import Gradient, sum_of_squares
from tritium_engine.training.state import State


class AbsmeanTraining:
    def __init__(self, decoder: Decoder, gradient: Gradient, state: State, planes: int) -> None:
        self._decoder, self._gradient, self._state, self._planes = decoder, gradient, state, planes
        self.parts = [state.arrays]

    def load(self, source: ModelSource) -> None:
        for matrix in self._decoder.architecture.matrices:
            self._state.arrays.masters[matrix.elements] = source.matrix(matrix).flatten()

    def finish_gradient(self) -> None:
        """With the straight-through estimator, the masters' gradient equals the weights'."""

    def squared_norm(self) -> Tensor:
        return sum_of_squares(self._gradient.flat)

    def update(self, control: UpdateControl, _gain_control: UpdateControl) -> None:
        kernels, weights = self._decoder.device.kernels, self._decoder.matrices.flat

        def update_rows(state: AdamState, origin: int, rows: Rows) -> None:
            kernels.update_absmean(weights, state, origin, self._gradient.flat, rows, self._planes, control)

        self._state.visit(update_rows)

    def export(self, targets: Sequence[Json]) -> ExportStatistics:
        matrices = self._decoder.architecture.matrices
        check_targets(targets, len(matrices))
        by_row = []
        for matrix, target in zip(matrices, targets, strict=True):
            masters = self._state.arrays.masters[matrix.elements].view(matrix.rows, matrix.cols)
            with File(target, "write", f"tensor {matrix.name}") as file:
                by_row += _export_matrix(file, matrix.name, masters, self._planes)
        scale_errors, deltas, squares = np.hstack(by_row)
        return ExportStatistics(
            scaleMaxAbsError=float(scale_errors.max()),
            reconstructionMaxAbsDelta=float(deltas.max()),
            reconstructionSquaredErrorSum=float(squares.cumsum()[-1]),
            reconstructionElementCount=self._decoder.architecture.elements,
        )


def _export_matrix(file: File, name: str, masters: Tensor, planes: int) -> list[NDArray[np.float64]]:
    """Returns the three statistics of each row. Sums run from left to right, as the native engine's do."""
    values = masters.cpu().numpy()

    def export_rows(rows: slice) -> NDArray[np.float64]:
        fitted = absmean.fit(values[rows], planes)
        with np.errstate(over="ignore"):
            rounded = fitted._replace(scales=fitted.scales.astype(np.float16).astype(np.float32))
        for row, plane in np.argwhere(~np.isfinite(rounded.scales)):
            raise EngineError(
                "stage",
                f"cannot export {name}: the scale of row {rows.start + row}, plane {plane} is too large "
                "for f16; train at a lower learning rate",
            )
        encoded = salt_rows.encode(rounded)
        file.write(rows.start * encoded.itemsize, encoded)
        errors = np.abs(rounded.scales.astype(np.float64) - fitted.scales)
        deltas = np.abs(rounded.weights().astype(np.float64) - fitted.weights())
        return np.stack([errors.max(axis=1), deltas.max(axis=1), np.square(deltas).cumsum(axis=1)[:, -1]])

    return map_row_chunks(export_rows, *values.shape)
