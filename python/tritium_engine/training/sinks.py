"""Where the backward pass puts the gradients of the matrices. Each sink writes one flat array."""

from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.matmul import weight_gradients
from tritium_engine.model.decoder import Decoder, Matrices
from tritium_engine.training.block_matrices import BlockMatrices


class WeightSink:
    """Keeps the gradient of every weight."""

    def __init__(self, decoder: Decoder, flat: Tensor) -> None:
        self._decoder, self._matrices = decoder, Matrices(flat, decoder.architecture)
        self._accumulates = False

    def start_batch(self, *, accumulate: bool) -> None:
        self._accumulates = accumulate
        # Matmuls overwrite every other matrix.
        if not accumulate and not self._decoder.architecture.tied_head:
            self._matrices.embedding.zero_()

    def on_linear_gradients(
        self, matrix_name: str, layers: range, output_gradients: Tensor, inputs: Tensor
    ) -> None:
        stack = self._matrices.head[None] if matrix_name == "head" else getattr(self._matrices, matrix_name)
        weight_gradients(
            stack[layers.start : layers.stop], output_gradients, inputs, accumulate=self._accumulates
        )

    def on_embedding_gradient(self, residual_gradient: Tensor, tokens: Tensor) -> None:
        self._decoder.device.kernels.embedding_backward(self._matrices.embedding, residual_gradient, tokens)


class ScaleSink:
    """For frozen codes: reduces each weight gradient at once to those of its blocks' scales and offsets."""

    def __init__(self, arena: Arena, decoder: Decoder, matrices: BlockMatrices, flat: Tensor) -> None:
        self._kernels, self._architecture = decoder.device.kernels, decoder.architecture
        self._blocks, self._flat, self._sums = matrices.blocks, flat, matrices.gradients(flat)
        largest = max(rows.count * rows.cols for rows in decoder.architecture.fused_matrices)
        self._scratch = arena.allocate("gradient", largest)

    def start_batch(self, *, accumulate: bool) -> None:
        if not accumulate:
            self._flat.zero_()

    def on_linear_gradients(
        self, matrix_name: str, layers: range, output_gradients: Tensor, inputs: Tensor
    ) -> None:
        rows, cols = output_gradients.shape[2], inputs.shape[2]
        most = len(self._scratch) // (rows * cols)
        for first in range(0, len(layers), most):
            part = slice(first, first + most)
            stack = self._scratch[: len(layers[part]) * rows * cols].view(-1, rows, cols)
            weight_gradients(stack, output_gradients[part], inputs[part], accumulate=False)
            for layer, gradient in zip(layers[part], stack, strict=True):
                self._reduce(gradient, self._architecture.members(matrix_name, layer))

    def on_embedding_gradient(self, residual_gradient: Tensor, tokens: Tensor) -> None:
        embedding = self._architecture.matrices[0]
        gradient = embedding.view(self._scratch).zero_()
        self._kernels.embedding_backward(gradient, residual_gradient, tokens)
        self._reduce(gradient, range(1))

    def _reduce(self, gradient: Tensor, members: range) -> None:
        """Reduces the gradient [rows, cols] of the consecutive matrices `members`."""
        parts = gradient.split([self._architecture.matrices[index].rows for index in members])
        for index, part in zip(members, parts, strict=True):
            self._kernels.blocks_backward(self._sums[index], part, self._blocks[index])
