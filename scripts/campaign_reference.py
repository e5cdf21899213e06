"""Prints stock transformers' perplexities of a model and of its naive quantisation, as JSON.

python scripts/campaign_reference.py MODEL CORPUS.json SEQ_LEN [--key KEY] [--planes N]
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch
import transformers


def perplexity(model: torch.nn.Module, windows: torch.Tensor) -> float:
    total = 0.0
    for window in windows:
        logits = model(input_ids=window[None]).logits[0, :-1].double()
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    return math.exp(total / windows[:, 1:].numel())


def quantise(matrix: torch.Tensor, planes: int) -> None:
    residual = matrix.clone()
    matrix.zero_()
    for _ in range(planes):
        # Upstream sums each row in order in f32. numpy's cumsum does the same; torch's widens.
        total = torch.from_numpy(residual.abs().numpy().cumsum(axis=1)[:, -1:])
        scale = total / matrix.shape[1]
        plane = scale * residual.sign() * ((residual / scale).abs() >= 0.5)
        matrix += plane
        residual -= plane


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("seq_len", type=int)
    parser.add_argument("--key")
    parser.add_argument("--planes", type=int, default=2)
    arguments = parser.parse_args()

    corpus = json.loads(arguments.corpus.read_text())
    windows = torch.tensor(corpus[arguments.key] if arguments.key else corpus).view(-1, arguments.seq_len)
    auto_model: Any = transformers.AutoModelForCausalLM
    model = auto_model.from_pretrained(arguments.model, dtype=torch.float32)
    source = perplexity(model, windows)
    for parameter in model.parameters():
        if parameter.dim() == 2:
            quantise(parameter.data, arguments.planes)
    print(json.dumps({"source": source, "naive": perplexity(model, windows)}))


if __name__ == "__main__":
    main()
