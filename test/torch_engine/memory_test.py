"""Memory use on the CPU. The peak is measured in a fresh process, so that no other test affects it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from driving import losses_of, save, state_length
from models import SPARSE, Folder, settings_of

from tritium_engine.engine import Engine
from tritium_engine.failure import EngineError

GEOMETRY = {
    "layers": 4,
    "hidden": 256,
    "intermediate": 1024,
    "vocab": 8192,
    "heads": 4,
    "kvHeads": 2,
    "headDim": 64,
}


def test_a_student_stays_within_its_predicted_memory(tmp_path: Path) -> None:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    predicted, growth = json.loads(
        subprocess.check_output([sys.executable, __file__, tmp_path], env=environment)
    )
    assert sum(predicted.values()) - predicted["scratch"] < growth < sum(predicted.values())


def grow(path: str) -> None:
    engine, folder = Engine(torch.device("cpu")), Folder(Path(path))
    settings = settings_of(teacher=SPARSE, seqLen=128, clipNorm=1)
    model, steps = folder.model(GEOMETRY), folder.steps(GEOMETRY, settings, 1)
    predicted = engine.student_memory(model, settings)["host"]
    # Reset the high-water mark to the current RSS.
    Path("/proc/self/clear_refs").write_text("5")
    before = engine.memory_peaks()["hostResidentBytes"]
    student = engine.load_student(model, settings)
    losses_of(student, steps)
    student.score_window(steps[0]["windows"][0]["tokens"])
    save(folder, student, state_length(GEOMETRY, settings))
    student.export_weights([folder.write() for _ in range(1 + 7 * GEOMETRY["layers"])])
    print(json.dumps([predicted, engine.memory_peaks()["hostResidentBytes"] - before]))


def test_recomputation_keeps_fewer_activations(engine: Engine, folder: Folder) -> None:
    model = folder.model({**GEOMETRY, "layers": 1, "vocab": 8})
    model["architecture"]["layers"] = 36
    kept, recomputed = (
        {**memory["host"], **memory["device"]}["activations"]
        for on in (False, True)
        for memory in [engine.student_memory(model, settings_of(recomputeActivations=on))]
    )
    assert recomputed < kept / 3


def test_running_out_of_memory_names_the_remedy(folder: Folder) -> None:
    model = folder.model({**GEOMETRY, "layers": 1, "vocab": 8})
    # Too large for any address space.
    model["architecture"] |= {"hidden": 16_000_000, "vocab": 16_000_000}
    with pytest.raises(EngineError, match=r"host ran out of memory.*recompute_activations.*seq_len"):
        Engine(torch.device("cpu")).load_student(model, settings_of())


if __name__ == "__main__":
    grow(sys.argv[1])
