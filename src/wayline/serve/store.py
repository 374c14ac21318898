"""Threads, runs and stream events, in SQL that SQLite and PostgreSQL both take."""

import asyncio
import json
import math
import secrets
import time
import uuid
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

from wayline.engine.run.journal import Journal
from wayline.serve.database import Database, Query, Row, insert_rows
from wayline.serve.errors import NotFound, TakenOver, refuse
from wayline.serve.parts import Packed, Unpacker, store_parts
from wayline.serve.sender import OnLeave
from wayline.serve.settings import Caller, stored_context

UNFINISHED = ("pending", "running")
_IS_UNFINISHED = "status IN ('pending', 'running')"
_UNFINISHED_RUNS = f"FROM wayline_runs WHERE thread = ? AND {_IS_UNFINISHED} ORDER BY number"
CANCELLED, CUT, STOPPED = 1, 2, 3
"""A run's `cancelled`. The last two say that its client left, with `cancel` or `stop`, and its retry undoes them."""
Event = tuple[str, Packed]
Wake = Callable[[str], Awaitable[None]]
"""All that a scheduler offers: see to it that this thread's unfinished runs are run, one at a time."""


@dataclass(frozen=True)
class Submission:
    """A run that has passed its checks."""

    request: dict[str, Any]
    caller: str
    context: str | None
    """The JSON of what `authenticate` gave for the thread's owner. It is erased once no run can need it."""
    replaces_abandoned: bool = False
    task: str | None = None
    """The start of its input, by which a list names the thread."""
    store_request: Callable[[Query, str, str], Awaitable[None]] | None = None
    """Stores what a retry is known by. It gets the run's transaction, the thread's key and the run's id."""


@dataclass(frozen=True)
class RunEnd:
    status: str
    thread_status: str
    output: Packed
    checkpoint: str | None
    was_stopped: bool


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.has_failed = False
        """Whether the database has failed since the last ping that it answered."""
        self._signals: weakref.WeakValueDictionary[str, asyncio.Event] = weakref.WeakValueDictionary()

    async def query(self, sql: str, *values: object) -> list[Row]:
        async with self.database.transaction() as query:
            return await query(sql, *values)

    async def ping(self) -> None:
        """Raise unless the database takes a write. After a failure it must take a large one, as a request may be."""
        await self.query("INSERT INTO wayline_probe VALUES (?)", secrets.token_hex(2**19 if self.has_failed else 8))
        await self.query("DELETE FROM wayline_probe")
        self.has_failed = False

    def signal(self, topic: str) -> asyncio.Event:
        """Return an event that is set when this process next changes the topic. Take it before reading."""
        return self._signals.setdefault(topic, asyncio.Event())

    def _notify(self, *topics: str) -> None:
        for topic in topics:
            if signal := self._signals.pop(topic, None):
                signal.set()

    async def wait(self, signal: asyncio.Event, at_least: float = 0.0, at_most: float = math.inf) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(at_most, max(at_least, self.database.poll))):
                await signal.wait()

    async def add_thread(self, owner: str, id: str, metadata: dict[str, Any], temporary: bool = False) -> Row | None:
        """Create a thread, or return None if the id is taken. Ids are per owner, so none reveals another's."""
        now = time.time()
        rows = await self.query(
            "INSERT INTO wayline_threads VALUES (?, ?, ?, NULL, ?, 'idle', ?, 0, 0, ?, ?, NULL) "
            "ON CONFLICT DO NOTHING RETURNING *",
            *(_key(owner, id), owner, id, json.dumps(metadata), int(temporary), now, now),
        )
        return rows[0] if rows else None

    async def adopt(self, id: str, graph: str, status: str, task: str | None, updated: float) -> None:
        """List a thread that was run outside the server. While a run of the server's has it, it is left alone."""
        await self.query(
            "INSERT INTO wayline_threads VALUES (?, '', ?, ?, '{}', ?, 0, 0, 0, ?, ?, ?) ON CONFLICT (key) DO UPDATE "
            "SET graph = excluded.graph, status = excluded.status, updated = excluded.updated WHERE status <> 'busy'",
            *(id, id, graph, status, updated, updated, task and task[:200]),
        )

    async def thread(self, owner: str, id: str) -> Row:
        if rows := await self.query(
            "SELECT * FROM wayline_threads WHERE key = ? AND owner = ?", _key(owner, id), owner
        ):
            return rows[0]
        raise NotFound(f"There is no thread {id}.")

    async def thread_of(self, run: Row) -> Row:
        if rows := await self.query("SELECT * FROM wayline_threads WHERE key = ?", run["thread"]):
            return rows[0]
        raise NotFound("The thread has been deleted.")

    async def journal(self, thread: str) -> Journal:
        """Return the journal of the thread's latest task, for reading."""
        journal = Journal(self.database.saver, {"configurable": {"thread_id": thread}})
        await journal.load()
        return journal

    async def run(self, thread: str, id: str) -> Row:
        if rows := await self.query("SELECT * FROM wayline_runs WHERE id = ? AND thread = ?", id, thread):
            return rows[0]
        raise NotFound(f"The thread has no run {id}.")

    async def threads(
        self, caller: Caller, sort_by: Literal["created_at", "updated_at"], *, descending: bool, limit: int, offset: int
    ) -> list[Row]:
        """Return one page of the caller's threads, and for a reviewer of those that wait for a decision."""
        whose = "owner = ? OR status = 'interrupted'" if caller.reviewer else "owner = ?"
        order = f"{'created' if sort_by == 'created_at' else 'updated'} {'DESC' if descending else 'ASC'}"
        sql = f"SELECT * FROM wayline_threads WHERE {whose} ORDER BY {order}, key LIMIT ? OFFSET ?"
        return await self.query(sql, caller.owner, limit, offset)

    async def threads_open_to(self, reviewer: str, id: str) -> list[Row]:
        """Return the threads of this id that are the reviewer's own, that wait, or whose last run is their decision."""
        last_caller = "SELECT caller FROM wayline_runs WHERE thread = key AND number = runs"
        is_open = f"owner = ? OR status = 'interrupted' OR ({last_caller}) = ?"
        return await self.query(f"SELECT * FROM wayline_threads WHERE id = ? AND ({is_open})", id, reviewer, reviewer)

    async def threads_named(self, id: str) -> list[Row]:
        """Return every owner's thread of this id."""
        return await self.query("SELECT * FROM wayline_threads WHERE id = ?", id)

    async def update_metadata(self, thread: Row, changes: dict[str, Any]) -> Row:
        async with self.locked(thread["key"]) as (query, current):
            if current is None:
                raise NotFound(f"There is no thread {thread['id']}.")
            metadata = json.dumps({**json.loads(current["metadata"]), **changes})
            sql = "UPDATE wayline_threads SET metadata = ?, updated = ? WHERE key = ? RETURNING *"
            return (await query(sql, metadata, time.time(), thread["key"]))[0]

    async def busy_threads(self) -> list[str]:
        """Return the keys of the threads that have unfinished runs, longest waiting first."""
        rows = await self.query("SELECT key FROM wayline_threads WHERE status = 'busy' ORDER BY updated")
        return [row["key"] for row in rows]

    async def runs(self, thread: str, *, limit: int, offset: int = 0, status: str | None = None) -> list[Row]:
        """Return one page of the thread's runs, newest first."""
        sql = "SELECT * FROM wayline_runs WHERE thread = ? AND status LIKE ? ORDER BY number DESC LIMIT ? OFFSET ?"
        return await self.query(sql, thread, status or "%", limit, offset)

    async def newest_run(self, thread: str, status: str | None = None) -> Row | None:
        return next(iter(await self.runs(thread, limit=1, status=status)), None)

    async def run_after(self, thread: str, number: int) -> Row | None:
        sql = "SELECT * FROM wayline_runs WHERE thread = ? AND number > ? ORDER BY number LIMIT 1"
        return next(iter(await self.query(sql, thread, number)), None)

    async def count_pauses(self, thread: str, checkpoint: str | None = None) -> int:
        """Return how many of the thread's runs have stopped short, at one checkpoint or at any."""
        sql = "SELECT count(*) AS n FROM wayline_runs WHERE thread = ? AND status <> 'success' AND checkpoint LIKE ?"
        return int((await self.query(sql, thread, checkpoint or "%"))[0]["n"])

    async def count_unfinished(self) -> int:
        rows = await self.query(f"SELECT count(*) AS n FROM wayline_runs WHERE {_IS_UNFINISHED}")
        return int(rows[0]["n"])

    async def cancellation(self, run: Row) -> int:
        """Return a claimed run's `cancelled` as it is now. Raise `TakenOver` if another worker has it now."""
        sql = "SELECT cancelled, epoch FROM wayline_runs JOIN wayline_threads ON key = thread WHERE wayline_runs.id = ?"
        current = (await self.query(sql, run["id"]))[0]
        if current["epoch"] != run["epoch"]:
            raise TakenOver
        return int(current["cancelled"])

    async def add_tries(self, run: Row, change: int) -> None:
        await self.query("UPDATE wayline_runs SET tries = tries + ? WHERE id = ?", change, run["id"])

    async def events(self, run: Row, *, after: int, limit: int, unpacker: Unpacker) -> tuple[list[Row], bool]:
        """Return the run's events after an id, ready to unpack, and whether the run had ended before they were read."""
        async with self.database.transaction() as query:
            found = await query("SELECT status FROM wayline_runs WHERE id = ?", run["id"])
            rows = await query(
                "SELECT * FROM wayline_events WHERE run = ? AND id > ? ORDER BY id LIMIT ?", run["id"], after, limit
            )
            try:
                await unpacker.load(query, [row["data"] for row in rows])
            except NotFound:
                return [], True
        return rows, not found or found[0]["status"] not in UNFINISHED

    async def output(self, run: Row) -> Any:
        """Return the output of a run that has ended."""
        unpacker = Unpacker(run["thread"])
        await unpacker.load(self.query, [run["output"]])
        return json.loads(unpacker.unpack(run["output"]))

    @asynccontextmanager
    async def locked(self, thread: str, epoch: int | None = None) -> AsyncIterator[tuple[Query, Row | None]]:
        """Open a transaction, and lock and yield the thread's row. Whatever changes a thread or its runs does this."""
        async with self.database.transaction() as query:
            rows = await query(f"SELECT * FROM wayline_threads WHERE key = ?{self.database.lock_row}", thread)
            if epoch is not None and (not rows or rows[0]["epoch"] != epoch):
                raise TakenOver
            yield query, rows[0] if rows else None

    async def accept(self, thread: Row, new: Submission, max_runs: int, wake: Wake) -> Row:
        """Store a run. The scheduler is woken first, under the lock, so a death here cannot strand the run."""
        key, graph, id, now = thread["key"], new.request["assistant_id"], str(uuid.uuid4()), time.time()
        async with self.locked(key) as (query, current):
            if current is None or current["status"] == "deleting":
                raise NotFound(f"There is no thread {thread['id']}.")
            if new.request["input"] is not None and current["status"] != "busy":
                # After a new task, a request like an older one is a new task too.
                await query("DELETE FROM wayline_requests WHERE thread = ? AND key IS NULL", key)
            if new.store_request:
                await new.store_request(query, key, id)
            if current["graph"] not in (None, graph):
                refuse(f"The thread belongs to the graph {current['graph']}. Use a new thread.", 409)
            is_decision = new.request["command"] and new.request["multitask_strategy"] != "enqueue"
            if is_decision and current["runs"] != thread["runs"]:
                refuse("Another run came first, so the question may have been decided. Read the thread again.", 409)
            replaced = await _make_way(query, key, new) if current["status"] == "busy" else []
            count = f"SELECT count(*) AS n FROM wayline_runs WHERE owner = ? AND {_IS_UNFINISHED}"
            if (await query(count, thread["owner"]))[0]["n"] >= max_runs:
                refuse(f"{max_runs} runs are waiting already. Try again soon.", 429, {"Retry-After": "5"})
            await query(
                "UPDATE wayline_threads SET graph = ?, status = 'busy', runs = runs + 1, updated = ?, "
                "task = coalesce(task, ?) WHERE key = ?",
                *(graph, now, new.task, key),
            )
            rows = await query(
                "INSERT INTO wayline_runs "
                "VALUES (?, ?, ?, ?, ?, ?, 'pending', 0, 0, NULL, NULL, ?, ?, ?, ?, 0) RETURNING *",
                *(id, key, current["runs"] + 1, thread["owner"], graph, json.dumps(new.request)),
                *(now, now, new.caller, new.context),
            )
            await wake(key)
        self._notify(f"runs {key}", *(f"cancel {id}" for id in replaced))
        return rows[0]

    async def claim(self, thread: str) -> Row | None:
        """Take the thread's oldest unfinished run. The new `epoch` shuts out whoever had it before."""
        async with self.locked(thread) as (query, current):
            rows = await query(f"SELECT * {_UNFINISHED_RUNS} LIMIT 1", thread)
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
        async with self.locked(run["thread"], run["epoch"]) as (query, _):
            await _append(query, run, events)
        self._notify(f"events {run['id']}")

    async def finish(self, run: Row, end: RunEnd, events: Sequence[Event]) -> bool:
        """End the run, and return True. If a retry has undone the run's stop, leave it for another try instead."""
        async with self.locked(run["thread"], run["epoch"]) as (query, _):
            await _append(query, run, events)
            if end.was_stopped and await query("SELECT 1 FROM wayline_runs WHERE id = ? AND cancelled = 0", run["id"]):
                return False
            await store_parts(query, run["thread"], [end.output])
            now = time.time()
            await query(
                "UPDATE wayline_runs SET status = ?, output = ?, checkpoint = ?, updated = ? WHERE id = ?",
                *(end.status, end.output.text, end.checkpoint, now, run["id"]),
            )
            if run["context"] and end.thread_status != "interrupted":
                ended = f"thread = ? AND context IS NOT NULL AND NOT {_IS_UNFINISHED}"
                await query(f"UPDATE wayline_runs SET context = NULL WHERE {ended}", run["thread"])
            more = f"EXISTS (SELECT 1 FROM wayline_runs WHERE thread = key AND wayline_runs.{_IS_UNFINISHED})"
            await query(
                f"UPDATE wayline_threads SET status = CASE WHEN {more} THEN 'busy' ELSE ? END, "
                "updated = ? WHERE key = ?",
                end.thread_status,
                now,
                run["thread"],
            )
        self._notify(f"events {run['id']}", f"end {run['id']}")
        return True

    async def cancel(self, run: Row) -> bool:
        """Cancel a run for good, and return whether it was unfinished."""
        async with self.locked(run["thread"]) as (query, _):
            was_unfinished = await _cancel(query, run["thread"], run["id"], CANCELLED)
        self.notify_cancelled(run["id"])
        return was_unfinished

    def notify_cancelled(self, run: str) -> None:
        self._notify(f"cancel {run}", f"events {run}", f"end {run}")

    async def leave(self, query: Query, thread: str, run: str, on_leave: OnLeave) -> None:
        """Act on a run whose client has left. The thread must be locked."""
        if on_leave == "abandon":
            await query(f"UPDATE wayline_runs SET abandoned = 1 WHERE id = ? AND {_IS_UNFINISHED}", run)
        elif on_leave != "continue":
            await _cancel(query, thread, run, STOPPED if on_leave == "stop" else CUT)

    async def take_back(self, query: Query, thread: Row, id: str, caller: Caller, wake: Wake) -> Row:
        """Undo what `leave` did to a run, as far as that can be done, and return the run. The thread must be locked."""
        [run] = await query("UPDATE wayline_runs SET abandoned = 0 WHERE id = ? RETURNING *", id)
        if run["cancelled"] not in (CUT, STOPPED):
            return run
        if run["status"] in UNFINISHED:
            return (await query("UPDATE wayline_runs SET cancelled = 0 WHERE id = ? RETURNING *", id))[0]
        # The owner's context may have been erased at the run's end, and a reviewer does not have it.
        if run["status"] != "interrupted" or run["number"] != thread["runs"] or caller.owner != thread["owner"]:
            return run
        await query("UPDATE wayline_threads SET status = 'busy', updated = ? WHERE key = ?", time.time(), thread["key"])
        await wake(thread["key"])
        sql = "UPDATE wayline_runs SET cancelled = 0, status = 'running', context = ? WHERE id = ? RETURNING *"
        return (await query(sql, stored_context(caller), id))[0]

    async def delete(self, thread: str, idle_since: float | None = None) -> bool:
        """Delete a thread unless it is busy or was used after `idle_since`. Return whether it is gone.

        It is marked first, so that no run starts meanwhile and a delete that was cut short is finished later.
        """
        async with self.locked(thread) as (query, current):
            if current is None:
                return True
            was_used = idle_since is not None and current["updated"] > idle_since
            if current["status"] == "busy" or (was_used and current["status"] != "deleting"):
                return False
            await query("UPDATE wayline_threads SET status = 'deleting' WHERE key = ?", thread)
        await self.database.saver.adelete_thread(thread)
        async with self.database.transaction() as query:
            await query(
                "DELETE FROM wayline_events WHERE run IN (SELECT id FROM wayline_runs WHERE thread = ?)", thread
            )
            await query("DELETE FROM wayline_parts WHERE thread = ?", thread)
            await query("DELETE FROM wayline_requests WHERE thread = ?", thread)
            await query("DELETE FROM wayline_runs WHERE thread = ?", thread)
            await query("DELETE FROM wayline_threads WHERE key = ?", thread)
        return True

    async def sweep(self, retention_days: float | None) -> None:
        """Delete the threads of threadless runs after an hour, and others after the retention time.

        A thread stays for as long as a request's idempotency key leads to it.
        """
        for temporary, days in ((1, min(1 / 24, retention_days or 1)), (0, retention_days)):
            since = 0.0 if days is None else time.time() - days * 86400
            old = "SELECT key FROM wayline_threads WHERE temporary = ? AND updated < ? AND status IN ('idle', 'error')"
            old += " AND key NOT IN (SELECT thread FROM wayline_requests WHERE wayline_requests.key IS NOT NULL)"
            for row in await self.query(
                f"{old} UNION SELECT key FROM wayline_threads WHERE status = 'deleting'", temporary, since
            ):
                await self.delete(row["key"], since)


def _key(owner: str, id: str) -> str:
    """Return the name under which the checkpointer and the scheduler know a thread."""
    return f"{owner}/{id}" if owner else id


async def _make_way(query: Query, thread: str, new: Submission) -> list[str]:
    """On a busy thread, refuse the new run, let it wait, or cancel the others. Return the ids of those cancelled."""
    if (strategy := new.request["multitask_strategy"]) == "enqueue":
        return []
    runs = await query(f"SELECT id, abandoned, cancelled {_UNFINISHED_RUNS}", thread)
    is_unwanted = new.replaces_abandoned and all(run["abandoned"] or run["cancelled"] for run in runs)
    if new.request["command"] or (strategy == "reject" and not is_unwanted):
        refuse('The thread has a run already. Wait for it, or send multitask_strategy="enqueue".', 409)
    await query(f"UPDATE wayline_runs SET cancelled = 1 WHERE thread = ? AND {_IS_UNFINISHED}", thread)
    return [run["id"] for run in runs]


async def _cancel(query: Query, thread: str, id: str, how: int) -> bool:
    """Cancel a run, and return whether it was unfinished.

    A run that waits behind another ends at once. Any other is ended by whoever runs it.
    """
    waiting = [row["id"] for row in await query(f"SELECT id {_UNFINISHED_RUNS}", thread)]
    if id in waiting[1:]:
        await query("UPDATE wayline_runs SET status = 'interrupted', output = '{}' WHERE id = ?", id)
    if id in waiting:
        sql = f"UPDATE wayline_runs SET cancelled = ?, updated = ? WHERE id = ? AND cancelled <> {CANCELLED}"
        await query(sql, how, time.time(), id)
    return id in waiting


async def _append(query: Query, run: Row, events: Sequence[Event]) -> None:
    if not events:
        return
    await store_parts(query, run["thread"], [data for _, data in events])
    last = (await query("SELECT coalesce(max(id), 0) AS id FROM wayline_events WHERE run = ?", run["id"]))[0]["id"]
    rows = [(run["id"], id, name, data.text) for id, (name, data) in enumerate(events, last + 1)]
    await insert_rows(query, "wayline_events", rows)
