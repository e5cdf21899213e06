"""A student's settings, and the sizes that follow from them."""

from typing import NamedTuple

import numpy as np

from tritium_engine.contract import Json, choice, integer, number
from tritium_engine.failure import EngineError
from tritium_engine.model.absmean import MAX_PLANES
from tritium_engine.model.architecture import MAX_SIZE
from tritium_engine.model.source import ModelSource

# Windows are batched up to this many tokens, unless `batchTokens` is given. Stored runs' bits depend on it.
BATCH_TOKENS = 2048
ADAM_SCALARS = 7


class Adam(NamedTuple):
    beta1: float
    beta2: float
    eps: float
    weight_decay: float

    def scalars(self, step: int, lr: np.float32) -> list[np.float32]:
        """Returns the values of `UpdateControl.scalars` for a step, which counts from 1."""
        beta1, beta2, eps, weight_decay = map(np.float32, self)
        corrections = (1 - _integer_power(beta, step) for beta in (beta1, beta2))
        return [lr, beta1, beta2, eps, *corrections, 1 - lr * weight_decay]


def _integer_power(base: np.float32, exponent: int) -> np.float32:
    """Square-and-multiply in f32, lowest bit first. A correctly rounded pow differs by the tenth step."""
    result = np.float32(1)
    for bit in reversed(f"{min(exponent, 2**31 - 1):b}"):
        result, base = result * base if bit == "1" else result, base * base
    return result


class Settings:
    def __init__(self, given: Json, ranks: int) -> None:
        quantiser, teacher, adam = given["quantiser"], given["teacher"], given["adam"]
        self.quantiser = choice(quantiser["kind"], "the quantiser", "absmean", "ladder", "blocks")
        self.has_gains = self.quantiser != "absmean"
        self.has_masters: bool = self.quantiser != "blocks" or quantiser["trainsCodes"]
        self.planes = 0 if self.has_gains else integer(quantiser["planes"], "planes", 1, MAX_PLANES)
        self.gain_rate = number(quantiser["gainRate"], "gainRate", 0) if self.has_gains else 0

        kind = choice(teacher["kind"], "the teacher", "dense", "sparse", "live")
        self.entries = integer(teacher["entries"], "entries", 1, MAX_SIZE) if kind == "sparse" else None
        self.live_teacher = ModelSource(teacher["model"]) if kind == "live" else None

        self.adam = Adam(
            number(adam["beta1"], "beta1", 0, 1 - 2**-25),
            number(adam["beta2"], "beta2", 0, 1 - 2**-25),
            number(adam["eps"], "eps", 1e-45),
            number(adam["weightDecay"], "weightDecay", 0),
        )
        self.clip_norm = None if given["clipNorm"] is None else number(given["clipNorm"], "clipNorm", 1e-45)
        self.is_fast = choice(given["compute"], "compute", "exact", "fast") == "fast"
        self.offloads = choice(given["statePolicy"], "statePolicy", "resident", "host-offload") != "resident"
        self.recomputes: bool = given["recomputeActivations"]
        # With frozen codes the whole gradient is small.
        self.overlaps_averaging: bool = (
            given.get("overlapsAveraging", False) and ranks > 1 and self.has_masters
        )

        self.seq_len = integer(given["seqLen"], "seqLen", 1, MAX_SIZE)
        all_windows = integer(given["windowsPerStep"], "windowsPerStep", 1, MAX_SIZE)
        if all_windows % ranks:
            raise EngineError(
                "input",
                f"{ranks} ranks cannot share {all_windows} windows a step; give a multiple of {ranks}",
            )
        # This rank's windows are cut into equal batches.
        self.windows = all_windows // ranks
        max_tokens = integer(given.get("batchTokens", BATCH_TOKENS), "batchTokens", 1, MAX_SIZE)
        max_windows = max(1, max_tokens // self.seq_len)
        self.batch_windows = max(count for count in range(1, max_windows + 1) if self.windows % count == 0)
        self.batches = self.windows // self.batch_windows
        self.batch_tokens = self.batch_windows * self.seq_len

    def scalars(self, step: int, lr: float) -> list[list[np.float32]]:
        """Returns AdamW's scalars for the masters, then for the gains."""
        rate = np.float32(number(lr, f"the learning rate of step {step}", 0))
        undecayed = self.adam._replace(weight_decay=0)
        # A block student's masters count from its lowest level, so decay would not shrink its weights.
        masters = undecayed if self.quantiser == "blocks" else self.adam
        return [masters.scalars(step, rate), undecayed.scalars(step, rate * np.float32(self.gain_rate))]
