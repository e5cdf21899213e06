"""Prefetches batches: threads read and verify them ahead, and each uploads while the previous computes."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from torch.cuda import Event

from tritium_engine.arena import Arena
from tritium_engine.contract import Json
from tritium_engine.failure import EngineError
from tritium_engine.training.batch import Batch
from tritium_engine.training.lookahead import lookahead
from tritium_engine.training.settings import Settings

READERS = 12
# One core reads and hashes only a few GB/s, so it takes many to supply a GPU with dense windows.
MAX_SLOTS = 12
SLOTS_BYTES = 1280 << 20


class Slot(NamedTuple):
    batch: Batch
    uploaded: Event


class PendingBatch(NamedTuple):
    step: int
    batch_index: int
    scalars: list[list[np.float32]]
    slot: Slot
    windows: list[Future[None]]


class Prefetcher:
    def __init__(self, arena: Arena, settings: Settings, vocab: int) -> None:
        self._settings, self._device = settings, arena.device
        on_device = partial(arena.allocate, "teacher", dtype=torch.int32)
        on_host = partial(arena.allocate_host, "teacher", dtype=torch.int32)
        self.batch = Batch(on_device, settings, vocab)
        self._staging = on_device(len(self.batch.words))
        slots = min(MAX_SLOTS, max(2, SLOTS_BYTES // self._staging.nbytes)) if self._device.is_gpu else 2
        self._slots = [Slot(Batch(on_host, settings, vocab), self._device.event()) for _ in range(slots)]
        self._uploads = self._device.new_stream()
        self._staging_free = self._device.event()

    def deliver(self, steps: Iterable[Json], first_step: int) -> Generator[tuple[int, int], None, None]:
        """Queues the upload of each batch into `batch`, and yields its step and its index within the step."""
        self._staging_free.record()
        with ThreadPoolExecutor(READERS, "teacher") as pool:
            for pending in lookahead(self._start_reading(pool, steps, first_step), len(self._slots)):
                for window in pending.windows:
                    window.result()
                pending.slot.batch.scalars.numpy()[:] = pending.scalars
                self._upload(pending.slot)
                yield pending.step, pending.batch_index

    def _start_reading(
        self, pool: ThreadPoolExecutor, steps: Iterable[Json], first_step: int
    ) -> Iterator[PendingBatch]:
        settings, slots = self._settings, cycle(self._slots)
        for step, given in enumerate(steps, first_step):
            if given["step"] != step:
                raise EngineError("stage", f"step {given['step']} is out of order; the next step is {step}")
            if (count := len(given["windows"])) != settings.windows:
                raise EngineError("input", f"step {step} has {count} windows; give {settings.windows}")
            scalars = settings.scalars(step, given["lr"])
            for index in range(settings.batches):
                slot, windows = next(slots), given["windows"][index * settings.batch_windows :]
                tasks = [
                    pool.submit(_read, slot, at, step, windows[at]) for at in range(settings.batch_windows)
                ]
                yield PendingBatch(step, index, scalars, slot, tasks)

    def _upload(self, slot: Slot) -> None:
        with self._device.using(self._uploads):
            self._staging_free.wait()
            self._staging.copy_(slot.batch.words, non_blocking=True)
            slot.uploaded.record()
        slot.uploaded.wait()
        self.batch.words.copy_(self._staging)
        self._staging_free.record()


def _read(slot: Slot, index: int, step: int, window: Json) -> None:
    slot.uploaded.synchronize()
    slot.batch.read_window(index, step, window)
