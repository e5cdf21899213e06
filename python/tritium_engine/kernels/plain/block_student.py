"""A block student's weights, the gradients of its scales and offsets, and AdamW on its masters."""

from collections.abc import Iterator

from torch import Tensor
from torch.nn import functional

from tritium_engine.kernels.plain.adam import TILE, adamw, flag_non_finite
from tritium_engine.kernels.shapes import AdamState, BlockGradients, Blocks, UpdateControl


def _tiles(blocks: Blocks) -> Iterator[tuple[slice, Blocks]]:
    rows, cols = blocks.codes.shape
    count = max(1, 4 * TILE // cols)
    for first in range(0, rows, count):
        yield slice(first, first + count), blocks.of_rows(slice(first, first + count))


def _by_group(values: Tensor, blocks: Blocks) -> Tensor:
    """Views values [rows, cols] as [rows, groups, group size]."""
    return values.view(len(values), -1, blocks.group_size)


def _products(by_block: Tensor, multipliers: Tensor, blocks: Blocks) -> Tensor:
    """Returns [rows, groups, 1]: each group's multiplier times its block's value."""
    repeated = by_block.repeat_interleave(blocks.block_size // blocks.group_size, dim=1)
    return (repeated[:, : multipliers.shape[1]] * multipliers)[..., None]


def _block_sums(by_group: Tensor, blocks: Blocks) -> Tensor:
    """Sums [rows, groups] to [rows, blocks]."""
    size = blocks.block_size // blocks.group_size
    return functional.pad(by_group, (0, -by_group.shape[1] % size)).reshape(len(by_group), -1, size).sum(2)


def _levels(blocks: Blocks) -> Tensor:
    levels = blocks.levels.index_select(0, blocks.codes.flatten().int())
    return _by_group(levels.view(blocks.codes.shape), blocks)


def dequantise(weights: Tensor, blocks: Blocks) -> None:
    """Writes weights [rows, cols]."""
    for rows, tile in _tiles(blocks):
        values = _levels(tile).mul_(_products(tile.scales, tile.multipliers, tile))
        if tile.offsets is not None and tile.offset_multipliers is not None:
            values -= _products(tile.offsets, tile.offset_multipliers, tile)
        weights[rows] = values.flatten(1)


def backward(sums: BlockGradients, gradient: Tensor, blocks: Blocks) -> None:
    """Takes the weights' gradient [rows, cols] back to the blocks, and adds the results to `sums`."""
    for rows, tile in _tiles(blocks):
        grouped = _by_group(gradient[rows], tile)
        sums.scales[rows] += _block_sums((grouped * _levels(tile)).sum(2) * tile.multipliers, tile)
        if sums.offsets is not None and tile.offset_multipliers is not None:
            sums.offsets[rows] -= _block_sums(grouped.sum(2) * tile.offset_multipliers, tile)
        if sums.squares is not None:
            slopes = _products(tile.scales, tile.multipliers, tile) * blocks.mean_gap
            sums.squares[rows] += _block_sums((grouped * slopes).square_().sum(2), tile)


def update_codes(
    weights: Tensor,
    state: AdamState,
    gradient: Tensor,
    blocks: Blocks,
    previous_scales: Tensor,
    control: UpdateControl,
) -> None:
    """Runs AdamW on the masters, clamps them, and rewrites their codes and weights, all [rows, cols].

    `previous_scales` [rows, blocks] are those that the gradient was computed with.
    """
    last = len(blocks.levels) - 1
    for rows, tile in _tiles(blocks):
        masters, m, v = (array[rows] for array in state)
        if not control.halted:
            slopes = _products(previous_scales[rows], tile.multipliers, tile) * blocks.mean_gap
            adamw(AdamState(masters, m, v), (_by_group(gradient[rows], tile) * slopes).flatten(1), control)
            flag_non_finite(masters, control)
            masters.clamp_(-0.5, last + 0.5)
        tile.codes.copy_(masters.nan_to_num().round_().clamp_(0, last))
        dequantise(weights[rows], tile)
