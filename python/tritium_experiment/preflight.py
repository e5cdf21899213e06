"""Checks the device's arithmetic and the gym's rewards, before any budget is spent on training."""

import torch

from tritium_experiment import runtime
from tritium_experiment.gym.client import Session
from tritium_experiment.link import Job, RefusalError
from tritium_experiment.tasks import generate_tasks

SIZE = 64


def check_device(device: str, dtype: str) -> None:
    ones = torch.ones(SIZE, SIZE, device=device, dtype=getattr(torch, dtype), requires_grad=True)
    product = ones @ ones
    (gradient,) = torch.autograd.grad(product.sum(), ones)
    if not bool((product == SIZE).all() and (gradient == 2 * SIZE).all()):
        raise RefusalError(f"a {dtype} matrix product on {device} came out wrong; use another device")


def check_gym(url: str) -> None:
    [task] = generate_tasks("train", 1, 0)
    solver = Session(url, task)
    [crates] = [solver.call("lookup", {"depot": depot}) for depot in task["stock"]]
    verdicts = [solver.verify(crates, finished=True), Session(url, task).verify(crates, finished=True)]
    if verdicts != [(1.0, True), (0.0, False)]:
        raise RuntimeError(f"the gym gave {verdicts} for a solved task and a guess")


def run(job: Job) -> None:
    runtime.start(job["device"])
    check_device(job["device"], job["dtype"])
    check_gym(job["gym"])
