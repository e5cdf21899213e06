"""A GPU's identity and memory use, from CUDA and NVML."""

import ctypes
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch

from tritium_engine.failure import EngineError
from tritium_engine.link import Message

# A sample takes several driver calls, which would noticeably slow a step of a few milliseconds.
SAMPLE_INTERVAL_SECONDS = 0.25
GIB = 2**30
MEMINFO = Path("/proc/meminfo")


def open_cuda_device(ordinal: int) -> torch.device:
    if torch.version.cuda is None:
        raise EngineError(
            "input", f"PyTorch {torch.__version__} was built without CUDA; run `tritium setup --engine`"
        )
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if ordinal >= count:
        raise EngineError(
            "input",
            f"PyTorch {torch.__version__} can use {count} GPUs, but {ordinal + 1} are needed; "
            f"check nvidia-smi, CUDA_VISIBLE_DEVICES, and that the driver runs CUDA {torch.version.cuda}",
        )
    torch.cuda.set_device(ordinal)
    return torch.device("cuda", ordinal)


def _cuda_driver_version() -> int:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def device_memory(device: torch.device) -> tuple[int, int]:
    """Returns the free and the total bytes of a GPU or a MIG slice."""
    free, total = torch.cuda.mem_get_info(device)
    if not torch.cuda.get_device_properties(device).is_integrated:
        return free, total
    # Such a GPU (DGX Spark) uses the system's memory, and CUDA counts the page cache as taken.
    sizes = dict(line.split()[:2] for line in MEMINFO.read_text().splitlines())
    return min(total, max(free, 1024 * int(sizes["MemAvailable:"]))), total


def rounded_total_memory(device: torch.device) -> int:
    """Rounds up to a whole GiB, since CUDA's total changes a little with the kernel or the driver."""
    return GIB * math.ceil(device_memory(device)[1] / GIB)


def _undescribed(bus: str, error: Exception) -> EngineError:
    return EngineError("input", f"NVML cannot describe the GPU at {bus} ({error}); check that nvidia-smi can")


class Gpu:
    def __init__(self, device: torch.device) -> None:
        import pynvml

        self._device = device
        cuda = torch.cuda.get_device_properties(device)
        bus = f"{cuda.pci_domain_id:04x}:{cuda.pci_bus_id:02x}:{cuda.pci_device_id:02x}.0"
        try:
            pynvml.nvmlInit()
            versions = {
                "nvidia_driver_version": pynvml.nvmlSystemGetDriverVersion(),
                "nvml_cuda_driver_version": pynvml.nvmlSystemGetCudaDriverVersion(),
            }
        except pynvml.NVMLError as error:
            raise _undescribed(bus, error) from error
        self._nvml_used: Callable[[], int] | None = None
        try:
            # NVML numbers devices in its own way, and ignores CUDA_VISIBLE_DEVICES.
            handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
            total = pynvml.nvmlDeviceGetMemoryInfo(handle).total
        except (pynvml.NVMLError_NoPermission, pynvml.NVMLError_NotSupported, pynvml.NVMLError_NotFound):
            # A MIG slice may not ask about its card, and a DGX Spark has no memory of its own.
            total = 0
        except pynvml.NVMLError as error:
            raise _undescribed(bus, error) from error
        if total > 0:
            self._nvml_used = lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used
        self.identity: Message = {
            "cuda_ordinal": device.index,
            "device_name": cuda.name,
            "pci_bus_id": bus,
            "cuda_driver_version": _cuda_driver_version(),
            **versions,
            # The fingerprint covers this.
            "total_memory_bytes": total or rounded_total_memory(device),
        }
        self.instruction_set = f"sm_{cuda.major}{cuda.minor}"
        self.sample()

    def sample(self) -> Message:
        free, total = device_memory(self._device)
        pool = torch.cuda.memory_stats(self._device)
        self._sampled_at = time.monotonic()
        self._latest: Message = {
            **({"nvml_used": self._nvml_used()} if self._nvml_used else {}),
            "free": free,
            "total": total,
            "used": pool.get("allocated_bytes.all.current", 0),
            "used_peak": pool.get("allocated_bytes.all.peak", 0),
            "reserved": pool.get("reserved_bytes.all.current", 0),
            "reserved_peak": pool.get("reserved_bytes.all.peak", 0),
        }
        return self._latest

    def recent_sample(self) -> Message:
        is_stale = time.monotonic() - self._sampled_at >= SAMPLE_INTERVAL_SECONDS
        return self.sample() if is_stale else self._latest

    def baseline(self) -> Message:
        """Resets the high-water marks and returns a sample."""
        torch.cuda.reset_peak_memory_stats(self._device)
        return self.sample()
