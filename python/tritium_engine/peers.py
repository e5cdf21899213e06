"""The interface to the other ranks of a data-parallel run."""

from typing import Protocol

from torch import Tensor


class Peers(Protocol):
    @property
    def size(self) -> int:
        """How many ranks share each step, this one included."""

    def start_average(self, tensor: Tensor, /) -> None:
        """Starts replacing the tensor with its mean over all ranks. Every rank must get the same bits."""

    def finish_averages(self) -> None:
        """Makes later work wait for every mean. Until then, nothing may touch those tensors."""


class SingleRank:
    size = 1

    def start_average(self, tensor: Tensor, /) -> None:
        pass

    def finish_averages(self) -> None:
        pass
