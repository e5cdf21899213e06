"""Tunes a model's last layer. Before each step it waits until the test lets it go on."""

import importlib
import os
import time
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer


def wait_for_test(step: int) -> None:
    if gates := os.environ.get("GATES"):
        Path(gates, f"before-{step}").touch()
        while not Path(gates, f"go-{step}").exists():
            time.sleep(0.02)


tokenizer = AutoTokenizer.from_pretrained(os.environ["MODEL"])
model = AutoModelForCausalLM.from_pretrained(os.environ["MODEL"], dtype=torch.float32).requires_grad_(False)
layer = model.model.layers[-1].requires_grad_(True)
optimizer = torch.optim.AdamW(layer.parameters())
for step, name in enumerate(["warm_up", "steady", "cool_down"]):
    wait_for_test(step)
    optimizer.param_groups[0]["lr"] = importlib.import_module(f"tuner.{name}").RATE
    ids = tokenizer(Path("data/train.txt").read_text().splitlines()[step], return_tensors="pt").input_ids
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
save_file(layer.state_dict(), "layer.safetensors")
