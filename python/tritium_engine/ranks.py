"""Implements Peers with torch.distributed: NCCL on GPUs and gloo on CPUs."""

from datetime import timedelta

import torch
import torch.distributed as dist

# Timeouts are the worker's job: it stops every rank when one is silent for too long.
NO_TIMEOUT = timedelta(days=20)


class Ranks:
    def __init__(self, device: torch.device) -> None:
        if device.type == "cuda":
            dist.init_process_group("nccl", timeout=NO_TIMEOUT, device_id=device)
        else:
            dist.init_process_group("gloo", timeout=NO_TIMEOUT)
        self.size = dist.get_world_size()
        self._summing: list[tuple[dist.Work, torch.Tensor]] = []

    def start_average(self, tensor: torch.Tensor) -> None:
        self._summing.append((dist.all_reduce(tensor, async_op=True), tensor))

    def finish_averages(self) -> None:
        summing, self._summing = self._summing, []
        for work, tensor in summing:
            work.wait()
            tensor.div_(self.size)
