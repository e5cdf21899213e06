"""Compares the engine with stored results of stock transformers, as test/engine does for the native one."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from driving import losses_of, probabilities_of, state_length, state_of
from models import Folder, Json, noise, settings_of, shapes_of, uniform
from numpy.typing import NDArray

from tritium_engine.engine import Engine

FIXTURES = sorted((Path(__file__).parent.parent / "engine" / "fixtures").glob("*.json"))


def assert_summary(values: NDArray[Any], summary: Json, share: float) -> None:
    values = values.astype(np.float64).ravel()
    projection = values @ uniform("projection", len(values)) / math.sqrt(len(values))
    samples = values[noise("samples", len(summary["samples"])) % len(values)]
    expected = [summary["rms"], summary["projection"], *summary["samples"]]
    found = [math.sqrt(np.mean(values**2)), projection, *samples]
    assert found == pytest.approx(expected, abs=share * summary["rms"])


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_predictions_gradients_and_losses(engine: Engine, folder: Folder, path: Path) -> None:
    fixture = json.loads(path.read_text())
    geometry, given = fixture["geometry"], fixture["settings"]
    quantiser = {"kind": "absmean", "planes": given["planes"]}
    settings = settings_of(quantiser=quantiser, seqLen=given["seqLen"], adam=given["adam"])
    model = folder.model(geometry)
    steps = folder.steps(geometry, settings, len(fixture["losses"]), given["adam"]["lr"])
    tokens = steps[0]["windows"][0]["tokens"]

    for form, planes in (("source", None), ("naive", given["planes"])):
        fixed = engine.load_fixed(model, planes)
        assert_summary(
            np.log(probabilities_of(folder, fixed, tokens)), fixture[form]["logProbabilities"], 2e-6
        )
        assert fixed.score_window(tokens) == pytest.approx(fixture[form]["score"], rel=1e-6)

    student = engine.load_student(model, settings)
    assert student.score_window(tokens) == pytest.approx(fixture["naive"]["score"], rel=1e-6)
    losses = losses_of(student, steps[:1])
    gradients = state_of(folder, student, state_length(geometry, settings))[1] / (1 - given["adam"]["beta1"])
    for name, summary in fixture["gradients"].items():
        gradient, gradients = np.split(gradients, [math.prod(shapes_of(geometry)[name])])
        assert_summary(gradient, summary, 2e-5)
    # A master within rounding of a threshold can change its trit a step sooner on one side.
    assert losses + losses_of(student, steps[1:]) == pytest.approx(fixture["losses"], abs=2e-4)
