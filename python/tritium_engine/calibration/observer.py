"""Runs windows forward and backward through the source model, to accumulate sensitivities."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.calibration.sensitivities import Sensitivities
from tritium_engine.contract import Json, number
from tritium_engine.failure import EngineError
from tritium_engine.kernels.matmul import matmul
from tritium_engine.model.decoder import Decoder, check_tokens
from tritium_engine.model.forward import Activations, ForwardPass
from tritium_engine.model.source import ModelSource
from tritium_engine.training.backward import BackwardPass


class Window(NamedTuple):
    tokens: Tensor
    draws: Tensor


class Observer:
    """Stores one layer's activations at a time, and recomputes each layer in the backward pass."""

    def __init__(self, arena: Arena, sink: Sensitivities, windows: int, dtype: torch.dtype) -> None:
        architecture, length = sink.architecture, sink.window_length
        tokens = windows * length
        self._sink, self.windows, self.length = sink, windows, length
        self._decoder = Decoder(arena, "weights", architecture, dtype)
        self._forward = ForwardPass(arena, self._decoder, windows, length)
        self._saved = Activations(arena, self._decoder, 1, windows, length)
        self._backward = BackwardPass(arena, self._forward, sink, None, 1)
        self._residuals = arena.allocate("activations", architecture.layers + 1, tokens, architecture.hidden)
        self._tokens = arena.allocate("activations", windows, length, dtype=torch.int32)
        self._logits = arena.allocate("activations", length, architecture.vocab)
        self._logit_gradient = arena.allocate("activations", windows, length, architecture.vocab, dtype=dtype)

    def load(self, source: ModelSource) -> None:
        self._decoder.read_all(source)

    def parse(self, window: Json) -> Window:
        if not len(window["tokens"]) == len(window["draws"]) == self.length:
            raise EngineError(
                "input",
                f"a calibration window has the wrong size; give {self.length} tokens and a draw for each",
            )
        return Window(
            torch.from_numpy(check_tokens(window["tokens"], self._decoder.architecture.vocab)),
            torch.tensor([number(draw, "a draw", 0, 1) for draw in window["draws"]], dtype=torch.float64),
        )

    def observe(self, windows: Sequence[Window]) -> None:
        """Observes one batch. The spare windows of a short batch get no gradient, so they do not count."""
        layers, torch_device = range(self._decoder.architecture.layers), self._residuals.device
        self._tokens[: len(windows)] = torch.stack([window.tokens for window in windows])
        self._forward.embed(self._residuals[0], self._tokens.view(-1))
        for layer in layers:
            self._run_layer(layer)
        self._forward.final_norm(self._residuals[-1])
        for index, window in enumerate(windows):
            head_input = self._forward.head_input[index * self.length : (index + 1) * self.length]
            matmul(self._logits, head_input, self._decoder.matrices.head.T)
            self._logit_gradient[index] = self._sink.logit_gradient(
                self._logits, window.draws.to(torch_device)
            )
        self._logit_gradient[len(windows) :] = 0

        self._backward.head_backward(self._logit_gradient.flatten(0, 1), self._residuals[-1])
        for layer in reversed(layers):
            self._run_layer(layer)
            self._backward.layers_backward(self._saved, range(layer, layer + 1))
        self._sink.on_embedding_gradient(self._backward.residual)

    def _run_layer(self, layer: int) -> None:
        residuals = self._residuals
        self._forward.layers_forward(
            residuals[layer + 1], self._saved, residuals[layer], range(layer, layer + 1)
        )
