"""A transformers Trainer. With the argument `both`, it reports to TensorBoard and through the callback."""

import json
import sys
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": (self.layer(x).squeeze(-1) - labels).square().mean()}


is_both = "both" in sys.argv
data = [{"x": torch.randn(2), "labels": 1.0} for _ in range(32)]
arguments = TrainingArguments(
    sys.argv[1],
    max_steps=8,
    learning_rate=0.01,
    logging_steps=2,
    eval_strategy="steps",
    eval_steps=4,
    use_cpu=True,
    report_to="tensorboard" if is_both else "none",
)
trainer = Trainer(Model(), arguments, train_dataset=data, eval_dataset=data)
if is_both:
    from tritium_trainer import TritiumCallback

    trainer.add_callback(TritiumCallback())
trainer.train()
Path(sys.argv[1], "history.json").write_text(json.dumps(trainer.state.log_history), encoding="utf-8")
if is_both:
    trainer.evaluate()
