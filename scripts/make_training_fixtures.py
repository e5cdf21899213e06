"""Records what autograd, clip_grad_norm_ and torch's AdamW make of steps of several windows.

The models are those of make_engine_fixtures.py. Each is trained as an absmean student of a sparse teacher,
and as a ladder student of a dense one. test/engine/support/ derives the same inputs.
"""

import json
from typing import Any, Protocol

import numpy as np
import torch
from make_engine_fixtures import (
    ADAM,
    CASES,
    FIXTURES,
    Case,
    build,
    noise,
    quantise,
    summarise,
    uniform,
    window,
)

TARGET = FIXTURES / "training"
WINDOWS = 3
ENTRIES = 5
GAIN_RATE = 0.125

Tensors = dict[str, torch.Tensor]


class Student(Protocol):
    masters: Tensors
    gains: Tensors
    rates: tuple[float, ...]

    def weights(self) -> Tensors: ...
    def clamp(self) -> None: ...


def straight_through(value: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    return rounded.detach() + (value - value.detach())


def stream_norms(source: Tensors) -> Tensors:
    return {
        name: value
        for name, value in source.items()
        if name.endswith(("layernorm.weight", "model.norm.weight"))
    }


class Absmean:
    rates: tuple[float, ...] = (5e-4, 1e-3, 2e-3, 1e-3)

    def __init__(self, source: Tensors, planes: int) -> None:
        self.planes = planes
        self.masters = {name: value.clone() for name, value in source.items() if value.dim() == 2}
        self.gains: Tensors = {}

    def weights(self) -> Tensors:
        return {
            name: straight_through(value, quantise(value, self.planes))
            for name, value in self.masters.items()
        }

    def clamp(self) -> None:
        pass


class Ladder:
    rates: tuple[float, ...] = (0.02, 0.08, 0.04, 0.01)

    def __init__(self, source: Tensors) -> None:
        self.masters: Tensors = {}
        self.tops: Tensors = {}
        self.starts: Tensors = {}
        for name, value in source.items():
            if value.dim() == 2:
                self.add_matrix(name, *value.shape)
        self.starts |= stream_norms(source)
        self.gains = {name: torch.ones_like(value) for name, value in self.starts.items()}

    def add_matrix(self, name: str, rows: int, cols: int) -> None:
        planes = 1 + noise(f"planes {name}", rows).astype(np.int64)[:, None] % 4
        tops = (3**planes - 1) / 2
        scales = (512 + noise(f"scales {name}", rows)[:, None] % 512) / 2.0 ** (10 + 2 * planes)
        masters = uniform(name, rows * cols).reshape(rows, cols) * (tops + 0.5)
        self.tops[name] = torch.tensor(tops, dtype=torch.float32)
        self.starts[name] = torch.tensor(scales, dtype=torch.float32)
        self.masters[name] = torch.tensor(masters, dtype=torch.float32)

    def weights(self) -> Tensors:
        weights = {name: self.starts[name] * gain for name, gain in self.gains.items()}
        for name, masters in self.masters.items():
            levels = masters.round().clamp(-self.tops[name], self.tops[name])
            scales = straight_through(weights[name], weights[name].half().float())
            weights[name] = scales * straight_through(masters, levels)
        return weights

    def clamp(self) -> None:
        for name, top in self.tops.items():
            self.masters[name].data.clamp_(-top - 0.5, top + 0.5)
            self.gains[name].data.clamp_(min=0)


def sparse_window(case: Case, number: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The samples of a window, spread over rows of the whole vocabulary."""
    shape = (case.seq_len, ENTRIES)
    ids = noise(f"sampled {number}", case.seq_len * ENTRIES).astype(np.int64).reshape(shape) % case.vocab
    mass = uniform(f"teacher {number}", case.seq_len * ENTRIES).reshape(shape)
    weights = torch.tensor(3 * mass * mass / ENTRIES, dtype=torch.float32)
    return window(case, number)[0], torch.zeros(case.seq_len, case.vocab).scatter_add(
        1, torch.tensor(ids), weights
    )


def summarise_trained(student: Student, of_gradient: bool) -> dict[str, Any]:
    """Each matrix's masters, and then the gains of all rows and of all norms, less their start."""

    def pick(tensor: torch.Tensor, start: float) -> torch.Tensor:
        return (tensor.grad if of_gradient and tensor.grad is not None else tensor - start).flatten()

    parts = {name: pick(value, 0) for name, value in student.masters.items()}
    for part, dimensions in (("rowGains", 2), ("normGains", 1)):
        if gains := [pick(gain, 1) for gain in student.gains.values() if gain.dim() == dimensions]:
            parts[part] = torch.cat(gains)
    return {name: summarise(values) for name, values in parts.items()}


def record(
    case: Case, model: torch.nn.Module, student: Student, decay: float = ADAM["weightDecay"]
) -> dict[str, Any]:
    sparse = isinstance(student, Absmean)
    trained = [value.requires_grad_() for value in (*student.masters.values(), *student.gains.values())]
    groups = [
        {"params": list(student.masters.values()), "rate": 1, "weight_decay": decay},
        {"params": list(student.gains.values()), "rate": GAIN_RATE, "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(ADAM["beta1"], ADAM["beta2"]), eps=ADAM["eps"])
    answers: dict[str, Any] = {"rates": student.rates, "losses": [], "gradientNorms": []}

    for step, lr in enumerate(student.rates):
        numbers = range(step * WINDOWS + 1, (step + 1) * WINDOWS + 1)
        windows = [(sparse_window if sparse else window)(case, number) for number in numbers]
        tokens, teacher = (torch.stack(parts) for parts in zip(*windows, strict=True))
        logits = torch.func.functional_call(model, student.weights(), (tokens,)).logits
        loss = -(teacher * logits.double().log_softmax(dim=2)).sum(dim=2).mean()
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        if step == 0:
            # Just under the first norm, so that some steps are clipped and others are not.
            norm = torch.nn.utils.get_total_norm([value.grad for value in trained if value.grad is not None])
            answers["clipNorm"] = float(f"{0.95 * norm:.3g}")
        answers["gradientNorms"].append(torch.nn.utils.clip_grad_norm_(trained, answers["clipNorm"]).item())
        answers["losses"].append(loss.item())
        if step == 0:
            answers["clippedGradients"] = summarise_trained(student, of_gradient=True)
        for group in optimiser.param_groups:
            group["lr"] = lr * group["rate"]
        optimiser.step()
        student.clamp()
        if step == 1:
            answers["afterTwoSteps"] = summarise_trained(student, of_gradient=False)
    return answers


def main() -> None:
    torch.set_num_threads(1)
    TARGET.mkdir(exist_ok=True)
    for name, case in CASES.items():
        model = build(case).requires_grad_(False)
        source = {key: value.detach() for key, value in model.named_parameters()}
        fixture = {
            "windowsPerStep": WINDOWS,
            "entries": ENTRIES,
            "gainRate": GAIN_RATE,
            "absmean": record(case, model, Absmean(source, case.planes)),
            "ladder": record(case, model, Ladder(source)),
        }
        (TARGET / f"{name}.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
