"""Predicts a student's memory use, and suggests what to change if it does not fit."""

from typing import TypedDict

import torch

from tritium_engine.arena import Arena
from tritium_engine.device import Device
from tritium_engine.failure import EngineError
from tritium_engine.hardware import device_memory
from tritium_engine.model.inference import LOGIT_TOKENS, SCORING_BYTES, Inference
from tritium_engine.model.row_chunks import CHUNK_BYTES
from tritium_engine.model.source import READING_BYTES, ModelSource
from tritium_engine.training.settings import Settings
from tritium_engine.training.trainer import Trainer

# BLAS's workspaces, a graph's small temporaries, and the allocator's rounding.
LIBRARY_BYTES = 256 << 20


class Memory(TypedDict):
    """Bytes by segment, excluding the libraries' code and a GPU's context."""

    device: dict[str, int]
    host: dict[str, int]


def measure(device: Device, source: ModelSource, settings: Settings) -> Memory:
    architecture = source.architecture
    arena, scoring = Arena(device, measuring=True), Arena(device, measuring=True)
    trainer = Trainer(arena, source, settings)
    Inference(scoring, trainer.decoder, 1, settings.seq_len)
    logits = min(LOGIT_TOKENS, settings.seq_len) * architecture.vocab
    arena.device_bytes["scratch"] += scoring.device_bytes.total() + SCORING_BYTES * logits + LIBRARY_BYTES

    models = [architecture, *([settings.live_teacher.architecture] if settings.live_teacher else [])]
    largest = max(matrix.rows * matrix.cols for model in models for matrix in model.matrices)
    arena.host_bytes["scratch"] += READING_BYTES * largest + CHUNK_BYTES * torch.get_num_threads()
    if device.is_gpu:
        return Memory(device=dict(arena.device_bytes), host=dict(arena.host_bytes))
    # The plain kernels' temporaries: three of attention's scores, and eight of the widest activation.
    width = max(3 * m.heads * settings.seq_len + 8 * max(m.intermediate, m.qkv_width) for m in models)
    arena.host_bytes["scratch"] += torch.float32.itemsize * settings.batch_tokens * width
    return Memory(device={}, host=dict(arena.host_bytes))


def require_memory(device: Device, source: ModelSource, settings: Settings) -> None:
    """Fails early for a student that would otherwise run out of GPU memory at its first score, hours in."""
    if not device.is_gpu:
        return
    torch.cuda.empty_cache()
    segments, (free, _) = (
        measure(device, source, settings)["device"],
        device_memory(device.torch_device),
    )
    if (needed := sum(segments.values())) > free:
        parts = ", ".join(f"{name} {size / 2**30:.1f}" for name, size in segments.items())
        raise EngineError(
            "stage",
            f"the GPU is out of memory: the student needs {needed / 2**30:.1f} GiB ({parts}) "
            f"and {free / 2**30:.1f} GiB is free; {remedy(device, settings)}",
        )


def remedy(device: Device, settings: Settings) -> str:
    changes = ["lower seq_len"]
    if not settings.recomputes:
        changes.insert(0, "set recompute_activations to always")
    if settings.quantiser == "blocks" and settings.has_masters:
        changes.insert(0, "set train_codes to false")
    if device.is_gpu and settings.has_masters and not settings.offloads:
        changes.insert(0, "set state_policy to host-offload")
    return f"{', '.join(changes)}, or free some memory"
