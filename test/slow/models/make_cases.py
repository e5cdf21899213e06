"""Generates model folders and PEFT's merges from them, and answers what transformers computes.

python make_cases.py FOLDER SEED...

Prints the cases as one line of JSON. Then for each line {"folder", "tokens"} of standard input it prints
the logits of each position, so that one process, with one import of torch, serves a whole test file.
"""

import json
import random
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import layouts
import peft
import tokenizers
import torch
import transformers

Json = dict[str, Any]
VOCAB, WINDOW = 288, 12
DTYPES = [torch.bfloat16, torch.float16, torch.float32]
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
SLIDING = {"sliding_window": WINDOW, "use_sliding_window": True}
ALTERNATING = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
# `omit` lists keys that are left out of config.json, so that the family's defaults apply.
CONFIGS: dict[str, Json] = {
    "llama": {"model_type": "llama"},
    "llama 3": {"model_type": "llama", "rope_parameters": LLAMA3_ROPE},
    "mistral": {"model_type": "mistral", "sliding_window": WINDOW},
    "mistral with no window": {"model_type": "mistral", "sliding_window": None, "head_dim": 32},
    "mistral by default": {
        **{"model_type": "mistral", "num_attention_heads": 16, "num_key_value_heads": 8, "hidden_size": 64},
        "omit": ["num_key_value_heads", "sliding_window", "max_position_embeddings", "rope_parameters"],
    },
    "mistral with layer_types": {"model_type": "mistral", "head_dim": 16, **SLIDING, **ALTERNATING},
    "qwen2": {"model_type": "qwen2"},
    "qwen2 with a window": {
        "model_type": "qwen2",
        **SLIDING,
        "max_window_layers": 1,
        "omit": ["layer_types"],
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    "qwen3 with layer_types": {"model_type": "qwen3", "head_dim": 16, **SLIDING, **ALTERNATING},
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 5},
    "smollm3 by default": {
        **{"model_type": "smollm3", "num_hidden_layers": 4, "num_key_value_heads": 4},
        "tie_word_embeddings": True,
        "omit": [
            *("tie_word_embeddings", "num_key_value_heads", "rope_parameters", "layer_types"),
            *("no_rope_layers", "no_rope_layer_interval"),
        ],
    },
    "smollm3 with its own layers": {
        **{"model_type": "smollm3", "num_hidden_layers": 3, "no_rope_layers": [0, 1, 0], **SLIDING},
        "omit": ["layer_types"],
    },
    "smollm3 with an interval": {
        **{"model_type": "smollm3", "no_rope_layer_interval": 2},
        "omit": ["no_rope_layers"],
    },
}
SMALL = {"vocab_size": VOCAB, "hidden_size": 32, "intermediate_size": 48}
SMALL |= {"num_hidden_layers": 2, "num_attention_heads": 2}
VISION = {**SMALL, "image_size": 8, "patch_size": 4}
# Only the merge audit reads these: the class, its config, its layout and the adapter's targets.
OTHERS: dict[str, tuple[str, Json, layouts.Layout, list[str]]] = {
    "gpt2": ("CausalLM", SMALL, layouts.GPT2_AS_PUBLISHED, ["c_attn", "c_fc"]),
    "gpt_neox": ("CausalLM", SMALL, layouts.NEOX_AS_PUBLISHED, ["query_key_value"]),
    "bert": ("MaskedLM", SMALL, layouts.BERT_AS_PUBLISHED, ["query", "value"]),
    "gemma3": (
        "ImageTextToText",
        {
            "text_config": {**SMALL, "num_key_value_heads": 1},
            "vision_config": VISION,
            "mm_tokens_per_image": 4,
        },
        layouts.single,
        ["q_proj", "lm_head"],
    ),
}


def random_model(auto_class: str, settings: Json, dtype: torch.dtype) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.for_model(**settings)
    model = getattr(transformers, f"AutoModelFor{auto_class}").from_config(config)
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, 1.2 / parameter.shape[1] ** 0.5)
        else:
            parameter.normal_(1 if name.endswith("weight") else 0, 0.3)
    return model.to(dtype)


def save_merge(base: Path, auto_class: str, targets: list[str], draw: random.Random) -> Json:
    """Merges a random adapter as users do, and saves both beside the base."""
    loaded_as = draw.choice(DTYPES)
    saved_as = draw.choice([loaded_as, draw.choice(DTYPES)])
    model = getattr(transformers, f"AutoModelFor{auto_class}").from_pretrained(base, dtype=loaded_as)
    is_untied_first = "lm_head" in targets and auto_class == "CausalLM" and draw.random() < 0.3
    if is_untied_first:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    config = peft.LoraConfig(r=draw.choice([2, 5]), target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(model, config, autocast_adapter_dtype=draw.random() < 0.7)
    adapted.save_pretrained(base.parent / "adapter")
    merged = adapted.merge_and_unload(safe_merge=draw.random() < 0.5).to(saved_as)
    draw.choice([layouts.single, layouts.sharded])(merged, base.parent / "merged")
    return {
        "loaded_as": str(loaded_as),
        "saved_as": str(saved_as),
        "targets": targets,
        "is_untied_first": is_untied_first,
    }


def family_case(folder: Path, settings: Json, layout: layouts.Layout, draw: random.Random) -> Json:
    settings = {
        **{"vocab_size": VOCAB, "hidden_size": draw.choice([32, 64]), "intermediate_size": 96},
        **{"num_hidden_layers": draw.choice([2, 3]), "num_attention_heads": 4},
        **{"num_key_value_heads": draw.choice([1, 2, 4]), "max_position_embeddings": 256},
        **{"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None},
        **{"tie_word_embeddings": draw.random() < 0.5, **settings},
    }
    omitted = settings.pop("omit", [])
    layout(random_model("CausalLM", settings, draw.choice(DTYPES)), folder)
    layouts.edit_config(folder, lambda config: {key: config[key] for key in config if key not in omitted})
    shutil.copy(folder.parent.parent / "tokenizer.json", folder)
    targets = ["q_proj", "down_proj", *draw.choice([[], ["lm_head"]])]
    return save_merge(folder, "CausalLM", targets, draw)


def cases_of(root: Path, seed: int) -> list[Json]:
    """Every config and every layout occurs, and the seed pairs them."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shuffled = draw.sample(list(layouts.LAYOUTS.items()), len(layouts.LAYOUTS))
    recipes = [
        (config, layout, settings | ({"tie_word_embeddings": True} if "tied" in layout else {}), save)
        for (config, settings), (layout, save) in zip(CONFIGS.items(), shuffled, strict=True)
    ]
    recipes.append(("llama", "biases that the config lacks", CONFIGS["llama"], layouts.STRAY_BIASES))
    recipes.append(
        ("llama with biases", "one file", {"model_type": "llama", "attention_bias": True}, layouts.single)
    )
    cases = []
    for config, layout, settings, save in recipes:
        base = root / f"{seed}-{len(cases)}" / "base"
        merge = family_case(base, settings, save, draw)
        cases.append({"seed": seed, "config": config, "layout": layout, "root": str(base.parent), **merge})
    for name, (auto_class, settings, save, targets) in OTHERS.items():
        base = root / f"{seed}-{name}" / "base"
        save(random_model(auto_class, {"model_type": name, **settings}, draw.choice(DTYPES)), base)
        merge = save_merge(base, auto_class, targets, draw)
        cases.append({"seed": seed, "config": name, "root": str(base.parent), **merge})
    return cases


def logits_of(folder: str, tokens: list[int]) -> list[list[float]]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    logits: list[list[float]] = model(torch.tensor([tokens])).logits[0].tolist()
    return logits


@torch.no_grad()
def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    root = Path(sys.argv[1])
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([__doc__], VOCAB, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(root / "tokenizer.json"))
    print(json.dumps([case for seed in sys.argv[2:] for case in cases_of(root, int(seed))]), flush=True)
    for line in sys.stdin:
        print(json.dumps(logits_of(**json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
