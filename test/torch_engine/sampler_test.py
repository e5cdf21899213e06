"""Batched sampling: its kernels against their plain versions, and its tokens against a whole forward pass."""

import numpy as np
import pytest
import torch
from driving import probabilities_of
from kernels_test import Compare, Operands, compare  # noqa: F401
from models import QWEN, Folder, generated, uniform
from torch import Tensor

from tritium_engine.engine import Engine
from tritium_engine.failure import EngineError
from tritium_engine.kernels.fused import FusedKernels
from tritium_engine.kernels.plain import Kernels
from tritium_engine.kernels.shapes import HeadShape
from tritium_engine.model import sampler
from tritium_engine.model.sampler import Sampler

GEOMETRY = {**QWEN, "slidingWindows": [5, 0], "usesRope": [True, False]}
LENGTH, WINDOWS = 12, 7
DRAWS = (uniform("draws", WINDOWS, LENGTH - 1) + 1) / 2


@pytest.mark.parametrize(
    ("shape", "position"),
    [
        (HeadShape(4, 2, 6, 9), 0),
        (HeadShape(9, 3, 64, 150), 149),
        (HeadShape(2, 2, 128, 70), 33),
        (HeadShape(17, 1, 24, 150, 70), 140),
    ],
)
def test_attention(compare: Compare, shape: HeadShape, position: int) -> None:  # noqa: F811
    def run(kernels: Kernels, make: Operands) -> list[Tensor]:
        output = make.activation(3, shape.heads * shape.head_dim)
        qkv = make.activation(3, (shape.heads + 2 * shape.kv_heads) * shape.head_dim)
        cache = make.activation(2, shape.kv_heads, 2, shape.window_length, shape.head_dim)
        cursor = torch.tensor([position, 2], dtype=torch.int32, device=make.torch_device)
        kernels.attention_decode(output, cache, qkv, cursor, shape)
        return [output, cache]

    compare(run)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("vocab", [67, 9000])
@pytest.mark.parametrize("kernels", [Kernels(), FusedKernels()], ids=["plain", "fused"])
def test_a_draw_chooses_its_token(torch_device: torch.device, kernels: Kernels, vocab: int) -> None:
    logits = 2 * uniform("logits", vocab)
    ends = np.cumsum(np.exp(logits) / np.exp(logits).sum())
    wanted = [0, 1, vocab // 2, vocab - 1, *([4095, 4096, 8192] if vocab > 8192 else [])]
    middles = (np.append(0, ends)[wanted] + ends[wanted]) / 2
    rows = torch.tensor(logits, dtype=torch.float32).repeat(len(wanted) + 2, 1)
    rows[-2, 5], rows[-1, -1] = torch.inf, torch.nan
    draws = torch.tensor([*middles, 0.5, 0.5], dtype=torch.float32, device=torch_device)
    tokens = torch.zeros(len(rows), dtype=torch.int32, device=torch_device)

    kernels.sample_tokens(tokens, rows.to(torch_device), draws)

    assert tokens.tolist() == [*wanted, -1, -1]


def write(model: Sampler, first: int, count: int) -> list[list[int]]:
    columns = [list(range(first, first + count))]
    for position in range(LENGTH - 1):
        draws = DRAWS[first : first + count, position].tolist()
        columns.append(
            model.sample_next(
                {"first": first, "position": position, "tokens": columns[-1], "draws": draws}
            ).tolist()
        )
    return [list(window) for window in zip(*columns, strict=True)]


def test_tokens_follow_the_model_whatever_memory_is_free(
    engine: Engine, folder: Folder, monkeypatch: pytest.MonkeyPatch
) -> None:
    source, text = folder.model(GEOMETRY), {"seqLen": LENGTH, "windows": WINDOWS}
    monkeypatch.setattr(sampler, "MAX_CPU_ROWS", 5)
    monkeypatch.setattr(sampler, "MAX_GPU_ROWS", 5)
    roomy = engine.load_sampler(source, text)
    assert roomy.capacity == 4
    windows = write(roomy, 0, 4) + write(roomy, 4, 3)

    fixed, tolerance = engine.load_fixed(source), 2e-2 if engine.device.is_gpu else 1e-5
    for window, draws in zip(windows, DRAWS, strict=True):
        probabilities = probabilities_of(folder, fixed, window[:-1])
        chosen = np.arange(LENGTH - 1), window[1:]
        ends = probabilities.cumsum(1)[chosen]
        assert ((ends - probabilities[chosen] - tolerance <= draws) & (draws < ends + tolerance)).all()

    monkeypatch.setattr(sampler, "_slot_count", lambda *_: 3)
    cramped = engine.load_sampler(source, text)
    assert write(cramped, 0, 3) + write(cramped, 3, 3) + write(cramped, 6, 1) == windows


def test_refusals(engine: Engine, folder: Folder) -> None:
    def huge_norm(name: str, shape: tuple[int, ...]) -> np.typing.NDArray[np.float32]:
        return np.full(shape, 3.4e38, np.float32) if name == "model.norm.weight" else generated(name, shape)

    model = engine.load_sampler(folder.model(QWEN, huge_norm), {"seqLen": 4, "windows": 2})
    step = {"first": 0, "position": 0, "tokens": [1], "draws": [0.5]}
    for change, message in [
        ({"position": 1}, "does not follow"),
        ({"draws": []}, "does not follow"),
        ({"tokens": [1, 2, 3]}, "number of windows is 3"),
        ({"tokens": [67]}, "outside the model's vocabulary"),
        ({}, "not finite"),
    ]:
        with pytest.raises(EngineError, match=message):
            model.sample_next({**step, **change})
    model.close()
    with pytest.raises(EngineError, match="closed"):
        model.sample_next(step)
