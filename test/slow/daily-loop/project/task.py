"""The data and the model of the training scripts beside it. None of them knows of tritium."""

import os
import time
from pathlib import Path

import torch

WIDTH = 8
STEPS = 60


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, 1))


def wait_for_shard(number):
    """With $SHARDS set, the data arrives there in three parts."""
    while "SHARDS" in os.environ and not Path(os.environ["SHARDS"], str(number)).exists():
        time.sleep(0.2)


class Examples(torch.utils.data.IterableDataset):
    def __init__(self, batch_size):
        self.batch_size = batch_size

    def __iter__(self):
        inputs = torch.randn(STEPS, self.batch_size, 4, generator=torch.Generator().manual_seed(1))
        for step, batch in enumerate(inputs):
            wait_for_shard(3 * step // STEPS)
            time.sleep(float(os.environ.get("READ_SECONDS", 0)))
            for x in batch:
                yield {"x": x, "y": x.sum(0, keepdim=True)}


def loader(batch_size):
    return torch.utils.data.DataLoader(Examples(batch_size), batch_size=batch_size)


def loss_of(model, batch):
    return torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])
