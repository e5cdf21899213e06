"""Times the torch engine's block calibration of a random model on a GPU, and measures its memory.

PYTHONPATH=python python bench/gpu_calibration.py --size 360m
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from gpu_inputs import GEOMETRIES, GRIDS, Inputs

from tritium_engine.engine import Engine
from tritium_engine.model.architecture import Architecture

LENGTH = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", choices=GEOMETRIES, default="360m")
    parser.add_argument("--windows", type=int, default=512)
    parser.add_argument("--compute", default="fast")
    arguments = parser.parse_args()
    options = {"seqLen": LENGTH, "compute": arguments.compute}
    random, grids = np.random.default_rng(1), list(GRIDS.values())

    with tempfile.TemporaryDirectory() as folder:
        engine, model = Engine(torch.device("cuda:0")), Inputs(Path(folder), arguments.size).source
        architecture, target = Architecture.parse(model["architecture"]), Path(folder) / "blocks"
        target.touch()
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {arguments.size}")
        last = time.perf_counter()

        def report(work: str) -> None:
            nonlocal last
            engine.device.synchronize()
            before, last = last, time.perf_counter()
            print(f"{work}: {last - before:.1f} s", flush=True)

        calibrator = engine.load_calibrator(model, options)
        report("loading")
        for tokens in random.integers(architecture.vocab, size=(arguments.windows, LENGTH)).tolist():
            calibrator.observe([{"tokens": tokens, "draws": random.random(LENGTH).tolist()}])
        report(f"observing {arguments.windows} windows")
        for index in range(len(architecture.matrices)):
            calibrator.estimate_damage(index, grids)
        report(f"estimating the damage of {len(grids)} grids")
        for index in range(len(architecture.matrices)):
            calibrator.quantise(index, grids[index % len(grids)], {"path": str(target), "offset": 0}, False)
        report("rounding to each grid in turn")
        predicted = sum(engine.calibrator_memory(model, options)["device"].values())
        peak = engine.memory_peaks()["deviceReservedBytes"]
        print(f"peak {peak / 2**30:.1f} GiB, predicted {predicted / 2**30:.1f}")


if __name__ == "__main__":
    main()
