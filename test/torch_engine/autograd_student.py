"""A reference student in f64, built on torch's own attention, autograd, clipping and AdamW."""

import numpy as np
import torch
from block_models import BlockArrays, block_start
from driving import residual_norms
from models import Json, Values, architecture_of, generated, ladder_start, shapes_of
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


def logits_of(geometry: Json, weights: dict[str, Tensor], tokens: list[int]) -> Tensor:
    a = architecture_of(geometry)
    angles = torch.tensor(np.outer(np.arange(len(tokens)), a["ropeFrequencies"]))

    def norm(values: Tensor, name: str) -> Tensor:
        return functional.rms_norm(values, values.shape[-1:], weights[f"{name}.weight"], a["rmsEpsilon"])

    def linear(values: Tensor, name: str) -> Tensor:
        return functional.linear(values, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def heads(values: Tensor, name: str) -> Tensor:
        split = linear(values, f"{name}_proj").unflatten(1, (-1, a["headDim"])).transpose(0, 1)
        if name.endswith("v"):
            return split
        rotated = torch.complex(*(norm(split, f"{name}_norm") if a["qkNorm"] else split).chunk(2, -1))
        rotated = rotated * (1j * angles).exp()
        return torch.cat([rotated.real, rotated.imag], -1)

    residual = weights["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{index}" for index in range(a["layers"])):
        normed = norm(residual, f"{layer}.input_layernorm")
        query, key, value = (heads(normed, f"{layer}.self_attn.{kind}") for kind in "qkv")
        attention_output = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=True
        )
        residual = residual + linear(attention_output.transpose(0, 1).flatten(1), f"{layer}.self_attn.o_proj")
        normed = norm(residual, f"{layer}.post_attention_layernorm")
        gated = functional.silu(linear(normed, f"{layer}.mlp.gate_proj")) * linear(
            normed, f"{layer}.mlp.up_proj"
        )
        residual = residual + linear(gated, f"{layer}.mlp.down_proj")
    return linear(norm(residual, "model.norm"), "model.embed_tokens" if a["tiedHead"] else "lm_head")


def source_weights(geometry: Json, values: Values = generated) -> dict[str, Tensor]:
    return {name: torch.tensor(values(name, shape)).double() for name, shape in shapes_of(geometry).items()}


def _straight_through(parameter: Tensor, value: Tensor) -> Tensor:
    return parameter + (value - parameter).detach()


class AutogradStudent:
    def __init__(self, geometry: Json, settings: Json, values: Values = generated) -> None:
        self._geometry, self._settings = geometry, settings
        self._source = source_weights(geometry, values)
        self._masters = {name: tensor for name, tensor in self._source.items() if tensor.dim() == 2}
        self._gains: dict[str, Tensor] = {}
        self._rows: dict[str, tuple[Tensor, Tensor]] = {}
        self._blocks: dict[str, BlockArrays] = {}
        self._names, kind = list(self._masters), settings["quantiser"]["kind"]
        if kind == "blocks":
            for name in self._names:
                start = self._blocks[name] = block_start(name, self._masters.pop(name).float().numpy())
                self._gains[name] = torch.ones(start.scales.shape).double()
                self._gains[f"{name} offsets"] = torch.ones(start.offsets.shape).double()
                if settings["quantiser"]["trainsCodes"]:
                    self._masters[name] = torch.tensor(start.codes + start.remainders / 256)
        if kind == "ladder":
            for name, matrix in self._masters.items():
                planes, scales, masters = (
                    torch.tensor(x).double() for x in ladder_start(name, matrix.float().numpy())
                )
                self._masters[name], self._rows[name] = (
                    masters,
                    ((3 ** planes[:, None] - 1) / 2, scales[:, None]),
                )
                self._gains[name] = torch.ones_like(scales[:, None])
        if kind != "absmean":
            self._gains |= {name: torch.ones_like(self._source[name]) for name in residual_norms(geometry)}
        self._trained = [
            tensor.requires_grad_()
            for tensor in (*self._masters.values(), *self._gains.values())
            if tensor.numel()
        ]
        adam = settings["adam"]
        groups = [
            {
                "params": list(self._masters.values()),
                "weight_decay": 0 if self._blocks else adam["weightDecay"],
            },
            {"params": list(self._gains.values()), "weight_decay": 0},
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(adam["beta1"], adam["beta2"]), eps=adam["eps"])

    def weights(self) -> dict[str, Tensor]:
        norms = {name: self._source[name] * gain for name, gain in self._gains.items() if gain.dim() == 1}
        return self._source | norms | {name: self._matrix(name) for name in self._names}

    def _block_matrix(self, name: str, start: BlockArrays) -> Tensor:
        def by_column(values: NDArray[np.float16], gains: Tensor, multipliers: NDArray[np.integer]) -> Tensor:
            products = torch.tensor(values).double() * gains
            return start.by_column(_straight_through(products, products.half()), torch.tensor(multipliers))

        table = torch.tensor(start.grid["levels"]).double()
        masters = self._masters.get(name, torch.tensor(start.codes).double())
        levels = _straight_through(
            masters * table.diff().mean(), table[masters.round().clamp(0, len(table) - 1).long()]
        )
        offsets = by_column(start.offsets, self._gains[f"{name} offsets"], start.offset_multipliers)
        return by_column(start.scales, self._gains[name], start.multipliers) * levels - offsets

    def _matrix(self, name: str) -> Tensor:
        if name in self._blocks:
            return self._block_matrix(name, self._blocks[name])
        masters = self._masters[name]
        if name in self._rows:
            tops, scales = self._rows[name]
            scales = scales * self._gains[name]
            return _straight_through(scales, scales.half()) * _straight_through(
                masters, masters.round().clamp(-tops, tops)
            )
        residual = masters.detach()
        for _ in range(self._settings["quantiser"]["planes"]):
            scale = residual.abs().mean(1, keepdim=True)
            residual = residual - scale * residual.sign() * ((residual / scale).abs() >= 0.5)
        return masters - residual

    def step(self, lr: float, windows: list[tuple[list[int], Tensor]]) -> tuple[float, float]:
        """Returns the loss and the gradient's norm."""
        self._optimiser.zero_grad()
        weights = self.weights()
        losses = [
            functional.cross_entropy(logits_of(self._geometry, weights, ids), p.double())
            for ids, p in windows
        ]
        loss = torch.stack(losses).mean()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._trained, self._settings["clipNorm"] or np.inf)
        for group, rate in zip(
            self._optimiser.param_groups, (1, self._settings["quantiser"].get("gainRate", 0)), strict=True
        ):
            group["lr"] = lr * rate
        self._optimiser.step()
        for name, (tops, _) in self._rows.items():
            self._masters[name].data.clamp_(-tops - 0.5, tops + 0.5)
            self._gains[name].data.clamp_(min=0)
        for name in self._blocks.keys() & self._masters.keys():
            self._masters[name].data.clamp_(-0.5, len(self._blocks[name].grid["levels"]) - 0.5)
        return loss.item(), norm.item()

    def state(self) -> NDArray[np.float64]:
        """[(masters, m, v), element]"""
        moments = (
            [self._optimiser.state[tensor][key] for tensor in self._trained]
            for key in ("exp_avg", "exp_avg_sq")
        )
        return torch.stack(
            [torch.cat([t.detach().flatten() for t in array]) for array in (self._trained, *moments)]
        ).numpy()
