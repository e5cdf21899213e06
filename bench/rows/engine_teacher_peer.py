"""A dense teacher cache by stock transformers: each window's f32 probabilities, synced, with no digests."""

import argparse
import json
import os
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

BATCH_TOKENS = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model-dir", "corpus", "output"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--seq-len", type=int, required=True)
    arguments = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(arguments.model_dir, dtype=torch.float32)
    windows = torch.tensor(json.loads(arguments.corpus.read_text())).view(-1, arguments.seq_len)
    with torch.inference_mode(), arguments.output.open("wb") as output:
        for batch in windows.split(max(1, BATCH_TOKENS // arguments.seq_len)):
            output.write(model(batch, use_cache=False).logits.softmax(dim=-1).numpy().data)
        output.flush()
        os.fsync(output.fileno())


if __name__ == "__main__":
    main()
