"""Argument types that the plain and fused kernels share."""

from dataclasses import dataclass
from enum import Enum, auto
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


class GainKind(Enum):
    NORMS = auto()
    ROW_SCALES = auto()  # gains are clamped at zero, and values are rounded to f16
    BLOCK_SCALES = auto()  # values are rounded to f16, and may change sign


class UpdateControl(NamedTuple):
    """An update's scalars and flags. They live on the device, so that one CUDA graph serves every step."""

    scalars: Tensor  # f32: lr, beta1, beta2, eps, both bias corrections, 1 - lr * decay
    clip: Tensor  # f32: the factor by which clipping scales the gradient
    halted: Tensor  # i32: if set, the state stays as it is and the weights are only rebuilt from it
    non_finite: Tensor  # i32: set by an update that leaves a weight non-finite


class Blocks(NamedTuple):
    """A matrix whose weight is scale * multiplier * levels[code] - offset * offset multiplier."""

    levels: Tensor  # f32 [codes]
    mean_gap: float  # between levels: the slope of the level against its master
    block_size: int  # a row's last block may be shorter
    scales: Tensor  # f32 [rows, blocks], with values that f16 holds
    offsets: Tensor | None  # like `scales`
    multipliers: Tensor  # i8 [rows, groups]
    offset_multipliers: Tensor | None  # u8 [rows, groups]
    codes: Tensor  # u8 [rows, cols]

    @property
    def group_size(self) -> int:
        return self.codes.shape[1] // self.multipliers.shape[1]

    def of_rows(self, rows: slice) -> "Blocks":
        return self._replace(
            scales=self.scales[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
            multipliers=self.multipliers[rows],
            offset_multipliers=None if self.offset_multipliers is None else self.offset_multipliers[rows],
            codes=self.codes[rows],
        )


class BlockGradients(NamedTuple):
    """Each is [rows, blocks]."""

    scales: Tensor
    offsets: Tensor | None
    squares: Tensor | None  # the squared norm of the gradient of the block's masters


class StepSearch(NamedTuple):
    """The candidate steps and offsets of a group of weights, and the grid that they must fit.

    With offsets, a group's extent is its range, zero included at the low end. Otherwise it is its largest
    magnitude.
    """

    step_factors: Tensor  # [candidates]: step = extent * factor
    lowest_levels: Tensor | None  # [candidates]: the level, in fractions, that the group's minimum lands on
    nearest_levels: Tensor  # [2 * NEAREST_ORIGIN]: the level nearest to x is at floor(2 * x) + NEAREST_ORIGIN
    multipliers: tuple[int, int]
    max_offset_multiplier: int


# Levels are whole numbers within int8, so the nearest one changes only at multiples of a half.
NEAREST_ORIGIN = 256


class Groups(NamedTuple):
    """Groups of columns to round, each in the order of its rounding."""

    weights: Tensor  # [rows, groups, size]; rows may be strided
    targets: Tensor  # like `weights`: the weights, compensated for the errors of earlier groups
    costs: Tensor  # [groups, size]: the loss of one unit of squared error
    feedback: Tensor  # [groups, size, size]: the share of a column's error that each later column takes


class RoundedGroups(NamedTuple):
    positions: Tensor  # like `Groups.weights`: (compensated weight + offset) / step
    errors: Tensor  # like `Groups.weights`: the weight minus its rounded value
    choices: Tensor  # [(step, offset, loss), groups, rows]
