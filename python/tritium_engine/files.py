"""Reads and writes byte ranges of existing files."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from tritium_engine.contract import Json, integer
from tritium_engine.failure import EngineError

PATH_ERRORS = {"ENOENT", "ENOTDIR", "EISDIR", "EACCES", "EPERM", "ELOOP", "ENAMETOOLONG", "ESPIPE", "ENXIO"}


def bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class File:
    """An existing file, with offsets relative to a position in it. Thread-safe."""

    def __init__(self, position: Json, operation: Literal["read", "write"], contents: str) -> None:
        self.path: str = position["path"]
        self._offset = integer(position["offset"], f"the offset of {contents}", 0)
        self._operation = operation
        self._contents = contents
        # O_NONBLOCK turns a named pipe into an error instead of a wait. Regular files ignore it.
        flags = (os.O_RDONLY if operation == "read" else os.O_WRONLY) | os.O_NONBLOCK
        with self._translate_errors():
            self._descriptor = os.open(self.path, flags)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._translate_errors():
            os.close(self._descriptor)

    def try_read(self, offset: int, target: NDArray[Any]) -> bool:
        """Fills a contiguous array. Returns False if the file is too short."""
        rest = bytes_of(target)
        with self._translate_errors():
            while rest and (count := os.preadv(self._descriptor, [rest], self._offset + offset)):
                rest, offset = rest[count:], offset + count
        return not rest

    def read(self, offset: int, target: NDArray[Any]) -> None:
        if not self.try_read(offset, target):
            raise self.refusal("is cut short by the end of the file")

    def write(self, offset: int, source: NDArray[Any]) -> None:
        rest = bytes_of(source)
        with self._translate_errors():
            while rest:
                count = os.pwrite(self._descriptor, rest, self._offset + offset)
                rest, offset = rest[count:], offset + count

    def refusal(self, problem: str) -> EngineError:
        return EngineError(
            "input", f"{self.path}: {self._contents} {problem}; replace the file with an undamaged copy"
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"{self.path}: could not {self._operation} {self._contents} ({error.strerror})"
            if errno.errorcode.get(error.errno or 0) in PATH_ERRORS:
                raise EngineError("input", f"{cause}; check that path and its permissions") from error
            remedy = "free space or fix the disk, then repeat the command"
            raise EngineError("storage", f"{cause}; {remedy}") from error
