"""GPUs whose memory NVML does not report, with stand-ins for CUDA's and NVML's answers."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pynvml
import pytest
import torch

from tritium_engine import hardware
from tritium_engine.failure import EngineError
from tritium_engine.model import sampler

GIB = 2**30
CUDA_TOTAL = 10 * GIB - 12345
# A window of 512 tokens takes 1 MiB of its KV cache.
DECODER: Any = SimpleNamespace(
    architecture=SimpleNamespace(layers=8, key_width=64, vocab=1, elements=1),
    dtype=torch.bfloat16,
    device=SimpleNamespace(is_gpu=True, torch_device=None),
)


def open_gpu(patch: pytest.MonkeyPatch, nvml_error: int | None, is_integrated: int = 0) -> hardware.Gpu:
    def memory_info(_: object) -> SimpleNamespace:
        if nvml_error is not None:
            raise pynvml.NVMLError(nvml_error)
        return SimpleNamespace(total=11 * GIB, used=7)

    bus = {"pci_domain_id": 0, "pci_bus_id": 1, "pci_device_id": 0}
    properties = SimpleNamespace(name="GPU", major=9, minor=0, is_integrated=is_integrated, **bus)
    patch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    patch.setattr(torch.cuda, "mem_get_info", lambda _: (GIB, CUDA_TOTAL))
    patch.setattr(torch.cuda, "memory_stats", lambda _: {})
    patch.setattr(hardware, "_cuda_driver_version", lambda: 13000)
    patch.setattr(pynvml, "nvmlInit", lambda: None)
    patch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
    patch.setattr(pynvml, "nvmlSystemGetCudaDriverVersion", lambda: 13000)
    patch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", lambda _: object())
    patch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory_info)
    return hardware.Gpu(torch.device("cuda", 0))


def test_a_whole_card_keeps_the_figures_of_nvml(monkeypatch: pytest.MonkeyPatch) -> None:
    gpu = open_gpu(monkeypatch, None)
    assert (gpu.identity["total_memory_bytes"], gpu.sample()["nvml_used"]) == (11 * GIB, 7)


def test_a_mig_slice_is_described_by_cuda(monkeypatch: pytest.MonkeyPatch) -> None:
    gpu = open_gpu(monkeypatch, pynvml.NVML_ERROR_NO_PERMISSION)
    sample = gpu.sample()
    assert gpu.identity["total_memory_bytes"] == 10 * GIB
    assert (sample["free"], sample["total"], "nvml_used" in sample) == (GIB, CUDA_TOTAL, False)


def test_shared_memory_counts_the_page_cache_as_free(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    meminfo = tmp_path / "meminfo"
    meminfo.write_text("MemFree:   1048576 kB\nMemAvailable:   8388608 kB\nHugePages_Total:   0\n")
    monkeypatch.setattr(hardware, "MEMINFO", meminfo)
    gpu = open_gpu(monkeypatch, pynvml.NVML_ERROR_NOT_SUPPORTED, is_integrated=1)
    assert gpu.sample()["free"] == 8 * GIB
    assert sampler._slot_count(DECODER, 512, 10_000) == 7 * 1024


def test_a_sampler_has_the_same_rows_under_any_driver(monkeypatch: pytest.MonkeyPatch) -> None:
    open_gpu(monkeypatch, None)
    counts = set()
    for total in (4 * GIB - 12345, 4 * GIB - (600 << 20)):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, total=total: (GIB, total))
        counts.add(sampler._row_count(DECODER, 512, 3400))
    assert counts == {3400}


def test_a_lost_gpu_is_still_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(EngineError, match="NVML cannot describe the GPU at 0000:01:00"):
        open_gpu(monkeypatch, pynvml.NVML_ERROR_GPU_IS_LOST)
