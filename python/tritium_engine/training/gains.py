"""Trained gains, which the ladder and the block student put on their scales and on the stream's norms."""

from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.shapes import AdamState, GainKind, UpdateControl


class Gains:
    """Keeps values = bases * gains. Gains are few, so they are never offloaded."""

    def __init__(self, arena: Arena, values: Tensor, kind: GainKind) -> None:
        self._kernels, self._values, self._kind = arena.device.kernels, values, kind
        self.state = AdamState(*(arena.allocate("state", len(values)) for _ in AdamState._fields))
        self.bases = arena.allocate("weights", len(values))
        self.gradient = arena.allocate("gradient", len(values))

    def start(self) -> None:
        self.bases.copy_(self._values)
        self.state.masters.fill_(1)

    def update(self, control: UpdateControl) -> None:
        self._kernels.update_gains(self._values, self.state, self.gradient, self.bases, control, self._kind)
