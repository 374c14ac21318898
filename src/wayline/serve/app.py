"""The FastAPI app, and the checks that every request passes before a route sees it."""

import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wayline import extras
from wayline.serve import commands, completions, console, cron_routes, routes, writes
from wayline.serve.access import Who, identify
from wayline.serve.errors import error_response, refuse, route_path
from wayline.serve.graphs import Served
from wayline.serve.sender import Sender
from wayline.serve.service import Service
from wayline.serve.settings import Settings
from wayline.state.errors import AuthorError
from wayline.state.values import clip


def create_app(graphs: Mapping[str, Served], settings: Settings | None = None) -> FastAPI:
    """Return an app that serves the graphs under their names, with checkpoints in its own database.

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
    for module in (cron_routes, routes, writes, commands, completions, console):
        app.include_router(module.router)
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
        """Return the server's version, and who it takes the caller for."""
        about = {"owner": caller.owner, "reviewer": caller.reviewer, "self_review": settings.self_review}
        return {"version": app.version, "flags": {"assistants": True, "crons": True}, **about}

    @app.get("/metrics")
    async def metrics() -> Response:
        await service.update_gauges()
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_http_error)
    return app


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """Say what is invalid in one sentence, which the SDK shows, without echoing the request."""
    found = [
        (".".join(map(str, each["loc"][1:])), "is not supported" if each["type"] == "extra_forbidden" else each["msg"])
        for each in error.errors()
    ]
    message = "; ".join(f"{clip(where, 80) or 'body'}: {what}" for where, what in found[:5])
    return error_response(request.scope, 422, message)


async def _http_error(request: Request, error: HTTPException) -> Response:
    detail = error.detail
    if type(error) is HTTPException and error.status_code in (404, 405):  # the router's. Ours are FastAPI's subclass
        detail = f"{request.method} {clip(request.url.path, 200)} is not supported. /openapi.json lists what is."
    return error_response(request.scope, error.status_code, detail, error.headers)


MAX_DEPTH = 32
_OPEN = ("/", "/ok", "/health", "/openapi.json")
_OUTAGE = "The database cannot be reached or written to, or its disk is full. Try again."
log = logging.getLogger("wayline")


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service, self.settings = app, service, service.settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        begun = False
        sender: Sender | None = None

        async def counted(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun = True
                self.service.metrics.requests.labels(message["status"]).inc()
                is_stream = Headers(raw=message.get("headers", [])).get("content-type", "").startswith("text/event-")
                if sender and not is_stream:
                    await sender.answer()
            await send(message)

        await self.service.start()  # a mounted app gets no lifespan events of its own
        try:
            body, sender = await self._admit(scope, receive)
            try:
                await self.app(scope, _replaying(body, sender.disconnected), counted)
            finally:
                await sender.close()
        except Exception as error:
            if begun or (refusal := self._refusal_for(error)) is None:
                raise
            await error_response(scope, refusal.status_code, refusal.detail, refusal.headers)(scope, receive, counted)

    async def _admit(self, scope: Scope, receive: Receive) -> tuple[bytes, Sender]:
        """Note who the caller is, and return the body and its sender."""
        body = await self._body(receive)
        request = Request(scope, _replaying(body, receive))
        if route_path(scope) not in _OPEN:
            request.state.caller = await identify(request, self.settings)
        try:
            _check_json(data := json.loads(body) if body else None)
        except (ValueError, RecursionError) as error:
            refuse(f"The body must be plain JSON, at most {MAX_DEPTH} levels deep: {str(error)[:200]!a}")
        request.state.sender = sender = Sender(scope, receive, data)
        return body, sender

    async def _body(self, receive: Receive) -> bytes:
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self.settings.max_body:
                refuse(f"The body is over {self.settings.max_body:,} bytes. The server's --max-body sets that.", 413)
            if not message.get("more_body"):
                break
        return bytes(body)

    def _refusal_for(self, error: Exception) -> HTTPException | None:
        if isinstance(error, HTTPException):
            return error
        if isinstance(error, AuthorError):
            log.error("the server is set up wrongly", exc_info=error)
            return HTTPException(500, f"The server is set up wrongly. {error}")
        if self.service.store.database.is_outage(error):
            self.service.store.has_failed = True
            log.error("the database failed", extra={"cause": repr(error)})
            return HTTPException(503, _OUTAGE)
        return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    first: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return first.pop() if first else await receive()

    return replay


def _check_json(data: object) -> None:
    """Refuse what a checkpoint or a reply could not hold."""
    level = [data]
    for _ in range(MAX_DEPTH):
        if any(type(value) is int and not -(2**63) <= value < 2**63 for value in level):
            raise ValueError("an integer is too large")
        level = [x for v in level if isinstance(v, dict | list) for x in (v.values() if isinstance(v, dict) else v)]
    if level:
        raise ValueError("it is deeper")
    encoded = json.dumps(data, allow_nan=False, ensure_ascii=False).encode()  # raises for NaN and lone surrogates
    if rb"\u0000" in encoded.replace(rb"\\", b""):
        raise ValueError("text holds a NUL character")
