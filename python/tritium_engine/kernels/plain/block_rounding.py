"""Searches the steps and offsets of groups. Inside, tensors are [groups, column, candidate, rows]."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tritium_engine.kernels.shapes import NEAREST_ORIGIN, Groups, RoundedGroups, StepSearch

# The weights that are searched at a time, so that all their candidates stay in cache.
TILE = 1 << 15


def _tiles(weights: Tensor) -> Iterator[tuple[slice, slice]]:
    """Splits weights [rows, groups, size] into ranges of rows and of groups."""
    rows, groups, size = weights.shape
    row_count = min(rows, TILE // size)
    group_count = TILE // size // row_count
    for row in range(0, rows, row_count):
        for group in range(0, groups, group_count):
            yield slice(row, row + row_count), slice(group, group + group_count)


def _by_column(values: Tensor) -> Tensor:
    return values.permute(1, 2, 0).contiguous()[:, :, None]


def _candidates(targets: Tensor, search: StepSearch) -> tuple[Tensor, Tensor]:
    """Returns steps and offsets."""
    lowest, highest = targets.amin(1, keepdim=True).clamp_(max=0), targets.amax(1, keepdim=True)
    if search.lowest_levels is None:
        steps = highest.maximum(-lowest) * search.step_factors[:, None]
        return steps, torch.zeros_like(steps)
    steps = (highest - lowest) * search.step_factors[:, None]
    return steps, (search.lowest_levels[:, None] * steps - lowest).clamp_(min=0)


def _inverse(values: Tensor) -> Tensor:
    return values.reciprocal().where(values != 0, 0)


def _snap(values: Tensor, unit: Tensor, lowest: int, highest: int) -> Tensor:
    return (values * _inverse(unit)).round_().clamp_(lowest, highest).mul_(unit)


def nearest_index(positions: Tensor) -> Tensor:
    """Returns where a table like `StepSearch.nearest_levels` holds each position's entry."""
    doubled = (2 * positions).nan_to_num_().floor_().clamp_(-NEAREST_ORIGIN, NEAREST_ORIGIN - 1)
    return doubled.add_(NEAREST_ORIGIN).int()


def _rounded(positions: Tensor, steps: Tensor, offsets: Tensor, search: StepSearch) -> Tensor:
    levels = search.nearest_levels.index_select(0, nearest_index(positions).flatten())
    return levels.view(positions.shape).mul_(steps).sub_(offsets)


def _best(losses: Tensor) -> Tensor:
    """A step too large for f16 has a loss of NaN, and must not win."""
    return losses.nan_to_num(torch.inf).argmin(2, keepdim=True)


def _take(values: Tensor, best: Tensor) -> Tensor:
    return values.gather(2, best.expand(-1, values.shape[1], -1, -1))


def fit(choices: Tensor, groups: Groups, search: StepSearch) -> None:
    """Writes choices [(step, offset, loss), groups, rows]: the best raw candidates, without feedback."""
    for rows, members in _tiles(groups.targets):
        targets = _by_column(groups.targets[rows, members])
        steps, offsets = _candidates(targets, search)
        errors = _rounded((targets + offsets).mul_(_inverse(steps)), steps, offsets, search).sub_(targets)
        losses = errors.square_().mul_(groups.costs[members, :, None, None]).sum(1, keepdim=True)
        found = _take(torch.cat([steps, offsets, losses], 1), _best(losses))
        choices[:, members, rows] = found[:, :, 0].transpose(0, 1)


def round_groups(out: RoundedGroups, groups: Groups, units: Tensor | None, search: StepSearch) -> None:
    """Rounds each group under every candidate, with feedback inside it, and keeps each row's least loss.

    Candidates are multiples of units [(scale, offset), groups, rows], or without those, f16 values.
    """
    for rows, members in _tiles(groups.targets):
        weights, targets = (
            _by_column(groups.weights[rows, members]),
            _by_column(groups.targets[rows, members]),
        )
        steps, offsets = _candidates(targets, search)
        if units is None:
            steps, offsets = steps.half().float(), offsets.half().float()
        else:
            scale, offset = units[:, members, None, None, rows]
            steps = _snap(steps, scale, *search.multipliers)
            offsets = _snap(offsets, offset, 0, search.max_offset_multiplier)

        inverses, losses = _inverse(steps), torch.zeros_like(steps)
        positions, errors = steps.new_empty(2, *targets.shape[:2], *steps.shape[2:])
        for index in range(targets.shape[1]):
            col = slice(index, index + 1)
            earlier = groups.feedback[members, None, :index, index] @ errors[:, :index].flatten(2)
            target = earlier.view(steps.shape).add_(targets[:, col])
            positions[:, col] = position = (target + offsets).mul_(inverses)
            rounded = _rounded(position, steps, offsets, search)
            errors[:, col] = weights[:, col] - rounded
            losses.addcmul_(target.sub_(rounded).square_(), groups.costs[members, col, None, None])

        best = _best(losses)
        out.positions[rows, members] = _take(positions, best)[:, :, 0].permute(2, 0, 1)
        out.errors[rows, members] = _take(errors, best)[:, :, 0].permute(2, 0, 1)
        found = _take(torch.cat([steps, offsets, losses], 1), best)
        out.choices[:, members, rows] = found[:, :, 0].transpose(0, 1)
