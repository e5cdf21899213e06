"""Loads a model, and samples turns from it."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from tritium_experiment.chat import Chat


def load_model(folder: str, device: str, dtype: str) -> Any:  # noqa: ANN401
    # By default, Transformers fetches GPU kernels from the hub, and those are not frozen.
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, dtype), local_files_only=True, use_kernels=False
    )
    # Otherwise the model's own repetition penalty and the like would fill in what the plan leaves unset.
    model.generation_config = GenerationConfig()
    return model.to(device)


class Policy:
    def __init__(self, model: Any, chat: Chat, temperature: float) -> None:  # noqa: ANN401
        self.model = model
        self.chat = chat
        self.temperature = temperature

    def continue_all(self, contexts: list[list[int]], limits: list[int]) -> list[list[int]]:
        """Samples one turn for each context, up to its stop token or its limit."""
        width = max(map(len, contexts))
        pad = self.chat.tokenizer.pad_token_id
        ids = [[pad] * (width - len(context)) + context for context in contexts]
        mask = [[0] * (width - len(context)) + [1] * len(context) for context in contexts]
        sampling = GenerationConfig(
            do_sample=True,
            temperature=self.temperature,
            top_k=0,
            top_p=1.0,
            max_new_tokens=max(limits),
            eos_token_id=self.chat.stop_ids,
            pad_token_id=pad,
            use_cache=True,
        )
        was_training = self.model.training
        self.model.eval()
        with torch.no_grad():
            sequences = self.model.generate(
                input_ids=torch.tensor(ids, device=self.model.device),
                attention_mask=torch.tensor(mask, device=self.model.device),
                generation_config=sampling,
            )
        self.model.train(was_training)
        turns = zip(sequences[:, width:].tolist(), limits, strict=True)
        return [self._through_stop(turn[:limit]) for turn, limit in turns]

    def _through_stop(self, turn: list[int]) -> list[int]:
        stops = (index for index, token in enumerate(turn) if token in self.chat.stop_ids)
        return turn[: next(stops, len(turn)) + 1]
