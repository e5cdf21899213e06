"""Continues many windows in lockstep, with a KV cache. On a GPU it computes in bf16, with one graph a step.

A matmul's rounding depends on its number of rows. So that number depends only on the model, the text and the
GPU's total memory, and window i always takes row i mod rows. Free memory decides only how many rows have a
slot in the cache, and so are in use at once.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from tritium_engine.arena import Arena
from tritium_engine.contract import Json, integer
from tritium_engine.device import Device
from tritium_engine.failure import EngineError, explain_out_of_memory
from tritium_engine.hardware import device_memory, rounded_total_memory
from tritium_engine.kernels.matmul import matmul
from tritium_engine.kernels.shapes import HeadConstants
from tritium_engine.model.architecture import MAX_SIZE, Architecture
from tritium_engine.model.decoder import Decoder, check_tokens
from tritium_engine.model.forward import Activations, ForwardPass, rotation_table
from tritium_engine.model.source import ModelSource

MAX_GPU_ROWS = 4096
# The share of a GPU's total memory that the weights and a full batch may take.
GPU_SHARE = 0.85
# Left free for cuBLAS, the graph and the kernels' code.
GPU_RESERVE_BYTES = 1 << 30
MAX_CPU_ROWS = 64
MAX_CPU_CACHE_BYTES = 4 << 30
REMEDY = "free some, or lower seq_len"


def _slot_bytes(architecture: Architecture, length: int, dtype: torch.dtype) -> int:
    return 2 * architecture.layers * architecture.key_width * length * dtype.itemsize


def _row_count(decoder: Decoder, length: int, windows: int) -> int:
    """Returns the size of the fewest equal batches that hold all windows, on an otherwise empty device."""
    architecture, device = decoder.architecture, decoder.device
    slot = _slot_bytes(architecture, length, decoder.dtype)
    most = min(MAX_CPU_ROWS, MAX_CPU_CACHE_BYTES // slot)
    if device.is_gpu:
        total = rounded_total_memory(device.torch_device)
        room = int(GPU_SHARE * total) - architecture.elements * decoder.dtype.itemsize
        most = min(MAX_GPU_ROWS, room // (slot + 4 * architecture.vocab))
    batches = -(-windows // max(1, most))
    return -(-windows // batches)


def _slot_count(decoder: Decoder, length: int, rows: int) -> int:
    if not decoder.device.is_gpu:
        return rows
    torch.cuda.empty_cache()
    free, _ = device_memory(decoder.device.torch_device)
    slot = _slot_bytes(decoder.architecture, length, decoder.dtype)
    return max(1, min(rows, (free - GPU_RESERVE_BYTES) // slot))


class _DecodingPass(ForwardPass):
    """The forward pass of one position of each row, from `tokens` and `draws` to `sampled`."""

    def __init__(self, arena: Arena, decoder: Decoder, rows: int, length: int) -> None:
        super().__init__(arena, decoder, rows, 1)
        architecture = decoder.architecture
        self._length = length
        self._activations = Activations(arena, decoder, 1, rows, 1)
        self._residual = arena.allocate("activations", rows, architecture.hidden)
        self._logits = arena.allocate("activations", rows, architecture.vocab)
        self._all_rotations = rotation_table(arena, length, np.array(architecture.rope_frequencies))
        self._rotation = arena.allocate("activations", 1, *self._all_rotations.shape[1:])
        self.cursor = arena.allocate("activations", 2, dtype=torch.int32)
        self.tokens = arena.allocate("activations", rows, dtype=torch.int32)
        self.draws = arena.allocate("activations", rows)
        self.sampled = arena.allocate("activations", rows, dtype=torch.int32)
        # The cache comes last, and takes the memory that is left.
        self.slots = _slot_count(decoder, length, rows)
        shape = self.slots, architecture.kv_heads, 2, length, architecture.head_dim
        self._caches = arena.allocate("cache", architecture.layers, *shape, dtype=decoder.dtype)

    def head_constants(self, layer: int) -> HeadConstants:
        constants = super().head_constants(layer)
        uses_rope = self.decoder.architecture.uses_rope[layer]
        return constants._replace(rotations=self._rotation) if uses_rope else constants

    def attend(self, saved: Activations, slot: int, layer: int) -> None:
        shape = self.decoder.architecture.head_shape(layer, self._length)
        self.decoder.device.kernels.attention_decode(
            saved.attention_output[slot], self._caches[layer], saved.qkv[slot], self.cursor, shape
        )

    def run(self) -> None:
        decoder, residual = self.decoder, self._residual
        torch.index_select(self._all_rotations, 0, self.cursor[:1], out=self._rotation)
        self.embed(residual, self.tokens)
        self.layers_forward(residual, self._activations, residual, range(decoder.architecture.layers))
        self.final_norm(residual)
        matmul(self._logits, self.head_input, decoder.matrices.head.T)
        decoder.device.kernels.sample_tokens(self.sampled, self._logits, self.draws)


class Sampler:
    """The Sampler interface of engine.ts."""

    @explain_out_of_memory("loading the model to write text", REMEDY)
    def __init__(self, device: Device, source: ModelSource, text: Json) -> None:
        self._length = integer(text["seqLen"], "seqLen", 1, MAX_SIZE)
        windows = integer(text["windows"], "windows", 1)
        arena = Arena(device)
        decoder = Decoder(
            arena, "weights", source.architecture, torch.bfloat16 if device.is_gpu else torch.float32
        )
        decoder.read_all(source)
        decoding = _DecodingPass(arena, decoder, _row_count(decoder, self._length, windows), self._length)
        self.capacity = decoding.slots
        self._loaded: tuple[_DecodingPass, Callable[[], None]] | None = decoding, device.record(decoding.run)
        # The `first`, position and window count of the step that would continue the batch.
        self._due: tuple[int, int, int] | None = None

    @explain_out_of_memory("writing text", REMEDY)
    def sample_next(self, step: Json) -> NDArray[np.int32]:
        if self._loaded is None:
            raise EngineError("stage", "the model is closed; load it again")
        decoding, run = self._loaded
        first = integer(step["first"], "first", 0)
        position = integer(step["position"], "position", 0, self._length - 1)
        tokens = check_tokens(step["tokens"], decoding.decoder.architecture.vocab)
        count = integer(len(tokens), "the number of windows", 1, self.capacity)
        if len(step["draws"]) != count or (position > 0 and self._due != (first, position, count)):
            raise EngineError(
                "input",
                "a step does not follow the one before it; give each window one token and draw, in order",
            )
        self._due = first, position + 1, count

        rows = (first + np.arange(count)) % len(decoding.tokens)
        for target, values in ((decoding.tokens, tokens), (decoding.draws, step["draws"])):
            by_row = torch.zeros(len(target), dtype=target.dtype)
            by_row.numpy()[rows] = values
            target.copy_(by_row)
        decoding.cursor.copy_(torch.tensor([position, int(rows[0])], dtype=torch.int32))
        run()
        sampled: NDArray[np.int32] = decoding.sampled.cpu().numpy()[rows]
        if sampled.min() < 0:
            raise EngineError(
                "stage", "the model's logits are not finite; check its weights for extreme values"
            )
        return sampled

    def close(self) -> None:
        self._loaded = None
        torch.cuda.empty_cache()
