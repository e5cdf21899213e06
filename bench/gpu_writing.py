"""Prints the tokens a second that plain PyTorch writes with a model, for the row `gpu-writing` of run.js."""

import argparse
import json
import sys
import time

import torch
from gpu_peer import Llama, write

from tritium_engine.model.source import ModelSource


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=argparse.FileType(), help="the engine's ModelSource, as JSON")
    parser.add_argument("--device", type=torch.device, required=True)
    for name in ("windows", "tokens"):
        parser.add_argument(f"--{name}", type=int, required=True)
    arguments = parser.parse_args()

    dtype = torch.bfloat16 if arguments.device.type == "cuda" else torch.float32
    model = Llama(ModelSource(json.load(arguments.model)), arguments.device, dtype)
    write(model, arguments.windows, 3)
    started = time.perf_counter()
    write(model, arguments.windows, arguments.tokens)
    json.dump(arguments.windows * arguments.tokens / (time.perf_counter() - started), sys.stdout)


if __name__ == "__main__":
    main()
