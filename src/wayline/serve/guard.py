"""What every request must pass before a route sees it."""

import json
import logging

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wayline.serve.errors import error_response, refuse, route_path
from wayline.serve.login import identify
from wayline.serve.service import Service
from wayline.state.errors import AuthorError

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

        async def counted(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun = True
                self.service.metrics.requests.labels(message["status"]).inc()
            await send(message)

        await self.service.start()  # a mounted app gets no lifespan events of its own
        try:
            body = await self._admit(scope, receive)
            await self.app(scope, _replaying(body, receive), counted)
        except Exception as error:
            if begun or (refusal := self._refusal_for(error)) is None:
                raise
            await error_response(scope, refusal.status_code, refusal.detail, refusal.headers)(scope, receive, counted)

    async def _admit(self, scope: Scope, receive: Receive) -> bytes:
        """Note who the caller is, and return the body."""
        body = await self._body(receive)
        if route_path(scope) not in _OPEN:
            request = Request(scope, _replaying(body, receive))
            request.state.caller = await identify(request, self.settings)
        try:
            _check_json(json.loads(body) if body else None)
        except (ValueError, RecursionError) as error:
            refuse(f"The body must be plain JSON, at most {MAX_DEPTH} levels deep: {str(error)[:200]!a}")
        return body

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
