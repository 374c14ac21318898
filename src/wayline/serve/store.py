"""Threads, runs and stream events, in SQL that SQLite and PostgreSQL both take."""

import asyncio
import json
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastapi import HTTPException

from wayline.serve.database import Database, Query, Row
from wayline.state.errors import AuthorError

MIGRATIONS = [
    [
        """CREATE TABLE wayline_threads (
            key TEXT PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL, graph TEXT, metadata TEXT NOT NULL,
            status TEXT NOT NULL, temporary INTEGER NOT NULL, epoch INTEGER NOT NULL, runs INTEGER NOT NULL,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE wayline_runs (
            id TEXT PRIMARY KEY, thread TEXT NOT NULL, number INTEGER NOT NULL, owner TEXT NOT NULL,
            graph TEXT NOT NULL, request TEXT NOT NULL, status TEXT NOT NULL, cancelled INTEGER NOT NULL,
            tries INTEGER NOT NULL, checkpoint TEXT, output TEXT,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE wayline_events (
            run TEXT NOT NULL, id INTEGER NOT NULL, name TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, id))""",
        "CREATE INDEX wayline_threads_by_owner ON wayline_threads (owner, created)",
        "CREATE INDEX wayline_threads_by_age ON wayline_threads (temporary, updated)",
        "CREATE UNIQUE INDEX wayline_runs_by_thread ON wayline_runs (thread, number)",
        "CREATE INDEX wayline_runs_unfinished ON wayline_runs (owner) WHERE status IN ('pending', 'running')",
    ],
]
"""The database's format version is how many of these it has had. Add to the list; never change an entry."""

UNFINISHED = ("pending", "running")
_UNFINISHED = "status IN ('pending', 'running')"
Event = tuple[str, str]


class TakenOver(Exception):
    """Another worker has the thread now, so this one must write nothing more."""


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._signals: weakref.WeakValueDictionary[str, asyncio.Event] = weakref.WeakValueDictionary()

    async def query(self, sql: str, *values: Any) -> list[Row]:
        async with self.database.transaction() as query:
            return await query(sql, *values)

    async def migrate(self) -> None:
        async with self.database.transaction(exclusive=True) as query:
            await query("CREATE TABLE IF NOT EXISTS wayline_migrations (version INTEGER PRIMARY KEY)")
            version = len(await query("SELECT version FROM wayline_migrations"))
            if version > len(MIGRATIONS):
                raise AuthorError(
                    f"The database has format version {version}, and this Wayline reads {len(MIGRATIONS)}. Upgrade it."
                )
            for number, statements in enumerate(MIGRATIONS[version:], version + 1):
                for statement in statements:
                    await query(statement)
                await query("INSERT INTO wayline_migrations VALUES (?)", number)

    def signal(self, topic: str) -> asyncio.Event:
        """Set when this process next changes the topic. Take it before reading, so that no change is missed."""
        return self._signals.setdefault(topic, asyncio.Event())

    def _notify(self, *topics: str) -> None:
        for topic in topics:
            if signal := self._signals.pop(topic, None):
                signal.set()

    async def wait(self, signal: asyncio.Event, at_least: float = 0.0) -> None:
        try:
            async with asyncio.timeout(max(at_least, self.database.poll)):
                await signal.wait()
        except TimeoutError:
            return

    async def add_thread(self, owner: str, id: str, metadata: dict[str, Any], temporary: bool = False) -> Row | None:
        """Ids are the owner's own, so nobody can learn of another's. None if the id is taken."""
        now = time.time()
        rows = await self.query(
            "INSERT INTO wayline_threads VALUES (?, ?, ?, NULL, ?, 'idle', ?, 0, 0, ?, ?) "
            "ON CONFLICT DO NOTHING RETURNING *",
            *(f"{owner}/{id}" if owner else id, owner, id, json.dumps(metadata), int(temporary), now, now),
        )
        return rows[0] if rows else None

    async def thread(self, owner: str, id: str) -> Row:
        if rows := await self.query(
            "SELECT * FROM wayline_threads WHERE key = ? AND owner = ?", f"{owner}/{id}" if owner else id, owner
        ):
            return rows[0]
        raise HTTPException(404, f"There is no thread {id}.")

    async def run(self, thread: str, id: str) -> Row:
        if rows := await self.query("SELECT * FROM wayline_runs WHERE id = ? AND thread = ?", id, thread):
            return rows[0]
        raise HTTPException(404, f"The thread has no run {id}.")

    async def _locked(self, query: Query, thread: str, epoch: int | None = None) -> Row | None:
        """Whatever changes a thread or its runs takes this lock first."""
        rows = await query(f"SELECT * FROM wayline_threads WHERE key = ?{self.database.lock_row}", thread)
        if epoch is not None and (not rows or rows[0]["epoch"] != epoch):
            raise TakenOver
        return rows[0] if rows else None

    async def accept(
        self, thread: Row, request: dict[str, Any], most: int, wake: Callable[[str], Awaitable[None]]
    ) -> Row:
        """Store a run. The scheduler is woken first, under the lock, so a death here cannot strand the run."""
        key, graph, now = thread["key"], request["assistant_id"], time.time()
        async with self.database.transaction() as query:
            if (current := await self._locked(query, key)) is None or current["status"] == "deleting":
                raise HTTPException(404, f"There is no thread {thread['id']}.")
            if current["graph"] not in (None, graph):
                raise HTTPException(409, f"The thread belongs to the graph {current['graph']}. Use a new thread.")
            if current["status"] == "busy" and request["multitask_strategy"] == "reject":
                raise HTTPException(
                    409, 'The thread has a run already. Wait for it, or send multitask_strategy="enqueue".'
                )
            if (
                await query(
                    f"SELECT count(*) AS n FROM wayline_runs WHERE owner = ? AND {_UNFINISHED}", thread["owner"]
                )
            )[0]["n"] >= most:
                raise HTTPException(429, f"{most} runs are waiting already. Try again soon.", {"Retry-After": "5"})
            await query(
                "UPDATE wayline_threads SET graph = ?, status = 'busy', runs = runs + 1, updated = ? WHERE key = ?",
                graph,
                now,
                key,
            )
            values = (
                str(uuid.uuid4()),
                key,
                current["runs"] + 1,
                thread["owner"],
                graph,
                json.dumps(request),
                now,
                now,
            )
            rows = await query(
                "INSERT INTO wayline_runs VALUES (?, ?, ?, ?, ?, ?, 'pending', 0, 0, NULL, NULL, ?, ?) RETURNING *",
                *values,
            )
            await wake(key)
        return rows[0]

    async def claim(self, thread: str) -> Row | None:
        """Take the thread's oldest unfinished run. The new `epoch` shuts out whoever had it before."""
        async with self.database.transaction() as query:
            current = await self._locked(query, thread)
            rows = await query(
                f"SELECT * FROM wayline_runs WHERE thread = ? AND {_UNFINISHED} ORDER BY number LIMIT 1", thread
            )
            if not current or not rows:
                return None
            await query("UPDATE wayline_threads SET epoch = epoch + 1 WHERE key = ?", thread)
            await query(
                "UPDATE wayline_runs SET status = 'running', updated = ? WHERE id = ?",
                time.time(),
                rows[0]["id"],
            )
        return {**rows[0], "epoch": current["epoch"] + 1, "thread_id": current["id"]}

    async def add_events(self, run: Row, events: Sequence[Event]) -> None:
        async with self.database.transaction() as query:
            await self._locked(query, run["thread"], run["epoch"])
            await _append(query, run["id"], events)
        self._notify(f"events {run['id']}")

    async def finish(
        self, run: Row, status: str, thread_status: str, output: Any, checkpoint: str | None, events: Sequence[Event]
    ) -> None:
        async with self.database.transaction() as query:
            await self._locked(query, run["thread"], run["epoch"])
            await _append(query, run["id"], events)
            values = (status, json.dumps(output), checkpoint, now := time.time(), run["id"])
            await query(
                "UPDATE wayline_runs SET status = ?, output = ?, checkpoint = ?, updated = ? WHERE id = ?", *values
            )
            more = f"EXISTS (SELECT 1 FROM wayline_runs WHERE thread = key AND wayline_runs.{_UNFINISHED})"
            await query(
                f"UPDATE wayline_threads SET status = CASE WHEN {more} THEN 'busy' ELSE ? END, "
                "updated = ? WHERE key = ?",
                thread_status,
                now,
                run["thread"],
            )
        self._notify(f"events {run['id']}", f"end {run['id']}")

    async def cancel(self, run: Row) -> bool:
        """A run that waits behind another ends at once. Any other is ended by whoever runs it."""
        async with self.database.transaction() as query:
            await self._locked(query, run["thread"])
            waiting = [
                row["id"]
                for row in await query(
                    f"SELECT id FROM wayline_runs WHERE thread = ? AND {_UNFINISHED} ORDER BY number", run["thread"]
                )
            ]
            if run["id"] in waiting[1:]:
                await query("UPDATE wayline_runs SET status = 'interrupted', output = '{}' WHERE id = ?", run["id"])
            if run["id"] in waiting:
                await query("UPDATE wayline_runs SET cancelled = 1, updated = ? WHERE id = ?", time.time(), run["id"])
        self._notify(f"cancel {run['id']}", f"events {run['id']}", f"end {run['id']}")
        return run["id"] in waiting

    async def delete(self, thread: str, idle_since: float | None = None) -> bool:
        """Marked first, so that no run starts meanwhile and a delete that was cut short is finished later."""
        async with self.database.transaction() as query:
            current = await self._locked(query, thread)
            if (
                not current
                or current["status"] == "busy"
                or (idle_since and current["updated"] > idle_since and current["status"] != "deleting")
            ):
                return current is None
            await query("UPDATE wayline_threads SET status = 'deleting' WHERE key = ?", thread)
        await self.database.saver.adelete_thread(thread)
        async with self.database.transaction() as query:
            await query(
                "DELETE FROM wayline_events WHERE run IN (SELECT id FROM wayline_runs WHERE thread = ?)", thread
            )
            await query("DELETE FROM wayline_runs WHERE thread = ?", thread)
            await query("DELETE FROM wayline_threads WHERE key = ?", thread)
        return True

    async def sweep(self, retention_days: float | None) -> None:
        """Delete the threads of threadless runs after an hour, and others after the retention time."""
        for temporary, days in ((1, min(1 / 24, retention_days or 1)), (0, retention_days)):
            since = 1.0 if days is None else time.time() - days * 86400
            old = "SELECT key FROM wayline_threads WHERE temporary = ? AND updated < ? AND status IN ('idle', 'error')"
            for row in await self.query(
                f"{old} UNION SELECT key FROM wayline_threads WHERE status = 'deleting'", temporary, since
            ):
                await self.delete(row["key"], since)


async def _append(query: Query, run: str, events: Sequence[Event]) -> None:
    for start in range(0, len(events), 500):
        last = (await query("SELECT coalesce(max(id), 0) AS id FROM wayline_events WHERE run = ?", run))[0]["id"]
        rows = [(run, last + number, *event) for number, event in enumerate(events[start : start + 500], 1)]
        await query(
            f"INSERT INTO wayline_events VALUES {', '.join(['(?, ?, ?, ?)'] * len(rows))}",
            *(v for row in rows for v in row),
        )
