"""The kernels that continue many windows by one token each.

Activations have a fixed number of rows, and the KV cache may have fewer slots. `cursor` is i32 [2]: the
position, and the row of slot 0. Slot s has the row that is s after it, wrapping round.
"""

import torch
from torch import Tensor

from tritium_engine.kernels.shapes import HeadShape


def attend(attention_output: Tensor, cache: Tensor, qkv: Tensor, cursor: Tensor, shape: HeadShape) -> None:
    """From qkv [rows, qkv_width], writes each slot's row of attention_output [rows, query_width].

    Appends its keys and values to cache [slots, kv_heads, (keys, values), length, head_dim].
    """
    position, first_row = cursor.tolist()
    rows = (first_row + torch.arange(len(cache), device=qkv.device)) % len(qkv)
    heads = qkv[rows].unflatten(1, (-1, shape.head_dim))
    query, key, value = heads.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
    cache[:, :, 0, position], cache[:, :, 1, position] = key, value

    oldest = max(0, position + 1 - shape.sliding_window) if shape.sliding_window else 0
    keys, values = cache[:, :, :, oldest : position + 1].float().unbind(2)
    scores = query.float().unflatten(1, (shape.kv_heads, -1)) @ keys.mT * shape.head_dim**-0.5
    attention_output[rows] = (scores.softmax(-1) @ values).flatten(1).to(attention_output.dtype)


def sample(tokens: Tensor, logits: Tensor, draws: Tensor) -> None:
    """tokens [rows] = the first where the running sum of softmax(logits [rows, vocab]) passes draws [rows].

    A row with a logit that is not finite gets -1.
    """
    running = logits.softmax(1).double().cumsum(1)
    chosen = (running <= draws[:, None] * running[:, -1:]).sum(1)
    tokens.copy_(torch.where(logits.isfinite().all(1), chosen, -1))
