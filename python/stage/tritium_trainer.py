"""Reports a transformers `Trainer`'s settings, progress, metrics and checkpoints to tritium, and resumes.

    trainer = Trainer(..., callbacks=[TritiumCallback()])
    trainer.train(resume_from_checkpoint=last_checkpoint(trainer.args.output_dir))

On SIGTERM the callback saves a checkpoint at the next step boundary, and exits.

Every stage of a plan can import this file. It needs nothing else of tritium, so it may be copied beside a
script that also runs elsewhere. There the callback does nothing, and `last_checkpoint` gives None.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import json
import numbers
import os
import re
import signal
import tempfile
import threading
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import torch.distributed
from safetensors import SafetensorError, safe_open
from torch.utils.data._utils import signal_handling
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

__all__ = ["TritiumCallback", "last_checkpoint"]

_PROGRESS_INTERVAL_SECONDS = 1.0
_READ_BYTES = 1 << 20
_STATE_FILE = "trainer_state.json"
# The file by which transformers marks a checkpoint that is still being written.
_INCOMPLETE_FILE = "checkpoint-is-incomplete.txt"
# Marks a checkpoint whose step has yet to be evaluated.
_EVALUATION_DUE_FILE = "evaluation-is-due.txt"
# These arguments are always reported, and the others only if they differ from their defaults.
_MAIN_ARGUMENTS = (
    "learning_rate",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "num_train_epochs",
    "max_steps",
    "weight_decay",
    "warmup_steps",
    "lr_scheduler_type",
    "optim",
    "max_grad_norm",
    "seed",
)
# Names, places and credentials, which would make every run look different.
_UNREPORTED_ARGUMENT = re.compile(
    r"^_|_dir$|^(push_to_)?hub_|^run_name$|^local_rank$|^resume_from_checkpoint$|^accelerator_config$"
)
_MAX_ARGUMENT_LENGTH = 200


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


def _is_complete(folder: Path) -> bool:
    """Whether a checkpoint for which there are no digests has all of its files, and none is cut short."""
    try:
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        state = json.loads((folder / _STATE_FILE).read_bytes())
        for name, path in files.items():
            if name.endswith(".safetensors"):
                safe_open(path, "pt")
            elif name.endswith((".pt", ".pth", ".bin")) and not zipfile.is_zipfile(path):
                return False
            elif name.endswith(".index.json"):
                shards = json.loads(path.read_bytes())["weight_map"].values()
                if not all((path.parent / shard).is_file() for shard in shards):
                    return False
        has_weights = any("model" in name and not name.endswith((".json", ".model")) for name in files)
        # `save_only_model` writes none of these.
        has_state = [any(part in name for name in files) for part in ("optim", "scheduler", "rng_state")]
        return (
            folder.name == f"checkpoint-{state['global_step']}"
            and _INCOMPLETE_FILE not in files
            and has_weights
            and all(has_state) == any(has_state)
        )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError):
        return False


def _hyper_parameters(args: TrainingArguments, model: object) -> dict[str, object]:
    """The arguments that shape the training, with the model's name and its adapter's main settings."""
    defaults = {field.name: field.default for field in dataclasses.fields(args)}
    values: dict[str, object] = {}
    for name, value in args.to_dict().items():
        is_default = value in (defaults.get(name), [], {})
        if name in _MAIN_ARGUMENTS or not (is_default or _UNREPORTED_ARGUMENT.search(name)):
            is_plain = isinstance(value, (bool, int, float, type(None)))
            values[name] = value if is_plain else str(value)[:_MAX_ARGUMENT_LENGTH]
    if name_or_path := getattr(model, "name_or_path", None):
        values["model"] = str(name_or_path)
    adapter = next(iter(getattr(model, "peft_config", {}).values()), None)
    for name, setting in (("lora_r", "r"), ("lora_alpha", "lora_alpha"), ("lora_dropout", "lora_dropout")):
        if isinstance(value := getattr(adapter, setting, None), (int, float)):
            values[name] = value
    return values


class _Launch:
    """The spool and the resume file, through which a stage communicates with the daemon."""

    def __init__(self, spool: Path, resume: Path) -> None:
        self.spool = spool
        self.resume: dict[str, Any] = json.loads(resume.read_text(encoding="utf-8"))
        self.folder = Path(self.resume["folder"])
        self.adopted: list[Path] = []
        self._started_ns = resume.stat().st_mtime_ns

    @staticmethod
    def current() -> _Launch | None:
        spool, resume = os.environ.get("TRITIUM_EVENTS"), os.environ.get("TRITIUM_RESUME")
        return _launch_at(Path(spool), Path(resume)) if spool and resume else None

    def send(self, line: dict[str, Any]) -> None:
        if _is_rank_zero():
            with self.spool.open("a", encoding="utf-8") as spool:
                spool.write(json.dumps(line) + "\n")

    def refuse(self, kind: str, message: str) -> NoReturn:
        self.send({"type": "refusal", "kind": kind, "message": message})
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

    def report(self, folder: Path, step: int) -> None:
        """Syncs a checkpoint, marks it as complete and reports it."""
        entries = sorted(path for path in folder.rglob("*") if path.name != _INCOMPLETE_FILE)
        above = [parent for parent in folder.parents if parent.is_relative_to(self.folder)]
        for path in [*entries, folder, *above]:
            _sync(path)
        (folder / _INCOMPLETE_FILE).unlink(missing_ok=True)
        paths = [path for path in entries if path.is_file()]
        digests = _digests(paths)
        files = [{"path": str(path), "digest": digests[index]} for index, path in enumerate(paths)]
        self.send({"type": "checkpoint", "step": step, "files": files})
        _sync(self.spool)

    def adopt(self, output_dir: Path, after_step: int) -> Path | None:
        """Reports the complete checkpoints after that step that predate the launch. Returns the newest."""
        shared = [(self.folder / path).resolve() for path in self.resume.get("others_keep", ["."])]
        if not self.keeps(output_dir) or any(output_dir.is_relative_to(path) for path in shared):
            return None
        steps = {
            int(step): folder
            for folder in output_dir.glob("checkpoint-*")
            if (step := folder.name.removeprefix("checkpoint-")).isdecimal()
            and int(step) > after_step
            and _is_complete(folder)
            and (folder / _STATE_FILE).stat().st_mtime_ns <= self._started_ns
        }
        for number, folder in sorted(steps.items()):
            if folder not in self.adopted:
                self.adopted.append(folder)
                if _is_rank_zero():
                    self.report(folder, number)
        return steps[max(steps)] if steps else None


_launch_at = functools.cache(_Launch)


def last_checkpoint(output_dir: str | os.PathLike[str]) -> str | None:
    """The newest complete checkpoint in `output_dir`, checked against the ledger's digests if it has them.

    A checkpoint that the ledger lacks, such as one carried over from another run, is reported first. A
    half-written checkpoint is skipped. A stage with no checkpoint of its own continues from one that a stage
    in its `needs` left in the same folder.
    """
    launch = _Launch.current()
    if launch is None:
        return None
    output = Path(output_dir).resolve()
    own = launch.checkpoints(launch.resume, output)
    needed = [
        each for need in launch.resume["needs"].values() for each in launch.checkpoints(need, output).items()
    ]
    candidates = list(own.items()) or sorted(needed, key=lambda each: each[1]["step"] or 0)
    adopted = launch.adopt(output, (candidates[-1][1]["step"] or 0) if candidates else 0)
    if adopted is not None:
        return str(adopted)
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


def _ignore_sigterm_unless_from_parent() -> None:
    """Keeps a DataLoader worker alive when Slurm signals a whole task, or the trainer would crash."""

    def wait_for_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait_for_parent, daemon=True).start()


class _StopSignals:
    """Records SIGTERM, and Slurm's time-limit warnings unless the script handles those itself."""

    def __init__(self) -> None:
        self._received = 0
        self._previous: dict[int, Any] = {}
        os.register_at_fork(after_in_child=self._after_fork)

    def listen(self) -> None:
        if self._previous:
            return
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            if number == signal.SIGTERM or signal.getsignal(number) == signal.SIG_DFL:
                self._previous[number] = signal.signal(number, self._on_signal) or signal.SIG_DFL

    def restore(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def agreed(self, device: torch.device) -> int:
        """The signal that any rank has received, or 0. Every rank must ask at the same point."""
        if not _is_distributed():
            return self._received
        received = torch.tensor(self._received, device=device)
        torch.distributed.all_reduce(received, torch.distributed.ReduceOp.MAX)
        return int(received)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._received = number
        if callable(previous := self._previous.get(number)):
            previous(number, frame)

    def _after_fork(self) -> None:
        if not self._previous:
            return
        self.restore()
        set_handlers = vars(signal_handling)["_set_worker_signal_handlers"]

        # Only a DataLoader's worker calls this.
        def set_worker_handlers() -> None:
            set_handlers()
            _ignore_sigterm_unless_from_parent()
            for number in (signal.SIGUSR1, signal.SIGUSR2):
                signal.signal(number, signal.SIG_IGN)

        vars(signal_handling)["_set_worker_signal_handlers"] = set_worker_handlers


def _calling_trainer() -> dict[str, Any]:
    """The locals of the Trainer's method that led to this call. Callbacks are not given the Trainer."""
    frame = inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def _drop_jit_checkpoints(trainer: Any) -> None:  # noqa: ANN401
    """Disables `enable_jit_checkpoint`, which may save mid-step or on some ranks only, and does not exit."""
    handler = trainer.callback_handler
    for callback in handler.callbacks:
        if manager := getattr(callback, "jit_manager", None):
            signal.signal(signal.SIGTERM, manager._original_sigterm_handler or signal.SIG_DFL)
            handler.callbacks = [each for each in handler.callbacks if each is not callback]


class _Training:
    """Stops one call of `train` so that it can resume exactly. Relies on the Trainer's private methods."""

    def __init__(self, call: dict[str, Any]) -> None:
        self._trainer = trainer = call["self"]
        self._ignore_keys = call.get("ignore_keys_for_eval")
        self._resumed_from = call.get("resume_from_checkpoint")
        self._rng_folder = tempfile.TemporaryDirectory()
        self._replaced: dict[str, Any] = {}
        self.saved_step: int = trainer.state.global_step
        save = trainer._save_checkpoint

        def save_marked(*given: object, **named: object) -> None:
            if _is_rank_zero():
                self.folder.mkdir(parents=True, exist_ok=True)
                (self.folder / _INCOMPLETE_FILE).touch()
                (self.folder / _EVALUATION_DUE_FILE).unlink(missing_ok=True)
                _sync(self.folder)
            save(*given, **named)
            self.saved_step = trainer.state.global_step

        self._replace("_save_checkpoint", save_marked)

    @property
    def folder(self) -> Path:
        return Path(self._trainer.args.output_dir, f"checkpoint-{self._trainer.state.global_step}")

    def _replace(self, name: str, method: object) -> None:
        self._replaced[name] = vars(self._trainer).get(name)
        setattr(self._trainer, name, method)

    def close(self) -> None:
        for name, method in self._replaced.items():
            if method is None:
                delattr(self._trainer, name)
            else:
                setattr(self._trainer, name, method)
        self._rng_folder.cleanup()

    def save_rng_state(self) -> None:
        """Saves the RNG state before an evaluation, for a checkpoint that is taken during that evaluation."""
        self._trainer._save_rng_state(self._rng_folder.name)

    def save_now(self, *, in_evaluation: bool) -> None:
        trainer = self._trainer
        if self.saved_step != trainer.state.global_step:
            if in_evaluation:
                type(trainer)._load_rng_state(trainer, self._rng_folder.name)
            trainer._save_checkpoint(trainer.model_wrapped, None)
        if in_evaluation and _is_rank_zero():
            (self.folder / _EVALUATION_DUE_FILE).touch()
        trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)

    def catch_up(self) -> None:
        """Repeats an evaluation that a stop cut short, and keeps a finished training from one more step."""
        trainer, state = self._trainer, self._trainer.state
        if self._resumed_from is None:
            return
        if Path(self._resumed_from, _EVALUATION_DUE_FILE).exists():
            load = trainer._load_rng_state
            load(self._resumed_from)
            metrics = trainer._evaluate(None, self._ignore_keys)
            is_best = trainer._determine_best_metric(metrics=metrics, trial=None)
            if is_best and trainer.args.save_strategy != "no":
                state.best_model_checkpoint = str(self._resumed_from)
            self.save_rng_state()
            self._replace("_load_rng_state", lambda _: load(self._rng_folder.name))
        if state.global_step >= state.max_steps or trainer.control.should_training_stop:
            self._replace("_run_epoch", lambda *_, **__: None)


class TritiumCallback(TrainerCallback):
    """Reports to tritium and saves on a stop. Add it on every rank; only rank zero reports."""

    def __init__(self) -> None:
        self._launch = _Launch.current()
        self._limit: int | None = None
        self._saved: list[Path] | None = None
        self._progress_at = -float("inf")
        self._signals = _StopSignals()
        self._training: _Training | None = None
        self._stop_signal = 0
        self._has_stepped = False
        self._is_evaluating = False

    def on_init_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._can_save(args) and (call := _calling_trainer()):
            _drop_jit_checkpoints(call["self"])

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: object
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
        launch.send({"type": "params", "values": _hyper_parameters(args, given.get("model"))})
        if self._saved is None:
            adopted = [folder for folder in launch.adopted if folder.parent == output]
            self._saved = [*launch.checkpoints(launch.resume, output), *adopted]
        if self._saved and state.global_step == 0:
            warnings.warn(
                f"training starts from step 0, though {self._saved[-1]} is there to resume from; "
                "pass resume_from_checkpoint=last_checkpoint(output_dir) to train()",
                stacklevel=1,
            )
        # The Trainer would delete an old checkpoint before the new one is reported, and not record that.
        self._limit, args.save_total_limit = args.save_total_limit or self._limit, None
        self._progress(state)
        self._release_surplus(state)
        if self._can_save(args) and (call := _calling_trainer()):
            self._prepare_for_stop(call)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._has_stepped, self._is_evaluating = True, False

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if time.monotonic() - self._progress_at >= _PROGRESS_INTERVAL_SECONDS:
            self._progress(state)
        # The end of an epoch follows at once, and may have an evaluation of its own.
        ends_epoch = control.should_training_stop or float(state.epoch or 0).is_integer()
        if control.should_evaluate or not ends_epoch:
            self._at_boundary(args, state, control)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._at_boundary(args, state, control)

    def on_prediction_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._training is None or (self._has_stepped and not self._is_evaluating):
            return
        if self._is_stopping(args):
            if not self._has_stepped:
                self._exit()
            self._training.save_now(in_evaluation=True)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: object
    ) -> None:
        logs = given.get("logs")
        if self._launch is None or not isinstance(logs, dict):
            return
        values = {name: float(value) for name, value in logs.items() if isinstance(value, numbers.Real)}
        if values:
            self._launch.send({"type": "metric", "step": state.global_step, "values": values})

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        launch = self._launch
        if launch is None or self._saved is None:
            return
        # Each rank writes files of its own.
        if _is_distributed():
            torch.distributed.barrier()
        if _is_rank_zero():
            folder = Path(str(args.output_dir)).resolve() / f"checkpoint-{state.global_step}"
            launch.report(folder, state.global_step)
            self._saved = [*(each for each in self._saved if each != folder), folder]
            self._release_surplus(state)
        if self._stop_signal:
            self._progress(state)
            self._exit()

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._training is not None:
            if self._is_stopping(args):
                if not self._has_stepped:
                    self._exit()
                self._training.save_now(in_evaluation=False)
            self._signals.restore()
            self._training.close()
            self._training = None
        self._progress(state)
        if self._limit is None:
            return
        args.save_total_limit = self._limit
        self._release_surplus(state, has_ended=True)

    def _can_save(self, args: TrainingArguments) -> bool:
        return self._launch is not None and self._launch.keeps(Path(str(args.output_dir)).resolve())

    def _prepare_for_stop(self, call: dict[str, Any]) -> None:
        handler = call["self"].callback_handler
        # Run last, to see what the other callbacks have decided and to exit only after they have saved.
        handler.callbacks = sorted(handler.callbacks, key=lambda each: each is self)
        if threading.current_thread() is threading.main_thread():
            _drop_jit_checkpoints(call["self"])
            self._signals.listen()
        if self._training is not None:
            self._training.close()
        self._training = _Training(call)
        self._has_stepped = self._is_evaluating = False
        self._training.catch_up()

    def _is_stopping(self, args: TrainingArguments) -> bool:
        self._stop_signal = self._stop_signal or self._signals.agreed(args.device)
        if self._stop_signal:
            args.save_only_model = False
        return self._stop_signal != 0

    def _at_boundary(self, args: TrainingArguments, state: TrainerState, control: TrainerControl) -> None:
        if self._training is None:
            return
        self._is_evaluating = control.should_evaluate
        if control.should_evaluate:
            # An evaluation may outlast the grace, so `on_prediction_step` looks for a stop.
            self._training.save_rng_state()
        elif self._is_stopping(args):
            if self._training.saved_step == state.global_step:
                self._exit()
            control.should_save = True

    def _exit(self) -> NoReturn:
        """Exits the script, whose remaining lines would treat the model as finished."""
        # A launcher kills the other ranks when one exits, so none may before rank zero has reported.
        if _is_distributed():
            torch.distributed.barrier()
        raise SystemExit(128 + self._stop_signal)

    def _progress(self, state: TrainerState) -> None:
        self._progress_at = time.monotonic()
        if self._launch is not None:
            self._launch.send(
                {"type": "progress", "done": state.global_step, "total": state.max_steps or None}
            )

    def _release_surplus(self, state: TrainerState, *, has_ended: bool = False) -> None:
        """Asks the daemon to prune the checkpoints beyond `save_total_limit`."""
        if self._launch is None or not self._saved or self._limit is None or self._limit <= 0:
            return
        # Compared by name, since the run's folder may have moved since the Trainer noted the path.
        best = [each for each in self._saved if each.name == Path(state.best_model_checkpoint or "").name]
        protected = best if has_ended and best and self._limit == 1 else [*best, self._saved[-1]]
        spare = [each for each in self._saved if each not in protected]
        for folder in spare[: max(0, len(self._saved) - self._limit)]:
            self._launch.send({"type": "release", "path": str(folder)})
            self._saved.remove(folder)
