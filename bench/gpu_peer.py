"""Distillation and writing in plain PyTorch, on the engine's inputs, for gpu_step.py and gpu_writing.py."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gpu_inputs import BLOCK_STEP, ENTRIES, LADDER_STEP
from torch import Tensor
from torch.nn import functional

from tritium_engine.model.source import ModelSource
from tritium_engine.training.settings import Settings

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


class Weight(NamedTuple):
    """A matrix [rows, groups, columns], in levels if it has a scale and a gain for each group."""

    masters: Tensor
    gains: Tensor | None
    step: float
    levels: tuple[int, int]

    def value(self, dtype: torch.dtype) -> Tensor:
        if self.gains is None:
            return self.masters.flatten(1)
        rounded = self.masters + (self.masters.round().clamp(*self.levels) - self.masters).detach()
        return (rounded * (self.step * self.gains)).flatten(1).to(dtype)


def _weight(matrix: Tensor, settings: Settings | None, dtype: torch.dtype) -> Weight:
    if settings is None:
        return Weight(matrix.to(dtype)[:, None], None, 1, (0, 0))
    is_ladder = settings.quantiser == "ladder"
    step, group, levels = (LADDER_STEP, matrix.shape[1], (-4, 4)) if is_ladder else (BLOCK_STEP, 32, (-8, 7))
    masters = (matrix / step).view(len(matrix), -1, group)
    gains = torch.ones_like(masters[..., :1], requires_grad=True)
    return Weight(masters.requires_grad_(settings.has_masters), gains, step, levels)


def _causal(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


class Llama:
    """With `settings` it is a student, whose matrices, gains and norms train. The residual stream is f32."""

    def __init__(
        self, source: ModelSource, device: torch.device, dtype: torch.dtype, settings: Settings | None = None
    ) -> None:
        shape = self.shape = source.architecture
        self.dtype = dtype

        def fused(indices: range) -> Weight:
            matrix = torch.cat([source.matrix(shape.matrices[index]) for index in indices])
            return _weight(matrix.to(device), settings, dtype)

        self.embedding = fused(range(1))
        self.head = self.embedding if shape.tied_head else fused(shape.members("head", 0))
        names = "qkv", "output", "gate_up", "down"
        self.layers = [[fused(shape.members(name, layer)) for name in names] for layer in range(shape.layers)]
        self.norms = [
            torch.ones(shape.hidden, device=device, requires_grad=settings is not None)
            for _ in range(2 * shape.layers + 1)
        ]
        self._frequencies = torch.tensor(shape.rope_frequencies, device=device)

    def rotations(self, length: int) -> Tensor:
        angles = torch.arange(length, device=self._frequencies.device)[:, None] * self._frequencies
        return torch.stack([angles.cos(), angles.sin()])

    def normed(self, residual: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(residual, weight.shape, weight, self.shape.rms_epsilon).to(self.dtype)

    def layer(
        self,
        residual: Tensor,
        weights: Sequence[Weight],
        norms: Sequence[Tensor],
        rotations: Tensor,
        attend: Attend = _causal,
    ) -> Tensor:
        """Takes and returns the residual stream [windows, tokens, hidden]."""
        shape, (cosine, sine) = self.shape, rotations
        qkv, output, gate_up, down = (weight.value(self.dtype) for weight in weights)

        def rotated(heads: Tensor) -> Tensor:
            a, b = heads.chunk(2, -1)
            return torch.cat([a * cosine - b * sine, b * cosine + a * sine], -1).to(self.dtype)

        heads = (self.normed(residual, norms[0]) @ qkv.T).unflatten(2, (-1, shape.head_dim)).transpose(1, 2)
        query, key, value = heads.split([shape.heads, shape.kv_heads, shape.kv_heads], 1)
        residual = (
            residual + attend(rotated(query), rotated(key), value).transpose(1, 2).flatten(2) @ output.T
        )
        gate, up = (self.normed(residual, norms[1]) @ gate_up.T).chunk(2, -1)
        return residual + (functional.silu(gate) * up) @ down.T


class PeerStudent:
    """Takes the engine's step: the same batches, teacher, quantiser, clipping and precision.

    `torch.compile` compiles one layer for all, which takes seconds where the whole model takes minutes. With
    the variant `graph`, one CUDA graph holds the whole step. The teacher's windows are already on the device.
    """

    def __init__(
        self, model: dict[str, Any], settings: Settings, device: torch.device, variant: str, lr: float
    ) -> None:
        self._settings, self._device, self._has_graph = settings, device, variant == "graph"
        dtype = torch.bfloat16 if settings.is_fast and device.type == "cuda" else torch.float32
        student = self._student = Llama(ModelSource(model), device, dtype, settings)
        self._teacher = Llama(settings.live_teacher, device, dtype) if settings.live_teacher else None
        self._rotations = student.rotations(settings.seq_len)

        torch.compiler.reset()
        compiled = torch.compile(fullgraph=True, dynamic=False, disable=variant == "eager")
        self._layer, self._value = compiled(Llama.layer), compiled(Weight.value)
        self._loss = compiled(self._head_loss)
        weights = [student.embedding, *(weight for layer in student.layers for weight in layer)]
        weights += [] if student.shape.tied_head else [student.head]
        gains = [*(weight.gains for weight in weights if weight.gains is not None), *student.norms]
        masters = [weight.masters for weight in weights if settings.has_masters]
        self._trained = [*masters, *gains]
        groups: list[dict[str, Any]] = [{"params": masters}, {"params": gains, "lr": lr * settings.gain_rate}]
        self._optimiser = torch.optim.AdamW(
            groups,
            lr,
            (settings.adam.beta1, settings.adam.beta2),
            weight_decay=0,
            fused=True,
            capturable=self._has_graph,
        )

    def stepper(self, windows: Sequence[dict[str, Any]]) -> tuple[float, Callable[[], object]]:
        """Returns the first loss, and a function that queues another step on these windows."""
        tokens = torch.tensor([window["tokens"] for window in windows], device=self._device)
        cached = [] if self._teacher else [np.fromfile(each["teacher"]["path"], np.int32) for each in windows]
        words = torch.from_numpy(np.stack(cached)).to(self._device) if cached else tokens

        def step() -> Tensor:
            return self._step(tokens, words.view(*tokens.shape, -1))

        if not self._has_graph:
            return float(step()), step
        # A capture must be warmed up on a stream other than the default one.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            losses = [float(step()) for _ in range(3)]
        self._optimiser.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return losses[0], graph.replay

    def _step(self, tokens: Tensor, words: Tensor) -> Tensor:
        self._optimiser.zero_grad()
        total = torch.zeros((), device=self._device)
        for batch, target in zip(
            *(each.chunk(self._settings.batches) for each in (tokens, words)), strict=True
        ):
            teacher = target if self._teacher is None else self._teacher_logits(self._teacher, batch)
            loss = self._loss(*self._head_operands(self._student, batch), teacher) / self._settings.batches
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(self._trained, self._settings.clip_norm or torch.inf)
        self._optimiser.step()
        return total

    def _head_operands(self, model: Llama, tokens: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self._value(model.embedding, model.dtype)
        residual = functional.embedding(tokens, embedding).float()
        for index, weights in enumerate(model.layers):
            residual = self._layer(model, residual, weights, model.norms[2 * index :][:2], self._rotations)
        return residual, embedding if model.shape.tied_head else self._value(model.head, model.dtype)

    def _teacher_logits(self, teacher: Llama, tokens: Tensor) -> Tensor:
        with torch.no_grad():
            residual, head = self._head_operands(teacher, tokens)
            return teacher.normed(residual, teacher.norms[-1]) @ head.T

    def _head_loss(self, residual: Tensor, head: Tensor, teacher: Tensor) -> Tensor:
        """`teacher` is a live teacher's logits, or the words of its cache."""
        logs = (self._student.normed(residual, self._student.norms[-1]) @ head.T).float().log_softmax(-1)
        if self._teacher:
            weights = teacher.float().softmax(-1)
        elif self._settings.entries:
            pairs = teacher.unflatten(2, (ENTRIES, 2))
            logs, weights = logs.gather(2, pairs[..., 0].long()), pairs[..., 1].view(torch.float32)
        else:
            weights = teacher.view(torch.float32)
        return -(weights * logs).sum(-1).mean()


@torch.no_grad()
def write(model: Llama, rows: int, length: int) -> Tensor:
    """Samples `length` - 1 tokens in each row, eagerly, with a KV cache that is allocated once."""
    shape, rotations = model.shape, model.rotations(length)
    embedding, head = model.embedding.value(model.dtype), model.head.value(model.dtype)
    caches = embedding.new_empty(shape.layers, 2, rows, shape.kv_heads, length, shape.head_dim)
    tokens = torch.randint(shape.vocab, (rows, 1), device=embedding.device)

    def attention_over(cache: Tensor) -> Attend:
        def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            cache[0, :, :, -1:], cache[1, :, :, -1:] = key, value
            return functional.scaled_dot_product_attention(query, cache[0], cache[1], enable_gqa=True)

        return attend

    for position in range(length - 1):
        residual, rotation = functional.embedding(tokens, embedding).float(), rotations[:, position, None]
        for index, weights in enumerate(model.layers):
            attend = attention_over(caches[index, ..., : position + 1, :])
            residual = model.layer(residual, weights, model.norms[2 * index :], rotation, attend)
        logits = model.normed(residual[:, 0], model.norms[-1]) @ head.T
        tokens = torch.multinomial(logits.float().softmax(1), 1)
    return tokens.cpu()
