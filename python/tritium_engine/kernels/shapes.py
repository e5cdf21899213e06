"""Argument types that the plain and fused kernels share."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class HeadShape(NamedTuple):
    """Attention's dimensions. A token's row holds its query heads, then its key heads, then its values."""

    heads: int
    kv_heads: int
    head_dim: int
    window_length: int
    sliding_window: int = 0  # how many positions a query sees, its own included, or 0 for all of them


class HeadConstants(NamedTuple):
    rotations: Tensor  # [position, (cosine, sine), pair]
    bias: Tensor | None  # [qkv_width]
    norms: Tensor | None  # [(query, key), head_dim]
    epsilon: float


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one width in a flat array, optionally repeated at a stride in each layer."""

    start: int
    first_row: int  # counted over all matrices
    count: int
    cols: int
    alignment: int  # divides the start of every row of the model
    layers: int = 1
    layer_stride: int = 0
    layer_rows: int = 0

    def view(self, flat: Tensor, origin: int = 0) -> Tensor:
        """Returns these rows as [layers, count, cols], from an array that starts at element `origin`."""
        shape, strides = (self.layers, self.count, self.cols), (self.layer_stride, self.cols, 1)
        return flat.as_strided(shape, strides, flat.storage_offset() + self.start - origin)

    def column(self, by_row: Tensor) -> Tensor:
        """Returns these rows' elements as [layers, count, 1], from an array with one element per row."""
        shape, strides = (self.layers, self.count, 1), (self.layer_rows, 1, 1)
        return by_row.as_strided(shape, strides, by_row.storage_offset() + self.first_row)


class AdamState(NamedTuple):
    masters: Tensor
    m: Tensor
    v: Tensor


class Ladder(NamedTuple):
    """A weight is its row's scale times its level."""

    levels: Tensor  # i8, per weight
    tops: Tensor  # per row: the highest level
    scales: Tensor  # per row: the scale after this step's update
    previous_scales: Tensor  # per row: the scale that the gradient was computed with


class UpdateControl(NamedTuple):
    """An update's scalars and flags. They live on the device, so that one CUDA graph serves every step."""

    scalars: Tensor  # f32: lr, beta1, beta2, eps, both bias corrections, 1 - lr * decay
    clip: Tensor  # f32: the factor by which clipping scales the gradient
    halted: Tensor  # i32: if set, the state stays as it is and the weights are only rebuilt from it
    non_finite: Tensor  # i32: set by an update that leaves a weight non-finite
