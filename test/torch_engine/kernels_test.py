"""Compares each fused kernel with its plain version, at sizes that are not multiples of a block."""

from collections.abc import Callable
from functools import partial

import pytest
import torch
from torch import Tensor

from tritium_engine.kernels.fused import FusedKernels
from tritium_engine.kernels.plain import Kernels
from tritium_engine.kernels.shapes import (
    AdamState,
    BlockGradients,
    Blocks,
    GainKind,
    HeadConstants,
    HeadShape,
    Ladder,
    Rows,
    UpdateControl,
)


class Operands:
    """Generates the same random values for each run. Activations have the dtype under test."""

    def __init__(self, torch_device: torch.device, dtype: torch.dtype) -> None:
        self.torch_device, self.dtype, self.generator = torch_device, dtype, torch.Generator().manual_seed(1)

    def f32(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator).to(self.torch_device)

    def activation(self, *shape: int) -> Tensor:
        return self.f32(*shape).to(self.dtype)

    def integers(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=self.generator, dtype=torch.int32).to(self.torch_device)

    def control(self, halted: int) -> UpdateControl:
        scalars = torch.tensor([0.3, 0.9, 0.95, 1e-6, 0.19, 0.0975, 0.99, 0.7], device=self.torch_device)
        flags = (torch.tensor([flag], dtype=torch.int32, device=self.torch_device) for flag in (halted, 0))
        return UpdateControl(scalars[:7], scalars[7:], *flags)

    def state(self, size: int, spread: float = 1) -> AdamState:
        return AdamState(spread * self.f32(size), self.f32(size), self.f32(size).square() + 0.1)


Run = Callable[[Kernels, Operands], list[Tensor]]
Compare = Callable[[Run], None]


def _compare(torch_device: torch.device, dtype: torch.dtype, run: Run) -> None:
    """Outputs start as noise, so that a skipped element or an out-of-bounds write is detected."""
    fused, plain = (run(kernels, Operands(torch_device, dtype)) for kernels in (FusedKernels(), Kernels()))
    for index, (found, expected) in enumerate(zip(fused, plain, strict=True)):
        tolerance = (2e-6 if dtype == torch.float32 else 1e-2) * float(expected.abs().max())
        assert float((found.double() - expected.double()).abs().max()) <= tolerance, f"output {index}"


@pytest.fixture
def compare(torch_device: torch.device, dtype: torch.dtype) -> Compare:
    return partial(_compare, torch_device, dtype)


@pytest.mark.parametrize(("width", "is_full"), [(27, False), (576, True)])
def test_norm(compare: Compare, width: int, is_full: bool) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        normed, branch, gradient, copy = make.activation(4, 5, width)
        residual_out, residual, residual_gradient, terms = make.f32(4, 5, width)
        weight = make.f32(width)
        kernels.rms_norm_forward(normed, residual_out, residual, branch if is_full else None, weight, 0.01)
        kernels.rms_norm_backward(
            residual_gradient, copy, terms if is_full else None, gradient, residual_out, weight, 0.01
        )
        return [normed, residual_out, residual_gradient, copy, terms]

    compare(run)


def test_swiglu(compare: Compare) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        (gated, gradient), (gate_up, result) = make.activation(2, 3, 599), 3 * make.activation(2, 3, 1198)
        kernels.swiglu_forward(gated, gate_up)
        kernels.swiglu_backward(result, gradient, gate_up)
        return [gated, result]

    compare(run)


def test_embedding(compare: Compare, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("tritium_engine.kernels.fused.embedding.MAX_TOKENS", 13)

    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        table = make.f32(9, 27)
        kernels.embedding_backward(table, make.f32(21, 27), make.integers(7, 21))
        return [table]

    compare(run)


@pytest.mark.parametrize(
    ("shape", "is_qwen"), [(HeadShape(9, 3, 64, 3), False), (HeadShape(12, 3, 6, 4), True)]
)
def test_qk_norm_rope(compare: Compare, shape: HeadShape, is_qwen: bool) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        count, kv_count, size, length, _ = shape
        heads, projected, result = make.activation(3, 2 * length, (count + 2 * kv_count) * size)
        bias, norms = (make.f32(heads.shape[1]), make.f32(2, size)) if is_qwen else (None, None)
        constants = HeadConstants(make.f32(length, 2, size // 2), bias, norms, 0.01)
        kernels.qk_norm_rope_forward(heads, projected, constants, shape)
        kernels.qk_norm_rope_backward(
            result, make.f32(2 * length, 3, count, size), projected, constants, shape
        )
        return [heads, result]

    compare(run)


@pytest.mark.parametrize(
    "shape",
    [
        *(HeadShape(4, 2, 6, 1), HeadShape(2, 1, 64, 75), HeadShape(1, 1, 128, 35)),
        # Sliding windows within a block and across blocks, so that whole blocks are too old for some queries.
        *(HeadShape(1, 1, 64, 139, 5), HeadShape(1, 1, 128, 107, 41)),
    ],
)
def test_attention(compare: Compare, shape: HeadShape) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        count, kv_count, size, length, _ = shape
        heads = make.activation(2 * length, (count + 2 * kv_count) * size)
        attention_output, gradient = make.activation(2, 2 * length, count * size)
        logsumexp, result = make.f32(2, count, length), make.f32(2 * length, 3, count, size)
        kernels.attention_forward(attention_output, logsumexp, heads, shape)
        kernels.attention_backward(result, gradient, attention_output, logsumexp, heads, shape)
        return [attention_output, logsumexp, result]

    compare(run)


@pytest.mark.parametrize(("vocab", "entries"), [(67, None), (9001, None), (67, 5), (9001, 300)])
def test_loss(compare: Compare, vocab: int, entries: int | None) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        losses, logits = make.f32(3), 3 * make.f32(3, vocab) - 20
        gradient = logits if make.dtype == torch.float32 else make.activation(3, vocab)
        if entries is None:
            kernels.dense_loss(losses, gradient, logits, 0.9 * make.f32(3, vocab).softmax(1), 0.25)
        else:
            ids = (make.integers(vocab // entries, 3, entries) + 1).cumsum(1).int() - 1
            ids[0, 0] = 0
            pairs = torch.stack([ids, make.f32(3, entries).softmax(1).view(torch.int32)], dim=2)
            pairs[:2, -2:] = 0
            kernels.sparse_loss(losses, gradient, logits, pairs, 0.25)
        return [losses, gradient]

    compare(run)


SOME_ROWS = [Rows(32, 2, 3, 576, 16, 2, 2048, 5), Rows(17, 1, 4, 27, 1)]


@pytest.mark.parametrize(("rows", "halted"), [(SOME_ROWS[0], 0), (SOME_ROWS[1], 0), (SOME_ROWS[1], 1)])
def test_absmean(compare: Compare, rows: Rows, halted: int) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        weights, state, control = make.activation(4000), make.state(4000), make.control(halted)
        kernels.update_absmean(weights, state, 16, make.f32(4000), rows, 3, control)
        return [weights, *state, control.non_finite]

    compare(run)


@pytest.mark.parametrize(("rows", "halted"), [(SOME_ROWS[0], 0), (SOME_ROWS[1], 0), (SOME_ROWS[1], 1)])
def test_ladder(compare: Compare, rows: Rows, halted: int) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        weights, state, control = make.activation(4000), make.state(4000, 9), make.control(halted)
        state.masters[16:24] = torch.arange(-3.5, 4)
        tops = (3 ** (1 + make.integers(4, 12)) // 2).float()
        ladder = Ladder((make.integers(81, 4000) - 40).to(torch.int8), tops, *make.f32(2, 12).abs())
        gradient, (slopes, squares) = make.f32(4000), make.f32(2, 12)
        kernels.ladder_backward(slopes, squares, gradient, rows, ladder)
        kernels.update_ladder(weights, state, 16, gradient, rows, ladder, control)
        return [slopes, squares, weights, *state, ladder.levels, control.non_finite]

    compare(run)


@pytest.mark.parametrize(("kind", "halted"), [*((kind, 0) for kind in GainKind), (GainKind.ROW_SCALES, 1)])
def test_gains(compare: Compare, kind: GainKind, halted: int) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        (values, gradient, bases), gains, control = make.f32(3, 1100), make.state(1100), make.control(halted)
        kernels.update_gains(values, gains, gradient, bases, control, kind)
        return [values, *gains, control.non_finite]

    compare(run)


@pytest.mark.parametrize(
    ("block_size", "group_size", "has_offsets", "halted"),
    [(32, 32, False, 0), (256, 16, True, 0), (192, 64, True, 1)],
)
def test_blocks(compare: Compare, block_size: int, group_size: int, has_offsets: bool, halted: int) -> None:
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        # The last row is outside the matrix, and must stay as it is.
        (frozen, weights), gradient, control = (
            make.activation(2, 6, 320),
            make.f32(5, 320),
            make.control(halted),
        )
        state = AdamState(*(array.view(6, 320) for array in make.state(6 * 320, 9)))
        state.masters[0, :8] = torch.arange(-0.5, 7)
        scales, offsets, previous, *sums = make.f32(6, 6, -(-320 // block_size))
        multipliers = (make.integers(64, 6, 320 // group_size) - 32).to(torch.int8)
        offset_multipliers = make.integers(256, 6, 320 // group_size).to(torch.uint8)
        codes = make.integers(7, 6, 320).to(torch.uint8)
        levels = make.integers(40, 7).cumsum(0) - 100.0
        blocks = Blocks(levels, 2.5, block_size, scales, offsets, multipliers, offset_multipliers, codes)
        targets = BlockGradients(*(array[:5] for array in sums))
        if not has_offsets:
            blocks = blocks._replace(offsets=None, offset_multipliers=None)
            targets = BlockGradients(targets.scales, None, None)
        blocks = blocks.of_rows(slice(5))

        kernels.dequantise_blocks(frozen[:5], blocks)
        kernels.blocks_backward(targets, gradient, blocks)
        within = AdamState(*(array[:5] for array in state))
        kernels.update_codes(weights[:5], within, gradient, blocks, previous[:5], control)
        return [frozen, *sums, weights, *state, codes.float(), control.non_finite]

    compare(run)


@pytest.mark.parametrize("kernels", [Kernels(), FusedKernels()], ids=["plain", "fused"])
@pytest.mark.parametrize("fault", ["absmean", "ladder", "gain", "scale"])
def test_an_update_reports_what_it_leaves_non_finite(
    torch_device: torch.device, kernels: Kernels, fault: str
) -> None:
    make, rows = Operands(torch_device, torch.float32), SOME_ROWS[1]
    (weights, gradient, bases), state, control = make.f32(3, 200), make.state(200), make.control(0)
    if fault == "scale":
        bases[50], state.masters[50] = 60000, 9
    else:
        gradient[50] = torch.nan
    if fault == "absmean":
        kernels.update_absmean(weights, state, 0, gradient, rows, 2, control)
    elif fault == "ladder":
        ladder = Ladder(make.integers(2, 200).to(torch.int8), *make.f32(3, 8).abs())
        kernels.update_ladder(weights, state, 0, gradient, rows, ladder, control)
    else:
        kernels.update_gains(weights, state, gradient, bases, control, GainKind.ROW_SCALES)
    assert control.non_finite.item() == 1
