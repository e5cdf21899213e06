"""Spreads NumPy's work on a matrix over the cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")
RUN_ELEMENTS = 1 << 18
# What a thread may hold while it works on one run.
RUN_BYTES = 48 * RUN_ELEMENTS


def map_row_runs(work: Callable[[slice], Result], rows: int, cols: int) -> list[Result]:
    count = max(1, RUN_ELEMENTS // cols)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, (slice(first, first + count) for first in range(0, rows, count))))
