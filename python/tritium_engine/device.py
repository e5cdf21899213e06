"""The compute device. Streams and events are no-ops on the CPU, so the same code serves both kinds."""

import gc
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch.cuda import Event, Stream

from tritium_engine.failure import EngineError
from tritium_engine.kernels.plain import Kernels

MIN_CAPABILITY = (8, 0)


class Timestamp:
    """The time at which the device finishes the work queued so far. The host may learn it much later."""

    def __init__(self, device: "Device") -> None:
        self._seconds = time.perf_counter()
        self._event = Event(enable_timing=True, blocking=True) if device.is_gpu else None
        if self._event:
            self._event.record()

    def wait(self) -> None:
        if self._event:
            self._event.synchronize()

    def milliseconds_since(self, earlier: "Timestamp") -> float:
        if self._event and earlier._event:
            return float(earlier._event.elapsed_time(self._event))
        return 1000 * (self._seconds - earlier._seconds)


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    kernels: Kernels

    @classmethod
    def open(cls, torch_device: torch.device) -> Self:
        torch.set_float32_matmul_precision("highest")
        if torch_device.type == "cpu":
            return cls(torch_device, Kernels())
        torch.cuda.set_device(torch_device)
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        _check_gpu(torch_device)
        # Only a GPU needs Triton.
        from tritium_engine.kernels.fused import FusedKernels

        return cls(torch_device, FusedKernels())

    @property
    def is_gpu(self) -> bool:
        return self.torch_device.type == "cuda"

    def event(self) -> Event:
        return Event(blocking=True) if self.is_gpu else cast(Event, torch.cpu.Event())

    def new_stream(self) -> Stream:
        return Stream(self.torch_device) if self.is_gpu else cast(Stream, torch.cpu.Stream())

    def using(self, stream: Stream) -> AbstractContextManager[None]:
        return cast(AbstractContextManager[None], torch.get_device_module(self.torch_device).stream(stream))

    def synchronize(self) -> None:
        torch.get_device_module(self.torch_device).synchronize(self.torch_device)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """On a GPU, runs `work` once to compile its kernels, and returns a replay of its CUDA graph."""
        if not self.is_gpu:
            return work
        work()
        graph = torch.cuda.CUDAGraph()
        # Collecting an earlier model's graph would invalidate the capture.
        gc.disable()
        try:
            # thread_local, because NCCL's watchdog thread makes CUDA calls during the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                work()
        finally:
            gc.enable()
        return graph.replay


def _check_gpu(torch_device: torch.device) -> None:
    if torch.cuda.get_device_capability(torch_device) < MIN_CAPABILITY:
        raise EngineError(
            "input",
            f"{torch.cuda.get_device_name(torch_device)} has no bf16 tensor cores; "
            "use a GPU of compute capability 8.0 or later, or the native engine",
        )
    # Environment variables can force TF32 for every matmul, which would round this value to 1.
    values = torch.full((256, 256), 1 + 2**-20, device=torch_device)
    if not torch.equal(values @ torch.eye(256, device=torch_device), values):
        raise EngineError(
            "input",
            "this GPU rounds f32 products to TF32; "
            "unset NVIDIA_TF32_OVERRIDE and TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
        )
