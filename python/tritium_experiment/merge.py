"""Merges an adapter into its base with PEFT, and saves the result in BF16."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from peft import PeftModel, get_peft_model_state_dict
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tritium_experiment.link import Job, RefusalError
from tritium_experiment.policy import load_model

PREFIX, SUFFIX = "base_model.model.", ".lora_A.weight"


def target_tensors(adapter: Iterable[str]) -> set[str]:
    """Returns the names of the base's tensors that these adapter tensors change."""
    return {f"{name[len(PREFIX) : -len(SUFFIX)]}.weight" for name in adapter if name.endswith(SUFFIX)}


def check_mergeable(model: object, base: str) -> None:
    """Refuses, before training, a base that would otherwise fail only at the first merge."""
    missing = target_tensors(get_peft_model_state_dict(model))
    for shard in Path(base).glob("*.safetensors"):
        with safe_open(shard, framework="pt") as tensors:
            missing -= set(tensors.keys())
    if missing:
        raise RefusalError(
            f"{base} stores no tensor {min(missing)}, so an adapter could not be merged into it; "
            "load the baseline, save it with save_pretrained, and prepare a new experiment"
        )


def run(job: Job) -> None:
    base, output = Path(job["base"]), Path(job["output"])
    # The base is named here, so the path in adapter_config.json is never followed.
    model = PeftModel.from_pretrained(
        load_model(str(base), "cpu", "bfloat16"), job["adapter"], torch_device="cpu"
    )
    merged = model.merge_and_unload().state_dict()
    targets = target_tensors(load_file(Path(job["adapter"], "adapter_model.safetensors")))

    # save_pretrained would drop a tied copy that the base stores. The base's own shards keep every name.
    output.mkdir()
    for shard in job["shards"]:
        tensors = load_file(base / shard)
        tensors |= {name: merged[name].contiguous() for name in targets & tensors.keys()}
        save_file(tensors, output / shard, metadata={"format": "pt"})
    for source in map(Path, job["companions"]):
        shutil.copyfile(source, output / source.name)
