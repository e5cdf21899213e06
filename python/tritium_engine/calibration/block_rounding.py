"""Rounds a matrix to a block grid with error feedback, choosing each group's step on reaching it."""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tritium_engine.calibration.error_feedback import check_finite, typical_diagonal
from tritium_engine.device import Device
from tritium_engine.kernels.plain.block_rounding import nearest_index
from tritium_engine.kernels.shapes import NEAREST_ORIGIN, Blocks, Groups, RoundedGroups, StepSearch
from tritium_engine.model.blocks import MAX_REMAINDER, REMAINDER_PARTS, Grid

# The Hessian's diagonal grows by this fraction of itself, and by this fraction of its median. The second is
# larger than the ladder's, because the search among candidates also fits the calibration text.
DAMPING = 0.1
MIN_DIAGONAL = 0.2
# A candidate step puts a group's extreme weight this many gaps beyond the outermost level.
OVERHANGS = np.linspace(-1.25, 1, 32)
COARSE_OVERHANGS = np.linspace(-0.5, 1.5, 16)
MAX_COARSE_LEVELS = 4
# With offsets, each end of the group has an overhang of its own.
END_OVERHANGS = np.linspace(-0.25, 0.75, 6)
# Codes and remainders are derived for this many weights at a time, to bound the temporaries.
PIECE_ELEMENTS = 1 << 22


class BlockOrder:
    """A Hessian's LDL factors, in an order that keeps blocks and groups whole, most sensitive first."""

    def __init__(
        self, hessian: Tensor, block_size: int, group_size: int, scales: Tensor | None = None
    ) -> None:
        """`scales` [cols] are what each column's weights have been multiplied by, if they have."""
        check_finite(hessian)
        scales = hessian.new_ones(len(hessian)) if scales is None else scales
        floor = max(MIN_DIAGONAL * typical_diagonal(hessian.diagonal().cpu().sort().values), 1e-30)
        diagonal = (hessian.diagonal() / scales.square()).cpu()
        peaks = diagonal.view(-1, group_size).amax(1).tolist()
        per_block, count = block_size // group_size, len(peaks)
        blocks = (range(first, min(first + per_block, count)) for first in range(0, count, per_block))
        ranked = [sorted(block, key=lambda group: -peaks[group]) for block in blocks]
        ranked.sort(key=lambda block: -peaks[block[0]])
        # Each block in turn: its place in the row, and how many groups it has.
        self.blocks = [(block[0] // per_block, len(block)) for block in ranked]

        groups = torch.tensor([group for block in ranked for group in block])
        within = diagonal.view(-1, group_size).argsort(dim=1, descending=True, stable=True)
        self.columns = (groups[:, None] * group_size + within[groups]).flatten().to(hessian.device)
        # The turn of each column and of each group of the row.
        self.column_turns, self.group_turns = self.columns.argsort(), groups.argsort().to(hessian.device)

        # Cholesky's last column has all the others to compensate for it, so it is rounded first.
        backwards = self.columns.flip(0)
        damped = hessian[backwards][:, backwards]
        damped.diagonal().mul_(1 + DAMPING).add_(floor)
        damped.div_(scales[backwards]).div_(scales[backwards, None])
        lower = torch.linalg.cholesky(damped)
        del damped
        pivots = lower.diagonal().clone()
        # [cols, cols]: the share of a column's error that each later column takes.
        self.feedback = lower.div_(pivots).flip(0, 1).contiguous().triu_(1)
        self.costs = pivots.square().flip(0).view(-1, group_size)
        by_group = self.feedback.view(count, group_size, count, group_size)
        self.group_feedback = by_group.diagonal(dim1=0, dim2=2).permute(2, 0, 1).contiguous()


class BlockRounding:
    def __init__(self, device: Device, order: BlockOrder, grid: Grid) -> None:
        self._kernels, self._order, self._grid = device.kernels, order, grid
        self._levels = torch.tensor(grid.levels, dtype=torch.float32, device=device.torch_device)
        middles = (np.array(grid.levels[1:]) + grid.levels[:-1]) / 2
        codes = np.searchsorted(middles, np.arange(-NEAREST_ORIGIN, NEAREST_ORIGIN) / 2, side="right")
        self._nearest_codes = torch.from_numpy(codes).to(device.torch_device)
        self._search = _step_search(grid, self._levels[self._nearest_codes])
        # Without multipliers, each group's step and offset are its block's f16 values.
        self._has_multipliers = (
            grid.block_size > grid.group_size or grid.multipliers != (1, 1) or grid.max_offset_multiplier > 1
        )

    def estimate_losses(self, weights: Tensor) -> Tensor:
        """Returns about the loss [rows] that `round` would leave in weights [rows, cols].

        Errors do not pass from group to group, so that all groups can be searched at once.
        """
        order, turns = self._order, self._order.group_turns
        grouped = weights[:, order.columns].view(len(weights), len(turns), -1)[:, turns].contiguous()
        groups = Groups(grouped, grouped, order.costs[turns], order.group_feedback[turns])
        out = _outputs_for(grouped)
        self._kernels.round_groups(out, groups, self._units(groups), self._search)
        return out.choices[2].sum(0)

    def round(self, weights: Tensor) -> tuple[Blocks, Tensor]:
        """Returns weights [rows, cols] as blocks, and their remainders [rows, cols]."""
        order, size = self._order, self._grid.group_size
        weights = weights[:, order.columns].contiguous().view(len(weights), -1, size)
        targets, out = weights.clone(), _outputs_for(weights)
        flat_targets, flat_errors = targets.flatten(1), out.errors.flatten(1)

        def groups_in(turns: slice) -> Groups:
            return Groups(
                weights[:, turns], targets[:, turns], order.costs[turns], order.group_feedback[turns]
            )

        def compensate(first: int, middle: int, end: int) -> None:
            """Passes the errors of the groups before `middle` on to those from it."""
            if first < middle < end:
                done, later = slice(first * size, middle * size), slice(middle * size, end * size)
                flat_targets[:, later].addmm_(flat_errors[:, done], order.feedback[done, later])

        block_units, first = weights.new_empty(2, len(order.blocks), len(weights)), 0
        for place, count in order.blocks:
            end = first + count
            compensate(0, first, end)
            units = self._units(groups_in(slice(first, end)))
            for turn in range(first, end):
                one = slice(turn, turn + 1)
                rounded = RoundedGroups(out.positions[:, one], out.errors[:, one], out.choices[:, one])
                shared = None if units is None else units[:, :1]
                self._kernels.round_groups(rounded, groups_in(one), shared, self._search)
                compensate(turn, turn + 1, end)
            block_units[:, place] = out.choices[:2, first] if units is None else units[:, 0]
            first = end
        return self._encode(block_units, out)

    def _units(self, groups: Groups) -> Tensor | None:
        """Returns [(scale, offset), groups, rows]: the values of each group's block, if it has multipliers.

        They give the largest multiplier to the group that needs the largest step.
        """
        if not self._has_multipliers:
            return None
        grid, (rows, count, _) = self._grid, groups.targets.shape
        fitted, per_block = groups.targets.new_empty(3, count, rows), grid.block_size // grid.group_size
        self._kernels.fit_groups(fitted, groups, self._search)
        by_block = functional.pad(fitted[:2], (0, 0, 0, -count % per_block)).view(2, -1, per_block, rows)
        lowest, highest = by_block.aminmax(dim=2)
        units = highest.where(highest >= -lowest, lowest)
        units[0] /= max(grid.multipliers, key=abs)
        units[1] /= max(grid.max_offset_multiplier, 1)
        return self._for_groups(units.half().float(), count)

    def _for_groups(self, by_block: Tensor, count: int) -> Tensor:
        """Repeats [2, blocks, rows] to [2, groups, rows]."""
        per_block = self._grid.block_size // self._grid.group_size
        return by_block[:, :, None].expand(-1, -1, per_block, -1).flatten(1, 2)[:, :count].contiguous()

    def _encode(self, block_units: Tensor, rounded: RoundedGroups) -> tuple[Blocks, Tensor]:
        grid, order, positions = self._grid, self._order, rounded.positions.flatten(1)
        units = self._for_groups(block_units, len(order.group_turns))
        counts = (rounded.choices[:2, order.group_turns] / units).nan_to_num_().round_().mT.contiguous()
        multipliers = counts[0].clamp_(*grid.multipliers).to(torch.int8)
        scales, offsets = block_units.mT.contiguous()

        codes = torch.empty_like(positions, dtype=torch.uint8)
        remainders, gaps = torch.empty_like(positions, dtype=torch.int8), self._levels.diff()
        count = max(1, PIECE_ELEMENTS // positions.shape[1])
        for rows in (slice(first, first + count) for first in range(0, len(positions), count)):
            piece = positions[rows][:, order.column_turns]
            codes[rows] = nearest = self._nearest_codes[nearest_index(piece)]
            distances = piece - self._levels[nearest]
            distances /= gaps[(nearest - (distances < 0).long()).clamp_(0, len(gaps) - 1)]
            remainders[rows] = (REMAINDER_PARTS * distances).round_().clamp_(-MAX_REMAINDER, MAX_REMAINDER)

        blocks = Blocks(self._levels, grid.mean_gap, grid.block_size, scales, None, multipliers, None, codes)
        if grid.has_offsets:
            blocks = blocks._replace(offsets=offsets, offset_multipliers=counts[1].to(torch.uint8))
        return blocks, remainders


def _outputs_for(weights: Tensor) -> RoundedGroups:
    rows, groups, _ = weights.shape
    return RoundedGroups(
        weights.new_empty(weights.shape), weights.new_empty(weights.shape), weights.new_empty(3, groups, rows)
    )


def _step_search(grid: Grid, nearest_levels: Tensor) -> StepSearch:
    first, second, last = grid.levels[0], grid.levels[1], grid.levels[-1]
    lowest_levels = None
    if grid.has_offsets:
        below, above = np.array(list(product(END_OVERHANGS, repeat=2))).T
        factors = 1 / (last - first + below + above)
        lowest_levels = nearest_levels.new_tensor(first - below)
    else:
        overhangs = COARSE_OVERHANGS if len(grid.levels) <= MAX_COARSE_LEVELS else OVERHANGS
        # The floor keeps a grid of very few levels from putting the extreme weight at or below zero.
        reaches = np.maximum(max(-first, last) + (second - first) * overhangs, 0.25)
        factors = np.concatenate([1 / reaches, -1 / reaches])
    bounds = grid.multipliers, grid.max_offset_multiplier
    return StepSearch(nearest_levels.new_tensor(factors), lowest_levels, nearest_levels, *bounds)
