"""The interface to the other ranks of a data-parallel run."""

from typing import Protocol

from torch import Tensor


class Peers(Protocol):
    @property
    def size(self) -> int:
        """How many ranks share each step, this one included."""

    def average(self, tensor: Tensor, /) -> None:
        """Replaces the tensor with its mean over all ranks. Every rank must get the same bits."""


class SingleRank:
    size = 1

    def average(self, tensor: Tensor, /) -> None:
        pass
