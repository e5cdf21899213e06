"""The distillation step in stock PyTorch on a GPU, for gpu_step.py.

Warms up and prints a line, then waits for a line on stdin, which signals that the GPU is free to time on.
"""

import json
import sys
import time

import torch
from gpu_inputs import GEOMETRIES, HEAD_DIM, VOCAB
from step_peer import straight_through
from transformers import AutoConfig, AutoModelForCausalLM


def main(size: str, variant: str, length: int) -> None:
    geometry = GEOMETRIES[size]
    vocab = geometry.get("vocab", VOCAB)
    config = AutoConfig.for_model(
        "llama",
        num_hidden_layers=geometry["layers"],
        hidden_size=geometry["hidden"],
        intermediate_size=geometry["intermediate"],
        num_attention_heads=geometry["heads"],
        num_key_value_heads=geometry["kvHeads"],
        head_dim=geometry.get("headDim", HEAD_DIM),
        vocab_size=vocab,
        tie_word_embeddings=bool(geometry.get("tiedHead", True)),
    )
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config)
        tokens, teacher = torch.randint(vocab, (1, length)), torch.randn(length, vocab).softmax(dim=1)
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.dim() == 2)
    masters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    optimiser = torch.optim.AdamW(masters.values(), lr=1e-4, fused=True)

    def loss_of() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=variant == "compiled"):
            weights = {name: straight_through(matrix, 2) for name, matrix in masters.items()}
            logits = torch.func.functional_call(model, weights, (tokens,), {"use_cache": False}).logits[0]
            return torch.nn.functional.cross_entropy(logits, teacher)

    forward = torch.compile(loss_of, mode="reduce-overhead") if variant == "compiled" else loss_of

    def step() -> float:
        started = time.perf_counter()
        torch.compiler.cudagraph_mark_step_begin()
        forward().backward()
        optimiser.step()
        optimiser.zero_grad()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - started)

    print(json.dumps([step() for _ in range(5)]), flush=True)
    input()
    print(json.dumps([step() for _ in range(20)]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
