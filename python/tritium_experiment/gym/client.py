"""Plays one episode against either server. A gym failure is raised, and never becomes a reward."""

import json
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from tritium_experiment.gym.rules import TOOL_NAMES
from tritium_experiment.tasks import Task

TIMEOUT_SECONDS = 120


class Session:
    def __init__(self, url: str, task: Task) -> None:
        self._address = urlsplit(url).netloc
        self._question = task["question"]
        self._headers = {"Content-Type": "application/json"}
        self._post("seed_session", {"stock": task["stock"], "answer": task["answer"]})

    def call(self, tool: object, arguments: object) -> str:
        """Calls a tool. The name and the arguments come from the model, so they may be anything."""
        if tool not in TOOL_NAMES:
            return "error: no such tool"
        if not isinstance(arguments, dict):
            return "error: give the arguments as an object"
        return str(self._post(str(tool), arguments)["output"])

    def verify(self, reply: str, *, finished: bool) -> tuple[float, bool]:
        """Returns the reward, and whether the task was solved."""
        message = {
            "id": "reply",
            "type": "message",
            "role": "assistant",
            "status": "completed" if finished else "incomplete",
            "content": [{"type": "output_text", "text": reply, "annotations": []}],
        }
        response = {
            "id": "rollout",
            "object": "response",
            "created_at": 0,
            "model": "policy",
            "output": [message],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }
        request = {"input": [{"role": "user", "content": self._question}]}
        verdict = self._post("verify", {"responses_create_params": request, "response": response})
        return float(verdict["reward"]), bool(verdict["solved"])

    def _post(self, route: str, body: object) -> dict[str, Any]:
        # Unlike urllib, http.client never sends a loopback request to a proxy.
        with closing(HTTPConnection(self._address, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST", f"/{route}", json.dumps(body).encode(), self._headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != HTTPStatus.OK:
            raise RuntimeError(f"the gym answered /{route} with status {response.status}: {text[:500]}")
        if cookie := response.getheader("Set-Cookie"):
            self._headers["Cookie"] = cookie.partition(";")[0]
        result: dict[str, Any] = json.loads(text)
        return result
