"""Helpers that call the engine, create the files that it needs and read back its results."""

import math
from collections.abc import Iterable

import numpy as np
from block_models import grid_of
from models import Folder, Json, contents_of, shapes_of
from numpy.typing import NDArray

from tritium_engine.model.fixed_model import FixedModel
from tritium_engine.training.student import Student

ARRAYS = ("masters", "m", "v")


def residual_norms(geometry: Json) -> list[str]:
    return [name for name in shapes_of(geometry) if name.endswith(("layernorm.weight", "model.norm.weight"))]


def state_length(geometry: Json, settings: Json) -> int:
    quantiser, length = settings["quantiser"], 0
    for name, (rows, *cols) in shapes_of(geometry).items():
        if cols and quantiser["kind"] == "blocks":
            grid = grid_of(name)
            gains = math.ceil(cols[0] / grid["blockSize"]) * (2 if grid["maxOffsetMultiplier"] else 1)
            length += rows * (cols[0] * quantiser["trainsCodes"] + gains)
        elif cols:
            length += rows * (cols[0] + (quantiser["kind"] == "ladder"))
    return int(length + (quantiser["kind"] != "absmean") * len(residual_norms(geometry)) * geometry["hidden"])


def save(folder: Folder, student: Student, length: int, shards: int = 1) -> list[Json]:
    chunk = -(-length // shards)
    ranges = [
        {**folder.write(), "array": array, "start": start, "count": min(chunk, length - start)}
        for array in ARRAYS
        for start in range(0, length, chunk)
    ]
    student.save(ranges)
    return ranges


def state_of(folder: Folder, student: Student, length: int) -> NDArray[np.float32]:
    """[(masters, m, v), element]"""
    return np.stack([np.frombuffer(contents_of(part), np.float32) for part in save(folder, student, length)])


def losses_of(student: Student, steps: Iterable[Json]) -> list[float]:
    return [result["loss"] for result in student.train(steps)]


def probabilities_of(folder: Folder, model: FixedModel, tokens: list[int]) -> NDArray[np.float32]:
    target = folder.write()
    model.write_probabilities([tokens], target)
    return np.frombuffer(contents_of(target), np.float32).reshape(len(tokens), -1)


def relative_error(values: NDArray[np.floating], expected: NDArray[np.floating]) -> float:
    return float(np.linalg.norm(values - expected.astype(np.float64)) / np.linalg.norm(expected))
