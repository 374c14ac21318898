"""The FastAPI app."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from wayline import extras
from wayline.serve import commands, completions, console, runs, threads
from wayline.serve.access import Who
from wayline.serve.errors import Refused, TooManyRuns, error_response
from wayline.serve.guard import Guard
from wayline.serve.service import Service
from wayline.serve.settings import Settings
from wayline.serve.shapes import Served
from wayline.state.values import clip


def create_app(graphs: Mapping[str, Served], settings: Settings | None = None) -> FastAPI:
    """An app that serves the graphs under their names, with checkpoints in its own database.

    To mount it, give the outer app its lifespan: `FastAPI(lifespan=served.router.lifespan_context)`.
    """
    return app_for(Service(graphs, settings or Settings()))


def app_for(service: Service) -> FastAPI:
    settings = service.settings

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await service.start()
        try:
            yield
        finally:
            await service.stop()

    # FastAPI's documentation pages would load scripts from elsewhere.
    app = FastAPI(title="Wayline", version=version("wayline"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service = service
    for routes in (threads, runs, commands, completions, console):
        app.include_router(routes.router)
    app.add_middleware(Guard, service=service)
    if settings.origins:
        exposed = ["Location", "Content-Location", "X-Thread-Id"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.origins,
            allow_credentials=bool(settings.authenticate) and "*" not in settings.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=exposed,
        )
    if settings.mcp:
        extras.require("mcp", "Serving over MCP")
        from wayline.serve.mcp_server import add_mcp

        add_mcp(app, service)

    @app.get("/health")
    @app.get("/ok")
    async def health() -> Any:
        await service.store.ping()
        return {"ok": True}

    @app.get("/info")
    async def info(caller: Who) -> Any:
        """The server's version, and who it takes the caller for."""
        about = {"owner": caller.owner, "reviewer": caller.reviewer, "self_review": settings.self_review}
        return {"version": app.version, "flags": {"assistants": True, "crons": False}, **about}

    @app.get("/metrics")
    async def metrics() -> Response:
        service.metrics.unfinished.set(await service.store.count_unfinished())
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_http_error)
    app.exception_handler(Refused)(_refused)
    return app


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """Say what is invalid in one sentence, which the SDK shows, without echoing the request."""
    found = [
        (".".join(map(str, each["loc"][1:])), "is not supported" if each["type"] == "extra_forbidden" else each["msg"])
        for each in error.errors()
    ]
    message = "; ".join(f"{clip(where, 80) or 'body'}: {what}" for where, what in found[:5])
    return error_response(request.scope, 422, message)


async def _refused(request: Request, error: Refused) -> Response:
    headers = {"Retry-After": "5"} if isinstance(error, TooManyRuns) else None
    return error_response(request.scope, error.status, str(error), headers)


async def _http_error(request: Request, error: HTTPException) -> Response:
    unknown = error.detail in ("Not Found", "Method Not Allowed")
    detail = (
        f"{request.method} {clip(request.url.path, 200)} is not supported. /openapi.json lists what is."
        if unknown
        else error.detail
    )
    return error_response(request.scope, error.status_code, detail, error.headers)
