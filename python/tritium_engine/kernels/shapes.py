"""What both forms of a kernel are told about their operands."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class HeadShape(NamedTuple):
    """A token's row holds its query heads, its key heads and its value heads. Windows follow one another."""

    heads: int
    kv_heads: int
    head_dim: int
    window_length: int


class HeadConstants(NamedTuple):
    rotations: Tensor  # [position, (cosine, sine), pair]
    bias: Tensor | None  # [a token's row]
    norms: Tensor | None  # [(query, key), head_dim]
    epsilon: float


@dataclass(frozen=True)
class Rows:
    """Adjoining rows of one width within a flat array, repeated in each of some layers."""

    start: int
    first_row: int  # counted over all matrices
    count: int
    cols: int
    alignment: int  # divides the start of every row of the model
    layers: int = 1
    layer_stride: int = 0
    layer_rows: int = 0

    def view(self, flat: Tensor, origin: int = 0) -> Tensor:
        """[layers, count, cols] of an array whose first element is number `origin`."""
        shape, strides = (self.layers, self.count, self.cols), (self.layer_stride, self.cols, 1)
        return flat.as_strided(shape, strides, flat.storage_offset() + self.start - origin)

    def column(self, by_row: Tensor) -> Tensor:
        """[layers, count, 1] of an array that has one element for each row of the model."""
        shape, strides = (self.layers, self.count, 1), (self.layer_rows, 1, 1)
        return by_row.as_strided(shape, strides, by_row.storage_offset() + self.first_row)


class AdamState(NamedTuple):
    masters: Tensor
    m: Tensor
    v: Tensor


class Ladder(NamedTuple):
    """A weight is its row's scale times its level."""

    levels: Tensor  # i8, for each weight
    tops: Tensor  # each row's highest level
    scales: Tensor  # each row's, as the update is to leave them
    former_scales: Tensor  # those that the gradient was taken with


class Control(NamedTuple):
    """What steers an update. It lives on the device, so a CUDA graph serves every step."""

    scalars: Tensor  # f32: lr, beta1, beta2, eps, both bias corrections, 1 - lr * decay
    clip: Tensor  # f32: the gradient's factor
    halted: Tensor  # i32: if set, the state stays as it is and the weights are only rebuilt from it
    broken: Tensor  # i32: set by an update that leaves a weight non-finite
