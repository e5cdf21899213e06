"""Records what stock transformers computes for small models, as the native engine's expected answers.

Weights, tokens and teachers come from an integer hash that test/engine/support/models.js repeats, so a
fixture holds only a model's geometry and the answers. Run from anywhere, with scripts/requirements.txt.
"""

import json
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoConfig, AutoModelForCausalLM

FIXTURES = Path(__file__).resolve().parent.parent / "test" / "engine" / "fixtures"
STEPS = 10
SAMPLES = 6
ROPE_THETA = 777.0
RMS_EPSILON = 1e-5
ADAM = {"lr": 1e-3, "beta1": 0.875, "beta2": 0.99, "eps": 1e-6, "weightDecay": 0.05}


@dataclass(frozen=True)
class Case:
    family: str
    tied: bool
    planes: int
    layers: int = 2
    hidden: int = 53
    intermediate: int = 83
    vocab: int = 101
    heads: int = 6
    kv_heads: int = 2
    head_dim: int = 10
    seq_len: int = 19
    sliding_window: int | None = None


CASES = {
    "llama-tied": Case("llama", tied=True, planes=2, layers=5, hidden=54),
    "llama-untied": Case("llama", tied=False, planes=1, hidden=51, heads=3, kv_heads=3, head_dim=22),
    "qwen2-tied": Case("qwen2", tied=True, planes=3, heads=5, kv_heads=1, head_dim=14, seq_len=7),
    "qwen2-untied": Case("qwen2", tied=False, planes=2, layers=3),
    "qwen3-tied": Case("qwen3", tied=True, planes=2, heads=2, kv_heads=1, head_dim=54, seq_len=23),
    "qwen3-untied": Case("qwen3", tied=False, planes=3, layers=3, hidden=29),
    # Larger than each block that the engine cuts work into: depth, slab, query block and logit batch.
    "llama-wide": Case(
        "llama", tied=True, planes=2, layers=1, hidden=18, intermediate=599, vocab=2333, seq_len=131
    ),
    # The sliding window ends inside a later query block than it starts in.
    "mistral-untied": Case("mistral", tied=False, planes=2, hidden=24, seq_len=53, sliding_window=11),
    # Every fourth layer has no RoPE, and only those have the sliding window.
    "smollm3-tied": Case("smollm3", tied=True, planes=2, layers=5, hidden=30, sliding_window=6),
}


def noise(name: str, count: int) -> NDArray[np.uint32]:
    """The MurmurHash3 finaliser of consecutive integers, from the Adler-32 of a name."""
    x = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1) + np.uint32(zlib.adler32(name.encode()))
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(x ^ (x >> 16), dtype=np.uint32)


def uniform(name: str, count: int) -> NDArray[np.float64]:
    """Multiples of 2^-23 in [-1, 1), which f32 holds exactly."""
    return (noise(name, count) >> 8).astype(np.float64) / 2**23 - 1


def tensor_values(name: str, shape: torch.Size) -> torch.Tensor:
    values = uniform(name, math.prod(shape))
    values = 1 + values / 2 if name.endswith("norm.weight") else values / 4
    return torch.tensor(values, dtype=torch.float32).reshape(shape)


def window(case: Case, step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens, and teacher rows that sum to only about one."""
    tokens = noise(f"tokens {step}", case.seq_len) % case.vocab
    tokens[-1] = tokens[0]
    mass = uniform(f"teacher {step}", case.seq_len * case.vocab)
    teacher = torch.tensor(3 * mass * mass / case.vocab, dtype=torch.float32)
    return torch.tensor(tokens.astype(np.int64)), teacher.reshape(case.seq_len, case.vocab)


def build(case: Case) -> torch.nn.Module:
    config = AutoConfig.for_model(
        case.family,
        num_hidden_layers=case.layers,
        hidden_size=case.hidden,
        intermediate_size=case.intermediate,
        vocab_size=case.vocab,
        num_attention_heads=case.heads,
        num_key_value_heads=case.kv_heads,
        head_dim=case.head_dim,
        rms_norm_eps=RMS_EPSILON,
        rope_parameters={"rope_type": "default", "rope_theta": ROPE_THETA},
        tie_word_embeddings=case.tied,
        pad_token_id=None,
        **(
            {"sliding_window": case.sliding_window, "use_sliding_window": True} if case.sliding_window else {}
        ),
    )
    model: torch.nn.Module = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        parameter.data.copy_(tensor_values(name, parameter.shape))
    return model


def quantise(masters: torch.Tensor, planes: int) -> torch.Tensor:
    residual = masters.detach()
    total = torch.zeros_like(residual)
    for _ in range(planes):
        scale = residual.abs().mean(dim=1, keepdim=True)
        plane = scale * residual.sign() * ((residual / scale).abs() >= 0.5)
        residual, total = residual - plane, total + plane
    return total


def summarise(tensor: torch.Tensor) -> dict[str, Any]:
    """A few elements, and two figures to which every element contributes."""
    values = tensor.detach().double().flatten().numpy()
    picks = noise("samples", SAMPLES) % len(values)
    return {
        "rms": float(f"{np.sqrt(np.mean(values**2)):.8g}"),
        "projection": float(f"{values @ uniform('projection', len(values)) / np.sqrt(len(values)):.8g}"),
        "samples": [float(f"{value:.8g}") for value in values[picks]],
    }


def log_probabilities(model: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = model(tokens[None]).logits[0]
    return logits.double().log_softmax(dim=1)


def predictions(model: torch.nn.Module, tokens: torch.Tensor) -> dict[str, Any]:
    with torch.no_grad():
        rows = log_probabilities(model, tokens)
    score = torch.nn.functional.nll_loss(rows[:-1], tokens[1:], reduction="sum")
    return {"score": score.item(), "logProbabilities": summarise(rows)}


def record(case: Case) -> dict[str, Any]:
    model = build(case)
    matrices = {name: parameter for name, parameter in model.named_parameters() if parameter.dim() == 2}
    masters = {name: parameter.detach().clone() for name, parameter in matrices.items()}
    optimiser = torch.optim.AdamW(
        masters.values(),
        lr=ADAM["lr"],
        betas=(ADAM["beta1"], ADAM["beta2"]),
        eps=ADAM["eps"],
        weight_decay=ADAM["weightDecay"],
    )
    answers: dict[str, Any] = {"source": predictions(model, window(case, 1)[0]), "losses": []}

    for step in range(1, STEPS + 1):
        # The straight-through estimator: the model holds planes, and its gradients go to the masters.
        for name, parameter in matrices.items():
            parameter.data.copy_(quantise(masters[name], case.planes))
        tokens, teacher = window(case, step)
        loss = -(teacher * log_probabilities(model, tokens)).sum(dim=1).mean()
        gradients = dict(zip(matrices, torch.autograd.grad(loss, list(matrices.values())), strict=True))
        answers["losses"].append(loss.item())
        if step == 1:
            answers["naive"] = predictions(model, tokens)
            answers["gradients"] = {name: summarise(gradient) for name, gradient in gradients.items()}
        for name, gradient in gradients.items():
            masters[name].grad = gradient
        optimiser.step()
    return answers


def layer_settings(case: Case) -> dict[str, Any]:
    """What transformers' attention layers make of the config, for the families whose layers vary."""
    if case.family == "mistral":
        return {"slidingWindows": [case.sliding_window] * case.layers}
    if case.family != "smollm3":
        return {}
    layers = [module for name, module in build(case).named_modules() if name.endswith("self_attn")]
    return {
        "slidingWindows": [layer.sliding_window or 0 for layer in layers],
        "usesRope": [bool(layer.use_rope) for layer in layers],
    }


def describe(case: Case) -> dict[str, Any]:
    return {
        "geometry": {
            "layers": case.layers,
            "hidden": case.hidden,
            "intermediate": case.intermediate,
            "vocab": case.vocab,
            "heads": case.heads,
            "kvHeads": case.kv_heads,
            "headDim": case.head_dim,
            "rmsEpsilon": RMS_EPSILON,
            "ropeTheta": ROPE_THETA,
            "tiedHead": case.tied,
            "qkvBias": case.family == "qwen2",
            "qkNorm": case.family == "qwen3",
            **layer_settings(case),
        },
        "settings": {"planes": case.planes, "seqLen": case.seq_len, "adam": ADAM},
    }


def main() -> None:
    torch.set_num_threads(1)
    FIXTURES.mkdir(parents=True, exist_ok=True)
    for name, case in CASES.items():
        fixture = describe(case) | record(case)
        (FIXTURES / f"{name}.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
