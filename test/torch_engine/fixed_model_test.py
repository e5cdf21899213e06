"""Loading, widening and sampling. The slow formats.test.js compares the two engines' bytes."""

import re
import resource
from pathlib import Path

import numpy as np
import pytest
import torch
from autograd_student import logits_of, source_weights
from driving import probabilities_of
from models import LADDER, QWEN, Folder, Json, contents_of, tokens_of, uniform
from numpy.typing import NDArray

from tritium_engine.engine import Engine
from tritium_engine.failure import EngineError
from tritium_engine.model.samples import sample

TOKENS = tokens_of(QWEN["vocab"], 9)
DOWN = "model.layers.1.mlp.down_proj.weight"


def assert_predicts_as(engine: Engine, folder: Folder, model: Json, weights: dict[str, torch.Tensor]) -> None:
    expected = logits_of(QWEN, weights, TOKENS).softmax(1).numpy()
    assert probabilities_of(folder, engine.load_fixed(model), TOKENS) == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize(("encoding", "narrow"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_narrow_floats(engine: Engine, folder: Folder, encoding: str, narrow: torch.dtype) -> None:
    weights = {name: tensor.to(narrow) for name, tensor in source_weights(QWEN).items()}
    model = folder.model(QWEN, lambda name, _: weights[name].view(torch.int16).numpy())
    for tensor in model["tensors"].values():
        tensor["encoding"] = encoding
    assert_predicts_as(engine, folder, model, {name: tensor.double() for name, tensor in weights.items()})
    assert engine.load_fixed(model, streams=True).score_window(TOKENS) == engine.load_fixed(
        model
    ).score_window(TOKENS)


@pytest.mark.parametrize("is_tied", [False, True])
def test_streaming_keeps_every_bit_of_mixed_types(engine: Engine, folder: Folder, is_tied: bool) -> None:
    model = folder.model({**QWEN, "tiedHead": is_tied})
    narrow = source_weights(QWEN)[DOWN].to(torch.bfloat16).view(torch.int16).numpy()
    model["tensors"][DOWN] = {**folder.write(narrow.tobytes()), "encoding": "bf16"}
    resident = engine.load_fixed(model)

    found = resident.compare_window(engine.load_fixed(model, streams=True), TOKENS)

    assert found == resident.compare_window(resident, TOKENS)


def test_widening_keeps_the_function(engine: Engine, folder: Folder) -> None:
    shares = [0.25, 1, 0.5, *[1] * (QWEN["intermediate"] - 3), 0.75, 0.375, 0.125]
    widening = {"sourceIndices": [*range(QWEN["intermediate"]), 0, 2, 2], "shares": shares}
    assert_predicts_as(engine, folder, {**folder.model(QWEN), "widening": widening}, source_weights(QWEN))


def samples_by_definition(row: NDArray[np.float32], entries: int, draw: float) -> dict[int, float]:
    p = row.astype(np.float64)
    if np.count_nonzero(p) <= entries:
        return {int(token): p[token] for token in np.flatnonzero(p)}
    low, high = 0.0, 1.0
    for _ in range(80):
        t = (low + high) / 2
        low, high = (t, high) if np.minimum(1, p / t).sum() > entries else (low, t)
    marks_passed = np.ceil(np.cumsum(np.where(p < t, p, 0)) / t - draw)
    is_drawn = np.diff(marks_passed, prepend=0) > 0
    return {int(token): max(p[token], t) for token in np.flatnonzero((p >= t) | is_drawn)}


@pytest.mark.parametrize("entries", [1, 5, 40, 80])
def test_samples_follow_their_definition(torch_device: torch.device, entries: int) -> None:
    logits = torch.tensor(uniform("logits", 12, 67) * np.arange(12)[:, None]).float()
    logits[-1, 3:] = -torch.inf
    rows, draws = logits.softmax(1), (uniform("draws", 12) + 1) / 2

    pairs = sample(rows.to(torch_device), torch.tensor(draws, device=torch_device), entries).cpu().numpy()

    for row, draw, found in zip(rows.numpy(), draws, pairs, strict=True):
        expected = samples_by_definition(row, entries, draw)
        unused = [0] * (entries - len(expected))
        assert found[:, 0].tolist() == [*expected, *unused]
        assert found.view(np.float32)[:, 1].tolist() == pytest.approx([*expected.values(), *unused], rel=1e-6)


def test_a_cache_has_the_same_bytes_however_it_is_batched(engine: Engine, folder: Folder) -> None:
    model = engine.load_fixed(folder.model(QWEN))
    windows = [
        {"tokens": tokens_of(67, 131, n), "draws": ((uniform(str(n), 131) + 1) / 2).tolist()} for n in (1, 2)
    ]
    together, first, second = folder.write(), folder.write(), folder.write()
    for target, part in ((together, windows), (first, windows[:1]), (second, windows[1:])):
        model.write_samples(part, 8, target)
    assert len(contents_of(first)) == 131 * 8 * 8
    assert contents_of(together) == contents_of(first) + contents_of(second)


def overwrite(position: Json, at: int, contents: bytes) -> None:
    with Path(position["path"]).open("r+b") as file:
        file.seek(position["offset"] + at)
        file.write(contents)


def f32(value: float) -> bytes:
    return np.float32(value).tobytes()


@pytest.mark.parametrize(
    ("at", "contents", "fault"),
    [
        (2, b"\x05", "row 2 does not have 1 to 4 planes"),
        (27 + 4, f32(-1), "row 1 has a negative or non-finite scale"),
        (27 + 4, f32(0.1), "row 1 has a scale that f16 cannot hold"),
        (5 * 27 + 4 * 45, f32(41), "row 1 holds a master that is non-finite or beyond its planes"),
        (5 * 27, f32(np.nan), "row 0 holds a master that is non-finite"),
    ],
)
def test_a_damaged_start_is_refused(
    engine: Engine, folder: Folder, at: int, contents: bytes, fault: str
) -> None:
    model = folder.model(QWEN, quantiser=LADDER)
    overwrite(model["tensors"][DOWN], at, contents)
    with pytest.raises(EngineError, match=re.escape(f"{DOWN} {fault}")):
        engine.load_fixed(model)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"offset": 4}, "is cut short"),
        ({"path": "missing.bin"}, "could not read tensor"),
        ({"encoding": "f8"}, "give one of f32"),
        ({"encoding": "salt-rows", "planes": 1}, "row 0 declares magic"),
    ],
)
def test_a_bad_tensor_is_refused(engine: Engine, folder: Folder, change: Json, fault: str) -> None:
    model = folder.model(QWEN)
    model["tensors"][DOWN] |= change
    with pytest.raises(EngineError, match=fault) as refusal:
        engine.load_fixed(model)
    assert refusal.value.kind == "input"


def test_extreme_values_are_refused(engine: Engine, folder: Folder) -> None:
    model = folder.model(QWEN)
    overwrite(model["tensors"]["lm_head.weight"], 0, f32(3e38) * 27)
    with pytest.raises(EngineError, match="too large to quantise"):
        engine.load_fixed(model, naive_planes=2)
    with pytest.raises(EngineError, match="logits are not finite"):
        engine.load_fixed(model).score_window(TOKENS)
    overwrite(model["tensors"][DOWN], 4 * 45 * 3, f32(-np.inf))
    with pytest.raises(EngineError, match="row 3 holds a non-finite value"):
        engine.load_fixed(model)


def test_bad_calls_are_refused(engine: Engine, folder: Folder) -> None:
    model = engine.load_fixed(folder.model(QWEN))
    for tokens, fault in (([], "no tokens"), ([1], "one token"), ([1, 67], "token 67 is outside")):
        with pytest.raises(EngineError, match=fault):
            model.score_window(tokens)
    model.close()
    with pytest.raises(EngineError, match="closed"):
        model.score_window(TOKENS)


def test_a_failed_write_is_a_storage_error(engine: Engine, folder: Folder) -> None:
    model, target = engine.load_fixed(folder.model(QWEN)), {**folder.write(), "offset": 2**31}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, limits[1]))
    try:
        with pytest.raises(EngineError, match="free space") as refusal:
            model.write_probabilities([TOKENS], target)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert refusal.value.kind == "storage"
