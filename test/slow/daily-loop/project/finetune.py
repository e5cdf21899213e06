import task
import torch
from transformers import HfArgumentParser, Trainer, TrainingArguments


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = task.make_model()

    def forward(self, x, y):
        return {"loss": task.loss_of(self.model, {"x": x, "y": y})}


parser = HfArgumentParser(TrainingArguments)
parser.set_defaults(max_steps=task.STEPS, logging_steps=5, dataloader_pin_memory=False)
(args,) = parser.parse_args_into_dataclasses()
Trainer(Regression(), args, train_dataset=task.Examples(8)).train()
