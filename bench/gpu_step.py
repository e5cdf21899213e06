"""Times the torch engine's whole training steps on a GPU, beside stock PyTorch. Prints a Markdown table.

PYTHONPATH=python python bench/gpu_step.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gpu_inputs import ENTRIES, GEOMETRIES, Inputs

from tritium_engine.engine import STEPS_AHEAD, Engine

QUANTISERS: dict[str, dict[str, Any]] = {
    "absmean": {"kind": "absmean", "planes": 2},
    "ladder": {"kind": "ladder", "gainRate": 0.1},
    "blocks": {"kind": "blocks", "gainRate": 0.1, "trainsCodes": False},
    "codes": {"kind": "blocks", "gainRate": 0.1, "trainsCodes": True},
}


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
        "adam": {"beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weightDecay": 0.01},
        "clipNorm": 1,
        "compute": case.compute,
        "statePolicy": case.policy,
        "recomputeActivations": False,
    }


def time_engine(engine: Engine, inputs: Inputs, case: Case, count: int) -> list[str]:
    kind = QUANTISERS[case.quantiser]["kind"]
    model = inputs.blocks if kind == "blocks" else inputs.ladder_start if kind == "ladder" else inputs.source
    windows = cycle(inputs.windows(engine, case.teacher, case.tokens))
    steps = (
        {"step": step, "lr": 1e-4, "windows": [next(windows) for _ in range(case.windows)]}
        for step in range(1, STEPS_AHEAD + count + 1)
    )
    torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    student = engine.load_student(model, settings_of(case, inputs))
    loading = time.perf_counter() - started
    times = [result["elapsedMs"] for result in student.train(steps)]
    peak = engine.memory_peaks()["deviceReservedBytes"]
    student.close()
    # Skip the first steps, whose teacher windows were prefetched.
    return [*summary(times[STEPS_AHEAD:]), f"{loading + times[0] / 1000:.1f}", f"{peak / 2**30:.1f}"]


def summary(milliseconds: list[float]) -> list[str]:
    return [f"{statistics.median(milliseconds):.2f}", f"{statistics.mean(milliseconds):.2f}"]


class Peer:
    """Compiling takes minutes, so each peer warms up in a process of its own."""

    def __init__(self, size: str, variant: str, tokens: int) -> None:
        self.label = [f"PyTorch, {variant}", tokens, "absmean", "dense, on the GPU", "resident", 1]
        command = [sys.executable, str(Path(__file__).with_name("gpu_peer.py")), size, variant, str(tokens)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def await_warm_up(self) -> None:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self.label[0]} failed; see above, or pass --no-peers")
        self._first_seconds = json.loads(line)[0] / 1000

    def time(self) -> list[str]:
        return [*summary(json.loads(self._process.communicate("\n")[0])), f"{self._first_seconds:.1f}", ""]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", choices=GEOMETRIES, default="135m")
    parser.add_argument("--compute", nargs="+", default=["fast", "exact"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[512, 32])
    parser.add_argument("--quantiser", nargs="+", choices=QUANTISERS, default=["absmean", "ladder"])
    parser.add_argument("--teacher", nargs="+", default=["sparse", "dense"])
    parser.add_argument("--policy", nargs="+", default=["resident"])
    parser.add_argument("--windows", nargs="+", type=int, default=[1])
    parser.add_argument("--steps", type=int, default=60, help="how many to time")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()

    variants = [] if arguments.no_peers else ["eager", "compiled"]
    peers = [Peer(arguments.size, *pair) for pair in product(variants, arguments.tokens)]
    for peer in peers:
        peer.await_warm_up()
    with tempfile.TemporaryDirectory() as folder:
        # Unless a cache is named, the first step of each kind includes the compiling of its kernels.
        os.environ.setdefault("TRITON_CACHE_DIR", folder)
        engine, inputs = Engine(torch.device("cuda:0")), Inputs(Path(folder), arguments.size)
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {arguments.size}\n")
        print_row(*Case._fields, "median ms", "mean ms", "load and first step, s", "peak GiB")
        print_row(*["---"] * (len(Case._fields) + 4))
        for case in map(Case._make, product(*(getattr(arguments, field) for field in Case._fields))):
            print_row(*case, *time_engine(engine, inputs, case, arguments.steps))
    for peer in peers:
        print_row(*peer.label, *peer.time())


if __name__ == "__main__":
    main()
