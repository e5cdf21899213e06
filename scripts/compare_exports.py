"""Scores Hugging Face folders and GGUF files with stock programs, and prints one JSON line for each.

python scripts/compare_exports.py --text FILE [--tokenizer FOLDER] [--seq-len N] [--windows N] MODEL...

perplexity              by transformers in f32, over all positions of each window, as `tritium campaign score`
second_half_perplexity  the same, over only the positions that llama-perplexity scores
llama_perplexity        by llama-perplexity, for a GGUF
same_tokens             whether llama.cpp tokenises the text as --tokenizer does, for a GGUF
bits_per_weight         from the bytes of the tensors, with their scales, and without the header

A GGUF needs llama-perplexity and llama-tokenize on PATH. Without --tokenizer each model uses its own.
"""

import argparse
import json
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import tokenizers
import torch
import transformers

ROPE_FACTORS = "rope_freqs.weight"
ATTEMPTS = 10


def run_llama(program: str, model: Path, text: str, *flags: str) -> str:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as file:
        # llama-perplexity drops one newline from the end of its file.
        file.write(text + "\n" if program == "llama-perplexity" else text)
        file.flush()
        command = [program, "--model", str(model), "--file", file.name, "--no-escape", *flags]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise SystemExit(f"{program} failed on {model}:\n{result.stderr[-2000:]}")
    return result.stdout + result.stderr


def llama_tokens(model: Path, text: str) -> list[int]:
    flags = ["--ids", "--no-bos", "--no-parse-special", "--log-disable"]
    printed = run_llama("llama-tokenize", model, text, *flags)
    return [int(token) for token in json.loads(printed[: printed.index("]") + 1])]


def llama_perplexity(model: Path, text: str, windows: torch.Tensor) -> float:
    count, length = map(str, windows.shape)
    flags = ["--ctx-size", length, "--batch-size", length, "--chunks", count, "--no-warmup"]
    flags += ["--threads", str(torch.get_num_threads())]
    # Otherwise it would shift the text by one token, and replace the first of each window.
    flags += ["--override-kv", "tokenizer.ggml.add_bos_token=bool:false"]
    # It can exit before its logging thread has written the last lines, above all on a busy machine.
    for _ in range(ATTEMPTS):
        printed = run_llama("llama-perplexity", model, text, *flags)
        if estimate := re.search(rf"\[{count}\]([\d.]+),", printed):
            return float(estimate[1])
    raise SystemExit(f"llama-perplexity gave no figure for {model}:\n{printed[-2000:]}")


def load(path: Path) -> tuple[Any, int]:
    """The model in f32, and the bytes that its tensors take on disk."""
    auto_model: Any = transformers.AutoModelForCausalLM
    if path.is_dir():
        shards = list(path.glob("*.safetensors"))
        tensor_bytes = 0
        for shard in shards:
            with shard.open("rb") as file:
                tensor_bytes += shard.stat().st_size - 8 - int.from_bytes(file.read(8), "little")
        return auto_model.from_pretrained(path, dtype=torch.float32), tensor_bytes

    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    model = auto_model.from_pretrained(path.parent, gguf_file=path.name, dtype=torch.float32)
    if factors := tensors.pop(ROPE_FACTORS, None):
        # transformers does not read Llama 3's scaling from a GGUF.
        model.model.rotary_emb.inv_freq /= torch.tensor(factors.data)
    return model, sum(int(tensor.n_bytes) for tensor in tensors.values())


def losses_of(model: Any, windows: torch.Tensor) -> torch.Tensor:  # noqa: ANN401
    """Entry i of a window is the loss of its token i + 1."""
    each_logits = (model(input_ids=window[None]).logits[0, :-1].double() for window in windows)
    return torch.stack(
        [
            torch.nn.functional.cross_entropy(logits, window[1:], reduction="none")
            for logits, window in zip(each_logits, windows, strict=True)
        ]
    )


def compare(path: Path, text: str, arguments: argparse.Namespace) -> dict[str, object]:
    own_tokens = None if path.is_dir() else llama_tokens(path, text)
    if own_tokens is not None and arguments.tokenizer is None:
        tokens = own_tokens
    else:
        tokenizer = tokenizers.Tokenizer.from_file(str((arguments.tokenizer or path) / "tokenizer.json"))
        tokenizer.no_truncation()
        tokens = tokenizer.encode(text, add_special_tokens=False).ids
    length = arguments.seq_len
    if len(tokens) < 2 * length:
        raise SystemExit(f"{arguments.text} has {len(tokens)} tokens, but two windows are needed")
    windows = torch.tensor(tokens[: len(tokens) // length * length]).view(-1, length)[: arguments.windows]

    model, tensor_bytes = load(path)
    losses = losses_of(model, windows)
    result: dict[str, object] = {
        "model": str(path),
        "window_count": len(windows),
        "perplexity": math.exp(losses.mean()),
        "second_half_perplexity": math.exp(losses[:, length // 2 :].mean()),
        "tensor_bytes": tensor_bytes,
        "bits_per_weight": 8 * tensor_bytes / model.num_parameters(),
    }
    if own_tokens is not None and not arguments.no_llama_perplexity:
        result["llama_perplexity"] = llama_perplexity(path, text, windows)
    if own_tokens is not None and arguments.tokenizer is not None:
        result["same_tokens"] = own_tokens == tokens
    return result


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--tokenizer", type=Path, help="a folder with tokenizer.json")
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--windows", type=int, help="score only the first ones")
    parser.add_argument("--no-llama-perplexity", action="store_true", help="score with transformers alone")
    arguments = parser.parse_args()

    text = arguments.text.read_text(encoding="utf-8-sig")
    for path in arguments.models:
        print(json.dumps(compare(path, text, arguments)), flush=True)


if __name__ == "__main__":
    main()
