"""Scores Hugging Face folders and GGUF files with stock programs, and prints one JSON line for each.

python scripts/compare_exports.py --text FILE [--tokenizer FOLDER] [--seq-len N] [--windows N] MODEL...

perplexity              by transformers in f32, over all positions of each window, as `tritium campaign score`
second_half_perplexity  the same, over only the windows and positions that llama-perplexity scores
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


def llama_tokens(model: Path, text: str) -> tuple[list[int], list[int]]:
    """The token that starts every prompt, if there is one, and the tokens of the text."""

    def tokenize(*flags: str) -> list[int]:
        printed = run_llama(
            "llama-tokenize", model, text, "--ids", "--no-parse-special", "--log-disable", *flags
        )
        return [int(token) for token in json.loads(printed[: printed.index("]") + 1])]

    framed, plain = tokenize(), tokenize("--no-bos")
    return framed[: len(framed) - len(plain)], plain


def folder_tokens(folder: Path, text: str) -> tuple[list[int], list[int]]:
    """The same, by a folder's tokenizer.json."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    framed = tokenizer.encode("a")
    return framed.ids[: framed.special_tokens_mask.index(0)], tokenizer.encode(
        text, add_special_tokens=False
    ).ids


def cut(tokens: list[int], length: int) -> torch.Tensor:
    return torch.tensor(tokens[: len(tokens) // length * length]).view(-1, length)


def starting_with(first: list[int], windows: torch.Tensor) -> torch.Tensor:
    return torch.tensor([first + window for window in windows.tolist()])


def llama_perplexity(model: Path, text: str, windows: torch.Tensor) -> float:
    count, length = map(str, windows.shape)
    flags = ["--ctx-size", length, "--batch-size", length, "--chunks", count, "--no-warmup"]
    flags += ["--threads", str(torch.get_num_threads())]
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
        first, tokens = own_tokens
    else:
        first, tokens = folder_tokens(arguments.tokenizer or path, text)
    length = arguments.seq_len
    if len(tokens) < 2 * length:
        raise SystemExit(f"{arguments.text} has {len(tokens)} tokens, but two windows are needed")
    # tritium inserts the first token before each window. llama-perplexity writes it over the window's own.
    windows = starting_with(first, cut(tokens, length - len(first))[: arguments.windows])
    llama_windows = starting_with(first, cut(first + tokens, length)[: arguments.windows, len(first) :])

    model, tensor_bytes = load(path)
    losses = losses_of(model, windows)
    llama_losses = losses_of(model, llama_windows) if first else losses
    result: dict[str, object] = {
        "model": str(path),
        "window_count": len(windows),
        "perplexity": math.exp(losses.mean()),
        "second_half_perplexity": math.exp(llama_losses[:, length // 2 :].mean()),
        "tensor_bytes": tensor_bytes,
        "bits_per_weight": 8 * tensor_bytes / model.num_parameters(),
    }
    if own_tokens is not None and not arguments.no_llama_perplexity:
        result["llama_perplexity"] = llama_perplexity(path, text, llama_windows)
    if own_tokens is not None and arguments.tokenizer is not None:
        result["same_tokens"] = own_tokens == (first, tokens)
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
