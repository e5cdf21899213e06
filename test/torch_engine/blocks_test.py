"""Checks the block student against autograd, and the block calibrator against the loss that it minimises."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from autograd_student import AutogradStudent, logits_of, source_weights
from block_models import GRIDS, BlockArrays, block_start, grid_of
from driving import losses_of, relative_error, residual_norms, save, state_length, state_of
from models import (
    CODES,
    FROZEN,
    QWEN,
    SPARSE,
    Folder,
    Json,
    contents_of,
    generated,
    settings_of,
    shapes_of,
    teacher_of,
    tokens_of,
    uniform,
)

from tritium_engine.calibration import block_calibrator
from tritium_engine.calibration.block_rounding import BlockOrder, BlockRounding
from tritium_engine.calibration.row_feedback import RowFeedback
from tritium_engine.device import Device
from tritium_engine.engine import Engine
from tritium_engine.failure import EngineError
from tritium_engine.kernels.fused import FusedKernels
from tritium_engine.kernels.plain import Kernels
from tritium_engine.model import blocks
from tritium_engine.model.blocks import Grid
from tritium_engine.training import settings as settings_module
from tritium_engine.training import state as state_module

# Blocks of 256 leave a short last block in every row, and the MLP's rows have a whole one before it.
TIED = {"layers": 3, "hidden": 64, "intermediate": 320, "vocab": 67, "heads": 4, "kvHeads": 2, "headDim": 16}
UNTIED = {**QWEN, **TIED, "layers": 1}
QUANTISERS = pytest.mark.parametrize("quantiser", [FROZEN, CODES], ids=["frozen", "codes"])
OPTIONS = {"seqLen": 11, "compute": "exact"}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(settings_module, "BATCH_TOKENS", 22)
    monkeypatch.setattr(state_module, "PIECE_ELEMENTS", 5000)
    for name in ("CPU_BATCH_TOKENS", "GPU_BATCH_TOKENS"):
        monkeypatch.setattr(block_calibrator, name, 44)


def matrices_of(geometry: Json) -> dict[str, tuple[int, ...]]:
    return {name: shape for name, shape in shapes_of(geometry).items() if len(shape) == 2}


def windows_of(count: int, first: int = 0) -> list[Json]:
    return [
        {"tokens": tokens_of(67, 11, n), "draws": ((uniform(f"draws {n}", 11) + 1) / 2).tolist()}
        for n in range(first, first + count)
    ]


@QUANTISERS
@pytest.mark.parametrize("geometry", [TIED, UNTIED], ids=["tied", "untied"])
def test_steps_and_the_export_follow_autograd(
    engine: Engine, folder: Folder, quantiser: Json, geometry: Json
) -> None:
    settings = settings_of(quantiser=quantiser, teacher=SPARSE, windowsPerStep=4, clipNorm=0.05)
    steps, model = folder.steps(geometry, settings, 2, lr=0.02), folder.model(geometry, quantiser=quantiser)
    student, expected = engine.load_student(model, settings), AutogradStudent(geometry, settings)

    for index, (step, result) in enumerate(zip(steps, list(student.train(steps)), strict=True)):
        numbered = enumerate((window["tokens"] for window in step["windows"]), 1 + 4 * index)
        loss, norm = expected.step(
            0.02, [(ids, torch.tensor(teacher_of(67, 11, n, 8))) for n, ids in numbered]
        )
        assert (result["loss"], result["gradientNorm"]) == pytest.approx((loss, norm), rel=1e-4)

    masters = [sum(map(math.prod, matrices_of(geometry).values())) * quantiser["trainsCodes"]]
    state = state_of(folder, student, state_length(geometry, settings))
    for part, wanted in zip(np.split(state, masters, 1), np.split(expected.state(), masters, 1), strict=True):
        if part.size:
            assert relative_error(part[0], wanted[0]) < 1e-5
            assert max(map(relative_error, part[1:], wanted[1:])) < 1e-3

    # The export holds the trained weights, and a fixed model of it scores exactly as the student does.
    targets = {name: folder.write() for name in [*matrices_of(geometry), *residual_norms(geometry)]}
    student.export_weights(list(targets.values()))
    for name, shape in matrices_of(geometry).items():
        found = BlockArrays.parse(contents_of(targets[name]), grid_of(name), shape).weights()
        assert relative_error(found, expected.weights()[name].detach().numpy()) < 2e-3
    for name, target in targets.items():
        model["tensors"][name] |= {**target, "hasRemainders": False}
    tokens = tokens_of(67, 11)
    assert engine.load_fixed(model).score_window(tokens) == student.score_window(tokens)


@QUANTISERS
def test_bits_survive_a_resume_offloading_and_recomputation(
    engine: Engine, folder: Folder, quantiser: Json, compute: str
) -> None:
    teacher = {"kind": "live", "model": folder.model(TIED)}
    settings = settings_of(
        quantiser=quantiser, teacher=teacher, windowsPerStep=4, clipNorm=0.1, compute=compute
    )
    model, length = folder.model(TIED, quantiser=quantiser), state_length(TIED, settings)
    steps = folder.steps(TIED, settings, 4, lr=0.02)
    straight = engine.load_student(model, settings)
    losses = losses_of(straight, steps)

    first = engine.load_student(model, {**settings, "recomputeActivations": True})
    resumed_losses = losses_of(first, steps[:2])
    second = engine.load_student(model, {**settings, "statePolicy": "host-offload"})
    second.restore(2, save(folder, first, length, shards=3))

    assert resumed_losses + losses_of(second, steps[2:]) == losses
    assert state_of(folder, second, length).tobytes() == state_of(folder, straight, length).tobytes()


def test_an_8b_model_fits_a_gpu_of_80_gb(folder: Folder, monkeypatch: pytest.MonkeyPatch) -> None:
    model = folder.model(UNTIED)
    sizes = {"layers": 32, "hidden": 4096, "intermediate": 14336, "vocab": 128256, "heads": 32, "kvHeads": 8}
    model["architecture"] |= {**sizes, "headDim": 128, "ropeFrequencies": [1] * 64}
    options, teacher = {"seqLen": 512, "compute": "fast"}, {"kind": "live", "model": model}
    engine = Engine(torch.device("cpu"))
    # Measuring allocates nothing, so it needs no real GPU.
    engine.device = Device(torch.device("cuda"), Kernels())
    monkeypatch.undo()
    monkeypatch.setattr(Device, "event", lambda _: None)
    monkeypatch.setattr(Device, "new_stream", lambda _: None)
    settings = settings_of(quantiser=FROZEN, teacher=teacher, windowsPerStep=16, **options)
    training = engine.student_memory(model, settings)
    for memory in (training, engine.calibrator_memory(model, options)):
        assert 40e9 < sum(memory["device"].values()) < 75e9


@pytest.mark.parametrize("name", GRIDS)
def test_rounding_beats_the_nearest_levels_and_is_estimated(engine: Engine, name: str) -> None:
    # The inputs share a few strong directions, and some columns are far more active than the rest.
    generator, device = torch.Generator().manual_seed(1), engine.device
    inputs = torch.randn(2000, 24, generator=generator) @ torch.randn(24, 320, generator=generator)
    inputs = (inputs + torch.randn(2000, 320, generator=generator)) * (1 + 3 * (torch.arange(320) % 37 == 30))
    hessian, weights = (inputs.T @ inputs).to(device.torch_device), torch.randn(40, 320, generator=generator)
    weights[0], weights[1, 64:128] = 0, 0
    weights, grid = weights.to(device.torch_device), Grid.parse(GRIDS[name], name, 320)

    def rounded_under(curvature: torch.Tensor) -> tuple[torch.Tensor, BlockRounding]:
        rounding = BlockRounding(device, BlockOrder(curvature, grid.block_size, grid.group_size), grid)
        values = torch.empty_like(weights)
        device.kernels.dequantise_blocks(values, rounding.round(weights)[0])
        return values - weights, rounding

    def loss_under(curvature: torch.Tensor, errors: torch.Tensor) -> float:
        return float((errors @ curvature * errors).sum())

    (errors, rounding), (plain_errors, _) = rounded_under(hessian), rounded_under(hessian.diag().diag())
    assert not errors[0].any()
    assert loss_under(hessian, errors) < 0.5 * loss_under(hessian, plain_errors)
    # Two bits leave about 0.12 of the variance of normal values, and each further bit at most a third.
    assert plain_errors.square().mean() < 0.15 * 3 ** (2 - math.log2(len(grid.levels)))
    damped = hessian + (0.1 * hessian.diag() + 0.2 * hessian.diag().median()).diag()
    assert float(rounding.estimate_losses(weights).sum()) == pytest.approx(
        loss_under(damped, errors), rel=0.3
    )


@pytest.mark.parametrize("name", GRIDS)
def test_fused_rounding_matches_plain(torch_device: torch.device, name: str) -> None:
    # Each row of each group is a program, which the interpreter runs slowly.
    rows, cols = (2, 64) if torch_device.type == "cpu" else (300, 576)
    generator, grid = torch.Generator().manual_seed(1), Grid.parse(GRIDS[name], name, cols)
    inputs, weights = torch.randn(cols + rows, cols, generator=generator).to(torch_device).split([cols, rows])
    order = BlockOrder(inputs.T @ inputs, grid.block_size, grid.group_size)
    results = []
    for kernels in (FusedKernels(), Kernels()):
        rounding = BlockRounding(Device(torch_device, kernels), order, grid)
        (rounded, remainders), values = rounding.round(weights), torch.empty_like(weights)
        Kernels.dequantise_blocks(values, rounded)
        results.append((values, remainders.int().abs(), rounding.estimate_losses(weights).sum()))

    (fused, fused_remainders, fused_loss), (plain, plain_remainders, plain_loss) = results
    # One near tie that falls the other way changes the rest of its row.
    is_same = (fused == plain).all(1) & ((fused_remainders - plain_remainders).abs() <= 1).all(1)
    assert is_same.float().mean() > 0.6
    assert float(fused_loss) == pytest.approx(float(plain_loss), rel=5e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kernels", [Kernels(), FusedKernels()], ids=["plain", "fused"])
def test_a_step_too_large_for_f16_loses_the_search(torch_device: torch.device, kernels: Kernels) -> None:
    # Some candidates overflow in the first row, and all in the second.
    weights = torch.tensor([[8.2e6], [1e12]], device=torch_device) * torch.linspace(-1, 1, 32).to(
        torch_device
    )
    order, grid = (
        BlockOrder(torch.eye(32, device=torch_device), 32, 32),
        Grid.parse(GRIDS["IQ4_NL"], "it", 32),
    )
    rounding = BlockRounding(Device(torch_device, kernels), order, grid)
    for found in (rounding.round(weights)[0].scales[:, 0], rounding.estimate_losses(weights)):
        assert found.isfinite().tolist() == [True, False]
        assert found.all()


def test_calibration_predicts_its_damage_however_windows_arrive(
    engine: Engine, folder: Folder, compute: str
) -> None:
    model, windows, names = folder.model(UNTIED), windows_of(50), list(matrices_of(UNTIED))
    calibrators = [engine.load_calibrator(model, {**OPTIONS, "compute": compute}) for _ in range(2)]
    calibrators[0].observe(windows)
    for first in range(0, 50, 7):
        calibrators[1].observe(windows[first : first + 7])
    source = source_weights(UNTIED)
    teacher = torch.cat([logits_of(UNTIED, source, window["tokens"]) for window in windows[:20]]).log_softmax(
        1
    )

    norms = [folder.write() for _ in range(3)]
    calibrators[0].write_norms(norms)
    column_scales = {
        index: source[f"model.layers.0.{kind}_layernorm.weight"]
        / torch.tensor(np.frombuffer(contents_of(target), np.float32))
        for index, kind, target in ((3, "input", norms[0]), (5, "post_attention", norms[1]))
    }
    assert all(scales.max() > 1.1 * scales.min() for scales in column_scales.values())

    for index, grid in ((3, "Q4_K"), (4, "IQ4_NL"), (5, "Q3_K"), (8, "Q2_K")):
        name, targets = names[index], [folder.write(), folder.write()]
        for calibrator, target in zip(calibrators, targets, strict=True):
            calibrator.quantise(index, GRIDS[grid], target, True)
        assert contents_of(targets[0]) == contents_of(targets[1])
        arrays = BlockArrays.parse(contents_of(targets[0]), GRIDS[grid], source[name].shape)
        weights = source | {name: torch.tensor(arrays.weights()).double() / column_scales.get(index, 1)}
        found = torch.cat([logits_of(UNTIED, weights, window["tokens"]) for window in windows[:20]])
        divergence = float((teacher.exp() * (teacher - found.log_softmax(1))).sum(1).mean())
        # Damping makes the estimate pessimistic.
        assert 0.7 < calibrators[0].estimate_damage(index, [GRIDS[grid]])[0] / divergence < 3
    with pytest.raises(EngineError, match="observe every window before"):
        calibrators[0].observe(windows)


def test_later_rows_offset_the_errors_of_earlier_ones(torch_device: torch.device) -> None:
    directions = torch.tensor(generated("directions", (6, 500)), device=torch_device)
    hessian = directions.T @ directions
    damped = hessian + (0.6 * hessian.diag() + 0.4 * hessian.diag().median()).diag()
    weights = 100 * torch.tensor(generated("weights", (500, 200)), device=torch_device)
    rounded, feedback = torch.full_like(weights, torch.nan), RowFeedback(hessian)

    def to_whole_numbers(rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        rounded[rows] = targets.round()
        return targets - rounded[rows]

    def loss_of(values: torch.Tensor) -> float:
        return float((damped @ (weights - values) * (weights - values)).sum())

    feedback.round(weights, to_whole_numbers)
    share = loss_of(rounded) / loss_of(weights.round())
    assert share < 0.7
    assert feedback.remaining_loss() == pytest.approx(share, rel=0.05)


def test_a_short_batch_counts_only_its_windows(
    engine: Engine, folder: Folder, monkeypatch: pytest.MonkeyPatch
) -> None:
    def damages() -> list[float]:
        calibrator = engine.load_calibrator(folder.model(UNTIED), OPTIONS)
        calibrator.observe(windows_of(5))
        return [calibrator.estimate_damage(index, [GRIDS["IQ4_NL"]])[0] for index in (0, 4, 8)]

    batched = damages()
    for name in ("CPU_BATCH_TOKENS", "GPU_BATCH_TOKENS"):
        monkeypatch.setattr(block_calibrator, name, 11)
    assert batched == pytest.approx(damages(), rel=5e-3)


def test_remainders_locate_weights_between_uneven_levels(engine: Engine) -> None:
    device, grid = engine.device, Grid.parse(GRIDS["IQ4_NL"], "a matrix", 64)
    weights = torch.tensor(generated("weights", (9, 64)), device=device.torch_device)
    order = BlockOrder(torch.eye(64, device=device.torch_device), 32, 32)
    rounded, remainders = BlockRounding(device, order, grid).round(weights)
    masters = (rounded.codes + remainders / blocks.REMAINDER_PARTS).cpu().numpy()
    positions = (weights / rounded.scales.repeat_interleave(32, 1)).cpu().numpy()
    assert np.abs(masters.clip(0, 15) - np.interp(positions, grid.levels, range(16))).max() <= 1.01 / 256


@pytest.mark.parametrize(
    ("array", "value", "problem"),
    [
        ("scales", np.inf, "a non-finite scale"),
        ("offsets", np.nan, "a non-finite scale"),
        ("multipliers", -1, "a multiplier outside"),
        ("offset_multipliers", 16, "a multiplier outside"),
        ("codes", 4, "a code beyond"),
        ("remainders", -128, "a remainder of half"),
    ],
)
def test_damaged_blocks_are_refused(
    engine: Engine, folder: Folder, array: str, value: float, problem: str
) -> None:
    model = folder.model(UNTIED, quantiser=CODES)
    name, shape = next(item for item in matrices_of(UNTIED).items() if grid_of(item[0]) is GRIDS["Q2_K"])
    arrays = block_start(name, generated(name, shape))
    getattr(arrays, array)[5, 0] = value
    Path(model["tensors"][name]["path"]).write_bytes(b"???" + arrays.encode())
    with pytest.raises(EngineError, match=f"{name} row 5 holds {problem}"):
        engine.load_student(model, settings_of(quantiser=CODES))


def test_what_cannot_be_rounded_or_trained_is_refused(engine: Engine, folder: Folder) -> None:
    def huge_embedding(name: str, shape: tuple[int, ...]) -> np.ndarray:
        return generated(name, shape) * np.float32(1e12 if "embed" in name else 1)

    calibrator = engine.load_calibrator(folder.model(UNTIED, huge_embedding), OPTIONS)
    with pytest.raises(EngineError, match="observed nothing"):
        calibrator.estimate_damage(0, [GRIDS["Q4_K"]])
    calibrator.observe(windows_of(1))
    for grid in (GRIDS["Q4_K"], GRIDS["IQ4_NL"]):
        with pytest.raises(EngineError, match="too large to quantise"):
            calibrator.quantise(0, grid, folder.write(), False)
        with pytest.raises(EngineError, match="too large to quantise"):
            calibrator.estimate_damage(0, [grid])
    with pytest.raises(EngineError, match="cannot have groups of 48"):
        calibrator.estimate_damage(1, [{**GRIDS["Q4_K"], "groupSize": 48}])
    with pytest.raises(EngineError, match="is not calibrated"):
        engine.load_student(folder.model(UNTIED), settings_of(quantiser=FROZEN))

    settings = settings_of(quantiser={**FROZEN, "gainRate": 1e12})
    student = engine.load_student(folder.model(UNTIED, quantiser=FROZEN), settings)
    with pytest.raises(EngineError, match="step 1 made a weight or a scale non-finite"):
        losses_of(student, folder.steps(UNTIED, settings, 1))
