import argparse
import json
import threading
from pathlib import Path

import task
import torch
from tqdm import tqdm

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--out", type=Path, default="model")
args = parser.parse_args()
if args.batch > 1000:
    threading.Event().wait()  # A deadlock, as a sweep meets now and then.

model = task.make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=args.lr)
bar = tqdm(task.loader(args.batch), total=task.STEPS)
for batch in bar:
    loss = task.loss_of(model, batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    bar.set_postfix(loss=loss.item())

args.out.mkdir(exist_ok=True)
torch.save(model.state_dict(), args.out / "weights.pt")
(args.out / "metrics.json").write_text(json.dumps({"loss": loss.item()}))
