"""Saves and restores ranges of the state arrays, whether they are on the device or on the host."""

from collections.abc import Iterator, Sequence

from blake3 import blake3
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.contract import Json, choice, integer
from tritium_engine.failure import EngineError
from tritium_engine.files import File, bytes_of
from tritium_engine.kernels.shapes import AdamState
from tritium_engine.model.source import first_non_finite_row

PIECE_ELEMENTS = 1 << 22


class StateFiles:
    def __init__(self, arena: Arena, parts: Sequence[AdamState]) -> None:
        """In a checkpoint, each array is the concatenation of its parts."""
        self._parts = parts
        self._elements = sum(len(part.masters) for part in parts)
        self._buffer = arena.allocate_host("scratch", min(PIECE_ELEMENTS, self._elements))

    def save(self, ranges: Sequence[Json]) -> None:
        for given, (array, start, count) in zip(ranges, list(map(self._parse, ranges)), strict=True):
            with File(given, "write", f"state array {array}") as file:
                for offset, piece, buffer in self._pieces(array, start, count):
                    file.write(offset, buffer.copy_(piece).numpy())

    def check_coverage(self, ranges: Sequence[Json]) -> None:
        covered = dict.fromkeys(AdamState._fields, 0)
        for array, start, count in sorted(map(self._parse, ranges)):
            if count:
                covered[array] = start + count if start == covered[array] else -1
        for array, count in covered.items():
            if count != self._elements:
                raise EngineError(
                    "input",
                    f"the checkpoint does not hold each of the {self._elements} elements of state array "
                    f"{array} exactly once; use a checkpoint of this model",
                )

    def restore(self, ranges: Sequence[Json]) -> None:
        for given in ranges:
            array, start, count = self._parse(given)
            with File(given, "read", f"state array {array}") as file:
                for offset, piece, buffer in self._pieces(array, start, count):
                    file.read(offset, buffer.numpy())
                    if first_non_finite_row(piece.copy_(buffer)[None]) is not None:
                        raise file.refusal("holds a non-finite value")

    def digest(self) -> str:
        hasher = blake3(max_threads=blake3.AUTO)
        for _, piece, buffer in self._pieces("masters", 0, self._elements):
            hasher.update(bytes_of(buffer.copy_(piece).numpy()))
        return hasher.hexdigest()

    def _parse(self, given: Json) -> tuple[str, int, int]:
        array = choice(given["array"], "a state array", *AdamState._fields)
        start, count = (integer(given[key], f"a range's {key}", 0) for key in ("start", "count"))
        if count and start + count > self._elements:
            raise EngineError(
                "input",
                f"{given['path']}: its range runs past the {self._elements} elements of state array {array}; "
                "use this model's own layout",
            )
        return array, start, count

    def _pieces(self, array: str, start: int, count: int) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yields each piece's byte offset in the range, the piece, and a host buffer of its size."""
        offset = 0
        for part in self._parts:
            values: Tensor = getattr(part, array)
            stop = min(start + count, len(values))
            for first in range(max(start, 0), stop, PIECE_ELEMENTS):
                piece = values[first : min(first + PIECE_ELEMENTS, stop)]
                yield offset, piece, self._buffer[: len(piece)]
                offset += piece.nbytes
            start -= len(values)
