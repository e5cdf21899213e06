"""Builds what `tritium experiment prepare` freezes: the tasks, and the chat format for this tokenizer."""

import re
from pathlib import Path

from transformers import PreTrainedTokenizerBase
from trl.chat_template_utils import add_response_schema, supports_tool_calling

from tritium_experiment.chat import Chat, ChatFormat, load_tokenizer, tool_result
from tritium_experiment.link import Job, RefusalError, say
from tritium_experiment.tasks import generate_tasks


def supplied_format(eos_token: str) -> ChatFormat:
    calls = {
        "open": "<tool_call>",
        "close": "</tool_call>",
        "repeats": True,
        "content": "json",
        "transform": {"type": "function", "function": "{content}"},
    }
    return {
        "origin": "tritium",
        "chat_template": Path(__file__).with_name("tool_calls.jinja").read_text(encoding="utf-8"),
        "response_template": {
            "defaults": {"role": "assistant"},
            "start_anchor": "<|im_start|>assistant\n",
            "fields": {
                "tool_calls": calls,
                "content": {"close_pattern": re.escape(eos_token), "content": "text"},
            },
        },
        "stop_tokens": [eos_token],
    }


def own_format(tokenizer: PreTrainedTokenizerBase, stop_ids: list[int]) -> ChatFormat | None:
    """Returns the tokenizer's own format, if its template writes tool calls and a schema can parse them."""
    if not isinstance(tokenizer.chat_template, str) or not supports_tool_calling(tokenizer):
        return None
    if getattr(tokenizer, "response_template", None) is None:
        try:
            add_response_schema(tokenizer)
        except ValueError:
            return None
    stops = [str(tokenizer.eos_token), *(str(tokenizer.decode([token])) for token in stop_ids)]
    return {
        "origin": "tokenizer",
        "chat_template": tokenizer.chat_template,
        "response_template": dict(tokenizer.response_template),
        "stop_tokens": list(dict.fromkeys(stops)),
    }


def run(job: Job) -> None:
    tokenizer = load_tokenizer(job["tokenizer"])
    if len(tokenizer) > job["vocabulary"]:
        raise RefusalError(
            f"the tokenizer has {len(tokenizer)} tokens, but the baseline only {job['vocabulary']}; "
            "name the baseline's own tokenizer"
        )
    form = own_format(tokenizer, job["stop_ids"]) or supplied_format(str(tokenizer.eos_token))
    try:
        Chat(tokenizer, form, job["chat_template_kwargs"]).after_call([tool_result("lookup", "1")])
    except ValueError as error:
        raise RefusalError(f"{job['tokenizer']}: {error}; correct the baseline's eos_token_id") from error
    try:
        tasks = {name: generate_tasks(**wanted) for name, wanted in job["tasks"].items()}
    except ValueError as error:
        raise RefusalError(str(error)) from error
    say("prepared", chat=form, tasks=tasks)
