import logging

import hydra
import task
import torch

log = logging.getLogger(__name__)


@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    model = task.make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=config.optimizer.lr)
    for step, batch in enumerate(task.loader(config.batch), 1):
        loss = task.loss_of(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.info("step %d loss %.5f", step, loss.item())
    torch.save(model.state_dict(), "weights.pt")


main()
