"""A random model and its teacher caches, in files, for gpu_step.py and gpu_calibration.py."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from tritium_engine.engine import Engine
from tritium_engine.model.architecture import Architecture
from tritium_engine.training.batch import DENSE_DOMAIN, SPARSE_DOMAIN

GEOMETRIES = {
    "tiny": {"layers": 2, "hidden": 64, "intermediate": 128, "heads": 2, "kvHeads": 1, "vocab": 512},
    "135m": {"layers": 30, "hidden": 576, "intermediate": 1536, "heads": 9, "kvHeads": 3},
    "360m": {"layers": 32, "hidden": 960, "intermediate": 2560, "heads": 15, "kvHeads": 5},
    "1.7b": {"layers": 24, "hidden": 2048, "intermediate": 8192, "heads": 32, "kvHeads": 32},
    "8b": {
        **{"layers": 32, "hidden": 4096, "intermediate": 14336, "heads": 32, "kvHeads": 8},
        **{"vocab": 128256, "headDim": 128, "tiedHead": False},
    },
}
GRIDS = {
    name: {
        "levels": list(levels),
        **{"blockSize": block, "groupSize": group},
        **{"multipliers": multipliers, "maxOffsetMultiplier": offsets},
    }
    for name, levels, block, group, multipliers, offsets in [
        ("Q4_0", range(-8, 8), 32, 32, [1, 1], 0),
        ("Q4_K", range(16), 256, 32, [0, 63], 63),
        ("Q3_K", range(-4, 4), 256, 16, [-32, 31], 0),
        ("Q2_K", range(4), 256, 16, [0, 15], 15),
    ]
}
VOCAB = 49152
HEAD_DIM = 64
ENTRIES = 128
WINDOWS = 32
SPREAD = 0.02
LADDER_STEP = float(np.float16(SPREAD / 2))
BLOCK_STEP = float(np.float16(SPREAD / 3))


class Inputs:
    def __init__(self, folder: Path, size: str) -> None:
        self._folder, self._random = folder, np.random.default_rng(1)
        head_dim = GEOMETRIES[size].get("headDim", HEAD_DIM)
        self._architecture: dict[str, Any] = {
            **{"vocab": VOCAB, "headDim": HEAD_DIM, "rmsEpsilon": 1e-5},
            **{"tiedHead": True, "qkvBias": False, "qkNorm": False},
            "ropeFrequencies": [1e5 ** (-pair / head_dim) for pair in range(0, head_dim, 2)],
            **GEOMETRIES[size],
        }
        self._windows: dict[tuple[str, int], list[dict[str, Any]]] = {}

    @cached_property
    def source(self) -> dict[str, Any]:
        return self._model("f32")

    @cached_property
    def ladder_start(self) -> dict[str, Any]:
        return self._model("ladder-start")

    @cached_property
    def blocks(self) -> dict[str, Any]:
        """Every matrix is on Q4_0's grid."""
        model = self._model("blocks")
        for tensor in model["tensors"].values():
            if tensor["encoding"] == "blocks":
                tensor["grid"] = GRIDS["Q4_0"]
        return model

    def windows(self, engine: Engine, teacher: str, length: int) -> list[dict[str, Any]]:
        if (teacher, length) not in self._windows:
            self._windows[teacher, length] = self._cache(engine, teacher, length)
        return self._windows[teacher, length]

    def _model(self, encoding: str) -> dict[str, Any]:
        """Matrices of one shape share a file."""
        architecture = Architecture.parse(self._architecture)
        ones = self._folder / "ones"
        np.ones(architecture.hidden, np.float32).tofile(ones)
        layers = [f"model.layers.{layer}" for layer in range(architecture.layers)]
        norms = [f"{layer}.{kind}_layernorm" for layer in layers for kind in ("input", "post_attention")]
        tensors = {
            f"{name}.weight": {"path": str(ones), "offset": 0, "encoding": "f32"}
            for name in [*norms, "model.norm"]
        }
        for name, rows, cols, *_ in architecture.matrices:
            path = self._folder / f"{encoding}-{rows}-{cols}"
            tensors[name] = {"path": str(path), "offset": 0, "encoding": encoding}
            if path.exists():
                continue
            values = self._random.standard_normal((rows, cols), np.float32)
            if encoding == "f32":
                (SPREAD * values).tofile(path)
            elif encoding == "blocks":
                steps, codes = (
                    np.full(rows * cols // 32, BLOCK_STEP, np.float16),
                    (3 * values + 8.5).clip(0, 15),
                )
                path.write_bytes(steps.tobytes() + b"\1" * len(steps) + codes.astype(np.uint8).tobytes())
            else:
                planes, scales = np.full(rows, 2, np.uint8), np.full(rows, LADDER_STEP, np.float32)
                path.write_bytes(planes.tobytes() + scales.tobytes() + (2 * values).clip(-4.5, 4.5).tobytes())
        return {"architecture": self._architecture, "tensors": tensors}

    def _cache(self, engine: Engine, teacher: str, length: int) -> list[dict[str, Any]]:
        vocab = self._architecture["vocab"]
        windows = self._random.integers(vocab, size=(WINDOWS, length)).tolist()
        if teacher == "live":
            return [{"tokens": tokens, "teacher": None} for tokens in windows]
        model, cached = engine.load_fixed(self.source), []
        for index, tokens in enumerate(windows):
            path = self._folder / f"{teacher}-{length}-{index}"
            path.touch()
            target = {"path": str(path), "offset": 0}
            if teacher == "dense":
                model.write_probabilities([tokens], target)
                domain, size = DENSE_DOMAIN, length * vocab
            else:
                model.write_samples(
                    [{"tokens": tokens, "draws": self._random.random(length).tolist()}], ENTRIES, target
                )
                domain, size = SPARSE_DOMAIN, path.stat().st_size
            digest = blake3(domain + size.to_bytes(8, "little")).update_mmap(path).hexdigest()
            cached.append({"tokens": tokens, "teacher": {**target, "digest": digest}})
        model.close()
        return cached
