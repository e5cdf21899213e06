import argparse

import lightning
import task
import torch


class Regression(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.model = task.make_model()

    def training_step(self, batch):
        loss = task.loss_of(self.model, batch)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
lightning.Trainer(max_epochs=1, log_every_n_steps=5).fit(Regression(parser.parse_args().lr), task.loader(8))
