"""Make a thread go on by itself: when one of its waits ends, when an event comes, or when a delayed run is due."""

import json
import logging
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fastapi import HTTPException

from wayline.engine.run import clock
from wayline.engine.run.inbox import Inbox, check_name
from wayline.engine.run.sync_async import run_async
from wayline.engine.run.waits import next_wake
from wayline.serve.database import Query, Row
from wayline.serve.errors import NotFound, refusing
from wayline.serve.metrics import Metrics
from wayline.serve.store import Store
from wayline.serve.timers import clear_timers, set_timer
from wayline.serve.turns import Submission, add_run, first_delayed, give_turn, last_of_task, same_task
from wayline.serve.waiting import Waiting

log = logging.getLogger("wayline")
_IN_CASE = 5.0
"""After how many seconds a thread is looked at in case the process that was storing an event for it has died."""


async def look_at(store: Store, metrics: Metrics, key: str, fired: Sequence[Row]) -> None:
    """Start the run that is due on a thread, or set its timer for the next. The `fired` timers go in that transaction.

    A decision is accepted under the same lock, so either it or the run that finds its deadline passed comes first.
    """
    seen = next(iter(await store.query("SELECT * FROM wayline_threads WHERE key = ?", key)), None)
    waits = Waiting.of(seen).interrupts() if seen else []
    due = await run_async(next_wake(store.database.saver, key, waits)) if waits else None
    async with store.locked(key) as (query, thread):
        if thread and (not seen or thread["status"] == "busy" or any(thread[k] != seen[k] for k in ("runs", "waits"))):
            return  # the timers stay, and the thread is looked at again after its runs
        await clear_timers(query, fired)
        if thread is None or thread["status"] == "deleting":
            return
        delayed = None if thread["status"] == "interrupted" else await first_delayed(query, key)
        due = delayed["due"] if delayed else due
        if due is None or due > clock.now():
            await set_timer(query, key, due)
            return
        await (give_turn(query, thread, delayed) if delayed else _add_wake_run(query, thread))
    store.notify(f"runs {key}")
    if not (delayed and json.loads(delayed["request"]).get("is_tick")):
        metrics.timers.labels("delayed_run" if delayed else "wake").inc()


async def _add_wake_run(query: Query, thread: Row) -> None:
    """Store a run with no input, which has the owner, context and config of the run that paused."""
    paused = await last_of_task(query, thread["key"])
    assert paused  # only a run's end gives a thread waits
    before = json.loads(paused["request"])
    kept = {key: before[key] for key in ("assistant_id", "metadata", "stream_mode", "stream_subgraphs")}
    request = {**kept, **same_task(paused), "input": None, "command": None, "multitask_strategy": "reject"}
    request |= {"is_from_chat": before.get("is_from_chat"), "is_wake": True}
    await add_run(query, thread, Submission(request, thread["owner"], paused["context"]))


async def send_event(store: Store, thread: Row, name: str, payload: Any, id: str) -> None:
    """Store an event for a thread, and have the thread looked at.

    The event goes to the checkpointer, which shares no transaction with the timers. So a timer is set beforehand, and
    brought forward once the event is there.
    """
    key, timer = thread["key"], str(uuid.uuid4())

    async def look_in(seconds: float) -> bool:
        async with store.locked(key) as (query, current):
            if current is None or current["status"] == "deleting":
                return False
            await store.touch(query, key)
            await store.look_at(query, key, clock.now() + seconds, timer)
        return True

    with refusing():
        check_name(name), check_name(id, "id")
    gone = NotFound(f"There is no thread {thread['id']}.")
    if not await look_in(_IN_CASE):
        raise gone
    with refusing():
        await run_async(Inbox(store.database.saver, key).send(name, payload, id))
    is_there = True
    with suppress(HTTPException):  # if the scheduler cannot be reached now, it has the first timer
        is_there = await look_in(0)
    if not is_there:
        await store.database.saver.adelete_thread(key)  # or a new thread of this id would get the event
        raise gone
    log.info("event stored", extra={"thread_id": thread["id"], "owner": thread["owner"], "event": name})
