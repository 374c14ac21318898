"""Threads, runs and stream events, in SQL that SQLite and PostgreSQL both take."""

import asyncio
import json
import math
import secrets
import time
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from wayline.engine.run import clock
from wayline.engine.run.journal import Journal
from wayline.serve import turns, webhooks
from wayline.serve.database import Database, Query, Row, insert_rows
from wayline.serve.errors import NotFound, TakenOver, refuse
from wayline.serve.parts import Packed, Unpacker, store_parts
from wayline.serve.sender import OnLeave
from wayline.serve.settings import Caller, stored_context
from wayline.serve.timers import Wake, cron_target, set_timer
from wayline.serve.turns import CANCELLED, CUT, IS_QUEUED, STOPPED, Submission
from wayline.serve.waiting import Waiting

UNFINISHED = ("delayed", "pending", "running")
Event = tuple[str, Packed]
_NEEDS_DECISION = "(status = 'interrupted' AND waiting = 'decision')"
_HAS_PLANS = """(key IN (SELECT thread FROM wayline_crons WHERE thread IS NOT NULL)
    OR key IN (SELECT thread FROM wayline_runs WHERE wayline_runs.status = 'delayed'))"""
"""Whether a thread has a cron or a delayed run."""
_LONGEST_STALL = 3600


@dataclass(frozen=True)
class RunEnd:
    status: str
    waiting: Waiting
    output: Packed
    checkpoint: str | None
    was_stopped: bool


class Store:
    wake: Wake
    """The scheduler's."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.has_failed = False
        """Whether the database has failed since the last ping that it answered."""
        self.on_run_end: Callable[[], None] = lambda: None
        """Is called when a run may have ended, and left a webhook to send."""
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

    def notify(self, *topics: str) -> None:
        for topic in topics:
            if signal := self._signals.pop(topic, None):
                signal.set()

    async def wait(self, signal: asyncio.Event, at_least: float = 0.0, at_most: float = math.inf) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(at_most, max(at_least, self.database.poll))):
                await signal.wait()

    async def add_thread(self, owner: str, id: str, metadata: dict[str, Any], temporary: bool = False) -> Row | None:
        """Create a thread, or return None if the id is taken. Ids are per owner, so none reveals another's."""
        return await insert_thread(self.query, owner, id, metadata, temporary)

    async def adopt(self, id: str, graph: str, status: str, kind: str | None, task: str | None, updated: float) -> None:
        """List a thread that was run outside the server. While a run of the server's has it, it is left alone."""
        await self.query(
            "INSERT INTO wayline_threads VALUES (?, '', ?, ?, '{}', ?, 0, 0, 0, ?, ?, ?, ?, NULL, 0) "
            "ON CONFLICT (key) DO UPDATE SET graph = excluded.graph, status = excluded.status, "
            "updated = excluded.updated, waiting = excluded.waiting, "
            "waits = CASE WHEN excluded.waiting = waiting THEN waits END WHERE status <> 'busy'",
            *(id, id, graph, status, updated, updated, task and task[:200], kind),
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
        self,
        caller: Caller,
        sort_by: Literal["created_at", "updated_at"],
        waiting_for: Sequence[str] | None,
        *,
        descending: bool,
        limit: int,
        offset: int,
    ) -> list[Row]:
        """Return one page of the caller's threads, and for a reviewer of those that wait for a decision."""
        which = f"(owner = ? OR {_NEEDS_DECISION})" if caller.reviewer else "owner = ?"
        if waiting_for:
            which += f" AND status = 'interrupted' AND waiting IN ({', '.join('?' * len(waiting_for))})"
        order = f"{'created' if sort_by == 'created_at' else 'updated'} {'DESC' if descending else 'ASC'}"
        sql = f"SELECT * FROM wayline_threads WHERE {which} ORDER BY {order}, key LIMIT ? OFFSET ?"
        return await self.query(sql, caller.owner, *(waiting_for or ()), limit, offset)

    async def threads_open_to(self, reviewer: str, id: str) -> list[Row]:
        """Return the threads of this id that are the reviewer's own, need a decision, or were last run by theirs."""
        last_caller = "SELECT caller FROM wayline_runs WHERE thread = key AND number = runs"
        is_open = f"owner = ? OR {_NEEDS_DECISION} OR ({last_caller}) = ?"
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
        """Return one page of the thread's runs, newest first. Those that are delayed come first, and are pending."""
        shown = "CASE status WHEN 'delayed' THEN 'pending' ELSE status END"
        order = "status = 'delayed' DESC, number DESC"
        sql = f"SELECT * FROM wayline_runs WHERE thread = ? AND {shown} LIKE ? ORDER BY {order} LIMIT ? OFFSET ?"
        return await self.query(sql, thread, status or "%", limit, offset)

    async def newest_run(self, thread: str, status: str | None = None) -> Row | None:
        return await turns.last_run(self.query, thread, status)

    async def run_after(self, thread: str, number: int) -> Row | None:
        sql = "SELECT * FROM wayline_runs WHERE thread = ? AND number > ? ORDER BY number LIMIT 1"
        return next(iter(await self.query(sql, thread, number)), None)

    async def count_pauses(self, thread: str, checkpoint: str | None = None) -> int:
        """Return how many of the thread's runs have stopped short, at one checkpoint or at any."""
        sql = "SELECT count(*) AS n FROM wayline_runs WHERE thread = ? AND status <> 'success' AND checkpoint LIKE ?"
        return int((await self.query(sql, thread, checkpoint or "%"))[0]["n"])

    async def count(self, rows: str) -> int:
        """Count rows, which are given as what follows FROM."""
        return int((await self.query(f"SELECT count(*) AS n FROM {rows}"))[0]["n"])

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
            row = await self.lock(query, thread)
            if epoch is not None and (row is None or row["epoch"] != epoch):
                raise TakenOver
            yield query, row

    async def lock(self, query: Query, thread: str) -> Row | None:
        rows = await query(f"SELECT * FROM wayline_threads WHERE key = ?{self.database.lock_row}", thread)
        return rows[0] if rows else None

    async def touch(self, query: Query, thread: str) -> None:
        await query("UPDATE wayline_threads SET updated = ? WHERE key = ?", time.time(), thread)

    async def look_at(self, query: Query, target: str, due: float | None = None, timer: str | None = None) -> None:
        """Set a timer, by default a new one for now, from outside the target's own step.

        The scheduler is woken before the commit, and its step waits for the commit, so a death cannot strand the timer.
        """
        await self.database.hold(query, target)
        await set_timer(query, target, clock.now() if due is None else due, timer or str(uuid.uuid4()))
        await self.wake(target)

    async def accept(self, thread: Row, new: Submission, max_runs: int) -> Row:
        """Store a run. The scheduler is woken first, under the lock, so a death here cannot strand the run."""
        key, id = thread["key"], str(uuid.uuid4())
        async with self.locked(key) as (query, current):
            if current is None or current["status"] == "deleting":
                raise NotFound(f"There is no thread {thread['id']}.")
            if new.request["input"] is not None and current["status"] != "busy" and not new.delay:
                # After a new task, a request like an older one is a new task too.
                await query("DELETE FROM wayline_requests WHERE thread = ? AND key IS NULL", key)
            if new.store_request:
                await new.store_request(query, key, id)
            turns.check_graph(current, new.request["assistant_id"])
            is_decision = new.request["command"] and new.request["multitask_strategy"] != "enqueue"
            if is_decision and current["runs"] != thread["runs"]:
                refuse("Another run came first, so the question may have been decided. Read the thread again.", 409)
            if new.request["command"]:
                new = replace(new, request={**new.request, "decided_at": turns.decided_in_time(current, new)})
            due, replaced = await turns.make_way(query, current, new)
            alike = IS_QUEUED if due is None else "status = 'delayed'"
            count = f"SELECT count(*) AS n FROM wayline_runs WHERE owner = ? AND {alike}"
            if (await query(count, thread["owner"]))[0]["n"] >= max_runs:
                refuse(f"{max_runs} runs are waiting already. Try again soon.", 429, {"Retry-After": "5"})
            run = await turns.add_run(query, current, new, id, due)
            await (self.wake(key) if due is None else self.look_at(query, key))
        self.notify(f"runs {key}")
        for each in replaced:
            self.notify_cancelled(each)
        return run

    async def claim(self, thread: str) -> Row | None:
        """Take the thread's oldest unfinished run. The new `epoch` shuts out whoever had it before."""
        async with self.locked(thread) as (query, current):
            rows = await query(f"SELECT * {turns.QUEUE} LIMIT 1", thread)
            if not current or not rows:
                return None
            await query("UPDATE wayline_threads SET epoch = epoch + 1 WHERE key = ?", thread)
            await query(
                "UPDATE wayline_runs SET status = 'running', updated = ? WHERE id = ?",
                time.time(),
                rows[0]["id"],
            )
        claimed = {"epoch": current["epoch"] + 1, "started": time.time()}
        return {**rows[0], **claimed, "thread_id": current["id"], "waited": Waiting.of(current)}

    async def add_events(self, run: Row, events: Sequence[Event]) -> None:
        async with self.locked(run["thread"], run["epoch"]) as (query, _):
            await _append(query, run, events)
        self.notify(f"events {run['id']}")

    async def finish(self, run: Row, end: RunEnd, events: Sequence[Event]) -> bool:
        """End the run, and return True. If a retry has undone the run's stop, leave it for another try instead."""
        async with self.locked(run["thread"], run["epoch"]) as (query, thread):
            assert thread
            await _append(query, run, events)
            if end.was_stopped and await query("SELECT 1 FROM wayline_runs WHERE id = ? AND cancelled = 0", run["id"]):
                return False
            await store_parts(query, run["thread"], [end.output])
            [ended] = await query(
                "UPDATE wayline_runs SET status = ?, output = ?, checkpoint = ?, updated = ? WHERE id = ? RETURNING *",
                *(end.status, end.output.text, end.checkpoint, time.time(), run["id"]),
            )
            waiting = end.waiting.without_waits() if ended["cancelled"] == CANCELLED else end.waiting
            is_wake = json.loads(run["request"]).get("is_wake")
            # A wake that changes nothing, as when a deploy has stranded the thread, is tried less and less often.
            stalls = thread["stalls"] + 1 if is_wake and waiting.waits and waiting == run["waited"] else 0
            if turns.is_news(ended, waiting, run["waited"], stalls):
                await webhooks.enqueue(query, ended, run["started"])
            has_plans = await turns.settle(query, thread, waiting, has_failed=end.status == "error", stalls=stalls)
            if has_plans or thread["waits"]:
                pause = min(2 ** min(stalls, 12) - 1, _LONGEST_STALL)
                await set_timer(query, run["thread"], clock.now() + pause if has_plans else None)
        self.notify(f"events {run['id']}", f"end {run['id']}")
        self.on_run_end()
        return True

    async def cancel(self, run: Row) -> bool:
        """Cancel a run for good, and return whether it was unfinished."""
        async with self.locked(run["thread"]) as (query, _):
            was_unfinished = await turns.cancel(query, run["thread"], run["id"], CANCELLED)
        self.notify_cancelled(run["id"])
        return was_unfinished

    async def cancel_task(self, run: Row) -> Row | None:
        """Cancel the task of a run that has ended, if it waits or has been woken. Return the task's latest run."""
        key = run["thread"]
        async with self.locked(key) as (query, thread):
            queued = await query(f"SELECT * {turns.QUEUE} LIMIT 1", key)
            latest = queued[0] if queued else await turns.last_of_task(query, key)
            if not (thread and thread["waits"] and latest) or turns.first_run_id(latest) != turns.first_run_id(run):
                return None
            if queued:
                await turns.cancel(query, key, latest["id"], CANCELLED)
            elif await turns.end_waiting_task(query, thread):
                await self.look_at(query, key)
        self.notify_cancelled(latest["id"])
        return latest

    def notify_cancelled(self, run: str) -> None:
        self.notify(f"cancel {run}", f"events {run}", f"end {run}")
        self.on_run_end()

    async def leave(self, query: Query, thread: str, run: str, on_leave: OnLeave) -> None:
        """Act on a run whose client has left. The thread must be locked."""
        if on_leave == "abandon":
            await query(f"UPDATE wayline_runs SET abandoned = 1 WHERE id = ? AND {IS_QUEUED}", run)
        elif on_leave != "continue":
            await turns.cancel(query, thread, run, STOPPED if on_leave == "stop" else CUT)

    async def take_back(self, query: Query, thread: Row, id: str, caller: Caller) -> Row:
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
        await self.wake(thread["key"])
        sql = "UPDATE wayline_runs SET cancelled = 0, status = 'running', context = ? WHERE id = ? RETURNING *"
        return (await query(sql, stored_context(caller), id))[0]

    async def delete(self, thread: str, idle_since: float | None = None) -> bool:
        """Delete a thread unless it is busy, or with `idle_since` unless it is in use. Return whether it is gone.

        It is marked first, so that no run starts meanwhile and a delete that was cut short is finished later.
        """
        async with self.locked(thread) as (query, current):
            if current is None:
                return True
            in_use = f"SELECT 1 FROM wayline_threads WHERE key = ? AND (updated > ? OR {_HAS_PLANS})"
            was_used = idle_since is not None and await query(in_use, thread, idle_since)
            if current["status"] == "busy" or (was_used and current["status"] != "deleting"):
                return False
            await query("UPDATE wayline_threads SET status = 'deleting' WHERE key = ?", thread)
        await self.database.saver.adelete_thread(thread)
        async with self.database.transaction() as query:
            await query(
                "DELETE FROM wayline_events WHERE run IN (SELECT id FROM wayline_runs WHERE thread = ?)", thread
            )
            for cron in await query("DELETE FROM wayline_crons WHERE thread = ? RETURNING id", thread):
                await set_timer(query, cron_target(cron["id"]), None)
            await query("DELETE FROM wayline_parts WHERE thread = ?", thread)
            await query("DELETE FROM wayline_requests WHERE thread = ?", thread)
            await query("DELETE FROM wayline_runs WHERE thread = ?", thread)
            await query("DELETE FROM wayline_threads WHERE key = ?", thread)
            await query("DELETE FROM wayline_timers WHERE target = ?", thread)
        return True

    async def sweep(self, retention_days: float | None) -> None:
        """Delete the threads of threadless runs after an hour, and others after the retention time.

        A thread stays while it waits, has a cron or a delayed run, or a request's idempotency key leads to it.
        """
        for temporary, days in ((1, min(1 / 24, retention_days or 1)), (0, retention_days)):
            since = 0.0 if days is None else time.time() - days * 86400
            old = "SELECT key FROM wayline_threads WHERE temporary = ? AND updated < ? AND status IN ('idle', 'error')"
            old += " AND key NOT IN (SELECT thread FROM wayline_requests WHERE wayline_requests.key IS NOT NULL)"
            old += f" AND NOT {_HAS_PLANS}"
            for row in await self.query(
                f"{old} UNION SELECT key FROM wayline_threads WHERE status = 'deleting'", temporary, since
            ):
                await self.delete(row["key"], since)


def _key(owner: str, id: str) -> str:
    """Return the name under which the checkpointer and the scheduler know a thread."""
    return f"{owner}/{id}" if owner else id


async def insert_thread(query: Query, owner: str, id: str, metadata: dict[str, Any], temporary: bool) -> Row | None:
    now = time.time()
    rows = await query(
        "INSERT INTO wayline_threads VALUES (?, ?, ?, NULL, ?, 'idle', ?, 0, 0, ?, ?, NULL, NULL, NULL, 0) "
        "ON CONFLICT DO NOTHING RETURNING *",
        *(_key(owner, id), owner, id, json.dumps(metadata), int(temporary), now, now),
    )
    return rows[0] if rows else None


async def _append(query: Query, run: Row, events: Sequence[Event]) -> None:
    if not events:
        return
    await store_parts(query, run["thread"], [data for _, data in events])
    last = (await query("SELECT coalesce(max(id), 0) AS id FROM wayline_events WHERE run = ?", run["id"]))[0]["id"]
    rows = [(run["id"], id, name, data.text) for id, (name, data) in enumerate(events, last + 1)]
    await insert_rows(query, "wayline_events", rows)
