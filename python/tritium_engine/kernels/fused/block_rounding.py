"""Searches steps and offsets. A program takes one group of one row, with a lane for each candidate."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import ceil_div, next_power_of_2
from tritium_engine.kernels.fused.ladder import ROUNDER
from tritium_engine.kernels.shapes import NEAREST_ORIGIN, Groups, RoundedGroups, StepSearch

ORIGIN = tl.constexpr(NEAREST_ORIGIN)
WARP_LANES = 32
# These vary from launch to launch in size or alignment, which would multiply the kernels to compile.
VARYING = ["choices", "choice_stride", "row_stride"]


@triton.jit
def _candidates(
    targets,
    step_factors,
    lowest_levels,
    HAS_OFFSETS: tl.constexpr,
    CANDIDATES: tl.constexpr,
    LANES: tl.constexpr,
):
    """Returns steps and offsets [LANES]. Spare lanes repeat the last candidate."""
    lanes = tl.minimum(tl.arange(0, LANES), CANDIDATES - 1)
    lowest, highest = tl.minimum(tl.min(targets), 0.0), tl.max(targets)
    if HAS_OFFSETS:
        steps = (highest - lowest) * tl.load(step_factors + lanes)
        offsets = tl.maximum(tl.load(lowest_levels + lanes) * steps - lowest, 0.0)
    else:
        steps = tl.maximum(highest, -lowest) * tl.load(step_factors + lanes)
        offsets = tl.zeros([LANES], tl.float32)
    return steps, offsets


@triton.jit
def _inverse(values):
    return tl.where(values != 0, tl.div_rn(1.0, tl.where(values != 0, values, 1.0)), 0.0)


@triton.jit
def _snap(values, unit, lowest, highest):
    return (tl.minimum(tl.maximum(values * _inverse(unit), lowest), highest) + ROUNDER - ROUNDER) * unit


@triton.jit
def _rounded(positions, steps, offsets, nearest_levels):
    # A NaN fails the comparison, so it cannot index outside the table.
    doubled = tl.where(2 * positions > -ORIGIN, tl.minimum(2 * positions, ORIGIN - 1.0), -1.0 * ORIGIN)
    return tl.load(nearest_levels + (tl.floor(doubled).to(tl.int32) + ORIGIN)) * steps - offsets


@triton.jit
def _choose(choices, choice_stride, steps, offsets, losses, LANES: tl.constexpr):
    """Stores the best lane's step, offset and loss. Returns a mask of that lane, its step and its offset."""
    # A step too large for f16 has a loss of NaN, on which the lanes would not agree about the minimum.
    losses = tl.where(losses == losses, losses, float("inf"))
    is_best = tl.arange(0, LANES) == tl.argmin(losses, 0)
    step, offset = tl.sum(tl.where(is_best, steps, 0.0)), tl.sum(tl.where(is_best, offsets, 0.0))
    choice = choices + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    tl.store(choice, step)
    tl.store(choice + choice_stride, offset)
    tl.store(choice + 2 * choice_stride, tl.sum(tl.where(is_best, losses, 0.0)))
    return is_best, step, offset


@triton.jit(do_not_specialize=VARYING)
def _fit(
    choices,
    targets,
    costs,
    step_factors,
    lowest_levels,
    nearest_levels,
    choice_stride,
    row_stride,
    SIZE: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
    CANDIDATES: tl.constexpr,
    LANES: tl.constexpr,
):
    cols = tl.program_id(1) * SIZE + tl.arange(0, SIZE)
    target = tl.load(targets + tl.program_id(0).to(tl.int64) * row_stride + cols)
    steps, offsets = _candidates(target, step_factors, lowest_levels, HAS_OFFSETS, CANDIDATES, LANES)
    positions = (target[:, None] + offsets[None, :]) * _inverse(steps)[None, :]
    errors = _rounded(positions, steps[None, :], offsets[None, :], nearest_levels) - target[:, None]
    losses = tl.sum(errors * errors * tl.load(costs + cols)[:, None], 0)
    _choose(choices, choice_stride, steps, offsets, losses, LANES)


@triton.jit(do_not_specialize=["units", "unit_stride", *VARYING])
def _round(
    positions,
    errors,
    choices,
    weights,
    targets,
    costs,
    feedback,
    units,
    unit_stride,
    lowest_multiplier,
    highest_multiplier,
    max_offset_multiplier,
    step_factors,
    lowest_levels,
    nearest_levels,
    choice_stride,
    row_stride,
    HAS_UNITS: tl.constexpr,
    SIZE: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
    CANDIDATES: tl.constexpr,
    LANES: tl.constexpr,
):
    cols, first = tl.arange(0, SIZE), tl.program_id(1) * SIZE
    start = tl.program_id(0).to(tl.int64) * row_stride + first
    target = tl.load(targets + start + cols)
    steps, offsets = _candidates(target, step_factors, lowest_levels, HAS_OFFSETS, CANDIDATES, LANES)
    if HAS_UNITS:
        unit = units + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        steps = _snap(steps, tl.load(unit), lowest_multiplier, highest_multiplier)
        offsets = _snap(offsets, tl.load(unit + unit_stride), 0.0, max_offset_multiplier)
    else:
        steps, offsets = steps.to(tl.float16).to(tl.float32), offsets.to(tl.float16).to(tl.float32)

    inverses, losses = _inverse(steps), tl.zeros([LANES], tl.float32)
    # [column, candidate]. Feedback reaches only later columns, so each ends as the value that was rounded.
    compensated = target[:, None] + tl.zeros([SIZE, LANES], tl.float32)
    for col in range(SIZE):
        value = tl.sum(tl.where(cols[:, None] == col, compensated, 0.0), 0)
        rounded = _rounded((value + offsets) * inverses, steps, offsets, nearest_levels)
        losses += (value - rounded) * (value - rounded) * tl.load(costs + first + col)
        shares = tl.load(feedback + (first + col) * SIZE + cols)
        compensated += shares[:, None] * (tl.load(weights + start + col) - rounded)[None, :]

    is_best, step, offset = _choose(choices, choice_stride, steps, offsets, losses, LANES)
    position = (tl.sum(tl.where(is_best[None, :], compensated, 0.0), 1) + offset) * _inverse(step)
    tl.store(positions + start + cols, position)
    error = tl.load(weights + start + cols) - _rounded(position, step, offset, nearest_levels)
    tl.store(errors + start + cols, error)


def _launch(
    kernel: triton.JITFunction,
    choices: Tensor,
    groups: Groups,
    search: StepSearch,
    *operands: object,
    **constants: bool,
) -> None:
    rows, count, size = groups.targets.shape
    lanes = next_power_of_2(len(search.step_factors))
    kernel[rows, count](
        *operands,
        search.step_factors,
        search.step_factors if search.lowest_levels is None else search.lowest_levels,
        search.nearest_levels,
        choices.stride(0),
        groups.targets.stride(0),
        **constants,
        SIZE=size,
        HAS_OFFSETS=search.lowest_levels is not None,
        CANDIDATES=len(search.step_factors),
        LANES=lanes,
        num_warps=ceil_div(lanes, WARP_LANES),
        num_stages=1,
    )


def fit(choices: Tensor, groups: Groups, search: StepSearch) -> None:
    """Writes choices [(step, offset, loss), groups, rows]: the best raw candidates, without feedback."""
    _launch(_fit, choices, groups, search, choices, groups.targets, groups.costs)


def round_groups(out: RoundedGroups, groups: Groups, units: Tensor | None, search: StepSearch) -> None:
    """Rounds each group under every candidate, with feedback inside it, and keeps each row's least loss."""
    table = out.choices if units is None else units
    bounds = map(float, (*search.multipliers, search.max_offset_multiplier))
    operands = *out, *groups, table, table.stride(0), *bounds
    _launch(_round, out.choices, groups, search, *operands, HAS_UNITS=units is not None)
