"""The distillation step in stock PyTorch, eager and f32. Prints a JSON line of milliseconds a length."""

import argparse
import json
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM


def straight_through(masters: torch.Tensor, planes: int) -> torch.Tensor:
    """The sum of whole-row ternary planes, with the gradient of the identity."""
    with torch.no_grad():
        residual = masters.clone()
        for _ in range(planes):
            scale = residual.abs().mean(dim=1, keepdim=True)
            residual -= (residual / scale).round_().clamp_(-1, 1).mul_(scale)
    return masters - residual


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=json.loads, required=True, help="a Llama config, as JSON")
    parser.add_argument("--tokens", type=int, nargs="+", required=True, help="the lengths of window")
    for name in ("planes", "steps", "threads"):
        parser.add_argument(f"--{name}", type=int, required=True)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **arguments.config))
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.dim() == 2)
    masters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    optimiser = torch.optim.AdamW(masters.values(), lr=0.002, fused=True)
    vocab = arguments.config["vocab_size"]

    for length in arguments.tokens:
        tokens = torch.randint(vocab, (1, length))
        teacher = torch.randn(length, vocab).softmax(dim=1)
        milliseconds = []
        for _ in range(arguments.steps):
            started = time.perf_counter()
            weights = {name: straight_through(matrix, arguments.planes) for name, matrix in masters.items()}
            logits = torch.func.functional_call(model, weights, (tokens,), {"use_cache": False}).logits[0]
            torch.nn.functional.cross_entropy(logits, teacher).backward()
            optimiser.step()
            optimiser.zero_grad()
            milliseconds.append(1000 * (time.perf_counter() - started))
        print(json.dumps(milliseconds))


if __name__ == "__main__":
    main()
