"""Reports a transformers `Trainer`'s progress, metrics and checkpoints to tritium, and resumes from them.

    trainer = Trainer(..., callbacks=[TritiumCallback()])
    trainer.train(resume_from_checkpoint=last_checkpoint(trainer.args.output_dir))

Every stage of a plan can import this file. It needs nothing else of tritium, so it may be copied beside a
script that also runs elsewhere. There the callback does nothing, and `last_checkpoint` gives None.
"""

from __future__ import annotations

import hashlib
import json
import numbers
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

import torch.distributed
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

__all__ = ["TritiumCallback", "last_checkpoint"]

_PROGRESS_INTERVAL_SECONDS = 1.0
_READ_BYTES = 1 << 20
_STATE_FILE = "trainer_state.json"


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _is_rank_zero() -> bool:
    return (torch.distributed.get_rank() if _is_distributed() else int(os.environ.get("RANK", "0"))) == 0


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_READ_BYTES):
            hasher.update(chunk)
    return f"sha256:{hasher.hexdigest()}"


def _digests(paths: list[Path]) -> list[str | None]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_digest, paths))


class _Launch:
    """The two files through which a stage and the daemon speak."""

    def __init__(self, spool: Path, resume: Path) -> None:
        self.spool = spool
        self.resume: dict[str, Any] = json.loads(resume.read_text(encoding="utf-8"))
        self.folder = Path(self.resume["folder"])

    @staticmethod
    def present() -> _Launch | None:
        spool, resume = os.environ.get("TRITIUM_EVENTS"), os.environ.get("TRITIUM_RESUME")
        return _Launch(Path(spool), Path(resume)) if spool and resume else None

    def say(self, line: dict[str, Any]) -> None:
        if _is_rank_zero():
            with self.spool.open("a", encoding="utf-8") as spool:
                spool.write(json.dumps(line) + "\n")

    def refuse(self, kind: str, message: str) -> NoReturn:
        self.say({"type": "refusal", "kind": kind, "message": message})
        raise RuntimeError(message)

    def keeps(self, path: Path) -> bool:
        return any(path.is_relative_to((self.folder / kept).resolve()) for kept in self.resume["keep"])

    def checkpoints(self, memory: dict[str, Any], output_dir: Path) -> dict[Path, dict[str, Any]]:
        """A stage's checkpoints that a Trainer saved in `output_dir`, oldest first."""
        return {
            path.parent: checkpoint
            for checkpoint in memory["checkpoints"]
            for path in (self.folder / file["path"] for file in checkpoint["files"])
            if path.name == _STATE_FILE and path.parent.parent == output_dir
        }


def last_checkpoint(output_dir: str | os.PathLike[str]) -> str | None:
    """The newest checkpoint in `output_dir` that the ledger holds, once its bytes have been checked.

    One that a kill left half written was never reported, and so is passed over. A stage that has none of its
    own goes on from one that a stage in its `needs` left in the same folder.
    """
    launch = _Launch.present()
    if launch is None:
        return None
    output = Path(output_dir).resolve()
    own = launch.checkpoints(launch.resume, output)
    needed = [
        each for need in launch.resume["needs"].values() for each in launch.checkpoints(need, output).items()
    ]
    candidates = list(own.items()) or sorted(needed, key=lambda each: each[1]["step"] or 0)
    if not candidates:
        return None
    folder, checkpoint = candidates[-1]
    files = checkpoint["files"] if _is_rank_zero() else []
    found = _digests([launch.folder / file["path"] for file in files])
    damaged = [file["path"] for index, file in enumerate(files) if found[index] != file["digest"]]
    if damaged:
        earlier = candidates[-2][1]["step"] if len(candidates) > 1 else 0
        otherwise = f"go back with --rewind {earlier}" if own else "start again with --fresh"
        launch.refuse(
            "altered", f"the checkpoint's file {damaged[0]} is damaged or missing; restore it, or {otherwise}"
        )
    return str(folder)


class TritiumCallback(TrainerCallback):
    """Give it to every rank. Rank zero alone reports."""

    def __init__(self) -> None:
        self._launch = _Launch.present()
        self._limit: int | None = None
        self._saved: list[Path] | None = None
        self._progress_at = -float("inf")

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        launch = self._launch
        if launch is None or state.is_hyper_param_search:
            return
        output = Path(str(args.output_dir)).resolve()
        if args.save_strategy != "no" and not launch.keeps(output):
            wanted = os.path.relpath(output, launch.folder)
            launch.refuse(
                "input",
                f"the Trainer saves checkpoints in {wanted}, which the stage does not keep; "
                "point output_dir at a folder in the stage's `keep`, apart from its `outputs`",
            )
        if self._saved is None:
            self._saved = list(launch.checkpoints(launch.resume, output))
        if self._saved and state.global_step == 0:
            warnings.warn(
                f"training starts from step 0, though {self._saved[-1]} is there to resume from; "
                "pass resume_from_checkpoint=last_checkpoint(output_dir) to train()",
                stacklevel=1,
            )
        # The Trainer would delete an old checkpoint before the new one is reported, and off the record.
        self._limit, args.save_total_limit = args.save_total_limit or self._limit, None
        self._progress(state)
        self._release_surplus(state)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if time.monotonic() - self._progress_at >= _PROGRESS_INTERVAL_SECONDS:
            self._progress(state)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: object
    ) -> None:
        logs = given.get("logs")
        if self._launch is None or not isinstance(logs, dict):
            return
        values = {name: float(value) for name, value in logs.items() if isinstance(value, numbers.Real)}
        if values:
            self._launch.say({"type": "metric", "step": state.global_step, "values": values})

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        launch = self._launch
        if launch is None or self._saved is None:
            return
        # Each rank writes files of its own.
        if _is_distributed():
            torch.distributed.barrier()
        if not _is_rank_zero():
            return
        folder = Path(str(args.output_dir)).resolve() / f"checkpoint-{state.global_step}"
        entries = sorted(folder.rglob("*"))
        above = [parent for parent in folder.parents if parent.is_relative_to(launch.folder)]
        for path in [*entries, folder, *above]:
            _sync(path)
        paths = [path for path in entries if path.is_file()]
        digests = _digests(paths)
        files = [{"path": str(path), "digest": digests[index]} for index, path in enumerate(paths)]
        launch.say({"type": "checkpoint", "step": state.global_step, "files": files})
        _sync(launch.spool)
        self._saved = [*(each for each in self._saved if each != folder), folder]
        self._release_surplus(state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._progress(state)
        if self._limit is None:
            return
        args.save_total_limit = self._limit
        self._release_surplus(state, has_ended=True)

    def _progress(self, state: TrainerState) -> None:
        self._progress_at = time.monotonic()
        if self._launch is not None:
            self._launch.say(
                {"type": "progress", "done": state.global_step, "total": state.max_steps or None}
            )

    def _release_surplus(self, state: TrainerState, *, has_ended: bool = False) -> None:
        """Has the daemon prune the checkpoints that `save_total_limit` would have had the Trainer delete."""
        if self._launch is None or not self._saved or self._limit is None or self._limit <= 0:
            return
        # By name, since the run's folder may have moved since the Trainer noted the path.
        best = [each for each in self._saved if each.name == Path(state.best_model_checkpoint or "").name]
        protected = best if has_ended and best and self._limit == 1 else [*best, self._saved[-1]]
        spare = [each for each in self._saved if each not in protected]
        for folder in spare[: max(0, len(self._saved) - self._limit)]:
            self._launch.say({"type": "release", "path": str(folder)})
            self._saved.remove(folder)
