"""Each way in which a student can fail, and its state afterwards."""

import os
from collections.abc import Callable

import numpy as np
import pytest
from driving import losses_of, save, state_length, state_of
from models import ABSMEAN, LADDER, QWEN, SPARSE, Folder, Json, settings_of, teacher_of

from tritium_engine.engine import Engine
from tritium_engine.failure import EngineError
from tritium_engine.training import trainer

GEOMETRY = {**QWEN, "layers": 1}
Corrupt = Callable[[Folder, Json], object]


@pytest.fixture(autouse=True)
def steps_run_ahead(monkeypatch: pytest.MonkeyPatch) -> None:
    """Makes the CPU queue steps behind a failing one, as a GPU does."""
    monkeypatch.setattr(trainer, "CPU_STEPS_IN_FLIGHT", trainer.GPU_STEPS_IN_FLIGHT)


def window_with(**changes: object) -> Corrupt:
    return lambda _, step: step["windows"][0].update(changes)


def pairs_with(*first_row: tuple[int, float]) -> Corrupt:
    pairs = np.zeros((11, 8, 2), np.uint32)
    pairs[0, : len(first_row)] = [(token, np.float32(weight).view(np.uint32)) for token, weight in first_row]
    return lambda folder, step: step["windows"][0].update(teacher=folder.sparse(pairs))


def not_finite(folder: Folder, step: Json) -> None:
    step["windows"][0]["teacher"] = folder.dense(teacher_of(67, 11, 1, None) * np.float32(np.nan))


DENSE = {"kind": "dense"}
FAULTS: dict[str, tuple[Json, Json, str, Corrupt]] = {
    "step 3 has changed": (
        ABSMEAN,
        DENSE,
        "altered",
        lambda _, s: s["windows"][0]["teacher"].update(offset=2),
    ),
    "ends inside": (ABSMEAN, SPARSE, "altered", lambda _, s: s["windows"][0]["teacher"].update(offset=4)),
    "step 4 is out of order": (ABSMEAN, DENSE, "stage", lambda _, step: step.update(step=4)),
    "step 3 has 0 windows": (ABSMEAN, DENSE, "input", lambda _, step: step.update(windows=[])),
    "learning rate of step 3": (ABSMEAN, DENSE, "input", lambda _, step: step.update(lr=-1)),
    "wrong size": (ABSMEAN, DENSE, "input", window_with(tokens=[1])),
    "token 67 is outside": (ABSMEAN, DENSE, "input", window_with(tokens=[67] * 11)),
    "no teacher": (ABSMEAN, DENSE, "input", window_with(teacher=None)),
    "names a token outside": (ABSMEAN, SPARSE, "input", pairs_with((67, 1))),
    "do not ascend": (ABSMEAN, SPARSE, "input", pairs_with((5, 0.5), (5, 0.5))),
    "non-finite weight": (ABSMEAN, SPARSE, "input", pairs_with((5, np.nan))),
    "loss at step 3 is not finite": (ABSMEAN, DENSE, "stage", not_finite),
    "step 3 is not finite": (LADDER, DENSE, "stage", not_finite),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_refused_step_changes_nothing(engine: Engine, folder: Folder, fault: str) -> None:
    quantiser, teacher, kind, corrupt = FAULTS[fault]
    policy = "host-offload" if quantiser is LADDER else "resident"
    settings = settings_of(quantiser=quantiser, teacher=teacher, clipNorm=0.1, statePolicy=policy)
    model, length = folder.model(GEOMETRY, quantiser=quantiser), state_length(GEOMETRY, settings)
    valid, corrupted = folder.steps(GEOMETRY, settings, 6), folder.steps(GEOMETRY, settings, 6)
    corrupt(folder, corrupted[2])
    student, undisturbed = engine.load_student(model, settings), engine.load_student(model, settings)

    results = student.train(corrupted)
    losses = [next(results)["loss"], next(results)["loss"]]
    with pytest.raises(EngineError, match=fault) as refusal:
        next(results)

    assert refusal.value.kind == kind
    assert losses + losses_of(student, valid[2:]) == losses_of(undisturbed, valid)
    assert np.array_equal(state_of(folder, student, length), state_of(folder, undisturbed, length))


@pytest.mark.parametrize("quantiser", [ABSMEAN, LADDER], ids=["absmean", "ladder"])
def test_after_an_overflow_only_a_restore_helps(engine: Engine, folder: Folder, quantiser: Json) -> None:
    settings = settings_of(quantiser=quantiser)
    student = engine.load_student(folder.model(GEOMETRY, quantiser=quantiser), settings)
    steps = folder.steps(GEOMETRY, settings, 3)
    checkpoint = save(folder, student, state_length(GEOMETRY, settings))
    losses = losses_of(student, steps[:2])

    with pytest.raises(EngineError, match="step 3 made a weight or a scale non-finite"):
        losses_of(student, [{**steps[2], "lr": 3e38}])
    with pytest.raises(EngineError, match="restore a checkpoint"):
        student.weights_digest()
    student.restore(0, checkpoint)
    assert losses_of(student, steps[:2]) == losses


def test_steps_that_were_never_reported_cannot_be_saved(engine: Engine, folder: Folder) -> None:
    student = engine.load_student(folder.model(GEOMETRY), settings_of())
    next(student.train(folder.steps(GEOMETRY, settings_of(), 5)))
    with pytest.raises(EngineError, match="never reported"):
        student.save([])


def test_bad_checkpoints_are_refused(engine: Engine, folder: Folder) -> None:
    student = engine.load_student(folder.model(GEOMETRY), settings_of())
    digest, ranges = student.weights_digest(), save(folder, student, state_length(GEOMETRY, settings_of()), 2)
    for wrong, fault in (
        (ranges[1:], "masters exactly once"),
        ([*ranges, ranges[-1]], "v exactly once"),
        ([{**ranges[0], "start": 10**6}], "runs past"),
    ):
        with pytest.raises(EngineError, match=fault):
            student.restore(1, wrong)
    assert student.weights_digest() == digest

    not_finite = folder.write(np.full(ranges[-1]["count"], np.inf, np.float32).tobytes())
    os.truncate(ranges[-1]["path"], 9)
    for last, fault in ((ranges[-1], "cut short"), (ranges[-1] | not_finite, "non-finite value")):
        with pytest.raises(EngineError, match=fault):
            student.restore(1, [*ranges[:-1], last])
        with pytest.raises(EngineError, match="restore a checkpoint"):
            student.score_window([1, 2])


def test_a_scale_beyond_f16_is_not_exported(engine: Engine, folder: Folder) -> None:
    model = folder.model(GEOMETRY, lambda _, shape: np.full(shape, 7e4, np.float32))
    with pytest.raises(EngineError, match="row 0, plane 0 is too large for f16"):
        engine.load_student(model, settings_of()).export_weights([folder.write() for _ in range(9)])


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"quantiser": {"kind": "absmean", "planes": 4}}, "planes is 4"),
        ({"quantiser": LADDER}, "not calibrated"),
        ({"clipNorm": 0}, "clipNorm is 0"),
        ({"compute": "fastest"}, "one of exact, fast"),
    ],
)
def test_bad_settings_are_refused(engine: Engine, folder: Folder, changes: Json, fault: str) -> None:
    with pytest.raises(EngineError, match=fault):
        engine.load_student(folder.model(GEOMETRY), settings_of(**changes))
