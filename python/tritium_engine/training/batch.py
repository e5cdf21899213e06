"""A batch's tokens, teacher data and AdamW scalars, packed in one buffer so that one copy uploads them."""

from collections.abc import Callable

import numpy as np
import torch
from blake3 import blake3
from numpy.typing import NDArray
from torch import Tensor

from tritium_engine.contract import Json
from tritium_engine.failure import EngineError
from tritium_engine.files import File, bytes_of
from tritium_engine.model.decoder import check_tokens
from tritium_engine.training.settings import ADAM_SCALARS, Settings

DENSE_DOMAIN = b"tritium-teacher-probability-window-v1"
SPARSE_DOMAIN = b"tritium-teacher-sample-window-v1"
# Each piece is hashed while it is still in cache.
PIECE_WORDS = 1 << 18
ALIGNMENT_WORDS = 32
REBUILD = "restore or rebuild the teacher cache"


class Batch:
    def __init__(self, allocate: Callable[[int], Tensor], settings: Settings, vocab: int) -> None:
        """`allocate(n)` returns a buffer of n i32 words."""
        self._settings, self._vocab = settings, vocab
        tokens = settings.batch_tokens
        row_words = 0 if settings.live_teacher else 2 * settings.entries if settings.entries else vocab
        teacher_start = ALIGNMENT_WORDS + tokens + -tokens % ALIGNMENT_WORDS
        self.words = allocate(teacher_start + tokens * row_words)
        self.scalars = self.words[: 2 * ADAM_SCALARS].view(torch.float32).view(2, ADAM_SCALARS)
        self.tokens = self.words[ALIGNMENT_WORDS : ALIGNMENT_WORDS + tokens]
        self.teacher = self.words[teacher_start:].view(tokens, row_words)

    def read_window(self, index: int, step: int, window: Json) -> None:
        """Fills one window of a batch on the host. Threads may fill different ones."""
        length, entries = self._settings.seq_len, self._settings.entries
        if len(window["tokens"]) != length:
            raise EngineError("input", f"step {step} has a window of the wrong size; give {length} tokens")
        positions = slice(index * length, (index + 1) * length)
        self.tokens.numpy()[positions] = check_tokens(window["tokens"], self._vocab)
        if self._settings.live_teacher:
            return
        if window["teacher"] is None:
            raise EngineError(
                "input", f"step {step} has a window with no teacher; say where the cache holds it"
            )
        words = self.teacher.numpy()[positions].reshape(-1)
        domain, size = (SPARSE_DOMAIN, words.nbytes) if entries else (DENSE_DOMAIN, words.size)
        _read_checked(words, window["teacher"], step, domain + size.to_bytes(8, "little"))
        if entries and (problem := _find_problem(words.reshape(length, entries, 2), self._vocab)):
            path = window["teacher"]["path"]
            raise EngineError("input", f"{path}: the teacher window of step {step} {problem}; {REBUILD}")


def _read_checked(words: NDArray[np.int32], teacher: Json, step: int, prefix: bytes) -> None:
    """Reads a teacher window, and verifies the digest of exactly the bytes that the step will use."""
    hasher, contents = blake3(prefix), f"the teacher window of step {step}"
    with File(teacher, "read", contents) as file:
        for first in range(0, len(words), PIECE_WORDS):
            piece = words[first : first + PIECE_WORDS]
            if not file.try_read(first * words.itemsize, piece):
                raise EngineError("altered", f"{file.path} ends inside {contents}; {REBUILD}")
            hasher.update(bytes_of(piece))
    if hasher.hexdigest() != teacher["digest"]:
        raise EngineError("altered", f"{teacher['path']}: {contents} has changed; {REBUILD}")


def _find_problem(pairs: NDArray[np.int32], vocab: int) -> str | None:
    """Validates sparse pairs. The loss writes to every weighted id, so ids must be in range and unique."""
    ids, weights = pairs[..., 0], pairs.view(np.float32)[..., 1]
    if ids.min() < 0 or ids.max() >= vocab:
        return f"names a token outside the model's vocabulary of {vocab}"
    if not 0 <= weights.min() <= weights.max() < np.inf:
        return "holds a negative or non-finite weight"
    highest_so_far = np.maximum.accumulate(np.where(weights > 0, ids, -1), axis=1)
    if np.any((weights[:, 1:] > 0) & (ids[:, 1:] <= highest_so_far[:, :-1])):
        return "holds tokens that do not ascend"
    return None
