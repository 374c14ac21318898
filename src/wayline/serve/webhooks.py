"""Tell a URL that a run has ended: which URLs may be called, the outbox that holds each message, and its sender.

A message is stored in the transaction that ends its run, and is sent until its receiver takes it. A process that starts
a try moves the row's `due` past the try's end, so the other processes leave the row alone unless that process dies.
"""

import asyncio
import base64
import hmac
import json
import logging
import math
import random
import re
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import httpx
import prometheus_client

from wayline.serve.database import Database, Query, Row
from wayline.serve.errors import refuse
from wayline.serve.parts import Unpacker
from wayline.state.errors import AuthorError
from wayline.state.waits import as_iso

log = logging.getLogger("wayline")
TABLES = [
    """CREATE TABLE wayline_webhooks (
        id TEXT PRIMARY KEY, run TEXT NOT NULL, receiver TEXT NOT NULL, status TEXT NOT NULL, tries INTEGER NOT NULL,
        error TEXT, created DOUBLE PRECISION NOT NULL, due DOUBLE PRECISION NOT NULL, url TEXT, body TEXT)""",
    "CREATE INDEX wayline_webhooks_by_time ON wayline_webhooks (status, due, receiver)",
    "CREATE INDEX wayline_webhooks_by_run ON wayline_webhooks (run)",
]
"""`due` is when a pending message is next tried, and when any other had its last try."""
RETRY_SECONDS: Sequence[float] = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 8 * 3600, 12 * 3600)
"""The pause after each failed try. The try after the last pause is the last."""
TRY_SECONDS = 15.0
LEASE_SECONDS = 2 * TRY_SECONDS
DRAIN_SECONDS = 3.0
"""How long the tries under way may go on at a shutdown."""
SENDS_PER_RECEIVER = 16
SHARED_POLL_SECONDS = 1.0
KEPT_SECONDS = 7 * 86400
"""How long the outcome of a message can be read."""
_LONGEST_URL = 2048
_SHORTEST_KEY = 24


def check_url(url: str, allowed: Sequence[str]) -> None:
    """Refuse the request unless the URL may be called. No message quotes the URL, since it may hold a secret."""
    if not allowed:
        refuse("This server calls no webhooks. Start it with --allow-webhook PREFIX, or set allowed_webhooks.")
    try:
        parsed = _parse(url)
    except ValueError as error:
        refuse(f"The webhook {error}.")
    if not _is_allowed(parsed, allowed):
        refuse("The webhook is under none of this server's allowed prefixes. Have it added with --allow-webhook.")


def check_settings(allowed: Sequence[str], secret: str | None) -> None:
    """Raise `AuthorError` if a prefix or the secret cannot be used."""
    for number, prefix in enumerate(allowed, 1):
        try:
            if (parsed := _parse(prefix)).query or parsed.fragment or "*" in prefix:
                raise ValueError("must be the start of a URL, with no query, fragment or wildcard")
        except ValueError as error:
            raise AuthorError(f"The allowed webhook prefix number {number} {error}.") from None
    _signing_keys(secret)


def _parse(text: str) -> httpx.URL:
    """Read a URL as the sender does. The text of a `ValueError` says what the URL must be."""
    try:
        url = httpx.URL(text)
        is_absolute = url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16)
    except (httpx.InvalidURL, ValueError):
        is_absolute = False
    if not is_absolute:
        raise ValueError("must be an absolute http or https URL, such as https://example.com/hooks")
    if len(text) > _LONGEST_URL:
        raise ValueError(f"must have at most {_LONGEST_URL} characters")
    if url.userinfo:
        raise ValueError("must have no user name or password. Check the signature, or put a token in the query")
    # Receivers differ in how often they decode a path, and in what ends a segment.
    path = re.split("[?#]", text)[0]
    while (decoded := unquote(path)) != path:
        path = decoded
    if {".", ".."} & {segment.strip() for segment in re.split(r"[/\\;?#\0]", path)}:
        raise ValueError("must have no . or .. in its path")
    return url


def _is_allowed(url: httpx.URL, allowed: Sequence[str]) -> bool:
    """Return whether a prefix has the URL's scheme, host and port, and the first whole segments of its path."""
    path = url.raw_path.partition(b"?")[0]
    return any(
        _receiver(url) == _receiver(prefix)
        and (path == prefix.raw_path or path.startswith(prefix.raw_path.removesuffix(b"/") + b"/"))
        for prefix in map(_parse, allowed)
    )


def _receiver(url: httpx.URL) -> str:
    """Return the URL's origin, which is the only part that may be logged."""
    return f"{url.scheme}://{url.netloc.decode()}"


def _signing_keys(secret: str | None) -> list[bytes]:
    """Return the key of each secret. There are several, with commas between, while one replaces another."""
    secrets = [each.strip().removeprefix("whsec_") for each in secret.split(",")] if secret else []
    with suppress(ValueError):
        keys = [base64.b64decode(each + "=" * (-len(each) % 4), validate=True) for each in secrets]
        if all(len(key) >= _SHORTEST_KEY for key in keys):
            return keys
    raise AuthorError(
        f"A webhook secret must be whsec_ and {_SHORTEST_KEY} or more bytes in base64. "
        "Make one with: echo whsec_$(openssl rand -base64 32)"
    )


async def enqueue(query: Query, run: Row, started: float | None = None) -> None:
    """Store the message of a run that asked for one. Call this with its new row, in the transaction that ends it.

    The message holds its whole body, so it is still sent if the thread is deleted.
    """
    request = json.loads(run["request"])
    if not (url := request.get("webhook")):
        return
    [thread] = await query("SELECT id FROM wayline_threads WHERE key = ?", run["thread"])
    unpacker = Unpacker(run["thread"])
    await unpacker.load(query, [run["output"]])
    output, now = json.loads(unpacker.unpack(run["output"])), time.time()
    body = {
        "run_id": run["id"],
        "thread_id": thread["id"],
        "assistant_id": run["graph"],
        "status": run["status"],
        "metadata": request["metadata"] or {},
        "multitask_strategy": request["multitask_strategy"],
        # A reviewer's run has the owner's context and config, which the reviewer may not see.
        "kwargs": {"input": request["input"], "command": request["command"]},
        "created_at": as_iso(run["created"]),
        "updated_at": as_iso(run["updated"]),
        "run_started_at": None if started is None else as_iso(started),
        "run_ended_at": as_iso(now),
        **({"values": {}, "error": output["__error__"]} if run["status"] == "error" else {"values": output}),
    }
    await query(
        "INSERT INTO wayline_webhooks VALUES (?, ?, ?, 'pending', 0, NULL, ?, ?, ?, ?)",
        *(f"msg_{uuid.uuid4().hex}", run["id"], _receiver(httpx.URL(url)), now, now, url, json.dumps(body)),
    )


async def delivery(query: Query, run: str) -> dict[str, Any] | None:
    """Return the `status`, `tries` and last `error` of the run's newest message, if it has one."""
    sql = "SELECT status, tries, error FROM wayline_webhooks WHERE run = ? ORDER BY created DESC LIMIT 1"
    return next(iter(await query(sql, run)), None)


@dataclass(frozen=True)
class _Failure:
    """Why a try failed. It holds nothing that the receiver wrote, and no part of the URL."""

    cause: str
    is_final: bool = False
    retry_after: float = 0.0


class Outbox:
    """Sends the stored messages. Any number of processes may each run one on the same database."""

    def __init__(
        self,
        database: Database,
        allowed: Sequence[str],
        secret: str | None,
        *,
        is_shared: bool,
        registry: prometheus_client.CollectorRegistry | None = None,
    ) -> None:
        """`is_shared` says that other processes store messages too, so this one has to look for them."""
        check_settings(allowed, secret)
        self._database, self._allowed, self._keys = database, allowed, _signing_keys(secret)
        self._poll = SHARED_POLL_SECONDS if is_shared else math.inf
        self._changed = asyncio.Event()
        self._sending: dict[asyncio.Task[None], str] = {}
        """Each try under way, with its receiver."""
        self._outcomes = prometheus_client.Counter(
            "wayline_webhooks", "Tries to send a webhook", ["outcome"], registry=registry
        )

    def notify(self) -> None:
        """Look for messages now. Call this once a transaction that may have stored one has committed."""
        self._changed.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Send in the background. A process that allows no prefix leaves the messages to the others."""
        if not self._allowed:
            yield
            return
        if not self._keys:
            log.warning("webhooks are not signed, since WAYLINE_WEBHOOK_SECRET is not set")
        # A bare transport follows no redirect and keeps no cookie. httpx's client would also log each whole URL.
        async with httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None)) as transport:
            dispatcher = asyncio.create_task(self._dispatch(transport))
            try:
                yield
            finally:
                dispatcher.cancel()
                await asyncio.wait([dispatcher])
                if self._sending:
                    _, late = await asyncio.wait(self._sending, timeout=DRAIN_SECONDS)
                    for task in late:
                        task.cancel()
                    await asyncio.gather(*late, return_exceptions=True)

    async def _dispatch(self, transport: httpx.AsyncHTTPTransport) -> None:
        while True:
            self._changed.clear()
            try:
                pause = min(await self._start_next(transport), self._poll)
            except Exception as error:
                log.warning("the webhooks could not be read; trying again", extra={"cause": type(error).__name__})
                pause = 2
            if pause > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if pause == math.inf else pause):
                        await self._changed.wait()

    async def _start_next(self, transport: httpx.AsyncHTTPTransport) -> float:
        """Start a try of the message that is due first, and return the seconds until there may be another."""
        full = [receiver for receiver, count in Counter(self._sending.values()).items() if count >= SENDS_PER_RECEIVER]
        has_room = "status = 'pending'" + " AND receiver <> ?" * len(full)
        async with self._database.transaction() as query:
            first = await query(f"SELECT id, due FROM wayline_webhooks WHERE {has_room} ORDER BY due LIMIT 1", *full)
            if not first:
                return math.inf
            if (seconds := float(first[0]["due"]) - time.time()) > 0:
                return seconds
            claimed = await query(
                "UPDATE wayline_webhooks SET due = ?, tries = tries + 1 WHERE id = ? AND due = ? RETURNING *",
                *(time.time() + LEASE_SECONDS, first[0]["id"], first[0]["due"]),
            )
        for message in claimed:  # none, if another process came first
            task = asyncio.create_task(self._try(transport, message))
            self._sending[task] = message["receiver"]
            task.add_done_callback(self._free)
        return 0

    def _free(self, task: asyncio.Task[None]) -> None:
        del self._sending[task]
        self.notify()

    async def _try(self, transport: httpx.AsyncHTTPTransport, message: Row) -> None:
        about = {"run_id": message["run"], "webhook_id": message["id"], "receiver": message["receiver"]}
        about["try"] = message["tries"]
        try:
            async with asyncio.timeout(TRY_SECONDS):
                failure = await self._post(transport, message)
        except Exception as error:
            failure = _Failure(type(error).__name__)  # its text may quote the URL
        if failure is None:
            status, outcome, level, pause = "delivered", "delivered", logging.INFO, 0.0
        elif failure.is_final or message["tries"] > len(RETRY_SECONDS):
            status, outcome, level, pause = "failed", "failed", logging.ERROR, 0.0
        else:
            status, outcome, level = "pending", "postponed", logging.WARNING
            backoff = RETRY_SECONDS[message["tries"] - 1] * random.uniform(1, 1.1)
            pause = max(backoff, min(failure.retry_after, RETRY_SECONDS[-1]))
        cause = failure.cause if failure else None
        log.log(level, f"webhook {outcome}", extra={**about, "cause": cause})
        self._outcomes.labels(outcome).inc()
        try:
            await self._record(message, status, cause, pause)
        except Exception as error:
            log.warning(
                "webhook's outcome not stored; it is sent again", extra={**about, "cause": type(error).__name__}
            )

    async def _post(self, transport: httpx.AsyncHTTPTransport, message: Row) -> _Failure | None:
        # This failure is retried like any other, since in a rolling deploy another process may have the prefix.
        if not _is_allowed(url := _parse(message["url"]), self._allowed):
            return _Failure("The URL is no longer allowed")
        now = time.time()
        body = json.dumps({**json.loads(message["body"]), "webhook_sent_at": as_iso(now)}).encode()
        headers = {"content-type": "application/json", "user-agent": "wayline"}
        headers |= _standard_headers(message["id"], int(now), body, self._keys)
        reply = await transport.handle_async_request(httpx.Request("POST", url, headers=headers, content=body))
        await reply.aclose()  # unread, since it may have no end
        if reply.is_success:
            return None
        asked = reply.headers.get("retry-after", "")
        return _Failure(
            f"HTTP {reply.status_code}",
            is_final=reply.status_code == httpx.codes.GONE,
            retry_after=float(asked) if asked.isdecimal() else 0.0,
        )

    async def _record(self, message: Row, status: str, cause: str | None, pause: float) -> None:
        """Store how a try ended. A message that is not sent again loses its URL and its body."""
        now = time.time()
        async with self._database.transaction() as query:
            # If this process froze past its lease, a later try has begun, and only a delivery still counts.
            await query(
                "UPDATE wayline_webhooks SET status = ?, error = ?, due = ?"
                + ("" if status == "pending" else ", url = NULL, body = NULL")
                + " WHERE id = ? AND (? OR (status = 'pending' AND tries = ?))",
                *(status, cause, now + pause, message["id"], status == "delivered", message["tries"]),
            )
            old = "status IN ('delivered', 'failed') AND due < ?"
            await query(f"DELETE FROM wayline_webhooks WHERE {old}", now - KEPT_SECONDS)


def _standard_headers(id: str, timestamp: int, body: bytes, keys: Sequence[bytes]) -> dict[str, str]:
    """Return the headers of the Standard Webhooks specification."""
    signed = f"{id}.{timestamp}.".encode() + body
    signatures = " ".join(f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)
    headers = {"webhook-id": id, "webhook-timestamp": str(timestamp)}
    return headers | {"webhook-signature": signatures} if keys else headers
