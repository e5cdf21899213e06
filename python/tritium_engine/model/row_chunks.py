"""Runs NumPy work on chunks of a matrix's rows in parallel."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")
CHUNK_ELEMENTS = 1 << 18
# An upper bound on one thread's memory while it works on a chunk.
CHUNK_BYTES = 48 * CHUNK_ELEMENTS


def map_row_chunks(work: Callable[[slice], Result], rows: int, cols: int) -> list[Result]:
    count = max(1, CHUNK_ELEMENTS // cols)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, (slice(first, first + count) for first in range(0, rows, count))))
