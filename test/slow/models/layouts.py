"""The ways in which people's model folders differ from what one save_pretrained writes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
SHARD_SIZE = "60KB"
Tensors = dict[str, torch.Tensor]
Layout = Callable[[PreTrainedModel, Path], None]


def edit_config(folder: Path, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def write(tensors: Tensors, path: Path) -> None:
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, path, metadata={"format": "pt"})


def single(model: PreTrainedModel, folder: Path) -> None:
    model.save_pretrained(folder)


def sharded(model: PreTrainedModel, folder: Path) -> None:
    model.save_pretrained(folder, max_shard_size=SHARD_SIZE)


def edited(change: Callable[[Tensors], Tensors]) -> Layout:
    def layout(model: PreTrainedModel, folder: Path) -> None:
        single(model, folder)
        write(change(load_file(folder / SINGLE)), folder / SINGLE)

    return layout


def adding(extra: Callable[[Tensors], Tensors]) -> Layout:
    return edited(lambda tensors: tensors | extra(tensors))


def saved_twice(first: Layout, second: Layout) -> Layout:
    def layout(model: PreTrainedModel, folder: Path) -> None:
        first(model, folder)
        model.model.norm.weight.neg_()
        second(model, folder)

    return layout


def named_in_config(first: Layout, old_name: str, name: str) -> Layout:
    def layout(model: PreTrainedModel, folder: Path) -> None:
        first(model, folder)
        (folder / old_name).rename(folder / name)
        write({key: -value for key, value in model.state_dict().items()}, folder / SINGLE)
        edit_config(folder, lambda config: config | {"transformers_weights": name})

    return layout


def with_consolidated(model: PreTrainedModel, folder: Path) -> None:
    sharded(model, folder)
    write({"tok_embeddings.weight": model.model.embed_tokens.weight}, folder / "consolidated.safetensors")


def without_prefix(prefix: str) -> Callable[[Tensors], Tensors]:
    return lambda tensors: {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}


def stray_biases(tensors: Tensors) -> Tensors:
    names = [name for name in tensors if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))]
    return {name.replace("weight", "bias"): tensors[name][:, 0] for name in names}


LAYOUTS: dict[str, Layout] = {
    "one file": single,
    "shards": sharded,
    "one file, then shards": saved_twice(single, sharded),
    "shards, then one file": saved_twice(sharded, single),
    "a file that the config names": named_in_config(single, SINGLE, "ema.safetensors"),
    "an index that the config names": named_in_config(sharded, INDEX, "ema.safetensors.index.json"),
    "a consolidated file": with_consolidated,
    "no prefix": edited(without_prefix("model.")),
    "RoPE tables": adding(lambda _: {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}),
    "a value head": adding(lambda tensors: {"v_head.summary.weight": tensors[EMBEDDING][:1]}),
    "a tied head, stored too": adding(lambda tensors: {HEAD: tensors[EMBEDDING]}),
    "a tied head in F32": adding(lambda tensors: {HEAD: tensors[EMBEDDING].float()}),
    "a tied head that differs": adding(lambda tensors: {HEAD: tensors[EMBEDDING].roll(1, 0)}),
    "a tied head, stored alone": edited(
        lambda tensors: {HEAD if name == EMBEDDING else name: tensor for name, tensor in tensors.items()}
    ),
}

# Each of these has a tensor that transformers drops.
STRAY_BIASES = adding(stray_biases)
GPT2_AS_PUBLISHED = edited(
    lambda tensors: without_prefix("transformer.")(tensors) | {"h.0.attn.bias": torch.ones(1, 1, 4, 4).tril()}
)
NEOX_AS_PUBLISHED = adding(
    lambda _: {
        "gpt_neox.layers.0.attention.bias": torch.ones(1, 1, 4, 4, dtype=torch.bool).tril(),
        "gpt_neox.layers.0.attention.masked_bias": torch.tensor(-1e4),
        "gpt_neox.layers.0.attention.rotary_emb.inv_freq": torch.ones(2),
    }
)
BERT_AS_PUBLISHED = edited(
    lambda tensors: {
        "bert.embeddings.position_ids": torch.arange(4)[None],
        "bert.pooler.dense.bias": torch.ones(32),
        "cls.predictions.decoder.weight": tensors["bert.embeddings.word_embeddings.weight"],
        **{
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
            for name, tensor in tensors.items()
        },
    }
)
