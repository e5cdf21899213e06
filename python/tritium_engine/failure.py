"""Errors that reach the user, with the kinds of the daemon's TritiumError."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

Kind = Literal["input", "altered", "stage", "storage"]


class EngineError(Exception):
    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message


@contextmanager
def explain_out_of_memory(task: str, remedy: str) -> Iterator[None]:
    """Turns any library's out-of-memory error into one EngineError. It also works as a decorator."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        text = str(error)
        if isinstance(error, MemoryError) or "can't allocate memory" in text:
            location = "the host"
        elif isinstance(error, torch.OutOfMemoryError) or "out of memory" in text or "ALLOC_FAILED" in text:
            location = "the GPU"
        else:
            raise
        raise EngineError("stage", f"{location} ran out of memory while {task}; {remedy}") from None
