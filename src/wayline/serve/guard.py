"""What every request must pass before a route sees it."""

import hmac
import ipaddress
import json
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wayline.serve.service import Service

MAX_DEPTH = 32
_OPEN = ("/ok", "/health", "/openapi.json")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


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

        request = Request(scope, receive)
        try:
            if scope["path"].removeprefix(scope.get("root_path", "")) not in _OPEN:
                request.state.owner = self._owner(request)
            first = [{"type": "http.request", "body": await self._body(request)}]
        except HTTPException as refusal:
            return await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(
                scope, receive, counted
            )

        async def replay() -> Message:
            return first.pop() if first else await receive()

        await self.service.start()  # a mounted app gets no lifespan events of its own
        try:
            await self.app(scope, replay, counted)
        except Exception as error:
            if begun or not self.service.store.database.is_outage(error):
                raise
            await JSONResponse({"detail": "The database cannot be reached. Try again."}, 503)(scope, receive, counted)

    def _owner(self, request: Request) -> str:
        headers, keys = request.headers, self.settings.api_keys
        if keys:
            given = (headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")).encode()
            for key, owner in keys.items():
                if hmac.compare_digest(given, key.encode()):
                    return owner
            raise HTTPException(
                401, "Send an API key, as X-Api-Key or as a bearer token.", {"WWW-Authenticate": "Bearer"}
            )
        # Without keys, a web page could reach this machine through the user's browser, or through a name of its own.
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            is_local = is_loopback(urlsplit(f"//{host}").hostname) and (
                not request.client or is_loopback(request.client.host)
            )
        except ValueError:
            is_local = False
        if not is_local:
            raise HTTPException(403, "A server without API keys answers only this machine, as localhost or 127.0.0.1.")
        if origin not in (None, f"http://{host}", *self.settings.origins):
            raise HTTPException(403, "Pages of this origin may not call the server. List it with --origin.")
        return ""

    async def _body(self, request: Request) -> bytes:
        body = bytearray()
        while (message := await request.receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self.settings.max_body:
                raise HTTPException(413, f"The body is over {self.settings.max_body:,} bytes.")
            if not message.get("more_body"):
                break
        try:
            _check_json(json.loads(body) if body else None)
        except (ValueError, RecursionError) as error:
            raise HTTPException(
                422, f"The body must be plain JSON, at most {MAX_DEPTH} levels deep: {str(error)[:200]!a}"
            ) from None
        return bytes(body)


def _check_json(data: object) -> None:
    """Refuse what a checkpoint or a reply could not hold."""
    level = [data]
    for _ in range(MAX_DEPTH):
        if any(type(value) is int and not -(2**63) <= value < 2**63 for value in level):
            raise ValueError("an integer is too large")
        level = [x for v in level if isinstance(v, dict | list) for x in (v.values() if isinstance(v, dict) else v)]
    if level:
        raise ValueError("it is deeper")
    if "\\u0000" in json.dumps(data, allow_nan=False, ensure_ascii=False).encode().decode().replace("\\\\", ""):
        raise ValueError("text holds a NUL character")
