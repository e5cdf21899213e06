"""Owns a student's tensors and queues its steps. Methods do not wait for the device unless they say so."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.contract import Json
from tritium_engine.device import Timestamp
from tritium_engine.kernels.shapes import UpdateControl
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.source import ModelSource
from tritium_engine.peers import Peers
from tritium_engine.training.absmean import AbsmeanTraining
from tritium_engine.training.block_matrices import BlockMatrices
from tritium_engine.training.blocks import BlockTraining, CodeTraining
from tritium_engine.training.gradient import Gradient, Part
from tritium_engine.training.ladder import LadderTraining
from tritium_engine.training.prefetcher import Prefetcher
from tritium_engine.training.settings import Settings
from tritium_engine.training.state import OffloadedState, ResidentState
from tritium_engine.training.state_files import StateFiles

# A GPU has two steps queued behind the one being reported. The CPU gains nothing from that.
GPU_STEPS_IN_FLIGHT = 3
CPU_STEPS_IN_FLIGHT = 1


class QueuedStep(NamedTuple):
    step: int
    finished: Timestamp
    outcome: Tensor  # on the host: loss, gradient norm, halted, non_finite


class StepGraphs(NamedTuple):
    first_batch: Callable[[], None]
    later_batch: Callable[[], None]
    last_batch: list[Part]
    update: Callable[[], None]


class Trainer:
    def __init__(self, arena: Arena, source: ModelSource, settings: Settings) -> None:
        architecture = source.architecture
        self.settings, self.device = settings, arena.device
        dtype = torch.bfloat16 if settings.is_fast and self.device.is_gpu else torch.float32
        self.decoder = Decoder(arena, "weights", architecture, dtype)
        blocks = None
        if settings.quantiser == "blocks":
            blocks = BlockMatrices(arena, architecture, [source.grid(m) for m in architecture.matrices])
        self._gradient = Gradient(arena, self.decoder, settings, None if settings.has_masters else blocks)
        self._offloads = settings.offloads and settings.has_masters and self.device.is_gpu
        self.quantiser = self._make_quantiser(arena, blocks)
        self.files = StateFiles(arena, self.quantiser.parts)
        self._prefetcher = Prefetcher(arena, settings, architecture.vocab)

        self._clip = arena.allocate("scratch", 1)
        self._halted, self._non_finite = (arena.allocate("scratch", 1, dtype=torch.int32) for _ in range(2))
        self._outcome = arena.allocate("scratch", 4, dtype=torch.float64)
        self.steps_in_flight = GPU_STEPS_IN_FLIGHT if self.device.is_gpu else CPU_STEPS_IN_FLIGHT
        self._outcomes = arena.allocate_host("scratch", self.steps_in_flight, 4, dtype=torch.float64)
        self._graphs: StepGraphs | None = None

    def load(self, source: ModelSource) -> None:
        self.decoder.read_vectors(source)
        self.quantiser.load(source)
        if self._gradient.loss.live_teacher:
            self._gradient.loss.live_teacher.load()
        self._clip.fill_(1)
        self.device.synchronize()

    def rebuild_weights(self) -> bool:
        """Recomputes the weights from the state, waits, and returns whether they are finite.

        It runs the update kernels halted, so the weights are bit-identical to those after a real update.
        """
        self._halted.fill_(1)
        self._non_finite.zero_()
        self._apply()
        self.device.synchronize()
        return not self._non_finite.item()

    def enqueue(self, steps: Iterable[Json], first_step: int, peers: Peers) -> Iterator[QueuedStep]:
        """Queues each step. A step's `outcome` is valid until `steps_in_flight` more have been queued."""
        self._graphs = graphs = self._graphs or self._record()
        self._halted.zero_()
        outcomes = cycle(self._outcomes)
        with closing(self._prefetcher.deliver(steps, first_step)) as batches:
            for step, index in batches:
                if index + 1 < self.settings.batches:
                    (graphs.later_batch if index else graphs.first_batch)()
                    continue
                for run, finished in graphs.last_batch:
                    run()
                    for piece in finished:
                        peers.start_average(piece)
                peers.start_average(self._gradient.loss.mean)
                peers.finish_averages()
                graphs.update()
                outcome = next(outcomes).copy_(self._outcome, non_blocking=True)
                yield QueuedStep(step, Timestamp(self.device), outcome)

    def _make_quantiser(
        self, arena: Arena, blocks: BlockMatrices | None
    ) -> AbsmeanTraining | LadderTraining | BlockTraining:
        decoder, gradient, architecture = self.decoder, self._gradient, self.decoder.architecture
        if blocks is not None and not self.settings.has_masters:
            return BlockTraining(arena, decoder, gradient, blocks)
        all_rows = architecture.all_rows if blocks is None else architecture.rows_by_matrix
        state = (OffloadedState if self._offloads else ResidentState)(arena, all_rows)
        if blocks is not None:
            return CodeTraining(arena, decoder, gradient, blocks, state)
        if self.settings.quantiser == "ladder":
            return LadderTraining(arena, decoder, gradient, state)
        return AbsmeanTraining(decoder, gradient, state, self.settings.planes)

    def _record(self) -> StepGraphs:
        # Recording runs each function once, so halt the update to leave the state unchanged.
        self._halted.fill_(1)
        gradient, batch, record = self._gradient, self._prefetcher.batch, self.device.record
        batches, overlaps = self.settings.batches, self.settings.overlaps_averaging
        first, later = (partial(gradient.compute, batch, accumulate=on) for on in (False, True))
        # With an overlap, the last batch has a graph for each part, and the others one each.
        whole_batches = batches - overlaps
        first_batch = record(first) if whole_batches > 0 else first
        later_batch = record(later) if whole_batches > 1 else later
        last_batch = (
            [Part(record(run), finished) for run, finished in gradient.parts(batch, accumulate=batches > 1)]
            if overlaps
            else [Part(later_batch if batches > 1 else first_batch, [gradient.flat])]
        )
        # An offloaded update is limited by transfers, which overlap the neighbouring steps: no graph.
        update = self._update if self._offloads else record(self._update)
        return StepGraphs(first_batch, later_batch, last_batch, update)

    def _update(self) -> None:
        """Clips the gradient and applies it. A non-finite step halts itself and those queued behind it."""
        loss, norm = self._gradient.loss.mean, self._outcome[1:2]
        self.quantiser.finish_gradient()
        if (clip_norm := self.settings.clip_norm) is not None:
            norm.copy_(self.quantiser.squared_norm().sqrt())
            self._clip.copy_((clip_norm / (norm + 1e-6)).clamp(max=1))
        self._halted.bitwise_or_(self._non_finite | ~(loss + norm).isfinite())
        self._apply()
        for index, value in ((0, loss), (2, self._halted), (3, self._non_finite)):
            self._outcome[index : index + 1].copy_(value)

    def _apply(self) -> None:
        masters, gains = (
            UpdateControl(row, self._clip, self._halted, self._non_finite)
            for row in self._prefetcher.batch.scalars
        )
        self.quantiser.update(masters, gains)
