"""Makes PyTorch deterministic, and reports everything that bit-exact results depend on."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from tritium_experiment.link import RefusalError, say

PACKAGES = ("accelerate", "datasets", "numpy", "peft", "safetensors", "tokenizers", "transformers", "trl")


def _processor() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "type": "cpu",
        "name": next(names, platform.machine()),
        "capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
    }


def _gpu() -> dict[str, Any]:
    if not torch.cuda.is_available():
        raise RefusalError(
            f"PyTorch {torch.__version__} sees no GPU; check the driver and CUDA_VISIBLE_DEVICES, "
            "or prepare the experiment with --device cpu"
        )
    major, minor = torch.cuda.get_device_capability()
    return {
        "type": "cuda",
        "name": torch.cuda.get_device_name(),
        "capability": f"{major}.{minor}",
        "threads": None,
    }


def start(device: str) -> None:
    """Call this before loading a model, since the stage may refuse the runtime that it reports."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    # Filling writes every tensor twice, to guard against reads of unwritten memory that no layer here makes.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    packages = {name: version(name) for name in PACKAGES} | {"torch": str(torch.__version__)}
    hardware = _gpu() if device == "cuda" else _processor()
    say("runtime", runtime={"python": platform.python_version(), "packages": packages, "device": hardware})
