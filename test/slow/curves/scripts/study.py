"""An Optuna study of two Lightning trials, each in the logger's next `version_N`."""

import lightning
import optuna
import torch
from lightning.pytorch.callbacks import TQDMProgressBar


class Model(lightning.LightningModule):
    def __init__(self, lr: float, width: int = 2) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.lr = lr
        self.layer = torch.nn.Linear(width, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self.layer(batch).square().mean()
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr)


def objective(trial: optuna.Trial) -> float:
    trainer = lightning.Trainer(max_epochs=2, log_every_n_steps=1, callbacks=[TQDMProgressBar()])
    trainer.fit(Model(trial.suggest_float("lr", 0.01, 0.1)), torch.utils.data.DataLoader(torch.randn(3, 2)))
    return float(trainer.callback_metrics["train_loss"])


study = optuna.create_study()
for rate in (0.02, 0.05):
    study.enqueue_trial({"lr": rate})
study.optimize(objective, n_trials=2)
