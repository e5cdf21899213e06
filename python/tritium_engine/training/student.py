"""The Student interface of engine.ts, which tracks whether a failure has left the state inconsistent."""

import gc
import math
from collections.abc import Iterable, Iterator, Sequence

import torch

from tritium_engine.arena import Arena
from tritium_engine.contract import Json, integer
from tritium_engine.device import Device, Timestamp
from tritium_engine.failure import EngineError, explain_out_of_memory
from tritium_engine.model.inference import score_window
from tritium_engine.model.source import ModelSource
from tritium_engine.peers import Peers
from tritium_engine.training.export import ExportStatistics
from tritium_engine.training.lookahead import lookahead
from tritium_engine.training.memory import remedy
from tritium_engine.training.settings import Settings
from tritium_engine.training.trainer import QueuedStep, Trainer


class Student:
    def __init__(self, device: Device, source: ModelSource, settings: Settings, peers: Peers) -> None:
        self._arena, self._peers = Arena(device), peers
        self._remedy = remedy(device, settings)
        with explain_out_of_memory("loading the student", self._remedy):
            trainer = Trainer(self._arena, source, settings)
            trainer.load(source)
            if not trainer.rebuild_weights():
                weights = trainer.decoder.matrices.flat
                matrices = source.architecture.matrices
                raise source.too_large(next(m for m in matrices if not weights[m.elements].isfinite().all()))
        self._trainer: Trainer | None = trainer
        # The state is consistent only while the last reported step is also the last queued one.
        self._reported = 0
        self._queued: int | None = 0

    def restore(self, step: int, ranges: Sequence[Json]) -> None:
        trainer = self._open()
        integer(step, "the checkpoint's step", 0)
        trainer.files.check_coverage(ranges)
        self._queued = None
        trainer.device.synchronize()
        trainer.files.restore(ranges)
        if not trainer.rebuild_weights():
            raise EngineError(
                "input", "the checkpoint holds values too large to quantise; use an earlier one"
            )
        self._reported = self._queued = step

    def train(self, steps: Iterable[Json]) -> Iterator[Json]:
        """Steps run ahead of their results. To stop early, end `steps` and consume the remaining results."""
        trainer = self._consistent()
        with explain_out_of_memory("training", self._remedy):
            since = Timestamp(trainer.device)
            for queued in lookahead(self._enqueue(trainer, steps), trainer.steps_in_flight):
                result = self._collect(trainer, queued)
                before, since = since, queued.finished
                yield {**result, "elapsedMs": since.milliseconds_since(before)}

    def score_window(self, tokens: Sequence[int]) -> float:
        with explain_out_of_memory("scoring", self._remedy):
            return score_window(self._consistent().decoder, tokens)

    def save(self, ranges: Sequence[Json]) -> None:
        self._consistent().files.save(ranges)

    def export_weights(self, targets: Sequence[Json]) -> ExportStatistics:
        with explain_out_of_memory("exporting", "free some"):
            return self._consistent().quantiser.export(targets)

    def weights_digest(self) -> str:
        """BLAKE3 of the whole masters array, as a checkpoint holds it."""
        return self._consistent().files.digest()

    def close(self) -> None:
        self._arena.release()
        self._trainer = None
        # The recorded graphs and the trainer form a reference cycle.
        gc.collect()
        torch.cuda.empty_cache()

    def _enqueue(self, trainer: Trainer, steps: Iterable[Json]) -> Iterator[QueuedStep]:
        try:
            for queued in trainer.enqueue(steps, self._reported + 1, self._peers):
                self._queued = queued.step
                yield queued
        except Exception as error:
            # An EngineError only rejects a step's input. Any other error may have interrupted an update.
            if not isinstance(error, EngineError):
                self._queued = None
            raise

    def _collect(self, trainer: Trainer, queued: QueuedStep) -> Json:
        queued.finished.wait()
        loss, norm, halted, non_finite = queued.outcome.tolist()
        if halted:
            self._queued = self._reported
            raise EngineError(
                "stage",
                f"the {'gradient' if math.isfinite(loss) else 'loss'} at step {queued.step} is not finite; "
                "lower the learning rate, or rebuild the teacher cache",
            )
        if non_finite:
            raise EngineError(
                "stage",
                f"step {queued.step} made a weight or a scale non-finite; "
                "lower the learning rate and start again",
            )
        self._reported = queued.step
        result = {"step": queued.step, "loss": loss}
        return result if trainer.settings.clip_norm is None else {**result, "gradientNorm": norm}

    def _open(self) -> Trainer:
        if self._trainer is None:
            raise EngineError("stage", "the student is closed; load it again")
        return self._trainer

    def _consistent(self) -> Trainer:
        trainer = self._open()
        if self._queued != self._reported:
            raise EngineError(
                "stage",
                "a failed restore, or steps that failed or were never reported, "
                "left the student partly updated; restore a checkpoint",
            )
        # An offloaded update's last pieces may still be on their way to the host.
        trainer.device.synchronize()
        return trainer
