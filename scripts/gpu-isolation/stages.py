"""What training asks of a GPU, one case for each stage. Each checks its result, and prints what it could see.

stages.py CASE DEVICE KEY_FILE
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset


def train(device: str) -> None:
    """Fits y = 3x, from workers and through pinned memory."""
    inputs = torch.linspace(-1, 1, 2048)[torch.randperm(2048)].unsqueeze(1)
    is_cuda = device == "cuda"
    loader = DataLoader(TensorDataset(inputs, 3 * inputs), batch_size=32, num_workers=2, pin_memory=is_cuda)
    model = torch.nn.Linear(1, 1, bias=False, device=device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    for x, y in loader:
        assert x.is_pinned() == is_cuda
        optimiser.zero_grad()
        (model(x.to(device, non_blocking=True)) - y.to(device)).square().mean().backward()
        optimiser.step()
    assert abs(model.weight.item() - 3) < 1e-3


def add_one(_index: int, shared: torch.Tensor) -> None:
    assert shared.add_(1).sum().item() == len(shared)


def share(device: str) -> None:
    """Another process writes to this one's tensor, which on a GPU takes CUDA IPC."""
    shared = torch.zeros(1024, device=device).share_memory_()
    assert shared.sum().item() == 0
    torch.multiprocessing.spawn(add_one, (shared,))  # type: ignore[attr-defined, no-untyped-call]
    assert shared.sum().item() == 1024


def all_reduce(backend: str, device: str) -> None:
    dist.init_process_group(backend)
    train(device)
    total = torch.tensor([dist.get_rank() + 1.0], device=device)
    dist.all_reduce(total)
    assert total.item() == sum(range(dist.get_world_size() + 1))
    dist.destroy_process_group()


def kernel(device: str) -> None:
    """Triton compiles it, and caches it in the user's home folder."""
    from triton_kernel import double

    values = torch.arange(1024.0, device=device)
    double[(1,)](values, 1024)
    assert values.tolist() == [2.0 * value for value in range(1024)]


def can_read(path: Path) -> bool:
    try:
        return bool(path.read_bytes())
    except OSError:
        return False


CASES: dict[str, Callable[[str], None]] = {
    "train": train,
    "share": share,
    "gloo": lambda device: all_reduce("gloo", device),
    "nccl": lambda device: all_reduce("nccl", device),
    "kernel": kernel,
}

if __name__ == "__main__":
    case, device, key = sys.argv[1:]
    CASES[case](device)
    seen = {"uid": os.getuid(), "gpus": torch.cuda.device_count(), "key": can_read(Path(key))}
    os.write(1, f"{json.dumps(seen)}\n".encode())
