"""Whose turn it is on a thread: the queue of its runs, those that are delayed, and a task that waits.

Every function here runs in a transaction that has locked the thread. A delayed run waits for its time, and then until
the thread is free. It has a negative `number` until it gets its turn.
"""

import json
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from wayline.engine.run import clock
from wayline.serve import webhooks
from wayline.serve.database import Query, Row
from wayline.serve.errors import refuse
from wayline.serve.timers import set_timer
from wayline.serve.waiting import Waiting
from wayline.state.waits import Wait, as_iso

IS_QUEUED = "status IN ('pending', 'running')"
QUEUE = f"FROM wayline_runs WHERE thread = ? AND {IS_QUEUED} ORDER BY number"
_DELAYED = "FROM wayline_runs WHERE thread = ? AND number < 0 AND status = 'delayed'"
CANCELLED, CUT, STOPPED = 1, 2, 3
"""A run's `cancelled`. The last two say that its client left, with `cancel` or `stop`, and its retry undoes them."""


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

    @property
    def delay(self) -> float:
        return self.request.get("after_seconds") or 0


def first_run_id(run: Row) -> str:
    """Return the id of the run that began this run's task."""
    return str(json.loads(run["request"]).get("first_run_id") or run["id"])


def same_task(before: Row) -> dict[str, Any]:
    """Return what a run's request takes over from the run whose task it goes on with, unless it has its own."""
    request = json.loads(before["request"])
    kept = {key: request.get(key) for key in ("context", "config", "webhook", "no_waits")}
    return {**kept, "first_run_id": first_run_id(before)}


def check_graph(thread: Row, graph: str) -> None:
    if thread["graph"] not in (None, graph):
        refuse(f"The thread belongs to the graph {thread['graph']}. Use a new thread.", 409)


async def last_run(query: Query, thread: str, status: str | None = None) -> Row | None:
    """Return the run that got its turn last."""
    sql = "SELECT * FROM wayline_runs WHERE thread = ? AND number > 0 AND status LIKE ? ORDER BY number DESC LIMIT 1"
    return next(iter(await query(sql, thread, status or "%")), None)


async def last_of_task(query: Query, thread: str) -> Row | None:
    """Return the last run that has worked on the thread, or will. That leaves out any cancelled in the queue."""
    sql = (
        f"SELECT * FROM wayline_runs WHERE thread = ? AND (checkpoint IS NOT NULL OR {IS_QUEUED}) ORDER BY number DESC"
    )
    return next(iter(await query(f"{sql} LIMIT 1", thread)), None)


async def first_delayed(query: Query, thread: str) -> Row | None:
    return next(iter(await query(f"SELECT * {_DELAYED} ORDER BY due, number DESC LIMIT 1", thread)), None)


async def add_run(query: Query, thread: Row, new: Submission, id: str | None = None, due: float | None = None) -> Row:
    """Store a run at the end of the queue, or with `due` as a delayed one."""
    key, graph, now = thread["key"], new.request["assistant_id"], time.time()
    busy = "status = 'busy', runs = runs + 1, " if due is None else ""
    sql = f"UPDATE wayline_threads SET {busy}graph = ?, updated = ?, task = coalesce(task, ?) WHERE key = ?"
    await query(sql, graph, now, new.task, key)
    number, status = (thread["runs"] + 1, "pending") if due is None else (await _delayed_number(query, key), "delayed")
    [run] = await query(
        "INSERT INTO wayline_runs VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0, NULL, NULL, ?, ?, ?, ?, 0, ?) RETURNING *",
        *(id or str(uuid.uuid4()), key, number, thread["owner"], graph, json.dumps(new.request), status),
        *(now, now, new.caller, new.context, due),
    )
    return run


async def _delayed_number(query: Query, thread: str) -> int:
    [lowest] = await query("SELECT min(number) AS number FROM wayline_runs WHERE thread = ?", thread)
    return min(int(lowest["number"] or 0), 0) - 1


async def give_turn(query: Query, thread: Row, delayed: Row) -> None:
    """Put a delayed run in the queue."""
    number, now = thread["runs"] + 1, time.time()
    await query(
        "UPDATE wayline_threads SET status = 'busy', runs = ?, updated = ? WHERE key = ?", number, now, thread["key"]
    )
    await query(
        "UPDATE wayline_runs SET status = 'pending', number = ?, updated = ? WHERE id = ?", number, now, delayed["id"]
    )


def check_deadline(id: str, wait: Wait, now: float) -> None:
    if wait.until and wait.until <= now:
        refuse(f"The time to answer {id} ran out at {as_iso(wait.until)}. Nothing was decided.", 409)


def decided_in_time(thread: Row, new: Submission) -> float:
    """Return the time at which a run's answers are accepted. Refuse them if one of them is too late."""
    now = clock.now()
    for id, wait in Waiting.of(thread).waits.items():
        if wait.until and id in new.request["command"]["resume"]:
            check_deadline(id, wait, now)
            if thread["status"] == "busy":  # the run ahead might pass the deadline, and the answer would not count
                refuse("An answer that has a deadline cannot be queued. Send it again when the run has ended.", 409)
    return now


async def make_way(query: Query, thread: Row, new: Submission) -> tuple[float | None, list[str]]:
    """Refuse a new run, or act on its `multitask_strategy`.

    Return when it is due, or None if it joins the queue now, and the ids of the runs that were cancelled for it.
    """
    key, strategy, now = thread["key"], new.request["multitask_strategy"], clock.now()
    due = now + new.delay if new.delay else None
    is_new_task, is_busy = new.request.get("is_new_task"), thread["status"] == "busy"
    replaced = []
    if is_new_task and strategy == "interrupt":
        replaced = [run["id"] for run in await query(f"SELECT id {_DELAYED} AND due <= ?", key, due or now)]
        for id in replaced:
            await cancel(query, key, id, CANCELLED)
    if is_busy and (strategy == "interrupt" or (strategy == "reject" and due is None)):
        replaced += await _replace_queue(query, key, new)
    elif is_new_task and thread["waits"] and not is_busy:
        if strategy == "interrupt":
            await end_waiting_task(query, thread)
        elif strategy == "enqueue":
            due = due or now
        elif due is None:
            refuse(
                f"The thread's task is waiting ({thread['waiting']}), and a new one would end it. Send "
                'multitask_strategy="enqueue" to start after it, or "interrupt" to end it. Or use another thread.',
                409,
            )
    return due, replaced


async def _replace_queue(query: Query, thread: str, new: Submission) -> list[str]:
    runs = await query(f"SELECT abandoned, cancelled {QUEUE}", thread)
    is_unwanted = new.replaces_abandoned and all(run["abandoned"] or run["cancelled"] for run in runs)
    if new.request["command"] or (new.request["multitask_strategy"] == "reject" and not is_unwanted):
        refuse('The thread has a run already. Wait for it, or send multitask_strategy="enqueue".', 409)
    return await cancel_queue(query, thread)


async def cancel_queue(query: Query, thread: str) -> list[str]:
    sql = f"UPDATE wayline_runs SET cancelled = {CANCELLED} WHERE thread = ? AND {IS_QUEUED} RETURNING id"
    return [run["id"] for run in await query(sql, thread)]


async def cancel(query: Query, thread: str, id: str, how: int) -> bool:
    """Cancel a run, and return whether it was unfinished.

    A run that is delayed, or waits behind another, ends at once. The first in the queue is ended by whoever runs it.
    """
    queued = [row["id"] for row in await query(f"SELECT id {QUEUE}", thread)]
    if id not in queued and not await query(f"SELECT 1 {_DELAYED} AND id = ?", thread, id):
        return False
    sql = f"UPDATE wayline_runs SET cancelled = ?, updated = ? WHERE id = ? AND cancelled <> {CANCELLED}"
    await query(sql, how, time.time(), id)
    if id not in queued[:1]:
        sql = "UPDATE wayline_runs SET status = 'interrupted', output = '{}', "
        sql += "context = CASE WHEN number > 0 THEN context END WHERE id = ? RETURNING *"
        [ended] = await query(sql, id)
        await webhooks.enqueue(query, ended)
    return True


async def end_waiting_task(query: Query, thread: Row) -> bool:
    """Cancel the task of a thread that waits and has no run. Return whether a delayed run is left."""
    paused = await last_of_task(query, thread["key"])
    assert paused  # only a run's end gives a thread waits
    await query(f"UPDATE wayline_runs SET cancelled = {CANCELLED} WHERE id = ?", paused["id"])
    await webhooks.enqueue(query, {**paused, "status": "interrupted", "output": "{}"})
    await set_timer(query, thread["key"], None)
    return await settle(query, thread, Waiting())


def is_news(ended: Row, waiting: Waiting, before: Waiting, stalls: int) -> bool:
    """Return whether a run's end is told to its webhook: when the task is over, has failed, or asks anew."""
    if ended["status"] == "error":
        return stalls < 2
    return not (waiting.waits or waiting.asked) or not set(waiting.asked) <= set(before.asked)


async def settle(query: Query, thread: Row, waiting: Waiting, *, has_failed: bool = False, stalls: int = 0) -> bool:
    """Store what a thread waits for after a run, and return whether it may go on by itself later."""
    key, queued = thread["key"], []
    for run in await query(f"SELECT * {QUEUE}", key):
        if waiting.waits and json.loads(run["request"]).get("is_new_task"):  # it would end the task that waits
            sql = "UPDATE wayline_runs SET status = 'delayed', number = ?, due = ? WHERE id = ?"
            await query(sql, await _delayed_number(query, key), clock.now(), run["id"])
        else:
            queued.append(run)
    status = "busy" if queued else "interrupted" if waiting.kind else "error" if has_failed else "idle"
    await query(
        "UPDATE wayline_threads SET status = ?, waiting = ?, waits = ?, stalls = ?, updated = ? WHERE key = ?",
        *(status, *waiting.columns(), stalls, time.time(), key),
    )
    if not waiting.kind:
        ended = f"thread = ? AND context IS NOT NULL AND status <> 'delayed' AND NOT {IS_QUEUED}"
        await query(f"UPDATE wayline_runs SET context = NULL WHERE {ended}", key)
    return bool(waiting.waits or await first_delayed(query, key))
