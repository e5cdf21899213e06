"""Prints, as JSON, what stock transformers makes of model folders: ids, chat prompts, and where it stops.

python tokenizer_answers.py QUESTIONS    a JSON file of {texts, prompts, chats, folders}
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

NEW_TOKENS = 2
auto_model: Any = transformers.AutoModelForCausalLM


def chat_ids(tokenizer: Any, chat: dict[str, Any]) -> list[int] | None:  # noqa: ANN401
    name = chat.get("template")
    # transformers would take an unknown name for the text of a template.
    if name is not None and not (
        isinstance(tokenizer.chat_template, dict) and name in tokenizer.chat_template
    ):
        return None
    try:
        encoded = tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            chat_template=name,
            add_generation_prompt=chat.get("generationPrompt", False),
        )
    except ValueError:
        return None
    return list(encoded["input_ids"])


def answers(folder: dict[str, Any], questions: dict[str, Any]) -> dict[str, Any]:
    loader: Any = transformers.PreTrainedTokenizerFast if folder["plain"] else transformers.AutoTokenizer
    tokenizer = loader.from_pretrained(folder["path"])
    model = auto_model.from_pretrained(folder["path"])
    settings: dict[str, Any] = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "pad_token_id": 0}
    if folder["isSource"]:
        # tritium also stops at the tokenizer's own end tokens. An export must say so by itself.
        own = model.generation_config.eos_token_id
        ends = [*(own if isinstance(own, list) else [own]), tokenizer.eos_token_id]
        ends.append(tokenizer.convert_tokens_to_ids("<|endoftext|>"))
        settings["eos_token_id"] = [end for end in ends if end is not None]

    def continuation(prompt: str) -> list[int]:
        given = tokenizer(prompt, return_tensors="pt")
        return list(model.generate(**given, **settings)[0, given["input_ids"].shape[1] :].tolist())

    return {
        "texts": [tokenizer(text)["input_ids"] for text in questions["texts"]],
        "chats": [chat_ids(tokenizer, chat) for chat in questions["chats"]],
        "continuations": [continuation(prompt) for prompt in questions["prompts"]],
    }


@torch.no_grad()
def main() -> None:
    questions = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print(json.dumps({folder["path"]: answers(folder, questions) for folder in questions["folders"]}))


if __name__ == "__main__":
    main()
