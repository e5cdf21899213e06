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
def explain_exhaustion(task: str, remedy: str) -> Iterator[None]:
    """Gives each library's way of running out of memory one message. It also works as a decorator."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        text = str(error)
        if isinstance(error, MemoryError) or "can't allocate memory" in text:
            place = "the host"
        elif isinstance(error, torch.OutOfMemoryError) or "out of memory" in text or "ALLOC_FAILED" in text:
            place = "the GPU"
        else:
            raise
        raise EngineError("stage", f"{place} ran out of memory while {task}; {remedy}") from None
