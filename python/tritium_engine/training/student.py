"""The contract's Student: its calls, and what each failure leaves behind."""

import gc
import math
from collections.abc import Iterable, Iterator, Sequence

import torch

from tritium_engine.arena import Arena
from tritium_engine.contract import Json, integer
from tritium_engine.device import Device, Moment
from tritium_engine.failure import EngineError, explain_exhaustion
from tritium_engine.model.inference import score_window
from tritium_engine.model.source import ModelSource
from tritium_engine.peers import Peers
from tritium_engine.training.ahead import ahead
from tritium_engine.training.export import ExportStatistics
from tritium_engine.training.memory import remedy
from tritium_engine.training.settings import Settings
from tritium_engine.training.trainer import Launch, Trainer


class Student:
    def __init__(self, device: Device, source: ModelSource, settings: Settings, peers: Peers) -> None:
        self._arena, self._peers = Arena(device), peers
        self._remedy = remedy(device, settings)
        with explain_exhaustion("loading the student", self._remedy):
            trainer = Trainer(self._arena, source.architecture, settings)
            trainer.load(source)
            if not trainer.rebuild_weights():
                weights = trainer.decoder.matrices.flat
                matrices = source.architecture.matrices
                raise source.too_large(next(m for m in matrices if not weights[m.elements].isfinite().all()))
        self._trainer: Trainer | None = trainer
        # The state is that of `_reported` steps only while the two agree.
        self._reported = 0
        self._launched: int | None = 0

    def restore(self, step: int, ranges: Sequence[Json]) -> None:
        trainer = self._open()
        integer(step, "the checkpoint's step", 0)
        trainer.files.check_coverage(ranges)
        self._launched = None
        trainer.device.synchronize()
        trainer.files.restore(ranges)
        if not trainer.rebuild_weights():
            raise EngineError(
                "input", "the checkpoint holds values too large to quantise; use an earlier one"
            )
        self._reported = self._launched = step

    def train(self, steps: Iterable[Json]) -> Iterator[Json]:
        """Steps run ahead of their results. To stop early, end `steps` and take the results that remain."""
        trainer = self._whole()
        with explain_exhaustion("training", self._remedy):
            since = Moment(trainer.device)
            for launch in ahead(self._launch(trainer, steps), trainer.steps_in_flight):
                result = self._collect(trainer, launch)
                before, since = since, launch.finished
                yield {**result, "elapsedMs": since.milliseconds_since(before)}

    def score_window(self, tokens: Sequence[int]) -> float:
        with explain_exhaustion("scoring", self._remedy):
            return score_window(self._whole().decoder, tokens)

    def save(self, ranges: Sequence[Json]) -> None:
        self._whole().files.save(ranges)

    def export_planes(self, targets: Sequence[Json]) -> ExportStatistics:
        with explain_exhaustion("exporting", "free some"):
            return self._whole().quantiser.export(targets)

    def weights_digest(self) -> str:
        """BLAKE3 of the whole masters array, as a checkpoint holds it."""
        return self._whole().files.digest()

    def close(self) -> None:
        self._arena.release()
        self._trainer = None
        # The recorded programs refer to the trainer that holds them.
        gc.collect()
        torch.cuda.empty_cache()

    def _launch(self, trainer: Trainer, steps: Iterable[Json]) -> Iterator[Launch]:
        try:
            for launch in trainer.launch(steps, self._reported + 1, self._peers):
                self._launched = launch.step
                yield launch
        except Exception as error:
            # An EngineError refuses a step's input. Anything else may have cut an update short.
            if not isinstance(error, EngineError):
                self._launched = None
            raise

    def _collect(self, trainer: Trainer, launch: Launch) -> Json:
        launch.finished.wait()
        loss, norm, halted, broken = launch.outcome.tolist()
        if halted:
            self._launched = self._reported
            raise EngineError(
                "stage",
                f"the {'gradient' if math.isfinite(loss) else 'loss'} at step {launch.step} is not finite; "
                "lower the learning rate, or rebuild the teacher cache",
            )
        if broken:
            raise EngineError(
                "stage",
                f"step {launch.step} made a weight or a scale non-finite; "
                "lower the learning rate and start afresh",
            )
        self._reported = launch.step
        result = {"step": launch.step, "loss": loss}
        return result if trainer.settings.clip_norm is None else {**result, "gradientNorm": norm}

    def _open(self) -> Trainer:
        if self._trainer is None:
            raise EngineError("stage", "the student is closed; load it again")
        return self._trainer

    def _whole(self) -> Trainer:
        trainer = self._open()
        if self._launched != self._reported:
            raise EngineError(
                "stage",
                "a failed restore, or steps that failed or were never reported, "
                "left the student half changed; restore a checkpoint",
            )
        # An offloaded update's last pieces may still be on their way to the host.
        trainer.device.synchronize()
        return trainer
