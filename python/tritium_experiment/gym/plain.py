"""The gym on the standard library alone, with the routes that NeMo Gym has. Its argument is the port."""

import json
import sys
import uuid
from http import HTTPStatus
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tritium_experiment.gym.rules import TOOL_NAMES, Gym, UnknownSessionError, identity

COOKIE = "session"
GYM = Gym()


def answer(route: str, session: str, body: dict[str, Any]) -> tuple[HTTPStatus, object]:
    if route == "seed_session":
        GYM.seed(session, dict(body["stock"]), int(body["answer"]))
        return HTTPStatus.OK, {}
    if route == "verify":
        return HTTPStatus.OK, body | GYM.verify(session, body["response"])
    if route in TOOL_NAMES:
        return HTTPStatus.OK, GYM.call(session, route, body)
    return HTTPStatus.NOT_FOUND, {"detail": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/identity":
            self.reply(HTTPStatus.OK, identity("plain", None))
        else:
            self.reply(HTTPStatus.NOT_FOUND, {"detail": "Not Found"})

    def do_POST(self) -> None:
        cookie = SimpleCookie(self.headers.get("Cookie", "")).get(COOKIE)
        session = cookie.value if cookie else uuid.uuid4().hex
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            status, result = answer(self.path[1:], session, body)
        except UnknownSessionError as error:
            status, result = HTTPStatus.CONFLICT, {"detail": str(error)}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            status, result = HTTPStatus.UNPROCESSABLE_ENTITY, {"detail": repr(error)}
        self.reply(status, result, session)

    def reply(self, status: HTTPStatus, result: object, session: str | None = None) -> None:
        body = json.dumps(result).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if session:
            self.send_header("Set-Cookie", f"{COOKIE}={session}; path=/")
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """A line for each tool call would bury the errors."""


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
