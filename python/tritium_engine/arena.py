"""Allocates all long-lived tensors, so that the same code can also measure them without allocating."""

import math
import mmap
import weakref
from collections import Counter

import torch
from torch import Tensor

from tritium_engine.device import Device


class Arena:
    def __init__(self, device: Device, *, measuring: bool = False) -> None:
        self.device = device
        self.host_bytes: Counter[str] = Counter()
        self.device_bytes: Counter[str] = Counter() if device.is_gpu else self.host_bytes
        self._measuring = measuring
        self._pinned: list[Tensor] = []
        # Pages must be unpinned before they are unmapped, even if nobody calls this.
        self.release = weakref.finalize(self, _unpin, device, self._pinned)
        self.release.atexit = False

    def allocate(self, segment: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Returns zeros on the device, counted under `segment`."""
        self.device_bytes[segment] += math.prod(shape) * dtype.itemsize
        return torch.zeros(shape, dtype=dtype, device="meta" if self._measuring else self.device.torch_device)

    def allocate_host(self, segment: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Returns zeros in pinned host memory, which a GPU can copy to and from while it computes."""
        size = math.prod(shape) * dtype.itemsize
        self.host_bytes[segment] += size
        if self._measuring or not self.device.is_gpu:
            return torch.zeros(shape, dtype=dtype, device="meta" if self._measuring else "cpu")
        self._pinned.append(_pin(size))
        return self._pinned[-1].view(dtype).view(shape)


def _pin(size: int) -> Tensor:
    """Avoids torch's pinned allocator, which rounds up to a power of two and can double the state's size."""
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError from error
    # Zeroing takes the page faults on all cores, where the driver would take them on one.
    tensor = torch.frombuffer(pages, dtype=torch.uint8).zero_()
    if int(torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), size, 0)) != 0:
        raise MemoryError
    return tensor


def _unpin(device: Device, pinned: list[Tensor]) -> None:
    if pinned:
        device.synchronize()
    while pinned:
        tensor = pinned.pop()
        torch.cuda.cudart().cudaHostUnregister(tensor.data_ptr())
