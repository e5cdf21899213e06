"""Hashes the contents of a checkpoint's pickles, whose bytes differ even when their contents are equal."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from transformers.trainer_pt_utils import safe_globals

PICKLES = {"optimizer": "optimizer.pt", "scheduler": "scheduler.pt", "rng": "rng_state.pth"}


def _pieces(value: object) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    if isinstance(value, torch.Tensor):
        yield f"{value.dtype}{list(value.shape)}".encode()
        yield value.reshape(-1).view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, dict):
        yield from _pieces(sorted(value.items(), key=lambda item: repr(item[0])))
    elif isinstance(value, list | tuple):
        yield str(len(value)).encode()
        for item in value:
            yield from _pieces(item)
    else:
        yield repr(value).encode()


def _digest(path: Path) -> str:
    with safe_globals():
        state = torch.load(path, map_location="cpu", weights_only=True)
    digest = hashlib.sha256()
    for piece in _pieces(state):
        digest.update(len(piece).to_bytes(8, "little"))
        digest.update(piece)
    return digest.hexdigest()


def state_digests(checkpoint: Path) -> dict[str, str | None]:
    """Hashes the state as read back from the files, which is what a resume would find."""
    return {
        part: _digest(checkpoint / name) if (checkpoint / name).exists() else None
        for part, name in PICKLES.items()
    }
