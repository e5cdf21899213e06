"""Where the matrices' masters and moments live, and how an update reaches them."""

from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

from torch.cuda import Event

from tritium_engine.arena import Arena
from tritium_engine.kernels.shapes import AdamState, Rows
from tritium_engine.model.architecture import Architecture

# Given the state of some rows on the device, and the element at which its arrays start.
Update = Callable[[AdamState, int, Rows], None]

PIECE_ELEMENTS = 1 << 22
# One being uploaded, one being updated and one being downloaded.
STAGES = 3


class ResidentState:
    def __init__(self, arena: Arena, architecture: Architecture) -> None:
        self.arrays = AdamState(*(arena.take("state", architecture.elements) for _ in AdamState._fields))
        self._rows = architecture.all_rows

    def visit(self, update: Update) -> None:
        for rows in self._rows:
            update(self.arrays, 0, rows)


class Stage(NamedTuple):
    arrays: AdamState
    uploaded: Event
    updated: Event
    downloaded: Event


class OffloadedState:
    """Pinned on the host. Pieces pass through the device, with both directions of the bus busy at once."""

    def __init__(self, arena: Arena, architecture: Architecture) -> None:
        self.arrays = AdamState(*(arena.take_host("state", architecture.elements) for _ in AdamState._fields))
        self._pieces = [piece for rows in architecture.all_rows for piece in _cut(rows)]
        largest = max(piece.count * piece.cols for piece in self._pieces)
        device = self._device = arena.device
        self._stages = [
            Stage(
                AdamState(*(arena.take("staging", largest) for _ in AdamState._fields)),
                *(device.event(), device.event(), device.event()),
            )
            for _ in range(STAGES)
        ]
        self._uploads, self._downloads = device.new_stream(), device.new_stream()

    def visit(self, update: Update) -> None:
        """Only queues the work. A piece always takes the same stage, which keeps visits in order."""
        for piece, stage in zip(self._pieces, cycle(self._stages)):
            size = piece.count * piece.cols
            pairs = [
                (host[piece.start : piece.start + size], staged[:size])
                for host, staged in zip(self.arrays, stage.arrays, strict=True)
            ]
            with self._device.using(self._uploads):
                stage.downloaded.wait()
                for host, staged in pairs:
                    staged.copy_(host, non_blocking=True)
                stage.uploaded.record()
            stage.uploaded.wait()
            update(stage.arrays, piece.start, piece)
            stage.updated.record()
            with self._device.using(self._downloads):
                stage.updated.wait()
                for host, staged in pairs:
                    host.copy_(staged, non_blocking=True)
                stage.downloaded.record()


def _cut(rows: Rows) -> list[Rows]:
    most = max(1, PIECE_ELEMENTS // rows.cols)
    return [
        Rows(
            rows.start + layer * rows.layer_stride + first * rows.cols,
            rows.first_row + layer * rows.layer_rows + first,
            min(most, rows.count - first),
            rows.cols,
            rows.alignment,
        )
        for layer in range(rows.layers)
        for first in range(0, rows.count, most)
    ]


State = ResidentState | OffloadedState
