"""The optimiser state (masters, m and v), either resident on the device or offloaded to the host."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

from torch.cuda import Event

from tritium_engine.arena import Arena
from tritium_engine.kernels.shapes import AdamState, Rows

# Called with the state of some rows on the device, the element at which its arrays start, and those rows.
Update = Callable[[AdamState, int, Rows], None]

PIECE_ELEMENTS = 1 << 22
# One being uploaded, one being updated and one being downloaded.
STAGING_BUFFERS = 3


class ResidentState:
    def __init__(self, arena: Arena, all_rows: Sequence[Rows]) -> None:
        self.arrays = AdamState(*(arena.allocate("state", _elements(all_rows)) for _ in AdamState._fields))
        self._rows = all_rows

    def visit(self, update: Update) -> None:
        for rows in self._rows:
            update(self.arrays, 0, rows)


class StagingBuffer(NamedTuple):
    arrays: AdamState
    uploaded: Event
    updated: Event
    downloaded: Event


class OffloadedState:
    """State in pinned host memory. Pieces stream through the device, overlapping uploads and downloads."""

    def __init__(self, arena: Arena, all_rows: Sequence[Rows]) -> None:
        self.arrays = AdamState(
            *(arena.allocate_host("state", _elements(all_rows)) for _ in AdamState._fields)
        )
        self._pieces = [piece for rows in all_rows for piece in _split(rows)]
        largest = max(piece.count * piece.cols for piece in self._pieces)
        device = self._device = arena.device
        self._staging = [
            StagingBuffer(
                AdamState(*(arena.allocate("staging", largest) for _ in AdamState._fields)),
                *(device.event(), device.event(), device.event()),
            )
            for _ in range(STAGING_BUFFERS)
        ]
        self._uploads, self._downloads = device.new_stream(), device.new_stream()

    def visit(self, update: Update) -> None:
        """Queues the update. A piece always uses the same staging buffer, so its updates stay in order."""
        for piece, staging in zip(self._pieces, cycle(self._staging)):
            size = piece.count * piece.cols
            pairs = [
                (host[piece.start : piece.start + size], staged[:size])
                for host, staged in zip(self.arrays, staging.arrays, strict=True)
            ]
            with self._device.using(self._uploads):
                staging.downloaded.wait()
                for host, staged in pairs:
                    staged.copy_(host, non_blocking=True)
                staging.uploaded.record()
            staging.uploaded.wait()
            update(staging.arrays, piece.start, piece)
            staging.updated.record()
            with self._device.using(self._downloads):
                staging.updated.wait()
                for host, staged in pairs:
                    host.copy_(staged, non_blocking=True)
                staging.downloaded.record()


def _elements(all_rows: Sequence[Rows]) -> int:
    return sum(rows.layers * rows.count * rows.cols for rows in all_rows)


def _split(rows: Rows) -> list[Rows]:
    max_rows = max(1, PIECE_ELEMENTS // rows.cols)
    return [
        Rows(
            rows.start + layer * rows.layer_stride + first * rows.cols,
            rows.first_row + layer * rows.layer_rows + first,
            min(max_rows, rows.count - first),
            rows.cols,
            rows.alignment,
        )
        for layer in range(rows.layers)
        for first in range(0, rows.count, max_rows)
    ]


State = ResidentState | OffloadedState
