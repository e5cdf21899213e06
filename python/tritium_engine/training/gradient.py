"""One batch's loss and gradient."""

import math

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.products import multiply, weight_gradients
from tritium_engine.model.decoder import Decoder, Matrices
from tritium_engine.model.forward import Activations, ForwardPass
from tritium_engine.training.backward import BackwardPass
from tritium_engine.training.batch import Batch
from tritium_engine.training.loss import Loss
from tritium_engine.training.settings import Settings

# The whole is padded with zeros to runs of this length, which its norm is summed by.
RUN = 4096


class MatrixGradients:
    def __init__(self, matrices: Matrices) -> None:
        self._matrices = matrices
        self.accumulates = False

    def take(self, product: str, layers: range, output_gradients: Tensor, inputs: Tensor) -> None:
        stack = self._matrices.head[None] if product == "head" else getattr(self._matrices, product)
        weight_gradients(
            stack[layers.start : layers.stop], output_gradients, inputs, accumulate=self.accumulates
        )


class Gradient:
    def __init__(self, arena: Arena, decoder: Decoder, settings: Settings) -> None:
        architecture, tokens = decoder.architecture, settings.batch_tokens
        self._decoder, self._recomputes = decoder, settings.recomputes
        size = architecture.elements + (decoder.norms.numel() if settings.is_ladder else 0)
        self.whole = arena.take("gradient", size + -size % RUN)
        self.matrices = Matrices(self.whole[: architecture.elements], architecture)
        self.norms = (
            self.whole[architecture.elements : size].view(decoder.norms.shape) if settings.is_ladder else None
        )

        # Segments are the same with and without recomputation, so every call is too, and so is every bit.
        layers, slots = range(architecture.layers), math.isqrt(architecture.layers - 1) + 1
        self._segments = [layers[first : first + slots] for first in layers[::slots]]
        self._streams = arena.take("activations", len(self._segments) + 1, tokens, architecture.hidden)
        batch = settings.batch_windows, settings.seq_len
        if settings.recomputes:
            self._kept = [Activations(arena, decoder, slots, *batch)] * len(self._segments)
        else:
            self._kept = [Activations(arena, decoder, len(segment), *batch) for segment in self._segments]
        self._forward = ForwardPass(arena, decoder, *batch)
        self._sink = MatrixGradients(self.matrices)
        self._backward = BackwardPass(arena, self._forward, self._sink, self.norms, slots)
        self.loss = Loss(arena, decoder, settings)

    def compute(self, batch: Batch, *, accumulate: bool) -> None:
        self._sink.accumulates = accumulate
        if not accumulate:
            self._clear_sums()
        self._forward.embed(self._streams[0], batch.tokens)
        for index in range(len(self._segments)):
            self._run_segment(index)
        self._forward.finish(self._streams[-1])
        multiply(self.loss.logits, self._forward.head_input, self._decoder.matrices.head.T)
        self.loss.compute(batch)

        self._backward.run_head(self.loss.gradient, self._streams[-1])
        for index, segment in reversed(list(enumerate(self._segments))):
            if self._recomputes and segment is not self._segments[-1]:
                self._run_segment(index)
            self._backward.run_layers(self._kept[index], segment)
        self._decoder.device.kernels.embed_backward(
            self.matrices.embedding, self._backward.stream, batch.tokens
        )

    def squared_norm(self) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(self.whole.view(-1, RUN), dim=1)
        return norms.double().square().sum()

    def _run_segment(self, index: int) -> None:
        out, stream = self._streams[index + 1], self._streams[index]
        self._forward.run_layers(out, self._kept[index], stream, self._segments[index])

    def _clear_sums(self) -> None:
        """Clears what is only ever added to. Products overwrite the rest."""
        self.loss.mean.zero_()
        if self.norms is not None:
            self.norms.zero_()
        if not self._decoder.architecture.tied_head:
            self.matrices.embedding.zero_()
