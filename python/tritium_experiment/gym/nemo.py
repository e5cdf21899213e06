"""The gym as a NeMo Gym resources server. Its argument is the port."""

import sys
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig,
    BaseSeedSessionRequest,
    BaseSeedSessionResponse,
    BaseVerifyRequest,
    BaseVerifyResponse,
    SimpleResourcesServer,
)
from nemo_gym.config_types import BaseServerConfig
from nemo_gym.server_utils import SESSION_ID_KEY, ServerClient
from omegaconf import DictConfig

from tritium_experiment.gym.rules import TOOL_NAMES, Gym, UnknownSessionError, identity

HOST = "127.0.0.1"
GYM = Gym()


class SeedRequest(BaseSeedSessionRequest):
    stock: dict[str, int]
    answer: int


class Verdict(BaseVerifyResponse):
    solved: bool


def tool_route(name: str) -> Callable[[Request, dict[str, Any]], Awaitable[dict[str, str]]]:
    async def call(request: Request, body: dict[str, Any]) -> dict[str, str]:
        return GYM.call(request.session[SESSION_ID_KEY], name, body)

    return call


def conflict(_request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, HTTPStatus.CONFLICT)


class DepotServer(SimpleResourcesServer):
    def setup_webserver(self) -> FastAPI:
        app = super().setup_webserver()
        for name in TOOL_NAMES:
            app.post(f"/{name}")(tool_route(name))
        app.get("/identity")(lambda: identity("nemo", version("nemo-gym")))
        app.add_exception_handler(UnknownSessionError, conflict)
        return app

    async def seed_session(self, request: Request, body: SeedRequest) -> BaseSeedSessionResponse:
        GYM.seed(request.session[SESSION_ID_KEY], body.stock, body.answer)
        return BaseSeedSessionResponse()

    async def verify(self, request: Request, body: BaseVerifyRequest) -> Verdict:
        given = body.model_dump()
        return Verdict(**given, **GYM.verify(request.session[SESSION_ID_KEY], given["response"]))


def serve(port: int) -> None:
    # NeMo Gym's own launcher starts Ray and a head server. A lone resources server calls neither.
    no_peers = ServerClient(
        head_server_config=BaseServerConfig(host=HOST, port=port), global_config_dict=DictConfig({})
    )
    config = BaseResourcesServerConfig(host=HOST, port=port, entrypoint=__file__, name="depots")
    app = DepotServer(config=config, server_client=no_peers).setup_webserver()
    uvicorn.run(app, host=HOST, port=port, access_log=False, timeout_graceful_shutdown=1)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
