"""Times the torch engine's whole training steps beside the same steps in PyTorch. Prints a Markdown table.

PYTHONPATH=python python bench/gpu_step.py
PYTHONPATH=python python bench/gpu_step.py --device cpu --size tiny --tokens 16 --peer eager   # a dry run
"""

import argparse
import gc
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice, pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gpu_inputs import ENTRIES, GEOMETRIES, Inputs
from gpu_peer import PeerStudent

from tritium_engine.device import Timestamp
from tritium_engine.engine import STEPS_AHEAD, Engine
from tritium_engine.model.architecture import Architecture
from tritium_engine.training.settings import Settings

QUANTISERS: dict[str, dict[str, Any]] = {
    "absmean": {"kind": "absmean", "planes": 2},
    "ladder": {"kind": "ladder", "gainRate": 0.1},
    "blocks": {"kind": "blocks", "gainRate": 0.1, "trainsCodes": False},
    "codes": {"kind": "blocks", "gainRate": 0.1, "trainsCodes": True},
}
LR = 1e-4
# These two are those of engine/step-layout.ts.
MAX_BATCH_TOKENS = 16384
GPU_SHARE = 0.8


class Case(NamedTuple):
    compute: str
    tokens: int
    quantiser: str
    teacher: str
    policy: str
    windows: int


def settings_of(case: Case, inputs: Inputs) -> dict[str, Any]:
    return {
        "quantiser": QUANTISERS[case.quantiser],
        "teacher": {"kind": case.teacher, "entries": ENTRIES, "model": inputs.source},
        "seqLen": case.tokens,
        "windowsPerStep": case.windows,
        "adam": {"beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weightDecay": 0},
        "clipNorm": 1,
        "compute": case.compute,
        "statePolicy": case.policy,
        "recomputeActivations": False,
    }


def model_of(case: Case, inputs: Inputs) -> dict[str, Any]:
    kind = QUANTISERS[case.quantiser]["kind"]
    return inputs.blocks if kind == "blocks" else inputs.ladder_start if kind == "ladder" else inputs.source


def with_batch(engine: Engine, model: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Adds the batch that a campaign would choose on this GPU."""
    if not engine.device.is_gpu or settings["teacher"]["kind"] == "dense":
        return settings
    room = GPU_SHARE * torch.cuda.get_device_properties(engine.device.torch_device).total_memory
    for tokens in range(MAX_BATCH_TOKENS, 2048, -settings["seqLen"]):
        larger = {**settings, "batchTokens": tokens}
        if sum(engine.student_memory(model, larger)["device"].values()) <= room:
            return larger
    return settings


def median_ms(engine: Engine, work: Callable[[], object], count: int) -> float:
    stamps = [Timestamp(engine.device)]
    for _ in range(count):
        work()
        stamps.append(Timestamp(engine.device))
    stamps[-1].wait()
    return statistics.median(later.milliseconds_since(earlier) for earlier, later in pairwise(stamps))


def peak_flops(engine: Engine, compute: str) -> float:
    """Returns the rate of a large product of random matrices, in the mode's type."""
    is_gpu, device = engine.device.is_gpu, engine.device.torch_device
    size, dtype = 8192 if is_gpu else 512, torch.bfloat16 if is_gpu and compute == "fast" else torch.float32
    left, right = torch.randn(2, size, size, dtype=dtype, device=device)
    return 2000 * size**3 / median_ms(engine, lambda: left @ right, 10)


def step_flops(model: Architecture, case: Case) -> float:
    """A forward pass takes 2 for each weight and token, and 4 for each head element of a query and a key."""
    weights = model.elements - (0 if model.tied_head else model.vocab * model.hidden)
    forward = case.tokens * (2 * weights + 2 * model.layers * model.query_width * (case.tokens + 1))
    return case.windows * forward * (4 if case.teacher == "live" else 3)


def time_engine(
    engine: Engine, model: dict[str, Any], settings: dict[str, Any], windows: list[dict[str, Any]], count: int
) -> dict[str, float]:
    steps = ({"step": step, "lr": LR, "windows": windows} for step in range(1, STEPS_AHEAD + count + 1))
    if engine.device.is_gpu:
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    student = engine.load_student(model, settings)
    loading = time.perf_counter() - started
    results = list(student.train(steps))
    peak = engine.memory_peaks()["deviceReservedBytes"]
    student.close()
    # Skip the first steps, whose teacher windows were prefetched.
    times = [result["elapsedMs"] for result in results[STEPS_AHEAD:]]
    return {
        "loss": results[0]["loss"],
        "median_ms": statistics.median(times),
        "mean_ms": statistics.mean(times),
        "start_s": loading + results[0]["elapsedMs"] / 1000,
        "peak_gib": peak / 2**30,
    }


def measure(engine: Engine, inputs: Inputs, case: Case, arguments: argparse.Namespace) -> dict[str, Any]:
    gc.collect()
    torch.cuda.empty_cache()
    model = model_of(case, inputs)
    settings = with_batch(engine, model, settings_of(case, inputs))
    if arguments.batch_tokens:
        settings["batchTokens"] = arguments.batch_tokens
    parsed = Settings(settings, 1)
    windows = list(islice(cycle(inputs.windows(engine, case.teacher, case.tokens)), case.windows))
    ours = time_engine(engine, model, settings, windows, arguments.steps)
    flops = step_flops(Architecture.parse(model["architecture"]), case)
    limit_ms = 1000 * flops / peak_flops(engine, case.compute)
    row = {**case._asdict(), "batches": parsed.batches, **ours}
    row |= {"limit_ms": limit_ms, "share_of_peak": limit_ms / ours["median_ms"]}
    if arguments.peer == "none":
        return row

    started = time.perf_counter()
    peer = PeerStudent(model, parsed, engine.device.torch_device, arguments.peer, LR)
    loss, step = peer.stepper(windows)
    start_s = time.perf_counter() - started
    if not math.isclose(
        loss, ours["loss"], rel_tol=5e-3 if parsed.is_fast and engine.device.is_gpu else 1e-5
    ):
        raise SystemExit(
            f"the peer's first loss is {loss}, and the engine's {ours['loss']}; they differ in work"
        )
    peer_ms = median_ms(engine, step, arguments.steps)
    return row | {"peer_ms": peer_ms, "peer_start_s": start_s, "ratio": peer_ms / ours["median_ms"]}


def print_row(*cells: object) -> None:
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", choices=GEOMETRIES, default="135m")
    parser.add_argument("--compute", nargs="+", default=["fast"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[512])
    parser.add_argument("--quantiser", nargs="+", choices=QUANTISERS, default=["ladder", "codes"])
    parser.add_argument("--teacher", nargs="+", default=["sparse"])
    parser.add_argument("--policy", nargs="+", default=["resident"])
    parser.add_argument("--windows", nargs="+", type=int, default=[1, 8, 32])
    parser.add_argument("--batch-tokens", type=int, help="in place of the batch that a campaign would choose")
    parser.add_argument("--steps", type=int, default=20, help="how many to time")
    parser.add_argument("--peer", choices=["graph", "compiled", "eager", "none"], default="graph")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each case")
    arguments = parser.parse_args()
    if arguments.peer != "none" and "absmean" in arguments.quantiser:
        parser.error("the peer has no absmean; add --peer none")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --help shows a dry run on the CPU")

    engine = Engine(torch.device(arguments.device, 0))
    name = torch.cuda.get_device_name() if engine.device.is_gpu else "the CPU"
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder), arguments.size)
        cases = map(Case._make, product(*(getattr(arguments, field) for field in Case._fields)))
        for index, case in enumerate(cases):
            row = measure(engine, inputs, case, arguments)
            if arguments.json:
                print(json.dumps({"device": name, **row}), flush=True)
                continue
            if index == 0:
                print(f"{name}, torch {torch.__version__}, {arguments.size}\n")
                print_row(*row)
                print_row(*["---"] * len(row))
            print_row(*row.values())


if __name__ == "__main__":
    main()
