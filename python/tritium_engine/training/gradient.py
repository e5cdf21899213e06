"""One batch's loss and gradient."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.matmul import matmul
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.forward import Activations, ForwardPass
from tritium_engine.training.backward import BackwardPass
from tritium_engine.training.batch import Batch
from tritium_engine.training.block_matrices import BlockMatrices
from tritium_engine.training.loss import Loss
from tritium_engine.training.settings import Settings
from tritium_engine.training.sinks import ScaleSink, WeightSink

# The flat gradient is zero-padded to chunks of this length, and its norm is summed chunk by chunk.
NORM_CHUNK = 4096


def sum_of_squares(values: Tensor) -> Tensor:
    """Sums in f32 only within a chunk, and makes no temporary of the array's size."""
    whole = len(values) - len(values) % NORM_CHUNK
    norms: Tensor = torch.linalg.vector_norm(values[:whole].view(-1, NORM_CHUNK), dim=1)
    return norms.double().square().sum() + values[whole:].double().square().sum()


class Part(NamedTuple):
    """Some of a batch's work, and the pieces of the flat gradient that no later part changes."""

    run: Callable[[], None]
    finished: list[Tensor]


class Gradient:
    def __init__(
        self, arena: Arena, decoder: Decoder, settings: Settings, frozen: BlockMatrices | None
    ) -> None:
        """With `frozen` codes, `matrices` is the gradient of their scales and offsets, not of the weights."""
        architecture, tokens = decoder.architecture, settings.batch_tokens
        self._decoder, self._recomputes = decoder, settings.recomputes
        count = architecture.elements if frozen is None else len(frozen.values)
        size = count + (decoder.norms.numel() if settings.has_gains else 0)
        self.flat = arena.allocate("gradient", size + -size % NORM_CHUNK)
        self.matrices = self.flat[:count]
        self.norms = self.flat[count:size].view(decoder.norms.shape) if settings.has_gains else None

        # Segments are the same with and without recomputation, so both make the same calls and give the same
        # bits.
        layers, slots = range(architecture.layers), math.isqrt(architecture.layers - 1) + 1
        self._segments = [layers[first : first + slots] for first in layers[::slots]]
        self._residuals = arena.allocate("activations", len(self._segments) + 1, tokens, architecture.hidden)
        batch = settings.batch_windows, settings.seq_len
        if settings.recomputes:
            self._saved = [Activations(arena, decoder, slots, *batch)] * len(self._segments)
        else:
            self._saved = [Activations(arena, decoder, len(segment), *batch) for segment in self._segments]
        self._forward = ForwardPass(arena, decoder, *batch)
        self._sink = (
            WeightSink(decoder, self.matrices)
            if frozen is None
            else ScaleSink(arena, decoder, frozen, self.matrices)
        )
        self._backward = BackwardPass(arena, self._forward, self._sink, self.norms, slots)
        self.loss = Loss(arena, decoder, settings)

    def compute(self, batch: Batch, *, accumulate: bool) -> None:
        """Runs one batch forward and backward, and writes or adds to the flat gradient and the mean loss."""
        for part in self.parts(batch, accumulate=accumulate):
            part.run()

    def parts(self, batch: Batch, *, accumulate: bool) -> list[Part]:
        """Divides `compute` at each segment's backward pass. `finished` does not hold for frozen codes."""
        architecture = self._decoder.architecture
        parts, end = [Part(partial(self._up_to_head, batch, accumulate), [])], architecture.elements
        # An untied head follows the last layer, and the embedding precedes the first.
        for index in reversed(range(len(self._segments))):
            start = architecture.matrices[
                architecture.members("qkv", self._segments[index].start).start
            ].start
            parts.append(Part(partial(self._segment_backward, index), [self.flat[start:end]]))
            end = start
        rest = [self.flat[:end], *([] if self.norms is None else [self.norms])]
        embedding = partial(self._sink.on_embedding_gradient, self._backward.residual, batch.tokens)
        return [*parts, Part(embedding, rest)]

    def _up_to_head(self, batch: Batch, accumulate: bool) -> None:
        self._sink.start_batch(accumulate=accumulate)
        if not accumulate:
            self._clear_sums()
        self._forward.embed(self._residuals[0], batch.tokens)
        for index in range(len(self._segments)):
            self._run_segment(index)
        self._forward.final_norm(self._residuals[-1])
        matmul(self.loss.logits, self._forward.head_input, self._decoder.matrices.head.T)
        self.loss.compute(batch)
        self._backward.head_backward(self.loss.gradient, self._residuals[-1])

    def _segment_backward(self, index: int) -> None:
        if self._recomputes and index + 1 < len(self._segments):
            self._run_segment(index)
        self._backward.layers_backward(self._saved[index], self._segments[index])

    def _run_segment(self, index: int) -> None:
        out, residual = self._residuals[index + 1], self._residuals[index]
        self._forward.layers_forward(out, self._saved[index], residual, self._segments[index])

    def _clear_sums(self) -> None:
        self.loss.mean.zero_()
        if self.norms is not None:
            self.norms.zero_()
