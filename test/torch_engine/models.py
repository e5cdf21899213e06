"""Generated models, windows and teachers in files, with the values of test/engine/support/models.js."""

import math
import zlib
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3
from block_models import block_start, grid_of
from numpy.typing import NDArray

Json = dict[str, Any]
Values = Callable[[str, tuple[int, ...]], NDArray[Any]]

# Every size is odd or awkward, and the layers make segments of three and two.
ODD = {"layers": 5, "hidden": 27, "intermediate": 45, "vocab": 67, "heads": 4, "kvHeads": 2, "headDim": 6}
QWEN = {**ODD, "layers": 2, "tiedHead": False, "qkvBias": True, "qkNorm": True}
ABSMEAN = {"kind": "absmean", "planes": 2}
LADDER = {"kind": "ladder", "gainRate": 0.25}
FROZEN = {"kind": "blocks", "gainRate": 0.25, "trainsCodes": False}
CODES = {**FROZEN, "trainsCodes": True}
SPARSE = {"kind": "sparse", "entries": 8}


def noise(name: str, size: int) -> NDArray[np.uint32]:
    x = np.arange(size, dtype=np.uint32) * np.uint32(0x9E3779B1) + np.uint32(zlib.adler32(name.encode()))
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(x ^ (x >> 16), dtype=np.uint32)


def uniform(name: str, *shape: int) -> NDArray[np.float64]:
    """Multiples of 2^-23 in [-1, 1)."""
    return ((noise(name, math.prod(shape)) >> 8) / 2**23 - 1).reshape(shape)


def generated(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    values = uniform(name, *shape)
    return (1 + values / 2 if name.endswith("norm.weight") else values / 4).astype(np.float32)


def architecture_of(geometry: Json) -> Json:
    pairs, theta = geometry["headDim"] // 2, geometry.get("ropeTheta", 1e4)
    frequencies = [theta ** (-pair / pairs) for pair in range(pairs)]
    defaults = {"rmsEpsilon": 1e-5, "tiedHead": True, "qkvBias": False, "qkNorm": False}
    return {**defaults, "ropeFrequencies": frequencies, **geometry}


def shapes_of(geometry: Json) -> dict[str, tuple[int, ...]]:
    """Every tensor. The matrices come in canonical order, and so do the residual norms."""
    a = architecture_of(geometry)
    hidden, inner, size = a["hidden"], a["intermediate"], a["headDim"]
    widths = {"q": a["heads"] * size, "k": a["kvHeads"] * size, "v": a["kvHeads"] * size}
    layer: dict[str, tuple[int, ...]] = {
        **{f"self_attn.{kind}_proj.weight": (width, hidden) for kind, width in widths.items()},
        "self_attn.o_proj.weight": (hidden, widths["q"]),
        "mlp.gate_proj.weight": (inner, hidden),
        "mlp.up_proj.weight": (inner, hidden),
        "mlp.down_proj.weight": (hidden, inner),
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        **{f"self_attn.{kind}_proj.bias": (width,) for kind, width in widths.items() if a["qkvBias"]},
        **{f"self_attn.{kind}_norm.weight": (size,) for kind in "qk" if a["qkNorm"]},
    }
    return {
        "model.embed_tokens.weight": (a["vocab"], hidden),
        **{f"model.layers.{i}.{name}": shape for i in range(a["layers"]) for name, shape in layer.items()},
        **({} if a["tiedHead"] else {"lm_head.weight": (a["vocab"], hidden)}),
        "model.norm.weight": (hidden,),
    }


def ladder_start(name: str, matrix: NDArray[np.float32]) -> tuple[NDArray[Any], ...]:
    """Planes, scales and masters, by plain rounding to 1 to 4 planes."""
    planes = (1 + noise(name, len(matrix)) % 4).astype(np.uint8)
    limits = np.float32(3) ** planes / 2
    scales = (np.abs(matrix).max(axis=1) / limits).astype(np.float16).astype(np.float32)
    return planes, scales, (matrix / scales[:, None]).clip(-limits[:, None], limits[:, None])


def settings_of(**changes: object) -> Json:
    return {
        "quantiser": ABSMEAN,
        "teacher": {"kind": "dense"},
        "seqLen": 11,
        "windowsPerStep": 1,
        "adam": {"beta1": 0.875, "beta2": 0.99, "eps": 1e-6, "weightDecay": 0.05},
        "clipNorm": None,
        "compute": "exact",
        "statePolicy": "resident",
        "recomputeActivations": False,
        **changes,
    }


def tokens_of(vocab: int, length: int, number: int = 1) -> list[int]:
    """The first token recurs, so that two positions share an embedding row."""
    tokens: list[int] = (noise(f"tokens {number}", length) % vocab).tolist()
    return [*tokens[:-1], tokens[0]]


def teacher_of(vocab: int, length: int, number: int, entries: int | None) -> NDArray[np.float32]:
    """Rows that sum to only about one. With `entries`, they have at most that many nonzero elements."""
    rows = 3 * uniform(f"teacher {number}", length, vocab) ** 2 / vocab
    if entries is not None:
        ranks = rows.argsort(axis=1).argsort(axis=1)
        rows *= (ranks >= vocab - entries + np.arange(length)[:, None] % 3) * (vocab / entries / 3)
    return rows.astype(np.float32)


class Folder:
    """Writes test files, with all contents at an odd offset."""

    def __init__(self, path: Path) -> None:
        self._paths = (path / f"{number}.bin" for number in count())

    def write(self, contents: bytes = b"") -> Json:
        path = next(self._paths)
        path.write_bytes(b"???" + contents)
        return {"path": str(path), "offset": 3}

    def model(self, geometry: Json, values: Values = generated, quantiser: Json = ABSMEAN) -> Json:
        tensors = {}
        for name, shape in shapes_of(geometry).items():
            arrays, encoding = (values(name, shape),), "f32"
            if quantiser["kind"] == "blocks" and len(shape) == 2:
                position = self.write(block_start(name, arrays[0]).encode())
                tensors[name] = {
                    **position,
                    "encoding": "blocks",
                    "grid": grid_of(name),
                    "hasRemainders": True,
                }
                continue
            if quantiser["kind"] == "ladder" and len(shape) == 2:
                arrays, encoding = ladder_start(name, arrays[0]), "ladder-start"  # type: ignore[assignment]
            tensors[name] = {**self.write(b"".join(a.tobytes() for a in arrays)), "encoding": encoding}
        return {"architecture": architecture_of(geometry), "tensors": tensors}

    def dense(self, rows: NDArray[np.float32]) -> Json:
        return self._window(b"tritium-teacher-probability-window-v1", rows.size, rows.tobytes())

    def sparse(self, pairs: NDArray[np.uint32]) -> Json:
        return self._window(b"tritium-teacher-sample-window-v1", pairs.nbytes, pairs.tobytes())

    def steps(self, geometry: Json, settings: Json, steps: int, lr: float = 1e-3) -> list[Json]:
        each = settings["windowsPerStep"]
        windows = [self._generated_window(geometry["vocab"], settings, 1 + n) for n in range(steps * each)]
        return [
            {"step": 1 + s, "lr": lr, "windows": windows[s * each : (s + 1) * each]} for s in range(steps)
        ]

    def _generated_window(self, vocab: int, settings: Json, number: int) -> Json:
        length, entries = settings["seqLen"], settings["teacher"].get("entries")
        window = {"tokens": tokens_of(vocab, length, number), "teacher": None}
        if settings["teacher"]["kind"] == "live":
            return window
        rows = teacher_of(vocab, length, number, entries)
        if entries is None:
            return {**window, "teacher": self.dense(rows)}
        pairs = np.zeros((length, entries, 2), np.uint32)
        for row, target in zip(rows, pairs, strict=True):
            ids = np.flatnonzero(row)
            target[: len(ids)] = np.stack([ids, row[ids].view(np.uint32)], axis=1)
        return {**window, "teacher": self.sparse(pairs)}

    def _window(self, domain: bytes, size: int, contents: bytes) -> Json:
        digest = blake3(domain + size.to_bytes(8, "little") + contents).hexdigest()
        return {**self.write(contents), "digest": digest}


def contents_of(position: Json) -> bytes:
    return Path(position["path"]).read_bytes()[position["offset"] :]
