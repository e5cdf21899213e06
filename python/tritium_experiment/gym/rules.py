"""The tools and the reward. Both servers only wrap this module."""

import hashlib
import platform
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tritium_experiment.answers import is_right

# Partial credit gives a weak model a learning signal before it has ever solved a task.
CALL_REWARD = 0.125
LOOKUP_REWARD = 0.375
ANSWER_REWARD = 0.5
EXPRESSION = re.compile(r"\s*(-?[0-9]{1,12})\s*([-+*])\s*(-?[0-9]{1,12})\s*")


def _tool(name: str, description: str, argument: str, meaning: str) -> dict[str, Any]:
    properties = {argument: {"type": "string", "description": meaning}}
    parameters = {"type": "object", "properties": properties, "required": [argument]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    _tool("lookup", "Counts the crates in a depot.", "depot", "The name of one depot."),
    _tool("calculate", "Works out a + b, a - b or a * b.", "expression", "Two integers and an operator."),
]
TOOL_NAMES = tuple(tool["function"]["name"] for tool in TOOLS)


class UnknownSessionError(Exception):
    def __init__(self) -> None:
        super().__init__("this session has no task; call /seed_session first")


@dataclass
class Episode:
    stock: Mapping[str, int]
    answer: int
    has_called: bool = False
    looked_up: set[str] = field(default_factory=set)

    def lookup(self, depot: object) -> str:
        if not isinstance(depot, str):
            return "error: give depot as a string"
        self.has_called = True
        if depot not in self.stock:
            return "error: no such depot"
        self.looked_up.add(depot)
        return str(self.stock[depot])

    def calculate(self, expression: object) -> str:
        parts = EXPRESSION.fullmatch(expression) if isinstance(expression, str) else None
        if not parts:
            return "error: give expression as a string such as 12 + 30"
        self.has_called = True
        left, right = int(parts[1]), int(parts[3])
        return str({"+": left + right, "-": left - right, "*": left * right}[parts[2]])

    def verdict(self, reply: str) -> dict[str, Any]:
        """Scores the episode. A right answer that was not looked up is a guess, and earns nothing."""
        share = len(self.looked_up) / len(self.stock)
        solved = share == 1 and is_right(reply, self.answer)
        reward = CALL_REWARD * self.has_called + LOOKUP_REWARD * share + ANSWER_REWARD * solved
        return {"reward": reward, "solved": solved}


def final_reply(response: Mapping[str, Any]) -> str:
    """Returns the text of a Responses API object's last item, if that is a finished message."""
    for item in response["output"][-1:]:
        if item["type"] == "message" and item["status"] == "completed":
            return "".join(part.get("text", "") for part in item["content"])
    return ""


class Gym:
    """The episodes under way, by session."""

    def __init__(self) -> None:
        self._episodes: dict[str, Episode] = {}

    def seed(self, session: str, stock: Mapping[str, int], answer: int) -> None:
        self._episodes[session] = Episode(stock, answer)

    def call(self, session: str, tool: str, arguments: Mapping[str, object]) -> dict[str, str]:
        episode = self._episode(session)
        if tool == "lookup":
            return {"output": episode.lookup(arguments.get("depot"))}
        return {"output": episode.calculate(arguments.get("expression"))}

    def verify(self, session: str, response: Mapping[str, Any]) -> dict[str, Any]:
        verdict = self._episode(session).verdict(final_reply(response))
        del self._episodes[session]
        return verdict

    def _episode(self, session: str) -> Episode:
        if session not in self._episodes:
            raise UnknownSessionError
        return self._episodes[session]


def identity(front: str, nemo_gym: str | None) -> dict[str, str | None]:
    return {
        "front": front,
        "nemo_gym": nemo_gym,
        "executable": sys.executable,
        "python": platform.python_version(),
        "rules_sha256": hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
    }
