"""Reads from a DataLoader with workers, and goes on for twenty batches after SIGTERM before it saves."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    heard: list[int] = []
    signal.signal(signal.SIGTERM, lambda which, _: heard.append(which))
    rank = int(os.environ.get("RANK", "0"))
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    loader = DataLoader(
        TensorDataset(torch.zeros(1_000_000)), num_workers=1, multiprocessing_context=sys.argv[1]
    )
    batches = iter(loader)
    next(batches)
    with Path("up").open("a") as up:
        up.write("\n")
    while not heard:
        next(batches)
        time.sleep(0.01)
    if "RANK" in os.environ:
        torch.distributed.barrier()
    for _ in range(20):
        next(batches)
        time.sleep(0.02)
    with Path("saved").open("a") as saved:
        saved.write(f"rank {rank}, signals {len(heard)}\n")


if __name__ == "__main__":
    main()
