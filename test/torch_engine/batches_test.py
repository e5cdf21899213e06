"""How a step is divided: into batches, and into the pieces that ranks average."""

from typing import Any

import numpy as np
import pytest
import torch
from driving import losses_of, relative_error, state_length, state_of
from models import ABSMEAN, CODES, FROZEN, LADDER, ODD, SPARSE, Folder, Json, settings_of
from numpy.typing import NDArray

from tritium_engine.engine import Engine
from tritium_engine.training.settings import Settings

UNTIED = {**ODD, "tiedHead": False}
BLOCKY = {**UNTIED, "hidden": 64, "intermediate": 64, "headDim": 16}
LENGTH = settings_of()["seqLen"]


class SilentPeer:
    """A second rank whose values are zeros. A tensor holds NaN while its mean is under way."""

    size = 2

    def __init__(self) -> None:
        self.started = 0
        self._means: list[tuple[torch.Tensor, torch.Tensor]] = []

    def start_average(self, tensor: torch.Tensor) -> None:
        self.started += 1
        self._means.append((tensor, tensor / 2))
        tensor.fill_(torch.nan)

    def finish_averages(self) -> None:
        while self._means:
            tensor, mean = self._means.pop()
            tensor.copy_(mean)


def trained(engine: Engine, folder: Folder, geometry: Json, settings: Json, windows: int) -> NDArray[Any]:
    student = engine.load_student(folder.model(geometry, quantiser=settings["quantiser"]), settings)
    losses_of(student, folder.steps(geometry, {**settings, "windowsPerStep": windows}, 2))
    return state_of(folder, student, state_length(geometry, settings))


@pytest.mark.parametrize(
    ("geometry", "quantiser", "batches", "pieces"),
    [
        (ODD, ABSMEAN, 1, 3),
        (ODD, LADDER, 2, 4),
        (UNTIED, LADDER, 3, 4),
        (BLOCKY, CODES, 1, 4),
        (BLOCKY, FROZEN, 2, 1),
    ],
)
def test_each_piece_is_averaged_once_it_is_complete(
    torch_device: torch.device, folder: Folder, geometry: Json, quantiser: Json, batches: int, pieces: int
) -> None:
    settings = settings_of(
        quantiser=quantiser, teacher=SPARSE, windowsPerStep=2 * batches, batchTokens=LENGTH
    )
    expected = trained(Engine(torch_device, SilentPeer()), folder, geometry, settings, batches)
    peer, overlapping = SilentPeer(), {**settings, "overlapsAveraging": True, "recomputeActivations": True}

    found = trained(Engine(torch_device, peer), folder, geometry, overlapping, batches)

    assert np.array_equal(found, expected)
    # In each of the two steps, the loss is averaged too.
    assert peer.started == 2 * (pieces + 1)


def test_a_batch_is_2048_tokens_unless_it_is_named() -> None:
    settings = settings_of(seqLen=512, windowsPerStep=24)
    named = ({}, {"batchTokens": 6144}, {"batchTokens": 6143}, {"batchTokens": 1})
    assert [Settings({**settings, **each}, 1).batch_windows for each in named] == [4, 12, 8, 1]


def test_the_batch_changes_a_gradient_only_by_rounding(engine: Engine, folder: Folder) -> None:
    settings = settings_of(quantiser=LADDER, teacher=SPARSE, windowsPerStep=6)
    small, large = (
        trained(engine, folder, ODD, {**settings, "batchTokens": count * LENGTH}, 6) for count in (1, 6)
    )
    assert relative_error(small[1], large[1]) < 1e-4
