"""A decoder's weights on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.failure import EngineError
from tritium_engine.model.architecture import Architecture
from tritium_engine.model.source import ModelSource


class Matrices:
    """Views of the flat array of all matrices or their gradients. Layer matrices are [layers, rows, cols]."""

    def __init__(self, flat: Tensor, architecture: Architecture) -> None:
        self.flat = flat
        embedding, self.qkv, self.output, self.gate_up, self.down, head = (
            rows.view(flat) for rows in architecture.fused_matrices
        )
        self.embedding, self.head = embedding[0], head[0]


class Decoder:
    """Matrices are stored in the matmul dtype. Norms and biases are always f32."""

    def __init__(
        self,
        arena: Arena,
        segment: str,
        architecture: Architecture,
        dtype: torch.dtype,
        flat: Tensor | None = None,
    ) -> None:
        self.architecture = architecture
        self.dtype = dtype
        self.device = arena.device
        layers = architecture.layers
        if flat is None:
            flat = arena.allocate(segment, architecture.elements, dtype=dtype)
        self.matrices = Matrices(flat, architecture)
        # Each layer's norm before attention and before the MLP, then the final one.
        self.norms = arena.allocate(segment, 2 * layers + 1, architecture.hidden)
        self.biases = (
            arena.allocate(segment, layers, architecture.qkv_width) if architecture.qkv_bias else None
        )
        self.head_norms = (
            arena.allocate(segment, layers, 2, architecture.head_dim) if architecture.qk_norm else None
        )

    def read_vectors(self, source: ModelSource) -> None:
        architecture = self.architecture
        widths = [architecture.query_width, architecture.key_width, architecture.key_width]
        targets = {"model.norm.weight": self.norms[-1]}
        for layer in range(architecture.layers):
            prefix = f"model.layers.{layer}"
            targets[f"{prefix}.input_layernorm.weight"] = self.norms[2 * layer]
            targets[f"{prefix}.post_attention_layernorm.weight"] = self.norms[2 * layer + 1]
            if self.biases is not None:
                for kind, bias in zip("qkv", self.biases[layer].split(widths), strict=True):
                    targets[f"{prefix}.self_attn.{kind}_proj.bias"] = bias
            if self.head_norms is not None:
                for kind, norm in zip("qk", self.head_norms[layer], strict=True):
                    targets[f"{prefix}.self_attn.{kind}_norm.weight"] = norm
        for name, target in targets.items():
            target.copy_(source.vector(name, len(target)))

    def read_all(self, source: ModelSource) -> None:
        self.read_vectors(source)
        for matrix in self.architecture.matrices:
            self.matrices.flat[matrix.elements] = source.matrix(matrix).flatten()


def check_tokens(tokens: Sequence[int], vocab: int) -> NDArray[np.int32]:
    if len(tokens) == 0:
        raise EngineError("input", "a window holds no tokens; give it at least one")
    ids = np.asarray(tokens)
    if (outside := ids[(ids < 0) | (ids >= vocab) | (ids % 1 != 0)]).size:
        raise EngineError(
            "input",
            f"token {outside[0]} is outside the model's vocabulary of {vocab}; use the model's own tokenizer",
        )
    return ids.astype(np.int32)
