"""The client of one HTTP request: what it sent, and whether it stayed for the answer."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Literal

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from wayline.serve.errors import route_path

OnLeave = Literal["continue", "abandon", "stop", "cancel"]
"""What becomes of a run whose client leaves.

An abandoned run goes on until a chat page replaces it. A stopped one starts no further call, and a cancelled one also
has its calls under way cut short.
"""
Outcome = Literal["answered", "left", "failed"]


class Sender:
    def __init__(self, scope: Scope, receive: Receive, body: object) -> None:
        """`receive` has given the whole body already, so it can only report a disconnect."""
        headers = Headers(scope=scope)
        count = headers.get("x-stainless-retry-count", "")
        self.id = str(uuid.uuid4())
        self.body = body
        self.content: object = [route_path(scope), body]
        """What is the same when the client sends the request again."""
        self.key = headers.get("idempotency-key") or None
        self.retries = int(count) if count.isdecimal() and len(count) < 10 else 0
        """How often the client says that it has sent the request before, as OpenAI's SDKs do."""
        self.seen = 0
        """The id of the last event with the graph's state that the client was streamed."""
        self.on_end: Callable[[Outcome], Awaitable[None]] | None = None
        self._receive = receive
        self._disconnect: asyncio.Future[Message] | None = None

    @property
    def is_gone(self) -> bool:
        return self._disconnect is not None and self._disconnect.done()

    def watch(self) -> asyncio.Future[Message]:
        """Start to listen for a disconnect, and return its future. One listener serves all who wait for it."""
        self._disconnect = self._disconnect or asyncio.ensure_future(self._receive())
        return self._disconnect

    async def disconnected(self) -> Message:
        return await asyncio.shield(self.watch())

    async def answer(self) -> None:
        """Note that the client is getting its answer. Call this first, since it may hang up as soon as it has that."""
        await self._end("left" if self.is_gone else "answered")

    async def close(self) -> None:
        """End the request. If the client has neither left nor been answered, the server has failed it."""
        try:
            await self._end("left" if self.is_gone else "failed")
        finally:
            if self._disconnect:
                self._disconnect.cancel()

    async def _end(self, how: Outcome) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end:
            await asyncio.shield(on_end(how))
