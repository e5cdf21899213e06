"""Where the arithmetic runs. The processor's streams and events do nothing, so one code serves both."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch.cuda import Event, Stream

from tritium_engine.failure import EngineError
from tritium_engine.kernels.plain import Kernels

OLDEST_CAPABILITY = (8, 0)


class Moment:
    """When a device finishes what has been queued so far. The host may hear of that much later."""

    def __init__(self, device: "Device") -> None:
        self._seconds = time.perf_counter()
        self._event = Event(enable_timing=True, blocking=True) if device.is_gpu else None
        if self._event:
            self._event.record()

    def wait(self) -> None:
        if self._event:
            self._event.synchronize()

    def milliseconds_since(self, earlier: "Moment") -> float:
        if self._event and earlier._event:
            return float(earlier._event.elapsed_time(self._event))
        return 1000 * (self._seconds - earlier._seconds)


@dataclass(frozen=True)
class Device:
    place: torch.device
    kernels: Kernels

    @classmethod
    def open(cls, place: torch.device) -> Self:
        torch.set_float32_matmul_precision("highest")
        if place.type == "cpu":
            return cls(place, Kernels())
        torch.cuda.set_device(place)
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        _check_gpu(place)
        # Only a GPU needs Triton.
        from tritium_engine.kernels.fused import FusedKernels

        return cls(place, FusedKernels())

    @property
    def is_gpu(self) -> bool:
        return self.place.type == "cuda"

    def event(self) -> Event:
        return Event(blocking=True) if self.is_gpu else cast(Event, torch.cpu.Event())

    def new_stream(self) -> Stream:
        return Stream(self.place) if self.is_gpu else cast(Stream, torch.cpu.Stream())

    def using(self, stream: Stream) -> AbstractContextManager[None]:
        return cast(AbstractContextManager[None], torch.get_device_module(self.place).stream(stream))

    def synchronize(self) -> None:
        torch.get_device_module(self.place).synchronize(self.place)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """On a GPU, runs the work once to compile its kernels, and returns the replay of its CUDA graph."""
        if not self.is_gpu:
            return work
        work()
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog makes CUDA calls of its own meanwhile.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            work()
        return graph.replay


def _check_gpu(place: torch.device) -> None:
    if torch.cuda.get_device_capability(place) < OLDEST_CAPABILITY:
        raise EngineError(
            "input",
            f"{torch.cuda.get_device_name(place)} has no bf16 tensor cores; "
            "use a GPU of compute capability 8.0 or later, or the native engine",
        )
    # The environment can force TF32 on every product, which would round this value to 1.
    values = torch.full((256, 256), 1 + 2**-20, device=place)
    if not torch.equal(values @ torch.eye(256, device=place), values):
        raise EngineError(
            "input",
            "this GPU rounds f32 products to TF32; "
            "unset NVIDIA_TF32_OVERRIDE and TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
        )
