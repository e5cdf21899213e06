"""Tests that need a GPU, at SmolLM2-135M's widths. Run with --gpu; -s prints the measured errors."""

from typing import Any

import numpy as np
import pytest
import torch
from autograd_student import AutogradStudent
from block_models import GRIDS
from driving import losses_of, relative_error, save, state_length, state_of
from models import (
    ABSMEAN,
    CODES,
    FROZEN,
    LADDER,
    Folder,
    Json,
    generated,
    settings_of,
    teacher_of,
    tokens_of,
    uniform,
)
from numpy.typing import NDArray

from tritium_engine.engine import Engine
from tritium_engine.failure import EngineError
from tritium_engine.training import state as state_module

WIDE = {
    "layers": 5,
    "hidden": 576,
    "intermediate": 1536,
    "vocab": 9216,
    "heads": 9,
    "kvHeads": 3,
    "headDim": 64,
}
FULL_SIZE = {**WIDE, "layers": 30, "vocab": 49152}
SHALLOW = {**WIDE, "layers": 2, "vocab": 4096, "tiedHead": False}
SPARSE = {"kind": "sparse", "entries": 128}
# Relative: the loss, and the gradient as a vector. docs/torch-engine.md promises these.
TOLERANCES = {"exact": (1e-6, 1e-5), "fast": (1e-3, 5e-2)}


def initial(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Returns initial weights, scaled so that activations keep their magnitude through the layers."""
    return generated(name, shape) / (1 if len(shape) == 1 else 4)


def test_the_error_of_each_mode(engine: Engine, folder: Folder, compute: str) -> None:
    # The ladder has no thresholds that depend on the order of a sum, so both sides have the same weights.
    settings = settings_of(quantiser=LADDER, teacher=SPARSE, seqLen=512, compute=compute)
    steps, expected = folder.steps(FULL_SIZE, settings, 1), AutogradStudent(FULL_SIZE, settings, initial)
    teacher = torch.tensor(teacher_of(FULL_SIZE["vocab"], 512, 1, 128))
    loss, _ = expected.step(1e-3, [(steps[0]["windows"][0]["tokens"], teacher)])
    student = engine.load_student(folder.model(FULL_SIZE, initial, LADDER), settings)

    loss_error = abs(losses_of(student, steps)[0] / loss - 1)
    gradient_error = relative_error(
        state_of(folder, student, state_length(FULL_SIZE, settings))[1], expected.state()[1]
    )
    print(f"{compute}: loss {loss_error:.1e}, gradient {gradient_error:.1e}")
    assert loss_error < TOLERANCES[compute][0]
    assert gradient_error < TOLERANCES[compute][1]


@pytest.mark.parametrize("quantiser", [ABSMEAN, LADDER], ids=["absmean", "ladder"])
def test_every_policy_and_a_resume_have_the_same_bits(
    engine: Engine, folder: Folder, monkeypatch: pytest.MonkeyPatch, quantiser: Json, compute: str
) -> None:
    monkeypatch.setattr(state_module, "PIECE_ELEMENTS", 1 << 19)
    settings = settings_of(quantiser=quantiser, teacher=SPARSE, seqLen=256, clipNorm=0.1, compute=compute)
    model, length = folder.model(WIDE, initial, quantiser), state_length(WIDE, settings)
    steps = folder.steps(WIDE, settings, 20)
    straight = engine.load_student(model, settings)
    losses = losses_of(straight, steps)

    first = engine.load_student(model, {**settings, "statePolicy": "host-offload"})
    resumed_losses = losses_of(first, steps[:15])
    second = engine.load_student(model, {**settings, "recomputeActivations": True})
    second.restore(15, save(folder, first, length, shards=3))
    resumed_losses += losses_of(second, steps[15:])

    assert resumed_losses == losses
    assert np.array_equal(state_of(folder, second, length), state_of(folder, straight, length))


@pytest.mark.parametrize("policy", ["resident", "host-offload"])
def test_memory_is_as_predicted_and_is_freed(engine: Engine, folder: Folder, policy: str) -> None:
    settings = settings_of(teacher=SPARSE, seqLen=256, statePolicy=policy)
    model, steps = folder.model(WIDE, initial), folder.steps(WIDE, settings, 2)
    predicted = engine.student_memory(model, settings)
    engine.load_fixed(model).close()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()

    student = engine.load_student(model, settings)
    losses_of(student, steps)
    student.score_window(steps[0]["windows"][0]["tokens"])
    peak, held = engine.memory_peaks()["deviceAllocatedBytes"] - before, torch.cuda.memory_allocated()
    student.close()

    persistent = sum(predicted["device"].values()) - predicted["device"]["scratch"]
    assert persistent <= peak <= sum(predicted["device"].values())
    assert held - torch.cuda.memory_allocated() >= persistent
    assert ("state" in predicted["host"]) == (policy == "host-offload") != ("state" in predicted["device"])


@pytest.mark.parametrize("quantiser", [FROZEN, CODES], ids=["frozen", "codes"])
def test_a_fast_block_student_is_accurate_resumes_and_fits_its_memory(
    engine: Engine, folder: Folder, monkeypatch: pytest.MonkeyPatch, quantiser: Json
) -> None:
    monkeypatch.setattr(state_module, "PIECE_ELEMENTS", 1 << 19)
    settings = settings_of(quantiser=quantiser, teacher=SPARSE, seqLen=256, clipNorm=0.1, compute="fast")
    model, length = folder.model(SHALLOW, initial, quantiser), state_length(SHALLOW, settings)
    steps, expected = folder.steps(SHALLOW, settings, 8, lr=0.01), AutogradStudent(SHALLOW, settings, initial)
    teacher = torch.tensor(teacher_of(SHALLOW["vocab"], 256, 1, 128))
    loss, _ = expected.step(0.01, [(steps[0]["windows"][0]["tokens"], teacher)])

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    straight = engine.load_student(model, settings)
    losses = losses_of(straight, steps[:1])
    peak = torch.cuda.max_memory_allocated() - before
    gradient_error = relative_error(state_of(folder, straight, length)[1], expected.state()[1])
    print(f"loss {abs(losses[0] / loss - 1):.1e}, gradient {gradient_error:.1e}")
    assert losses[0] == pytest.approx(loss, rel=TOLERANCES["fast"][0])
    assert gradient_error < TOLERANCES["fast"][1]
    assert peak <= sum(engine.student_memory(model, settings)["device"].values())

    losses += losses_of(straight, steps[1:])
    first = engine.load_student(model, {**settings, "statePolicy": "host-offload"})
    resumed_losses = losses_of(first, steps[:5])
    second = engine.load_student(model, {**settings, "recomputeActivations": True})
    second.restore(5, save(folder, first, length, shards=3))
    assert resumed_losses + losses_of(second, steps[5:]) == losses
    assert np.array_equal(state_of(folder, second, length), state_of(folder, straight, length))


def test_a_fast_block_calibration_is_near_an_exact_one_and_fits_its_memory(
    engine: Engine, folder: Folder
) -> None:
    model, damages = folder.model(SHALLOW, initial), []
    draws = ((uniform("draws", 256) + 1) / 2).tolist()
    windows = [{"tokens": tokens_of(SHALLOW["vocab"], 256, n), "draws": draws} for n in range(40)]
    for compute in ("exact", "fast"):
        options = {"seqLen": 256, "compute": compute}
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        calibrator = engine.load_calibrator(model, options)
        calibrator.observe(windows)
        damages.append([calibrator.estimate_damage(index, list(GRIDS.values())) for index in (0, 3, 7, 15)])
        calibrator.quantise(15, GRIDS["Q4_K"], folder.write(), True)
        calibrator.close()
        peak = torch.cuda.max_memory_allocated() - before
        assert peak <= sum(engine.calibrator_memory(model, options)["device"].values())
    np.testing.assert_allclose(*damages, rtol=0.15)


def test_a_student_that_cannot_fit_is_refused_before_it_loads(engine: Engine, folder: Folder) -> None:
    with pytest.raises(EngineError, match=r"out of memory.*host-offload.*recompute_activations.*seq_len"):
        engine.load_student(folder.model(WIDE, initial), settings_of(seqLen=4_000_000))


def test_running_out_of_memory_names_the_remedy(engine: Engine, folder: Folder) -> None:
    model = folder.model(WIDE, initial)
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(
            EngineError, match=r"GPU ran out of memory.*host-offload.*recompute_activations.*seq_len"
        ):
            engine.load_student(model, settings_of(teacher=SPARSE, seqLen=8192))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
