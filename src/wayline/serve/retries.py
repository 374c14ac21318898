"""Know a client's retry from a new request, so that the retry joins the run that the first request started.

Each run has a row in `wayline_requests`, with what was sent and how its latest sender fared: it is `waiting`, has
`left`, or was `answered`. A process renews `heard` for the senders that wait on it, so others can tell if it has died.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial

from wayline.serve.database import ROWS_PER_QUERY, Query, Row
from wayline.serve.errors import refuse
from wayline.serve.sender import OnLeave, Outcome, Sender
from wayline.serve.settings import Caller, stored_context
from wayline.serve.store import Store
from wayline.state.values import digest

log = logging.getLogger("wayline")
KEY_SECONDS = 24 * 3600
RETRY_SECONDS = 15 * 60
"""How long after its run's end a request with no key can be retried. OpenAI's SDKs wait ten minutes for a reply."""
HEARTBEAT_SECONDS = 1.0
_DEAD_AFTER = 5.0
_OVERTAKING = 0.2
"""By how many seconds a retry may arrive before the disconnect of the request that it repeats."""
_RUNS = "wayline_requests JOIN wayline_runs ON id = run"
_IS_OVER = "status NOT IN ('delayed', 'pending', 'running') AND heard < ? AND updated < ?"


class KeyTaken(Exception):
    """A request with the same idempotency key has just been stored."""


@dataclass(frozen=True)
class Sending:
    """A request for a run, as it is compared with earlier ones."""

    sender: Sender
    caller: Caller
    on_leave: OnLeave

    @property
    def content(self) -> str:
        return digest(self.caller.owner, stored_context(self.caller), self.sender.content)

    @property
    def key(self) -> str | None:
        return self.sender.key and digest(self.caller.owner, self.sender.key)

    async def insert(self, query: Query, thread: str, run: str) -> None:
        """Store the request, in the transaction that stores its run."""
        if not await query(
            "INSERT INTO wayline_requests VALUES (?, ?, ?, ?, ?, 'waiting', ?, 0, ?) "
            "ON CONFLICT DO NOTHING RETURNING run",
            *(run, thread, self.content, self.key, self.sender.id, self.sender.retries, time.time()),
        ):
            raise KeyTaken


class Retries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[str, Sender] = {}
        """The senders that wait on this process, by id."""

    async def join(self, sending: Sending) -> Row | None:
        """Return the run that this request is a retry of, if there is one. If it was stopped, it goes on."""
        while earlier := await self._earlier(sending):
            async with self._store.locked(earlier["thread"]) as (query, thread):
                if thread is None or thread["status"] == "deleting":
                    return None
                if await query(
                    "UPDATE wayline_requests SET sender = ?, state = 'waiting', retries = ?, seen = 0, heard = ? "
                    "WHERE run = ? AND sender = ? RETURNING run",
                    *(sending.sender.id, sending.sender.retries, time.time(), earlier["run"], earlier["sender"]),
                ):
                    return await self._store.take_back(query, thread, earlier["run"], sending.caller)
        return None

    async def _earlier(self, sending: Sending) -> Row | None:
        if sending.key:
            found = await self._store.query("SELECT * FROM wayline_requests WHERE key = ?", sending.key)
            if found and found[0]["content"] != sending.content:
                refuse("This Idempotency-Key was used for another request. Give each request a key of its own.")
            return found[0] if found else None
        alike = await self._alike(sending)
        if retries := sending.sender.retries:  # even one that seems answered: its reply may have been lost
            tried_before = (row for row in alike if row["retries"] < retries)
            return next((row for row in alike if row["state"] == "left"), None) or next(tried_before, None)
        if any(row["state"] == "answered" for row in alike):  # the client has moved on, and retries only this one
            sql = "DELETE FROM wayline_requests WHERE content = ? AND key IS NULL AND state = 'answered'"
            await self._store.query(sql, sending.content)
        return await self._unanswered(sending, alike)

    async def _alike(self, sending: Sending) -> list[Row]:
        """Return the caller's recent requests with the same content and no key, newest first."""
        since = time.time() - RETRY_SECONDS
        return await self._store.query(
            f"SELECT wayline_requests.*, status, cancelled FROM {_RUNS} "
            f"WHERE content = ? AND key IS NULL AND NOT ({_IS_OVER}) ORDER BY created DESC",
            *(sending.content, since, since),
        )

    async def _unanswered(self, sending: Sending, alike: list[Row]) -> Row | None:
        """Return one of the requests whose sender has left with no answer, or whose process has died."""
        first_heard, began = {row["sender"]: row["heard"] for row in alike}, time.monotonic()
        while True:
            for row in alike:
                if row["state"] == "left" and not await self._saw_result(row):
                    return row
            waiting = [row for row in alike if row["state"] == "waiting"]
            silent = [
                row for row in waiting if row["heard"] == first_heard.get(row["sender"]) and not self._is_here(row)
            ]
            waited = time.monotonic() - began
            if silent and waited > _DEAD_AFTER:
                return silent[0]
            if not silent and (not waiting or waited > _OVERTAKING):
                return None
            await asyncio.sleep(_OVERTAKING / 2)
            alike = await self._alike(sending)

    def _is_here(self, row: Row) -> bool:
        return row["sender"] in self._waiting and not self._waiting[row["sender"]].is_gone

    async def _saw_result(self, row: Row) -> bool:
        """Return whether the sender left a stream only once it had the run's last state, which is an answer too."""
        is_whole = row["status"] == "success" or (row["status"] == "interrupted" and not row["cancelled"])
        later = "SELECT 1 FROM wayline_events WHERE run = ? AND id > ? AND name IN ('values', 'updates') LIMIT 1"
        return bool(row["seen"]) and is_whole and not await self._store.query(later, row["run"], row["seen"])

    def follow(self, sending: Sending) -> None:
        """Have the end of the request noted, which its row now waits for."""
        self._waiting[sending.sender.id] = sending.sender
        sending.sender.on_end = partial(self._end, sending)

    async def _end(self, sending: Sending, how: Outcome) -> None:
        sender = sending.sender
        try:
            if how == "answered":
                sql = "UPDATE wayline_requests SET state = 'answered', heard = ? WHERE sender = ? AND state = 'waiting'"
                await self._store.query(sql, time.time(), sender.id)
            else:
                await self.leave(sender.id, sending.on_leave if how == "left" else "continue", sender.seen)
        except Exception as error:  # the reply matters more. The request then counts as unanswered
            log.warning("the end of a request was not stored", extra={"cause": repr(error)})
        finally:
            self._waiting.pop(sender.id, None)

    async def leave(self, sender: str, on_leave: OnLeave, seen: int = 0) -> None:
        """Note that a sender has left, and act on its run, unless a retry has joined that meanwhile."""
        for row in await self._store.query("SELECT * FROM wayline_requests WHERE sender = ?", sender):
            async with self._store.locked(row["thread"]) as (query, _):
                if await query(
                    "UPDATE wayline_requests SET state = 'left', seen = ?, heard = ? "
                    "WHERE sender = ? AND state = 'waiting' RETURNING run",
                    *(seen, time.time(), sender),
                ):
                    await self._store.leave(query, row["thread"], row["run"], on_leave)
            self._store.notify_cancelled(row["run"])

    async def note_answered(self, run: Row, caller: Caller) -> None:
        """Note that the caller has read the run's end, or cancelled it, by its id. Its request is then answered."""
        if run["caller"] == caller.owner:
            await self._store.query("UPDATE wayline_requests SET state = 'answered' WHERE run = ?", run["id"])

    async def beat(self) -> None:
        ids = list(self._waiting)
        for start in range(0, len(ids), ROWS_PER_QUERY):
            batch = ids[start : start + ROWS_PER_QUERY]
            sql = f"UPDATE wayline_requests SET heard = ? WHERE sender IN ({', '.join('?' * len(batch))})"
            await self._store.query(sql, time.time(), *batch)

    async def sweep(self) -> None:
        """Forget the requests that can no longer be retried."""
        for keys, seconds in (("key IS NULL", RETRY_SECONDS), ("key IS NOT NULL", KEY_SECONDS)):
            since, old = time.time() - seconds, f"SELECT run FROM {_RUNS} WHERE {keys} AND {_IS_OVER}"
            await self._store.query(f"DELETE FROM wayline_requests WHERE run IN ({old})", since, since)
