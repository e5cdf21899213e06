"""Raw ranges of files that the caller made."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from tritium_engine.contract import Json, integer
from tritium_engine.failure import EngineError

PATH_FAULTS = {"ENOENT", "ENOTDIR", "EISDIR", "EACCES", "EPERM", "ELOOP", "ENAMETOOLONG", "ESPIPE", "ENXIO"}


def bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class File:
    """Offsets count from the given position. Threads may share one."""

    def __init__(self, position: Json, verb: Literal["read", "write"], contents: str) -> None:
        self.path: str = position["path"]
        self._offset = integer(position["offset"], f"the offset of {contents}", 0)
        self._verb = verb
        self._contents = contents
        # O_NONBLOCK turns a named pipe into an error instead of a wait. Regular files ignore it.
        flags = (os.O_RDONLY if verb == "read" else os.O_WRONLY) | os.O_NONBLOCK
        with self._explaining():
            self._descriptor = os.open(self.path, flags)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._explaining():
            os.close(self._descriptor)

    def try_read(self, offset: int, target: NDArray[Any]) -> bool:
        """Fills a contiguous array, and says whether the file held enough."""
        rest = bytes_of(target)
        with self._explaining():
            while rest and (count := os.preadv(self._descriptor, [rest], self._offset + offset)):
                rest, offset = rest[count:], offset + count
        return not rest

    def read(self, offset: int, target: NDArray[Any]) -> None:
        if not self.try_read(offset, target):
            raise self.refusal("is cut short by the end of the file")

    def write(self, offset: int, source: NDArray[Any]) -> None:
        rest = bytes_of(source)
        with self._explaining():
            while rest:
                count = os.pwrite(self._descriptor, rest, self._offset + offset)
                rest, offset = rest[count:], offset + count

    def refusal(self, fault: str) -> EngineError:
        return EngineError(
            "input", f"{self.path}: {self._contents} {fault}; replace the file with a sound copy"
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"{self.path}: could not {self._verb} {self._contents} ({error.strerror})"
            if errno.errorcode.get(error.errno or 0) in PATH_FAULTS:
                raise EngineError("input", f"{cause}; check that path and its permissions") from error
            remedy = "free space or mend the disk, then repeat the command"
            raise EngineError("storage", f"{cause}; {remedy}") from error
