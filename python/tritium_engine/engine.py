"""The Engine interface of engine.ts, on one device."""

import re
from collections.abc import Iterator
from pathlib import Path

import torch

from tritium_engine.calibration import block_calibrator
from tritium_engine.calibration.calibrate import calibrate
from tritium_engine.contract import Json
from tritium_engine.device import Device
from tritium_engine.failure import explain_out_of_memory
from tritium_engine.model.fixed_model import FixedModel
from tritium_engine.model.sampler import Sampler
from tritium_engine.model.source import ModelSource
from tritium_engine.peers import Peers, SingleRank
from tritium_engine.training import memory
from tritium_engine.training.prefetcher import MAX_SLOTS
from tritium_engine.training.settings import Settings
from tritium_engine.training.student import Student
from tritium_engine.training.trainer import GPU_STEPS_IN_FLIGHT

# Increment this whenever the same inputs, hardware and libraries would train to different bits.
NUMERICS = 1
# The maximum number of inputs that `Student.train` consumes before it yields a result.
STEPS_AHEAD = MAX_SLOTS + GPU_STEPS_IN_FLIGHT - 1


class Engine:
    @explain_out_of_memory("starting", "free some, or choose another device")
    def __init__(self, device: torch.device, peers: Peers | None = None) -> None:
        self.device = Device.open(device)
        self._peers = peers or SingleRank()

    def load_fixed(
        self, model: Json, naive_planes: int | None = None, *, streams: bool = False
    ) -> FixedModel:
        """With `streams`, the layers stay in host memory."""
        return FixedModel(self.device, ModelSource(model), naive_planes, streams=streams)

    def load_sampler(self, model: Json, text: Json) -> Sampler:
        return Sampler(self.device, ModelSource(model), text)

    def load_student(self, model: Json, settings: Json) -> Student:
        """With several ranks, each step's input must hold only this rank's share of `windowsPerStep`."""
        source, parsed = ModelSource(model), Settings(settings, self._peers.size)
        memory.require_memory(self.device, source, parsed)
        return Student(self.device, source, parsed, self._peers)

    def calibrate(self, model: Json, calibration: Json) -> Iterator[tuple[int, int]]:
        return calibrate(self.device, ModelSource(model), calibration)

    def load_calibrator(self, model: Json, options: Json) -> block_calibrator.BlockCalibrator:
        return block_calibrator.BlockCalibrator(self.device, ModelSource(model), options)

    def calibrator_memory(self, model: Json, options: Json) -> memory.Memory:
        return block_calibrator.measure(self.device, ModelSource(model).architecture, options)

    def student_memory(self, model: Json, settings: Json) -> memory.Memory:
        return memory.measure(self.device, ModelSource(model), Settings(settings, self._peers.size))

    def memory_peaks(self) -> dict[str, int]:
        """This process's high-water marks."""
        torch_device, is_gpu = self.device.torch_device, self.device.is_gpu
        return {
            "deviceAllocatedBytes": torch.cuda.max_memory_allocated(torch_device) if is_gpu else 0,
            "deviceReservedBytes": torch.cuda.max_memory_reserved(torch_device) if is_gpu else 0,
            "hostResidentBytes": _resident_peak(),
        }


def _resident_peak() -> int:
    """Returns the peak RSS. Unlike getrusage, VmHWM does not inherit the parent process's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10
