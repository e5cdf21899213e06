"""An error e in row r of a matrix costs about row_weights[r] * e H e^T, for the curvature H of its input."""

from typing import NamedTuple

import torch
from torch import Tensor

from tritium_engine.failure import EngineError
from tritium_engine.model.architecture import Architecture, Matrix

# A few tokens have huge gradients. Uncapped, they would be the whole sample.
MOST_TOKEN_WEIGHT = 8
# The share of a matrix's weight that all its rows get alike, for text unlike the calibration's.
EVEN_ROW_SHARE = 0.2
EVEN_WORD_SHARE = 0.3
# Errors in the layers compound, and those in the head do not.
VOCABULARY_DISCOUNT = 0.7
# Which of a layer's matrices each product joins.
PRODUCTS = {"qkv": slice(0, 3), "output": slice(3, 4), "gate_up": slice(4, 6), "down": slice(6, 7)}
LAYER_MATRICES = 7


class Group(NamedTuple):
    """Consecutive matrices that read one input."""

    matrices: list[Matrix]
    curvature: Tensor
    total_token_weight: Tensor

    @property
    def row_numbers(self) -> slice:
        return slice(self.matrices[0].first_row, self.matrices[-1].row_numbers.stop)


class Sensitivities:
    def __init__(self, architecture: Architecture, place: torch.device) -> None:
        def group(matrices: list[Matrix]) -> Group:
            cols = matrices[0].cols
            return Group(matrices, torch.zeros(cols, cols, device=place), torch.zeros((), device=place))

        matrices = architecture.matrices
        self._embedding = group(matrices[:1])
        self._head = self._embedding if architecture.tied_head else group(matrices[-1:])
        self._layers = {
            (product, layer): group(matrices[1 + layer * LAYER_MATRICES :][members])
            for layer in range(architecture.layers)
            for product, members in PRODUCTS.items()
        }
        self._lookup_weight = torch.zeros((), dtype=torch.float64, device=place)
        self.row_weights = torch.zeros(architecture.rows, dtype=torch.float64, device=place)
        self.groups = [self._embedding, *self._layers.values()]
        if not architecture.tied_head:
            self.groups.append(self._head)

    def logit_gradient(self, logits: Tensor, draws: Tensor) -> Tensor:
        """For a label that each draw picks from the model's own prediction."""
        if not logits.isfinite().all():
            raise EngineError(
                "stage", "the model's logits are not finite; check its weights for extreme values"
            )
        probabilities = logits.softmax(1)
        # Here the mean over all labels is known, so rare words need not wait to be drawn.
        self.row_weights[self._head.row_numbers] += (probabilities * (1 - probabilities)).sum(0)
        below = probabilities[:, :-1].cumsum(1, dtype=torch.float64)
        probabilities[torch.arange(len(logits)), (below <= draws[:, None]).sum(1)] -= 1
        return probabilities

    def take(self, product: str, layers: range, output_gradients: Tensor, inputs: Tensor) -> None:
        for layer, gradient, values in zip(layers, output_gradients, inputs, strict=True):
            group = self._head if product == "head" else self._layers[product, layer]
            squares = gradient.square()
            if group is not self._head:
                self.row_weights[group.row_numbers] += squares.sum(0)
            # A token counts by its gradient. Otherwise a window's first, with its huge activations, rules.
            weights = squares.sum(1)
            weights = weights.minimum(MOST_TOKEN_WEIGHT * weights.mean())
            weighted = values * weights.sqrt()[:, None]
            group.curvature.addmm_(weighted.T, weighted)
            group.total_token_weight.add_(weights.sum())

    def take_lookups(self, embedding_gradient: Tensor) -> None:
        self._lookup_weight += embedding_gradient.square().sum()

    def finish(self) -> None:
        for group in self.groups:
            if group.total_token_weight > 0:
                group.curvature.div_(group.total_token_weight)
        for group in self._layers.values():
            for matrix in group.matrices:
                _even_out(self.row_weights[matrix.row_numbers], EVEN_ROW_SHARE)

        # A word is looked up about as often as it is predicted, and a lookup minds every column alike.
        words = self.row_weights[self._head.row_numbers]
        if (head_weight := float(words.sum())) > 0:
            curvature = self._embedding.curvature
            curvature.diagonal().add_(float(self._lookup_weight) / len(curvature) / head_weight)
        _even_out(words, EVEN_WORD_SHARE)
        self.row_weights[self._embedding.row_numbers] = words.mul_(VOCABULARY_DISCOUNT)


def _even_out(weights: Tensor, share: float) -> None:
    weights.lerp_(weights.mean(), share)
