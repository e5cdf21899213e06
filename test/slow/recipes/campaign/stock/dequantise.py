"""Dequantises GGUF files with the gguf package, and prints where each tensor's values are.

python dequantise.py FILE...    writes FILE.f32, with q and k in transformers' order of rows
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np

HEADS = {"attn_q": "attention.head_count", "attn_k": "attention.head_count_kv"}


def dequantise(path: str) -> dict[str, Any]:
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    tensors = {}
    with Path(f"{path}.f32").open("wb") as file:
        for tensor in reader.tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float32)
            key = HEADS.get(tensor.name.split(".")[-2])
            if key and architecture in ("llama", "smollm3"):
                heads = reader.fields[f"{architecture}.{key}"].contents()
                values = values.reshape(heads, -1, 2, values.shape[-1]).swapaxes(1, 2)
            tensors[tensor.name] = {
                "type": tensor.tensor_type.name,
                "bytes": int(tensor.n_bytes),
                "offset": file.tell(),
                "count": values.size,
            }
            file.write(values.tobytes())
    return tensors


if __name__ == "__main__":
    print(json.dumps([dequantise(path) for path in sys.argv[1:]]))
