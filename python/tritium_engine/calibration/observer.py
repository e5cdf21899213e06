"""Runs windows forward and backward through the source model, to accumulate sensitivities."""

import torch

from tritium_engine.arena import Arena
from tritium_engine.calibration.sensitivities import Sensitivities
from tritium_engine.contract import Json, number
from tritium_engine.device import Device
from tritium_engine.failure import EngineError
from tritium_engine.model.decoder import Decoder, check_tokens
from tritium_engine.model.forward import Activations, ForwardPass
from tritium_engine.model.source import ModelSource
from tritium_engine.training.backward import BackwardPass


class Observer:
    """Stores one layer's activations at a time, and recomputes each layer in the backward pass."""

    def __init__(self, device: Device, source: ModelSource, sink: Sensitivities, length: int) -> None:
        arena, architecture = Arena(device), source.architecture
        self._sink, self._length = sink, length
        self._decoder = Decoder(arena, "weights", architecture, torch.float32)
        self._decoder.read_all(source)
        self._forward = ForwardPass(arena, self._decoder, 1, length)
        self._saved = Activations(arena, self._decoder, 1, 1, length)
        self._backward = BackwardPass(arena, self._forward, sink, None, 1)
        self._residuals = arena.allocate("activations", architecture.layers + 1, length, architecture.hidden)

    def observe(self, window: Json) -> None:
        if not len(window["tokens"]) == len(window["draws"]) == self._length:
            raise EngineError(
                "input",
                f"a calibration window has the wrong size; give {self._length} tokens and a draw for each",
            )
        architecture, torch_device = self._decoder.architecture, self._residuals.device
        tokens = torch.from_numpy(check_tokens(window["tokens"], architecture.vocab)).to(torch_device)
        draws = torch.tensor([number(draw, "a draw", 0, 1) for draw in window["draws"]], dtype=torch.float64)

        self._forward.embed(self._residuals[0], tokens)
        for layer in range(architecture.layers):
            self._run_layer(layer)
        self._forward.final_norm(self._residuals[-1])
        logits = self._forward.head_input @ self._decoder.matrices.head.T
        self._backward.head_backward(
            self._sink.logit_gradient(logits, draws.to(torch_device)), self._residuals[-1]
        )
        for layer in reversed(range(architecture.layers)):
            self._run_layer(layer)
            self._backward.layers_backward(self._saved, range(layer, layer + 1))
        self._sink.on_embedding_gradient(self._backward.residual)

    def _run_layer(self, layer: int) -> None:
        residuals = self._residuals
        self._forward.layers_forward(
            residuals[layer + 1], self._saved, residuals[layer], range(layer, layer + 1)
        )
