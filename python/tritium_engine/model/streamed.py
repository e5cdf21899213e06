"""A decoder whose layers stay in host memory, for a model that shares a GPU with another of its size."""

from typing import cast

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.device import Device
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.source import ModelSource


class _HostLayers:
    """Stands for matrices [layers, rows, cols]. Each lookup uploads one layer's, as f32."""

    def __init__(self, stack: Tensor, device: Device) -> None:
        self._stack, self._device = stack, device.torch_device

    def __getitem__(self, layer: int) -> Tensor:
        return self._stack[layer].to(self._device).float()


def read_streamed(device: Device, source: ModelSource) -> Decoder:
    """Returns a decoder for inference in f32. The host holds its matrices in the type of their files."""
    architecture = source.architecture
    flat = torch.empty(architecture.elements, dtype=source.narrowest_dtype)
    decoder = Decoder(Arena(device), "weights", architecture, torch.float32, flat)
    decoder.read_all(source)
    matrices = decoder.matrices
    matrices.qkv, matrices.output, matrices.gate_up, matrices.down = (
        cast(Tensor, _HostLayers(stack, device))
        for stack in (matrices.qkv, matrices.output, matrices.gate_up, matrices.down)
    )
    matrices.embedding = matrices.embedding.to(device.torch_device).float()
    is_tied = architecture.tied_head
    matrices.head = matrices.embedding if is_tied else matrices.head.to(device.torch_device).float()
    return decoder
