"""Calibration: measures sensitivities, finds row scales, allocates planes and writes each `ladder-start`."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.calibration.allocation import allocate_planes
from tritium_engine.calibration.error_feedback import ErrorFeedback
from tritium_engine.calibration.observer import Observer
from tritium_engine.calibration.row_options import NORMAL_STEPS, find_row_options
from tritium_engine.calibration.sensitivities import Group, Sensitivities
from tritium_engine.contract import Json, integer
from tritium_engine.device import Device
from tritium_engine.failure import EngineError, explain_out_of_memory
from tritium_engine.files import File
from tritium_engine.model.ladder import top_levels
from tritium_engine.model.source import ModelSource


def calibrate(device: Device, source: ModelSource, calibration: Json) -> Iterator[tuple[int, int]]:
    """Yields progress as (done, total), counting each window once and each matrix twice."""
    windows, matrices = calibration["windows"], source.architecture.matrices
    if not windows or len(calibration["targets"]) != len(matrices):
        raise EngineError("input", f"give a calibration at least one window, and {len(matrices)} targets")
    done = 0
    with explain_out_of_memory("calibrating", "free some, lower seq_len, or use the native engine"):
        for count in _work(device, source, calibration):
            done += count
            yield done, len(windows) + 2 * len(matrices)
    torch.cuda.empty_cache()


def _work(device: Device, source: ModelSource, calibration: Json) -> Iterator[int]:
    architecture, torch_device = source.architecture, device.torch_device
    size = integer(calibration["matrixBytes"], "matrixBytes", 0)
    length = len(calibration["windows"][0]["tokens"])
    sensitivities = Sensitivities(Arena(device), architecture, length, has_output_hessians=False)
    # One window at a time and in f32: any other batch would round differently, and stored starts must replay.
    observer = Observer(Arena(device), sensitivities, 1, torch.float32)
    observer.load(source)
    for window in calibration["windows"]:
        observer.observe([observer.parse(window)])
        yield 1
    del observer
    sensitivities.finish()

    feedbacks = [ErrorFeedback(group.hessian) for group in sensitivities.groups]
    scales = torch.empty(architecture.rows, len(NORMAL_STEPS), device=torch_device)
    errors = torch.empty_like(scales, dtype=torch.float64)
    for group, feedback in zip(sensitivities.groups, feedbacks, strict=True):
        for matrix in group.matrices:
            rows = matrix.row_numbers
            scales[rows], errors[rows] = find_row_options(
                source.matrix(matrix).to(torch_device), feedback.costs
            )
            if not errors[rows].isfinite().all():
                raise source.too_large(matrix)
            yield 1

    errors *= sensitivities.row_weights[:, None]
    planes = allocate_planes(architecture.matrices, errors.cpu().numpy(), size)
    chosen = scales.gather(1, torch.from_numpy(planes).to(torch_device).long()[:, None] - 1)[:, 0]
    tops = torch.from_numpy(top_levels(planes)).to(torch_device)
    targets = dict(zip(architecture.matrices, calibration["targets"], strict=True))
    for group, feedback in zip(sensitivities.groups, feedbacks, strict=True):
        masters = feedback.round(
            _weights(source, group).to(torch_device), chosen[group.row_numbers], tops[group.row_numbers]
        )
        parts = masters.cpu().split([matrix.rows for matrix in group.matrices])
        for matrix, part in zip(group.matrices, parts, strict=True):
            with File(targets[matrix], "write", f"the start of {matrix.name}") as file:
                offset = 0
                for array in (
                    planes[matrix.row_numbers],
                    chosen[matrix.row_numbers].cpu().numpy(),
                    part.numpy(),
                ):
                    file.write(offset, array)
                    offset += array.nbytes
            yield 1


def _weights(source: ModelSource, group: Group) -> Tensor:
    return torch.cat([source.matrix(matrix) for matrix in group.matrices])
