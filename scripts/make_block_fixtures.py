"""Records what autograd, clipping and torch's AdamW make of block students, with frozen and trained codes.

Each model's matrices lie on several grids. test/engine/support/blocks.js derives the same values.
"""

import json
import math
from dataclasses import dataclass

import numpy as np
import torch
from make_engine_fixtures import FIXTURES, Case, build, describe, noise
from make_training_fixtures import GAIN_RATE, WINDOWS, Tensors, record, straight_through, stream_norms

TARGET = FIXTURES / "blocks"
# Widths of 320 end in a short block, and those of 96 and 48 are one.
CASES = {
    "llama-tied": Case("llama", tied=True, planes=1, hidden=64, intermediate=320, heads=2, head_dim=48),
    "qwen3-untied": Case("qwen3", tied=False, planes=1, hidden=48, intermediate=64, heads=4, head_dim=8),
}


@dataclass(frozen=True)
class Grid:
    levels: list[int]
    block_size: int
    group_size: int
    multipliers: tuple[int, int] = (1, 1)
    max_offset_multiplier: int = 0


UNEVEN = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
GRIDS = [
    Grid(list(range(16)), 256, 32, (0, 63), 63),
    Grid(UNEVEN, 32, 32),
    Grid(list(range(-1, 3)), 64, 64),
    Grid(list(range(-128, 128)), 32, 32),
    Grid(UNEVEN, 256, 32, (-32, 31)),
    Grid(list(range(-32, 32)), 256, 16, (-128, 127)),
    Grid(list(range(-4, 4)), 256, 16, (-32, 31)),
    Grid(list(range(4)), 256, 16, (0, 15), 15),
]


def integers(name: str, rows: int, cols: int, lowest: int, highest: int) -> torch.Tensor:
    values = lowest + noise(name, rows * cols).astype(np.int64) % (highest - lowest + 1)
    return torch.tensor(values, dtype=torch.float32).reshape(rows, cols)


def halves(name: str, rows: int, cols: int, largest_factor: int) -> torch.Tensor:
    """Values that f16 holds, which times the largest factor stay under a half."""
    return integers(name, rows, cols, 512, 1023) * math.ldexp(1, -11 - math.ceil(math.log2(largest_factor)))


def spread(values: torch.Tensor, size: int, cols: int) -> torch.Tensor:
    return values.repeat_interleave(size, dim=1)[:, :cols]


class Blocks:
    rates: tuple[float, ...] = (0.02, 0.08, 0.04, 0.01)

    def __init__(self, source: Tensors, trains_codes: bool) -> None:
        self.grids: dict[str, Grid] = {}
        self.codes: Tensors = {}
        self.starts: Tensors = {}
        self.multipliers: Tensors = {}
        for name, value in source.items():
            if value.dim() == 2:
                self.add_matrix(name, *value.shape)
        self.norms = stream_norms(source)
        self.gains = {name: torch.ones_like(value) for name, value in (self.starts | self.norms).items()}
        self.masters = self.codes if trains_codes else {}

    def add_matrix(self, name: str, rows: int, cols: int) -> None:
        usable = [grid for grid in GRIDS if cols % grid.group_size == 0]
        grid = self.grids[name] = usable[len(self.grids) % len(usable)]
        blocks, groups = math.ceil(cols / grid.block_size), cols // grid.group_size
        largest = max(map(abs, grid.levels)) * max(map(abs, grid.multipliers))
        signs = 1 - 2 * integers(f"signs {name}", rows, blocks, 0, 1)
        scales = halves(f"scales {name}", rows, blocks, largest)
        self.starts[f"scales {name}"] = scales if grid.max_offset_multiplier else scales * signs
        self.multipliers[f"scales {name}"] = integers(f"multipliers {name}", rows, groups, *grid.multipliers)
        if top := grid.max_offset_multiplier:
            self.starts[f"offsets {name}"] = halves(f"offsets {name}", rows, blocks, 2 * top)
            self.multipliers[f"offsets {name}"] = integers(f"offset multipliers {name}", rows, groups, 0, top)
        codes = integers(name, rows, cols, 0, len(grid.levels) - 1)
        self.codes[name] = codes + integers(f"remainders {name}", rows, cols, -127, 127) / 256

    def by_weight(self, part: str, grid: Grid, cols: int) -> torch.Tensor:
        """Each weight's scale or offset, times its multiplier."""
        value = self.starts[part] * self.gains[part]
        rounded = spread(straight_through(value, value.half().float()), grid.block_size, cols)
        return rounded * spread(self.multipliers[part], grid.group_size, cols)

    def weights(self) -> Tensors:
        weights = {name: start * self.gains[name] for name, start in self.norms.items()}
        for name, grid in self.grids.items():
            masters, last = self.codes[name], len(grid.levels) - 1
            levels = torch.tensor(grid.levels).float()[masters.detach().round().clamp(0, last).long()]
            levels = straight_through(masters * ((grid.levels[-1] - grid.levels[0]) / last), levels)
            weights[name] = self.by_weight(f"scales {name}", grid, masters.shape[1]) * levels
            if grid.max_offset_multiplier:
                weights[name] = weights[name] - self.by_weight(f"offsets {name}", grid, masters.shape[1])
        return weights

    def clamp(self) -> None:
        for name, masters in self.masters.items():
            masters.data.clamp_(-0.5, len(self.grids[name].levels) - 0.5)


def main() -> None:
    torch.set_num_threads(1)
    TARGET.mkdir(exist_ok=True)
    for name, case in CASES.items():
        model = build(case).requires_grad_(False)
        source = {key: value.detach() for key, value in model.named_parameters()}
        fixture = describe(case) | {
            "windowsPerStep": WINDOWS,
            "gainRate": GAIN_RATE,
            "frozen": record(case, model, Blocks(source, trains_codes=False), decay=0),
            "trained": record(case, model, Blocks(source, trains_codes=True), decay=0),
        }
        (TARGET / f"{name}.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
