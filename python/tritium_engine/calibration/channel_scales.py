"""Rescales a model's channels before rounding, as in AWQ, and leaves its function unchanged.

A column's weights are multiplied by its scale, and the norm weight or the row of `up` that feeds it is
divided by it. The columns of a block share a step, so a sensitive one gains precision at the others' expense.
"""

import torch
from torch import Tensor

from tritium_engine.calibration.block_rounding import MIN_DIAGONAL
from tritium_engine.calibration.error_feedback import check_finite, typical_diagonal
from tritium_engine.calibration.sensitivities import Group, Sensitivities
from tritium_engine.model.architecture import Matrix
from tritium_engine.model.source import ModelSource

# Scales stay within this factor of their median, so that f16 still holds the block scales.
MAX_SCALE = 8
# A column of zeros counts as this fraction of the mean square.
MIN_SQUARE = 0.01


class ChannelScales:
    def __init__(self, source: ModelSource, sensitivities: Sensitivities) -> None:
        """Reads every layer once."""
        self._source, self._sensitivities = source, sensitivities
        self._columns: dict[Matrix, Tensor] = {}
        self._rows: dict[Matrix, Tensor] = {}
        for layer in range(source.architecture.layers):
            qkv, gate_up, down = (sensitivities.layers[name, layer] for name in ("qkv", "gate_up", "down"))
            for group in (qkv, gate_up, down):
                self._columns |= dict.fromkeys(group.matrices, self._best_scales(group))
            self._rows[gate_up.matrices[1]] = self._columns[down.matrices[0]]

    def of_columns(self, matrix: Matrix) -> Tensor:
        """All ones for the embedding, the head and attention's output, whose inputs are not rescaled."""
        return self._columns[matrix] if matrix in self._columns else self._ones(matrix.cols)

    def of_rows(self, matrix: Matrix) -> Tensor:
        """What each row is divided by."""
        return self._rows[matrix] if matrix in self._rows else self._ones(matrix.rows)

    def norms(self) -> list[Tensor]:
        """Returns the norms of the residual stream, divided, on the host."""
        hidden, norms = self._source.architecture.hidden, []
        for layer in range(self._source.architecture.layers):
            for norm, name in (("input_layernorm", "qkv"), ("post_attention_layernorm", "gate_up")):
                scales = self._columns[self._sensitivities.layers[name, layer].matrices[0]]
                norms.append(
                    self._source.vector(f"model.layers.{layer}.{norm}.weight", hidden) / scales.cpu()
                )
        return [*norms, self._source.vector("model.norm.weight", hidden)]

    def _ones(self, count: int) -> Tensor:
        return torch.ones(count, device=self._sensitivities.row_weights.device)

    def _best_scales(self, group: Group) -> Tensor:
        """A block loses about sum(cost / s^2) * sum(square * s^2), which is least where s^4 = cost / square.

        Error feedback and the search among steps already spare the costliest columns, so the cost enters by
        its root.
        """
        diagonal = group.hessian.diagonal().double()
        check_finite(diagonal)
        squares = torch.zeros_like(diagonal)
        for matrix in group.matrices:
            weights = self._source.matrix(matrix).to(diagonal.device).double().square_()
            squares += self._sensitivities.row_weights[matrix.row_numbers] @ weights
        floor, mean_square = MIN_DIAGONAL * typical_diagonal(diagonal.sort().values), float(squares.mean())
        if not (floor > 0 and 0 < mean_square < torch.inf):
            return self._ones(len(diagonal))
        roots = ((diagonal + floor).sqrt() / (squares + MIN_SQUARE * mean_square)).pow(0.25)
        return (roots / roots.sort().values[len(roots) // 2]).clamp(1 / MAX_SCALE, MAX_SCALE).float()
