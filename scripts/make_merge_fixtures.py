"""Makes the merge audit's fixtures: tiny bases, LoRA adapters, and their merges by PEFT itself.

python scripts/make_merge_fixtures.py
python scripts/make_merge_fixtures.py --model MODEL --output FOLDER    one merge of a real model instead
"""

import argparse
import contextlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file

FIXTURES = Path(__file__).resolve().parent.parent / "test/recipes/experiment/merge-audit/fixtures"
SHARD_BYTES = 3500
AUTO_MODEL: Any = transformers.AutoModelForCausalLM

BASES: dict[str, dict[str, Any]] = {
    "qwen2": {
        "vocab_size": 19,
        "hidden_size": 12,
        "intermediate_size": 22,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    },
    "gpt2": {"vocab_size": 19, "n_embd": 10, "n_layer": 1, "n_head": 2, "n_positions": 4},
}


@dataclass
class Case:
    lora: dict[str, Any]
    base: str = "qwen2"
    # The spread of B. PEFT starts it at zero.
    spread: float = 0.05
    # How the adapter is saved, and how it is held while it is merged.
    saved_as: torch.dtype = torch.float32
    load: dict[str, Any] = field(default_factory=dict)
    merge: dict[str, Any] = field(default_factory=dict)
    # The audit refuses some adapters before it reads a model.
    is_merged: bool = True
    shard_bytes: int = 10**12


ALL = {"r": 6, "lora_alpha": 14, "target_modules": "all-linear"}
QUERIES = {"r": 2, "target_modules": ["q_proj"]}
PATTERNS = {
    # `proj` follows no dot, so it matches nothing. Two keys match layer 1's q_proj, and the first wins.
    "rank_pattern": {"proj": 1, "1.self_attn.q_proj": 3, "q_proj": 9, "^model.layers.0.mlp.up_proj": 2},
    "alpha_pattern": {"(k|v)_proj": 2.5, r"layers\.1\.mlp\..*": 40, "^q_proj": 1},
}
CASES = {
    "plain": Case(ALL, shard_bytes=SHARD_BYTES),
    "patterns": Case({**ALL, **PATTERNS}),
    "rslora": Case({**ALL, **PATTERNS, "use_rslora": True}),
    "safe-merge": Case(ALL, merge={"safe_merge": True}),
    "bf16-adapter": Case(ALL, saved_as=torch.bfloat16),
    "merged-in-bf16": Case(ALL, load={"autocast_adapter_dtype": False}),
    "faint": Case(ALL, spread=1e-6),
    "vanished": Case(QUERIES, spread=1e-12),
    "conv1d": Case(ALL, base="gpt2"),
    "dora": Case({**QUERIES, "use_dora": True}, is_merged=False),
    "modules-to-save": Case({**QUERIES, "modules_to_save": ["lm_head"]}, is_merged=False),
    "embedding": Case({"r": 2, "target_modules": ["embed_tokens"]}, is_merged=False),
}


def load_base(folder: Path) -> transformers.PreTrainedModel:
    model: transformers.PreTrainedModel = AUTO_MODEL.from_pretrained(folder, dtype=torch.bfloat16)
    return model


def tensors_of(folder: Path) -> dict[str, torch.Tensor]:
    return {name: value for file in folder.glob("*.safetensors") for name, value in load_file(file).items()}


def save_adapter(case: Case, base: Path, folder: Path) -> None:
    model: Any = peft.get_peft_model(load_base(base), peft.LoraConfig(**case.lora))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.normal_(std=case.spread)
        if "lora_" in name:
            parameter.data = parameter.data.to(case.saved_as)
    config = model.peft_config["default"]
    config.target_modules = sorted(config.target_modules)
    # The saved config names the base, and must hold no path of the machine that made it.
    config.base_model_name_or_path = base.name
    with contextlib.chdir(base.parent):
        model.save_pretrained(folder)
    (folder / "README.md").unlink()


def make_case(case: Case, base: Path, folder: Path) -> dict[str, Any] | None:
    """Returns what torch finds in the saved files, for the audit's figures to be held to."""
    save_adapter(case, base, folder / "adapter")
    if not case.is_merged:
        return None
    model: Any = peft.PeftModel.from_pretrained(load_base(base), folder / "adapter", **case.load)
    scales = {
        name.removeprefix("base_model.model."): module.scaling["default"]
        for name, module in model.named_modules()
        if hasattr(module, "lora_A")
    }
    model.merge_and_unload(**case.merge).save_pretrained(folder / "merged", max_shard_size=case.shard_bytes)

    before, after = tensors_of(base), tensors_of(folder / "merged")
    deltas = [(after[f"{name}.weight"].double() - before[f"{name}.weight"].double()).abs() for name in scales]
    figures = {
        "model_tensors": len(before),
        "target_tensors": len(deltas),
        "changed_target_tensors": sum(bool(delta.any()) for delta in deltas),
        "unchanged_target_tensors": sum(not delta.any() for delta in deltas),
        "identical_non_target_tensors": len(before) - len(deltas),
        "target_elements": sum(delta.numel() for delta in deltas),
        "changed_target_elements": sum(int(delta.count_nonzero()) for delta in deltas),
        "max_abs_saved_delta": max(float(delta.max()) for delta in deltas),
    }
    return {"base": case.base, "scales": scales, "figures": figures}


def make_fixtures() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    for family, sizes in BASES.items():
        model = AUTO_MODEL.from_config(transformers.AutoConfig.for_model(family, **sizes))
        model.to(torch.bfloat16).save_pretrained(FIXTURES / family, max_shard_size=SHARD_BYTES)
    found = {name: make_case(case, FIXTURES / case.base, FIXTURES / name) for name, case in CASES.items()}
    for unread in [*FIXTURES.rglob("config.json"), *FIXTURES.rglob("generation_config.json")]:
        unread.unlink()
    (FIXTURES / "expected.json").write_text(json.dumps({name: each for name, each in found.items() if each}))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model's folder")
    parser.add_argument("--output", type=Path, default=Path(), help="gets adapter/ and merged/")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.model is None:
        make_fixtures()
    else:
        case = Case({**ALL, "r": 16, "lora_alpha": 32}, spread=1e-3)
        found = make_case(case, arguments.model.resolve(), arguments.output.resolve())
        print(json.dumps(found and found["figures"], indent=2))


if __name__ == "__main__":
    main()
