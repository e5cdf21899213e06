"""The forward pass, over a batch of windows of one length. The residual stream is always f32."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.matmul import matmul
from tritium_engine.kernels.shapes import HeadConstants
from tritium_engine.model.decoder import Decoder


class Activations:
    """Activations saved for the backward pass, each [slots, tokens, width], with one slot per layer."""

    def __init__(self, arena: Arena, decoder: Decoder, slots: int, windows: int, length: int) -> None:
        def allocate(width: int, dtype: torch.dtype = decoder.dtype) -> Tensor:
            return arena.allocate("activations", slots, windows * length, width, dtype=dtype)

        architecture = decoder.architecture
        self.slots = slots
        self.residual = allocate(architecture.hidden, torch.float32)
        self.attention_input = allocate(architecture.hidden)
        self.projected = allocate(architecture.qkv_width)
        self.qkv = allocate(architecture.qkv_width)
        self.logsumexp = arena.allocate("activations", slots, windows, architecture.heads, length)
        self.attention_output = allocate(architecture.query_width)
        self.mid_residual = allocate(architecture.hidden, torch.float32)
        self.mlp_input = allocate(architecture.hidden)
        self.gate_up = allocate(2 * architecture.intermediate)
        self.gated = allocate(architecture.intermediate)


def rotation_table(arena: Arena, length: int, frequencies: NDArray[np.float64]) -> Tensor:
    """Returns RoPE's table [position, (cosine, sine), pair]."""
    table = arena.allocate("activations", length, 2, len(frequencies))
    if not table.is_meta:
        angles = np.outer(np.arange(length), frequencies)
        table.copy_(torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)], axis=1)))
    return table


class ForwardPass:
    def __init__(self, arena: Arena, decoder: Decoder, windows: int, length: int) -> None:
        architecture = decoder.architecture
        self.decoder = decoder
        self.shapes = [architecture.head_shape(layer, length) for layer in range(architecture.layers)]
        self.head_input = arena.allocate(
            "activations", windows * length, architecture.hidden, dtype=decoder.dtype
        )
        self._branch = arena.allocate(
            "activations", windows * length, architecture.hidden, dtype=decoder.dtype
        )
        # A layer without RoPE rotates by an angle of zero, which changes nothing.
        frequencies = np.array(architecture.rope_frequencies)
        self._rotations = {
            uses_rope: rotation_table(arena, length, frequencies * uses_rope)
            for uses_rope in set(architecture.uses_rope)
        }

    def head_constants(self, layer: int) -> HeadConstants:
        biases, norms = self.decoder.biases, self.decoder.head_norms
        return HeadConstants(
            self._rotations[self.decoder.architecture.uses_rope[layer]],
            None if biases is None else biases[layer],
            None if norms is None else norms[layer],
            self.decoder.architecture.rms_epsilon,
        )

    def embed(self, residual: Tensor, tokens: Tensor) -> None:
        """residual [tokens, hidden] = the tokens' rows of the embedding [vocab, hidden]."""
        residual.copy_(self.decoder.matrices.embedding.index_select(0, tokens))

    def attend(self, saved: Activations, slot: int, layer: int) -> None:
        """Writes the slot's attention output from its qkv."""
        self.decoder.device.kernels.attention_forward(
            saved.attention_output[slot], saved.logsumexp[slot], saved.qkv[slot], self.shapes[layer]
        )

    def layers_forward(self, out: Tensor, saved: Activations, residual: Tensor, layers: range) -> None:
        """Runs `layers` from residual [tokens, hidden] to `out`, which may be the same tensor."""
        kernels, matrices, norms = self.decoder.device.kernels, self.decoder.matrices, self.decoder.norms
        epsilon = self.decoder.architecture.rms_epsilon
        branch = None
        for layer in layers:
            slot = (layer - layers.start) % saved.slots
            kernels.rms_norm_forward(
                saved.attention_input[slot], saved.residual[slot], residual, branch, norms[2 * layer], epsilon
            )
            matmul(saved.projected[slot], saved.attention_input[slot], matrices.qkv[layer].T)
            kernels.qk_norm_rope_forward(
                saved.qkv[slot], saved.projected[slot], self.head_constants(layer), self.shapes[layer]
            )
            self.attend(saved, slot, layer)
            residual, branch = saved.mid_residual[slot], self._branch
            matmul(branch, saved.attention_output[slot], matrices.output[layer].T)

            kernels.rms_norm_forward(
                saved.mlp_input[slot], residual, saved.residual[slot], branch, norms[2 * layer + 1], epsilon
            )
            matmul(saved.gate_up[slot], saved.mlp_input[slot], matrices.gate_up[layer].T)
            kernels.swiglu_forward(saved.gated[slot], saved.gate_up[slot])
            matmul(branch, saved.gated[slot], matrices.down[layer].T)
        torch.add(residual, self._branch, out=out)

    def final_norm(self, residual: Tensor) -> None:
        """head_input [tokens, hidden] = RMSNorm of residual [tokens, hidden]."""
        norm, epsilon = self.decoder.norms[-1], self.decoder.architecture.rms_epsilon
        self.decoder.device.kernels.rms_norm_forward(self.head_input, residual, residual, None, norm, epsilon)
