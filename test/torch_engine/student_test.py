"""Checks a student's training against autograd, and that its bits depend only on its inputs."""

import math
from collections.abc import Iterator

import numpy as np
import pytest
import torch
from autograd_student import AutogradStudent, logits_of, source_weights
from blake3 import blake3
from driving import losses_of, relative_error, save, state_length, state_of
from models import ABSMEAN, LADDER, ODD, QWEN, SPARSE, Folder, Json, settings_of, shapes_of, teacher_of

from tritium_engine.arena import Arena
from tritium_engine.device import Device
from tritium_engine.engine import STEPS_AHEAD, Engine
from tritium_engine.kernels.fused import FusedKernels
from tritium_engine.kernels.shapes import AdamState, Rows
from tritium_engine.model.source import ModelSource
from tritium_engine.training import settings as settings_module
from tritium_engine.training import state as state_module

QUANTISERS = pytest.mark.parametrize("quantiser", [ABSMEAN, LADDER], ids=["absmean", "ladder"])


@pytest.fixture(autouse=True)
def two_windows_a_batch(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(settings_module, "BATCH_TOKENS", 22)


@QUANTISERS
@pytest.mark.parametrize(
    ("geometry", "teacher", "windows", "clip_norm"),
    [(ODD, "dense", 1, None), (ODD, "sparse", 4, 0.05), (QWEN, "live", 3, 1e3), (QWEN, "sparse", 2, 0.05)],
)
def test_steps_follow_autograd(
    engine: Engine,
    folder: Folder,
    quantiser: Json,
    geometry: Json,
    teacher: str,
    windows: int,
    clip_norm: float | None,
) -> None:
    teachers = {
        "dense": {"kind": "dense"},
        "sparse": SPARSE,
        "live": {"kind": "live", "model": folder.model(ODD)},
    }
    settings = settings_of(
        quantiser=quantiser, teacher=teachers[teacher], windowsPerStep=windows, clipNorm=clip_norm
    )
    steps = folder.steps(geometry, settings, 3)
    for step in steps:
        step["lr"] = step["step"] * (0.02 if quantiser is LADDER else 1e-4)
    student = engine.load_student(folder.model(geometry, quantiser=quantiser), settings)
    expected = AutogradStudent(geometry, settings)

    def target(number: int, tokens: list[int]) -> torch.Tensor:
        if teacher == "live":
            return logits_of(ODD, source_weights(ODD), tokens).softmax(1)
        return torch.tensor(
            teacher_of(geometry["vocab"], len(tokens), number, settings["teacher"].get("entries"))
        )

    for index, (step, result) in enumerate(zip(steps, list(student.train(steps)), strict=True)):
        numbered = enumerate((window["tokens"] for window in step["windows"]), 1 + index * windows)
        loss, norm = expected.step(
            step["lr"], [(tokens, target(number, tokens)) for number, tokens in numbered]
        )
        assert (result["step"], result["loss"]) == (step["step"], pytest.approx(loss, rel=1e-5))
        assert result.get("gradientNorm") == (clip_norm and pytest.approx(norm, rel=1e-4))

    # The gains are few and their gradients large, so they are measured apart from the masters.
    matrices = [sum(math.prod(shape) for shape in shapes_of(geometry).values() if len(shape) == 2)]
    found = np.split(state_of(folder, student, state_length(geometry, settings)), matrices, axis=1)
    for part, expected_part in zip(found, np.split(expected.state(), matrices, axis=1), strict=True):
        if part.size:
            assert relative_error(part[0], expected_part[0]) < 1e-5
            assert max(map(relative_error, part[1:], expected_part[1:])) < 3e-4


@QUANTISERS
def test_bits_survive_a_resume_and_recomputation(
    engine: Engine, folder: Folder, quantiser: Json, compute: str
) -> None:
    settings = settings_of(
        quantiser=quantiser, teacher=SPARSE, windowsPerStep=4, clipNorm=0.1, compute=compute
    )
    model, length = folder.model(ODD, quantiser=quantiser), state_length(ODD, settings)
    steps = folder.steps(ODD, settings, 7, lr=0.02)
    straight = engine.load_student(model, settings)
    losses = losses_of(straight, steps)
    state = state_of(folder, straight, length)

    first = engine.load_student(model, {**settings, "recomputeActivations": True})
    resumed_losses = losses_of(first, steps[:1]) + losses_of(first, steps[1:3])
    second = engine.load_student(model, {**settings, "statePolicy": "host-offload"})
    second.restore(3, save(folder, first, length, shards=7)[::-1])
    resumed_losses += losses_of(second, steps[3:])

    assert resumed_losses == losses
    assert state_of(folder, second, length).tobytes() == state.tobytes()
    assert second.weights_digest() == blake3(state[0].tobytes()).hexdigest() != first.weights_digest()


@QUANTISERS
def test_a_step_through_the_fused_kernels(
    folder: Folder, torch_device: torch.device, quantiser: Json
) -> None:
    geometry = {**QWEN, "layers": 1, "hidden": 7, "intermediate": 5, "vocab": 9, "heads": 2, "kvHeads": 1}
    settings = settings_of(quantiser=quantiser, seqLen=3, clipNorm=0.1)
    engine = Engine(torch_device)
    engine.device = Device(torch_device, FusedKernels())
    student = engine.load_student(folder.model(geometry, quantiser=quantiser), settings)
    expected, steps = AutogradStudent(geometry, settings), folder.steps(geometry, settings, 1)
    loss, _ = expected.step(
        1e-3, [(steps[0]["windows"][0]["tokens"], torch.tensor(teacher_of(9, 3, 1, None)))]
    )

    assert losses_of(student, steps) == [pytest.approx(loss, rel=1e-6)]
    assert (
        max(
            map(relative_error, state_of(folder, student, state_length(geometry, settings)), expected.state())
        )
        < 1e-4
    )


def test_offloading_updates_each_row_exactly_once(
    engine: Engine, folder: Folder, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(state_module, "PIECE_ELEMENTS", 500)
    architecture = ModelSource(folder.model(QWEN)).architecture
    arena = Arena(engine.device)
    state = state_module.OffloadedState(arena, architecture.all_rows)
    numbers = torch.arange(architecture.rows, device=engine.device.torch_device)

    def add_row_numbers(staged: AdamState, origin: int, rows: Rows) -> None:
        for factor, array in enumerate(staged, 1):
            rows.view(array, origin).add_(factor * rows.column(numbers))

    state.visit(add_row_numbers)
    state.visit(add_row_numbers)
    engine.device.synchronize()

    widths = [shape[1] for shape in shapes_of(QWEN).values() if len(shape) == 2 for _ in range(shape[0])]
    expected = np.repeat(np.arange(len(widths)), widths)
    assert np.array_equal(torch.stack(state.arrays).numpy(), np.outer([2, 4, 6], expected))


def test_inputs_are_read_a_bounded_number_of_steps_ahead(engine: Engine, folder: Folder) -> None:
    settings, drawn = settings_of(), []

    def steps() -> Iterator[Json]:
        for step in folder.steps(QWEN, settings, 2 * STEPS_AHEAD):
            drawn.append(step)
            yield step

    leads = [
        len(drawn) - result["step"]
        for result in engine.load_student(folder.model(QWEN), settings).train(steps())
    ]
    assert len(leads) == 2 * STEPS_AHEAD
    assert 0 < max(leads) < STEPS_AHEAD
