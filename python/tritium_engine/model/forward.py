"""The forward pass, over a batch of windows of one length. The residual stream is always f32."""

import numpy as np
import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.products import multiply
from tritium_engine.kernels.shapes import HeadConstants
from tritium_engine.model.decoder import Decoder


class Activations:
    """What some layers keep for the backward pass, as [slot, token, width]."""

    def __init__(self, arena: Arena, decoder: Decoder, slots: int, windows: int, length: int) -> None:
        def take(width: int, dtype: torch.dtype = decoder.dtype) -> Tensor:
            return arena.take("activations", slots, windows * length, width, dtype=dtype)

        architecture = decoder.architecture
        self.slots = slots
        self.stream = take(architecture.hidden, torch.float32)
        self.attention_input = take(architecture.hidden)
        self.projected = take(architecture.qkv_width)
        self.heads = take(architecture.qkv_width)
        self.log_sums = arena.take("activations", slots, windows, architecture.heads, length)
        self.attended = take(architecture.query_width)
        self.middle = take(architecture.hidden, torch.float32)
        self.mlp_input = take(architecture.hidden)
        self.gate_up = take(2 * architecture.intermediate)
        self.gated = take(architecture.intermediate)


class ForwardPass:
    def __init__(self, arena: Arena, decoder: Decoder, windows: int, length: int) -> None:
        architecture = decoder.architecture
        self.decoder = decoder
        self.shape = architecture.head_shape(length)
        self.head_input = arena.take(
            "activations", windows * length, architecture.hidden, dtype=decoder.dtype
        )
        self._branch = arena.take("activations", windows * length, architecture.hidden, dtype=decoder.dtype)
        self._rotations = arena.take("activations", length, 2, architecture.head_dim // 2)
        if not self._rotations.is_meta:
            angles = np.outer(np.arange(length), architecture.rope_frequencies)
            self._rotations.copy_(torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)], axis=1)))

    def head_constants(self, layer: int) -> HeadConstants:
        biases, norms = self.decoder.biases, self.decoder.head_norms
        return HeadConstants(
            self._rotations,
            None if biases is None else biases[layer],
            None if norms is None else norms[layer],
            self.decoder.architecture.rms_epsilon,
        )

    def embed(self, stream: Tensor, tokens: Tensor) -> None:
        stream.copy_(self.decoder.matrices.embedding.index_select(0, tokens))

    def run_layers(self, out: Tensor, kept: Activations, stream: Tensor, layers: range) -> None:
        kernels, matrices, norms = self.decoder.device.kernels, self.decoder.matrices, self.decoder.norms
        epsilon = self.decoder.architecture.rms_epsilon
        branch = None
        for layer in layers:
            at = (layer - layers.start) % kept.slots
            kernels.normalise(
                kept.attention_input[at], kept.stream[at], stream, branch, norms[2 * layer], epsilon
            )
            multiply(kept.projected[at], kept.attention_input[at], matrices.qkv[layer].T)
            kernels.prepare_heads(kept.heads[at], kept.projected[at], self.head_constants(layer), self.shape)
            kernels.attend(kept.attended[at], kept.log_sums[at], kept.heads[at], self.shape)
            stream, branch = kept.middle[at], self._branch
            multiply(branch, kept.attended[at], matrices.output[layer].T)

            kernels.normalise(
                kept.mlp_input[at], stream, kept.stream[at], branch, norms[2 * layer + 1], epsilon
            )
            multiply(kept.gate_up[at], kept.mlp_input[at], matrices.gate_up[layer].T)
            kernels.gate(kept.gated[at], kept.gate_up[at])
            multiply(branch, kept.gated[at], matrices.down[layer].T)
        torch.add(stream, self._branch, out=out)

    def finish(self, stream: Tensor) -> None:
        """Fills `head_input`."""
        norm, epsilon = self.decoder.norms[-1], self.decoder.architecture.rms_epsilon
        self.decoder.device.kernels.normalise(self.head_input, stream, stream, None, norm, epsilon)
