"""Reads a model's tensors as f32 on the host, and applies any Net2Wider widening."""

from dataclasses import replace

import torch
from torch import Tensor

from tritium_engine.contract import Json, choice, integer, number
from tritium_engine.failure import EngineError
from tritium_engine.files import File
from tritium_engine.kernels.shapes import Blocks
from tritium_engine.model import blocks, ladder, salt_rows
from tritium_engine.model.absmean import MAX_PLANES
from tritium_engine.model.architecture import Architecture, Matrix
from tritium_engine.model.blocks import Grid

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
QUANTISED = ("salt-rows", "ladder", "ladder-start", "blocks")
# Peak memory per weight while a matrix is read. The worst case is decoding ternary rows.
READING_BYTES = 16
# Stands for a matrix's grid in estimates of memory before calibration: one gain for 32 weights.
ASSUMED_GRID = Grid(tuple(range(16)), 32, 16, (1, 1), 0)


class ModelSource:
    def __init__(self, given: Json) -> None:
        self._tensors: Json = given["tensors"]
        self._stored = self.architecture = Architecture.parse(given["architecture"])
        self._widening = None
        if widening := given.get("widening"):
            width = self._stored.intermediate
            units = [integer(unit, "a source index", 0, width - 1) for unit in widening["sourceIndices"]]
            shares = [number(share, "a unit's share", 0, 1 + 2**-24) for share in widening["shares"]]
            if not width <= len(units) == len(shares):
                raise EngineError("input", f"a widening needs {width} units or more; give each one share")
            self._widening = torch.tensor(units), torch.tensor(shares, dtype=torch.float32)
            self.architecture = replace(self._stored, intermediate=len(units))

    @property
    def narrowest_dtype(self) -> torch.dtype:
        """The smallest type that holds every matrix exactly."""
        first, *others = {self._tensors.get(m.name, {}).get("encoding") for m in self.architecture.matrices}
        return torch.float32 if others or self._widening else FLOATS.get(first, torch.float32)

    def vector(self, name: str, count: int) -> Tensor:
        return self._read(name, 1, count)[0]

    def matrix(self, matrix: Matrix) -> Tensor:
        if self._widening is None or ".mlp." not in matrix.name:
            return self._read(matrix.name, matrix.rows, matrix.cols)
        units, shares = self._widening
        if ".down_proj." in matrix.name:
            return self._read(matrix.name, matrix.rows, self._stored.intermediate)[:, units].mul_(shares)
        return self._read(matrix.name, self._stored.intermediate, matrix.cols)[units]

    def ladder_start(self, matrix: Matrix) -> ladder.Start:
        with self._open(matrix.name) as file:
            if self._tensors[matrix.name]["encoding"] != "ladder-start" or self._widening:
                raise EngineError(
                    "input", f"{matrix.name} is not calibrated; the ladder needs ladder-start matrices"
                )
            return ladder.read_start(file, matrix.rows, matrix.cols)

    def grid(self, matrix: Matrix) -> Grid:
        tensor = self._tensors.get(matrix.name, {})
        is_blocks = tensor.get("encoding") == "blocks" and not self._widening
        return Grid.parse(tensor["grid"], matrix.name, matrix.cols) if is_blocks else ASSUMED_GRID

    def block_start(self, matrix: Matrix) -> tuple[Blocks, Tensor | None]:
        """Returns the matrix and any remainders."""
        with self._open(matrix.name) as file:
            tensor = self._tensors[matrix.name]
            if tensor["encoding"] != "blocks" or self._widening:
                raise EngineError(
                    "input", f"{matrix.name} is not calibrated; a block student needs matrices of blocks"
                )
            has_remainders = tensor.get("hasRemainders", False)
            return blocks.read(file, self.grid(matrix), matrix.rows, matrix.cols, has_remainders)

    def too_large(self, matrix: Matrix) -> EngineError:
        with self._open(matrix.name) as file:
            return file.refusal("holds values too large to quantise")

    def _open(self, name: str) -> File:
        if name not in self._tensors:
            raise EngineError("input", f"the model lacks tensor {name}; use weights that match its config")
        return File(self._tensors[name], "read", f"tensor {name}")

    def _read(self, name: str, rows: int, cols: int) -> Tensor:
        with self._open(name) as file:
            tensor = self._tensors[name]
            encoding = choice(tensor["encoding"], f"the encoding of {name}", *FLOATS, *QUANTISED)
            if encoding in FLOATS:
                stored = torch.empty(rows, cols, dtype=FLOATS[encoding])
                file.read(0, stored.view(torch.uint8).numpy())
                values = stored.float()
            elif encoding == "ladder":
                values = torch.from_numpy(ladder.read(file, rows, cols, tensor["bytes"]))
            elif encoding == "blocks":
                stored_blocks, _ = blocks.read(
                    file, Grid.parse(tensor["grid"], name, cols), rows, cols, False
                )
                values = blocks.weights_of(stored_blocks)
            elif encoding == "ladder-start":
                values = torch.from_numpy(ladder.read_start(file, rows, cols).weights())
            else:
                planes = integer(tensor["planes"], f"the planes of {name}", 1, MAX_PLANES)
                values = torch.from_numpy(salt_rows.read(file, rows, cols, planes))
            if (row := first_non_finite_row(values)) is not None:
                raise file.refusal(f"row {row} holds a non-finite value")
        return values


def first_non_finite_row(values: Tensor) -> int | None:
    # Unlike isfinite on the whole tensor, this makes no full-size temporary.
    invalid = (~(values.amin(1).isfinite() & values.amax(1).isfinite())).nonzero()
    return int(invalid[0]) if len(invalid) else None
