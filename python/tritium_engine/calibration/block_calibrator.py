"""The BlockCalibrator interface of engine.ts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.calibration.block_rounding import PIECE_ELEMENTS, BlockOrder, BlockRounding
from tritium_engine.calibration.channel_scales import ChannelScales
from tritium_engine.calibration.observer import Observer, Window
from tritium_engine.calibration.row_feedback import RowFeedback
from tritium_engine.calibration.sensitivities import Sensitivities
from tritium_engine.contract import Json, choice, integer
from tritium_engine.device import Device
from tritium_engine.failure import EngineError, explain_out_of_memory
from tritium_engine.files import File
from tritium_engine.kernels.shapes import Blocks
from tritium_engine.model import blocks
from tritium_engine.model.architecture import MAX_SIZE, Architecture, Matrix
from tritium_engine.model.blocks import Grid
from tritium_engine.model.source import READING_BYTES, ModelSource
from tritium_engine.training.memory import LIBRARY_BYTES, Memory

# Windows are observed in batches of this many tokens, so that launching kernels is not the bottleneck.
GPU_BATCH_TOKENS = 4096
CPU_BATCH_TOKENS = 512
DAMAGE_ROWS = 64
# Upper bounds on temporaries: per logit of one window, per weight of the matrix being rounded, per weight of
# the piece being encoded, and per element of a Hessian, which is factorised once for each shape of block.
LOGIT_BYTES = 24
ROUNDING_BYTES = 26
ENCODING_BYTES = 48
FACTOR_BYTES = 28

calibrating = explain_out_of_memory("calibrating", "free some, lower seq_len, or use the native engine")


def _allocate(
    lasting: Arena, observing: Arena, architecture: Architecture, options: Json
) -> tuple[Sensitivities, Observer]:
    length, is_gpu = integer(options["seqLen"], "seqLen", 1, MAX_SIZE), lasting.device.is_gpu
    is_fast = choice(options["compute"], "compute", "exact", "fast") == "fast"
    dtype = torch.bfloat16 if is_fast and is_gpu else torch.float32
    sensitivities = Sensitivities(lasting, architecture, length, has_output_hessians=True)
    windows = max(1, (GPU_BATCH_TOKENS if is_gpu else CPU_BATCH_TOKENS) // length)
    return sensitivities, Observer(observing, sensitivities, windows, dtype)


def measure(device: Device, architecture: Architecture, options: Json) -> Memory:
    """The Hessians stay throughout, but the model is freed before the rounding starts."""
    lasting, observing = Arena(device, measuring=True), Arena(device, measuring=True)
    sensitivities, observer = _allocate(lasting, observing, architecture, options)
    length, widest = observer.length, max(2 * architecture.intermediate, architecture.qkv_width)
    scores = 0 if device.is_gpu else 3 * architecture.heads * length
    activations = torch.float32.itemsize * observer.windows * length * (scores + 4 * widest)
    observing.device_bytes["scratch"] += LOGIT_BYTES * length * architecture.vocab + activations

    largest = max(matrix.rows * matrix.cols for matrix in architecture.matrices)
    sides = [
        *(matrix.cols for matrix in architecture.matrices),
        *(m.rows for m in sensitivities.output_hessians),
    ]
    factors = FACTOR_BYTES * max(sides) ** 2
    rounding = ROUNDING_BYTES * largest + ENCODING_BYTES * min(largest, PIECE_ELEMENTS) + factors
    lasting.device_bytes["scratch"] += max(observing.device_bytes.total(), rounding) + LIBRARY_BYTES
    lasting.host_bytes["scratch"] += READING_BYTES * largest
    return Memory(device=dict(lasting.device_bytes) if device.is_gpu else {}, host=dict(lasting.host_bytes))


def _in_row_order(waves: Sequence[tuple[Tensor, Blocks, Tensor]]) -> tuple[Blocks, Tensor]:
    """Joins waves of row numbers, their blocks and their remainders."""
    rows, parts, remainders = zip(*waves, strict=True)
    places = torch.cat(rows).argsort()
    joined = {
        name: torch.cat([getattr(part, name) for part in parts])[places]
        for name in ("scales", "offsets", "multipliers", "offset_multipliers", "codes")
        if getattr(parts[0], name) is not None
    }
    return parts[0]._replace(**joined), torch.cat(remainders)[places]


class BlockCalibrator:
    @calibrating
    def __init__(self, device: Device, source: ModelSource, options: Json) -> None:
        self._device, self._source = device, source
        sensitivities, observer = _allocate(Arena(device), Arena(device), source.architecture, options)
        observer.load(source)
        self._sensitivities: Sensitivities | None = sensitivities
        self._observer: Observer | None = observer
        # Windows wait for a full batch, so that results do not depend on how the caller groups them.
        self._waiting: list[Window] = []
        self._tokens = 0
        self._scales: ChannelScales | None = None
        # The factors of the last Hessian used, by the sizes of block and group.
        self._hessian: Tensor | None = None
        self._orders: dict[tuple[int, int], BlockOrder] = {}

    @calibrating
    def observe(self, windows: Sequence[Json]) -> None:
        self._open()
        if (observer := self._observer) is None:
            raise EngineError("stage", "the calibrator has begun to round; observe every window before that")
        self._waiting += [observer.parse(window) for window in windows]
        self._tokens += len(windows) * observer.length
        while len(self._waiting) >= observer.windows:
            observer.observe(self._waiting[: observer.windows])
            del self._waiting[: observer.windows]

    @calibrating
    def estimate_damage(self, index: int, grids: Sequence[Json]) -> list[float]:
        matrix, row_weights = self._matrix(index), self._finished().row_weights
        parsed = [Grid.parse(grid, matrix.name, matrix.cols) for grid in grids]
        weights = self._source.matrix(matrix).mul_(self._channel_scales().of_columns(matrix).cpu())
        # A row's loss grows with its sensitivity and squared norm, so rows are sampled in that proportion.
        squares = torch.linalg.vector_norm(weights, dim=1).double().square()
        running = (row_weights[matrix.row_numbers].cpu() * squares).cumsum(0)
        if (total := float(running[-1])) == 0:
            return [0.0] * len(parsed)
        points = (torch.arange(DAMAGE_ROWS, dtype=torch.float64) + 0.5) * (total / DAMAGE_ROWS)
        rows = torch.searchsorted(running, points).clamp_(max=matrix.rows - 1)
        sample, damages = weights[rows].to(self._device.torch_device), []
        feedback = self._row_feedback(matrix)
        total *= 1 if feedback is None else feedback.remaining_loss()
        for grid in parsed:
            losses = self._rounding(matrix, grid).estimate_losses(sample).cpu()
            damages.append(0.5 * total * float((losses / squares[rows]).mean()) / self._tokens)
        if not torch.tensor(damages, dtype=torch.float64).isfinite().all():
            raise self._source.too_large(matrix)
        return damages

    @calibrating
    def quantise(self, index: int, grid: Json, target: Json, has_remainders: bool) -> None:
        matrix = self._matrix(index)
        rounding = self._rounding(matrix, Grid.parse(grid, matrix.name, matrix.cols))
        channels = self._channel_scales()
        weights = self._source.matrix(matrix).to(self._device.torch_device).mul_(channels.of_columns(matrix))
        row_scales = channels.of_rows(matrix)[:, None]

        def round_checked(targets: Tensor) -> tuple[Blocks, Tensor]:
            rounded, remainders = rounding.round(targets)
            if not all(part is None or part.isfinite().all() for part in (rounded.scales, rounded.offsets)):
                raise self._source.too_large(matrix)
            return rounded, remainders

        waves: list[tuple[Tensor, Blocks, Tensor]] = []

        def round_wave(rows: Tensor, targets: Tensor) -> Tensor:
            rounded, remainders = round_checked(targets / row_scales[rows])
            waves.append((rows, rounded, remainders))
            values = torch.empty_like(targets)
            self._device.kernels.dequantise_blocks(values, rounded)
            return targets - values * row_scales[rows]

        if (feedback := self._row_feedback(matrix)) is None:
            rounded, remainders = round_checked(weights.div_(row_scales))
        else:
            feedback.round(weights, round_wave)
            rounded, remainders = _in_row_order(waves)
        with File(target, "write", f"the start of {matrix.name}") as file:
            blocks.write(file, rounded, remainders if has_remainders else None)

    @calibrating
    def write_norms(self, targets: Sequence[Json]) -> None:
        norms = self._channel_scales().norms()
        if len(targets) != len(norms):
            raise EngineError("input", f"the model has {len(norms)} norms; give a target for each")
        for target, norm in zip(targets, norms, strict=True):
            with File(target, "write", "a rescaled norm") as file:
                file.write(0, norm.numpy())

    def close(self) -> None:
        self._sensitivities, self._observer, self._hessian, self._orders = None, None, None, {}
        self._scales = None
        torch.cuda.empty_cache()

    def _matrix(self, index: int) -> Matrix:
        matrices = self._source.architecture.matrices
        return matrices[integer(index, "the matrix", 0, len(matrices) - 1)]

    def _rounding(self, matrix: Matrix, grid: Grid) -> BlockRounding:
        hessian = next(group.hessian for group in self._finished().groups if matrix in group.matrices)
        if hessian is not self._hessian:
            self._hessian, self._orders = hessian, {}
        if (sizes := (grid.block_size, grid.group_size)) not in self._orders:
            self._orders[sizes] = BlockOrder(hessian, *sizes, self._channel_scales().of_columns(matrix))
        return BlockRounding(self._device, self._orders[sizes], grid)

    def _row_feedback(self, matrix: Matrix) -> RowFeedback | None:
        hessian = self._finished().output_hessians.get(matrix)
        return None if hessian is None else RowFeedback(hessian)

    def _channel_scales(self) -> ChannelScales:
        if self._scales is None:
            self._scales = ChannelScales(self._source, self._finished())
        return self._scales

    def _finished(self) -> Sensitivities:
        """Ends the observing, if it has not ended, and frees the model."""
        sensitivities = self._open()
        if self._observer is not None:
            if self._tokens == 0:
                raise EngineError("input", "the calibrator has observed nothing; give it at least one window")
            if self._waiting:
                self._observer.observe(self._waiting)
            self._observer = None
            sensitivities.finish()
            torch.cuda.empty_cache()
        return sensitivities

    def _open(self) -> Sensitivities:
        if self._sensitivities is None:
            raise EngineError("stage", "the calibrator is closed; load it again")
        return self._sensitivities
