"""The connection to the worker: one JSON object per line, as engine/torch/protocol.ts defines them."""

import json
import os
import socket
import threading
from queue import SimpleQueue
from typing import Any

Message = dict[str, Any]


class Link:
    def __init__(self, *, is_rank: bool) -> None:
        token, port, host = os.environ["TRITIUM_ENGINE_LINK"].split(":", 2)
        self.rank = int(os.environ.get("RANK", "0")) if is_rank else None
        self.requests: SimpleQueue[Message] = SimpleQueue()
        self._socket = socket.create_connection((host, int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.send({"token": token, "rank": self.rank})
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message: Message) -> None:
        self._socket.sendall(json.dumps(message, allow_nan=False).encode() + b"\n")

    def _read(self) -> None:
        """Reads requests in the background, so that the next steps are queued before they are needed."""
        try:
            steps: SimpleQueue[Message | None] = SimpleQueue()
            for line in self._socket.makefile("rb"):
                request = json.loads(line)
                if request["call"] == "step":
                    steps.put(request["input"])
                    continue
                if request["call"] == "train":
                    # Each call gets its own queue, so a failed call's leftover steps reach no later one.
                    steps = request["steps"] = SimpleQueue()
                self.requests.put(request)
        finally:
            # A normal exit could block forever on a collective or a kernel.
            os._exit(0)
