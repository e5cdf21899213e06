"""Threads read and check batches ahead, and each is uploaded while the one before it computes."""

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
from tritium_engine.training.ahead import ahead
from tritium_engine.training.batch import Batch
from tritium_engine.training.settings import Settings

READERS = 12
# One core reads and hashes a few GB/s, so it takes many to keep a GPU in dense windows.
MOST_SLOTS = 12
SLOTS_BYTES = 1280 << 20


class Slot(NamedTuple):
    batch: Batch
    uploaded: Event


class Reading(NamedTuple):
    step: int
    place: int
    scalars: list[list[np.float32]]
    slot: Slot
    windows: list[Future[None]]


class Feed:
    def __init__(self, arena: Arena, settings: Settings, vocab: int) -> None:
        self._settings, self._device = settings, arena.device
        on_device = partial(arena.take, "teacher", dtype=torch.int32)
        on_host = partial(arena.take_host, "teacher", dtype=torch.int32)
        self.batch = Batch(on_device, settings, vocab)
        self._landing = on_device(len(self.batch.words))
        slots = min(MOST_SLOTS, max(2, SLOTS_BYTES // self._landing.nbytes)) if self._device.is_gpu else 2
        self._slots = [Slot(Batch(on_host, settings, vocab), self._device.event()) for _ in range(slots)]
        self._uploads = self._device.new_stream()
        self._landing_free = self._device.event()

    def deliver(self, steps: Iterable[Json], first_step: int) -> Generator[tuple[int, int], None, None]:
        """Queues the filling of `batch`, and yields the step's number and the batch's place in it."""
        self._landing_free.record()
        with ThreadPoolExecutor(READERS, "teacher") as pool:
            for reading in ahead(self._start_reading(pool, steps, first_step), len(self._slots)):
                for window in reading.windows:
                    window.result()
                reading.slot.batch.scalars.numpy()[:] = reading.scalars
                self._upload(reading.slot)
                yield reading.step, reading.place

    def _start_reading(
        self, pool: ThreadPoolExecutor, steps: Iterable[Json], first_step: int
    ) -> Iterator[Reading]:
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
                yield Reading(step, index, scalars, slot, tasks)

    def _upload(self, slot: Slot) -> None:
        with self._device.using(self._uploads):
            self._landing_free.wait()
            self._landing.copy_(slot.batch.words, non_blocking=True)
            slot.uploaded.record()
        slot.uploaded.wait()
        self.batch.words.copy_(self._landing)
        self._landing_free.record()


def _read(slot: Slot, place: int, step: int, window: Json) -> None:
    slot.uploaded.synchronize()
    slot.batch.read_window(place, step, window)
