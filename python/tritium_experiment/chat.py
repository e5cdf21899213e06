"""Converts conversations to tokens and back, in the chat format that `prepare` froze."""

from typing import Any, TypedDict

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from tritium_experiment.gym.rules import TOOLS
from tritium_experiment.link import RefusalError
from tritium_experiment.tasks import EXAMPLE_DEPOT, QUESTIONS

Message = dict[str, Any]

# Marks where a tool call lies in a rendered conversation.
LANDMARK = "landmark0"


class ChatFormat(TypedDict):
    origin: str
    chat_template: str
    response_template: dict[str, Any]
    stop_tokens: list[str]


def tool_call(tool: str, **arguments: str) -> Message:
    call = {"type": "function", "function": {"name": tool, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def tool_result(tool: object, output: str) -> Message:
    return {"role": "tool", "name": str(tool), "content": output}


# A small model makes no tool call at all unless it has just seen one.
WORKED_EXAMPLE: list[Message] = [
    {"role": "system", "content": "Use the tools, then reply with the number."},
    {"role": "user", "content": QUESTIONS["single"].format(EXAMPLE_DEPOT)},
    tool_call("lookup", depot=EXAMPLE_DEPOT),
    tool_result("lookup", "37"),
    {"role": "assistant", "content": "37"},
]


def load_tokenizer(folder: str) -> PreTrainedTokenizerBase:
    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(folder, local_files_only=True)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise RefusalError(f"{folder} holds no tokenizer ({cause}); name the model's own") from error
    if tokenizer.eos_token is None:
        raise RefusalError(f"the tokenizer in {folder} has no eos_token; set it in tokenizer_config.json")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


class Chat:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, form: ChatFormat, options: dict[str, Any]) -> None:
        self.tokenizer = tokenizer
        self._form = form
        self._options = options
        self.stop_ids = [self.encode(token)[-1] for token in form["stop_tokens"]]

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids))

    def render(self, messages: list[Message], *, tools: bool) -> str:
        rendered = self.tokenizer.apply_chat_template(
            messages,
            tools=list(TOOLS) if tools else None,
            chat_template=self._form["chat_template"],
            add_generation_prompt=True,
            tokenize=False,
            **self._options,
        )
        return str(rendered)

    def task_prompt(self, question: str) -> list[int]:
        return self.encode(self.render([*WORKED_EXAMPLE, {"role": "user", "content": question}], tools=True))

    def plain_prompt(self, question: str) -> list[int]:
        return self.encode(self.render([{"role": "user", "content": question}], tools=False))

    def after_call(self, results: list[Message]) -> list[int]:
        """Returns the tokens that follow a tool call's stop token, so sampled tokens need no re-encoding."""
        exchange = [{"role": "user", "content": "?"}, tool_call("lookup", depot=LANDMARK), *results]
        rest = self.render(exchange, tools=False).partition(LANDMARK)[2]
        stops = [(rest.index(token), token) for token in self._form["stop_tokens"] if token in rest]
        if not stops:
            raise ValueError("the template ends a tool call with no stop token")
        return self.encode(rest.partition(min(stops)[1])[2])

    def parse(self, context: list[int], turn: list[int]) -> Message:
        """Splits a turn into text and tool calls. A turn with broken JSON or the like counts as text."""
        try:
            message: Any = self.tokenizer.parse_response(
                self.decode(turn), self._form["response_template"], prefix=self.decode(context)
            )
            calls = [dict(call["function"]) for call in message.get("tool_calls") or []]
        except (KeyError, TypeError, ValueError):
            return {"content": str(self.tokenizer.decode(turn, skip_special_tokens=True)), "calls": []}
        return {"content": str(message.get("content") or ""), "calls": calls}
