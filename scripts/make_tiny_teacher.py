"""Trains the example's teacher: a small Llama with its own tokenizer.

python scripts/make_tiny_teacher.py BOOK.txt examples/tiny-campaign/teacher
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

VOCABULARY = 1024
CONTEXT = 64
BATCH = 16
ARCHITECTURE: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "tie_word_embeddings": True,
    "bos_token_id": None,
    "eos_token_id": None,
}


def train_tokenizer(text: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def train_model(tokens: torch.Tensor, steps: int) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.for_model("llama", **ARCHITECTURE)
    auto_model: Any = transformers.AutoModelForCausalLM
    model: transformers.PreTrainedModel = auto_model.from_config(config)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=5e-3, total_steps=steps, pct_start=0.05)
    windows = tokens.unfold(0, CONTEXT, 1)
    for step in range(1, steps + 1):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        loss = model(input_ids=batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8 text to learn from")
    parser.add_argument("output", type=Path, help="the model folder to write")
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    text = arguments.text.read_text(encoding="utf-8")
    tokenizer = train_tokenizer(text)
    model = train_model(torch.tensor(tokenizer.encode(text).ids), arguments.steps)
    model.to(torch.bfloat16).save_pretrained(arguments.output)
    (arguments.output / "generation_config.json").unlink(missing_ok=True)
    tokenizer.save(str(arguments.output / "tokenizer.json"), pretty=False)


if __name__ == "__main__":
    main()
