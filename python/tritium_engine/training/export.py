"""Export helpers that both quantisers use."""

from collections.abc import Sequence
from typing import TypedDict

from tritium_engine.contract import Json
from tritium_engine.failure import EngineError


class ExportStatistics(TypedDict):
    scaleMaxAbsError: float
    reconstructionMaxAbsDelta: float
    reconstructionSquaredErrorSum: float
    reconstructionElementCount: int


def check_targets(targets: Sequence[Json], tensors: int) -> None:
    if len(targets) != tensors:
        raise EngineError(
            "input", f"export was given {len(targets)} targets for {tensors} tensors; give one for each"
        )
