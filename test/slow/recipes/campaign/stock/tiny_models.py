"""What stock transformers does with small models.

python tiny_models.py make SETTINGS          saves a random model in each folder; JSON of {folder: config}
python tiny_models.py generate PROMPT FOLDER...   prints each one's greedy answer, plain and as a chat
"""

import json
import sys
from typing import Any

import torch
import transformers

NEW_TOKENS = 24
auto_model: Any = transformers.AutoModelForCausalLM


def make(folder: str, settings: dict[str, Any]) -> None:
    model = auto_model.from_config(transformers.AutoConfig.for_model(**settings))
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.5, 1.5)
        else:
            parameter.normal_(0.0, 0.5 if name.endswith("bias") else 1.2 / parameter.shape[1] ** 0.5)
    model.to(torch.bfloat16).save_pretrained(folder)


def answers(folder: str, prompt: str) -> dict[str, Any]:
    model, loading = auto_model.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    turns = [{"role": "user", "content": prompt}]
    chat = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=True)
    result = {}
    for name, given in {"plain": tokenizer(prompt)["input_ids"], "chat": chat["input_ids"]}.items():
        whole = model.generate(torch.tensor([given]), do_sample=False, max_new_tokens=NEW_TOKENS)[0].tolist()
        result[name] = {"prompt_ids": given, "ids": whole[len(given) :]}
    return result


@torch.no_grad()
def main() -> None:
    action, first, *folders = sys.argv[1:]
    torch.manual_seed(0)
    if action == "generate":
        print(json.dumps([answers(folder, first) for folder in folders]))
        return
    for folder, settings in json.loads(first).items():
        make(folder, settings)


if __name__ == "__main__":
    main()
