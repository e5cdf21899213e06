"""Export helpers that the quantisers share."""

from collections.abc import Callable, Sequence
from typing import TypedDict

from tritium_engine.contract import Json
from tritium_engine.failure import EngineError
from tritium_engine.files import File
from tritium_engine.model.decoder import Decoder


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


def export_exactly(
    decoder: Decoder, targets: Sequence[Json], write_matrix: Callable[[File, int], None]
) -> ExportStatistics:
    """Exports a student whose file holds exactly its weights: each matrix by its index, then the norms."""
    matrices, norms = decoder.architecture.matrices, decoder.norms.cpu().numpy()
    check_targets(targets, len(matrices) + len(norms))
    for index, matrix in enumerate(matrices):
        with File(targets[index], "write", f"tensor {matrix.name}") as file:
            write_matrix(file, index)
    for norm, target in zip(norms, targets[len(matrices) :], strict=True):
        with File(target, "write", "a trained norm") as file:
            file.write(0, norm)
    return ExportStatistics(
        scaleMaxAbsError=0,
        reconstructionMaxAbsDelta=0,
        reconstructionSquaredErrorSum=0,
        reconstructionElementCount=decoder.architecture.elements,
    )
