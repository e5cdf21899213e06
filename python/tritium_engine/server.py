"""One rank's request loop. It answers the worker's calls in order; the worker makes every decision."""

import os
import resource
import socket
import traceback
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from blake3 import blake3

from tritium_engine.engine import NUMERICS, Engine
from tritium_engine.failure import EngineError
from tritium_engine.hardware import Gpu, open_cuda_device
from tritium_engine.libraries import import_library
from tritium_engine.link import Link, Message
from tritium_engine.ranks import Ranks
from tritium_engine.training.memory import Memory


def _code_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return blake3(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _queued(first: Message, steps: SimpleQueue[Message | None]) -> Iterator[Message]:
    """Yields the steps that have arrived. It must not block, since the worker may be waiting for a result."""
    yield first
    while not steps.empty():
        step = steps.get()
        if step is None:
            steps.put(None)
            return
        yield step


def _totals(needs: Memory, gpu: Gpu | None) -> Message:
    return {
        "host": sum(needs["host"].values()),
        "gpu": gpu and {"needed": sum(needs["device"].values()), "free": gpu.sample()["free"]},
    }


class Server:
    """Each public method is a call of the protocol, and its parameters are the request's keys."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._models: dict[int, Any] = {}

    def start(self, device: str, threads: int, ranks: int) -> Message:
        torch.set_num_threads(threads)
        local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        torch_device = open_cuda_device(local_rank) if device == "cuda" else torch.device("cpu")
        if device == "cuda":
            import_library("triton")
        gpu = self._gpu = Gpu(torch_device) if device == "cuda" else None
        self._engine = Engine(torch_device, peers=Ranks(torch_device) if ranks > 1 else None)
        return {
            "numerics": NUMERICS,
            "code": _code_digest(),
            "torch": str(torch.__version__),
            "instructionSet": gpu.instruction_set if gpu else torch.backends.cpu.get_cpu_capability().lower(),
            "host": socket.gethostname(),
            "gpu": gpu and gpu.identity,
        }

    def digest_file(self, path: str) -> str | None:
        return blake3(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else None

    def student_memory(self, model: Message, settings: Message) -> Message:
        return _totals(self._engine.student_memory(model, settings), self._gpu)

    def calibrator_memory(self, model: Message, options: Message) -> Message:
        return _totals(self._engine.calibrator_memory(model, options), self._gpu)

    def load_calibrator(self, handle: int, model: Message, options: Message) -> None:
        self._models[handle] = self._engine.load_calibrator(model, options)

    def load_fixed(self, handle: int, model: Message, planes: int | None, streams: bool) -> None:
        self._models[handle] = self._engine.load_fixed(model, planes, streams=streams)

    def load_sampler(self, handle: int, model: Message, text: Message) -> int:
        sampler = self._models[handle] = self._engine.load_sampler(model, text)
        return sampler.capacity

    def sample_next(self, handle: int, first: int, position: int, tokens: str, draws: str) -> str:
        """The tokens, both ways, are i32 and the draws f32, all in base64."""
        step = {
            "first": first,
            "position": position,
            "tokens": np.frombuffer(b64decode(tokens), np.int32),
            "draws": np.frombuffer(b64decode(draws), np.float32),
        }
        return b64encode(self._models[handle].sample_next(step).tobytes()).decode()

    def load_student(self, handle: int, model: Message, settings: Message) -> Message | None:
        baseline = self._gpu and self._gpu.baseline()
        self._models[handle] = self._engine.load_student(model, settings)
        return {"baseline": baseline, "loaded": self._gpu.sample()} if self._gpu else None

    def calibrate(self, model: Message, calibration: Message) -> None:
        for done, total in self._engine.calibrate(model, calibration):
            self._link.send({"type": "progress", "done": done, "total": total})

    def compare(self, handle: int, reference: int, tokens: list[int]) -> object:
        return self._models[handle].compare_window(self._models[reference], tokens)

    def use(self, handle: int, method: str, arguments: list[object]) -> object:
        return getattr(self._models[handle], method)(*arguments)

    def close(self, handle: int) -> None:
        # Samplers and calibrators are loaded on rank 0 only.
        if handle in self._models:
            self._models.pop(handle).close()

    def train(self, handle: int, steps: SimpleQueue[Message | None]) -> None:
        while (first := steps.get()) is not None:
            for result in self._models[handle].train(_queued(first, steps)):
                resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
                memory = self._gpu and self._gpu.recent_sample()
                self._link.send({"type": "step", **result, "residentBytes": resident, "memory": memory})


def _failure(error: Exception) -> Message:
    if isinstance(error, EngineError):
        return {"type": "failure", "kind": error.kind, "message": str(error)}
    traceback.print_exception(error)
    summary = f"{type(error).__name__}: {error}".splitlines()[0]
    return {"type": "failure", "kind": "stage", "message": f"the torch engine failed with {summary}"}


def serve(link: Link) -> None:
    server = Server(link)
    while True:
        request = link.requests.get()
        try:
            call: Callable[..., object] = getattr(server, request.pop("call"))
            link.send({"type": "result", "value": call(**request)})
        except Exception as error:
            link.send(_failure(error))
