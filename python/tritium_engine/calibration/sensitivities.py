"""An error e in row r of a matrix costs about row_weights[r] * e H e^T, where H is its input's Hessian."""

from typing import NamedTuple

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.failure import EngineError
from tritium_engine.kernels.matmul import weight_gradients
from tritium_engine.model.architecture import LAYER_MEMBERS, Architecture, Matrix

# Caps a token's weight at this multiple of its window's mean, or a few huge gradients would dominate.
MAX_TOKEN_WEIGHT = 8
# Row weights move this fraction of the way to their mean, to allow for text unlike the calibration text.
ROW_SMOOTHING = 0.2
VOCABULARY_SMOOTHING = 0.3
# Errors in the layers compound and those in the head do not, so the head counts for less.
VOCABULARY_DISCOUNT = 0.7
# A matrix with more rows gets no Hessian of its outputs.
MAX_OUTPUTS = 4096


class Group(NamedTuple):
    """Consecutive matrices with the same input, and that input's Hessian [cols, cols]."""

    matrices: list[Matrix]
    hessian: Tensor
    total_token_weight: Tensor

    @property
    def row_numbers(self) -> slice:
        return slice(self.matrices[0].first_row, self.matrices[-1].row_numbers.stop)


class Sensitivities:
    def __init__(
        self, arena: Arena, architecture: Architecture, window_length: int, *, has_output_hessians: bool
    ) -> None:
        def group(members: range) -> Group:
            matrices = architecture.matrices[members.start : members.stop]
            cols = matrices[0].cols
            return Group(matrices, arena.allocate("hessians", cols, cols), arena.allocate("hessians"))

        self.architecture, self.window_length = architecture, window_length
        self._embedding = group(range(1))
        self._head = self._embedding if architecture.tied_head else group(architecture.members("head", 0))
        self.layers = {
            (matrix_name, layer): group(architecture.members(matrix_name, layer))
            for layer in range(architecture.layers)
            for matrix_name in LAYER_MEMBERS
        }
        # Each is [rows, rows], and only its proportions have a meaning.
        self.output_hessians = {
            matrix: arena.allocate("hessians", matrix.rows, matrix.rows)
            for group in self.layers.values()
            for matrix in group.matrices
            if has_output_hessians and matrix.rows <= MAX_OUTPUTS
        }
        self._lookup_weight = arena.allocate("hessians", dtype=torch.float64)
        self.row_weights = arena.allocate("hessians", architecture.rows, dtype=torch.float64)
        self.groups = [self._embedding, *self.layers.values()]
        if not architecture.tied_head:
            self.groups.append(self._head)

    def logit_gradient(self, logits: Tensor, draws: Tensor) -> Tensor:
        """Returns the gradient of logits [tokens, vocab], for labels sampled with draws [tokens]."""
        if not logits.isfinite().all():
            raise EngineError(
                "stage", "the model's logits are not finite; check its weights for extreme values"
            )
        probabilities = logits.softmax(1)
        # The expected squared gradient is p * (1 - p), so rare tokens count without being sampled.
        self.row_weights[self._head.row_numbers] += (probabilities * (1 - probabilities)).sum(0)
        cumulative = probabilities[:, :-1].cumsum(1, dtype=torch.float64)
        probabilities[torch.arange(len(logits)), (cumulative <= draws[:, None]).sum(1)] -= 1
        return probabilities

    def on_linear_gradients(
        self, matrix_name: str, layers: range, output_gradients: Tensor, inputs: Tensor
    ) -> None:
        for layer, gradient, values in zip(layers, output_gradients, inputs, strict=True):
            group = self._head if matrix_name == "head" else self.layers[matrix_name, layer]
            if group is self._head:
                # The logits are too wide to square a whole batch of them at once.
                windows = gradient.split(self.window_length)
                weights = torch.cat([window.float().square().sum(1) for window in windows])
            else:
                squares = gradient.float().square()
                self.row_weights[group.row_numbers] += squares.sum(0)
                weights = squares.sum(1)
                self._add_outputs(group, gradient, squares)
            # Weight tokens by their squared gradient, or a window's first token would dominate with its huge
            # activations.
            weights = self._capped(weights)
            _add_outer_products(group.hessian, values, weights)
            group.total_token_weight.add_(weights.sum())

    def _add_outputs(self, group: Group, gradient: Tensor, squares: Tensor) -> None:
        widths = [matrix.rows for matrix in group.matrices]
        parts = zip(group.matrices, gradient.split(widths, 1), squares.split(widths, 1), strict=True)
        for matrix, outputs, own_squares in parts:
            if matrix in self.output_hessians:
                weights = own_squares.sum(1)
                shares = (self._capped(weights) / weights).where(weights > 0, 1)
                _add_outer_products(self.output_hessians[matrix], outputs, shares)

    def _capped(self, token_weights: Tensor) -> Tensor:
        by_window = token_weights.view(-1, self.window_length)
        return by_window.minimum(MAX_TOKEN_WEIGHT * by_window.mean(1, keepdim=True)).view(-1)

    def on_embedding_gradient(self, embedding_gradient: Tensor) -> None:
        self._lookup_weight += embedding_gradient.square().sum()

    def finish(self) -> None:
        for group in self.groups:
            if group.total_token_weight > 0:
                group.hessian.div_(group.total_token_weight)
        for group in self.layers.values():
            for matrix in group.matrices:
                _smooth_towards_mean(self.row_weights[matrix.row_numbers], ROW_SMOOTHING)

        # A token is looked up about as often as it is predicted, so the embedding gets the head's row
        # weights. A lookup is assumed to be equally sensitive to every column.
        token_rows = self.row_weights[self._head.row_numbers]
        if (head_weight := float(token_rows.sum())) > 0:
            hessian = self._embedding.hessian
            hessian.diagonal().add_(float(self._lookup_weight) / len(hessian) / head_weight)
        _smooth_towards_mean(token_rows, VOCABULARY_SMOOTHING)
        self.row_weights[self._embedding.row_numbers] = token_rows.mul_(VOCABULARY_DISCOUNT)


def _add_outer_products(hessian: Tensor, values: Tensor, token_weights: Tensor) -> None:
    weighted = (values * token_weights.sqrt()[:, None]).to(values.dtype)
    if weighted.dtype == hessian.dtype:
        hessian.addmm_(weighted.T, weighted)
    else:
        weight_gradients(hessian[None], weighted[None], weighted[None], accumulate=True)


def _smooth_towards_mean(weights: Tensor, fraction: float) -> None:
    weights.lerp_(weights.mean(), fraction)
