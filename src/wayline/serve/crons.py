"""A cron's ticks. Each one starts its run and moves the cron on in one transaction, so it happens once."""

import json
import logging
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from wayline.engine.run import clock
from wayline.serve import turns
from wayline.serve.database import Query, Row
from wayline.serve.metrics import Metrics
from wayline.serve.schedules import Schedule, zone_named
from wayline.serve.store import Store, insert_thread
from wayline.serve.timers import cron_id, cron_target, set_timer
from wayline.state.waits import as_iso

log = logging.getLogger("wayline")


def schedule_of(cron: Row) -> Schedule:
    return Schedule(cron["schedule"], zone_named(cron["zone"]), cron["ends"])


@asynccontextmanager
async def locked(store: Store, id: str) -> AsyncIterator[tuple[Query, Row | None]]:
    """Open a transaction, and lock and yield the cron's row. A thread is locked after its cron, never before."""
    async with store.database.transaction() as query:
        await store.database.hold(query, cron_target(id))
        sql = f"SELECT * FROM wayline_crons WHERE id = ?{store.database.lock_row}"
        yield query, next(iter(await query(sql, id)), None)


async def tick(store: Store, metrics: Metrics, target: str, fired: Sequence[Row]) -> None:
    """Start the run of the cron's latest tick, unless that would overlap, and set its timer for the next."""
    async with locked(store, str(cron_id(target))) as (query, cron):
        if cron is None or cron["due"] is None or cron["due"] > (now := clock.now()):
            await set_timer(query, target, cron["due"] if cron else None)
            return
        schedule = schedule_of(cron)
        at, due = schedule.last_until(now, cron["due"]), schedule.next_after(now)
        await query("UPDATE wayline_crons SET due = ?, last_tick = ? WHERE id = ?", due, at, cron["id"])
        await set_timer(query, target, due)
        if run := await _start_run(store, query, cron, at):
            sql = "UPDATE wayline_crons SET last_thread = ?, last_run = ? WHERE id = ?"
            await query(sql, run["thread"], run["id"], cron["id"])
            await store.look_at(query, run["thread"])
    metrics.timers.labels("cron_run" if run else "cron_skipped").inc()
    about = {"cron_id": cron["id"], "scheduled_at": as_iso(at), "run_id": run and run["id"]}
    log.info("cron ticked" if run else "cron tick skipped", extra=about)


async def _start_run(store: Store, query: Query, cron: Row, at: float) -> Row | None:
    """Store the tick's run as a delayed one that is due, which never takes the place of another task."""
    request, key = json.loads(cron["request"]), cron["thread"] or cron["last_thread"]
    thread = await store.lock(query, key) if key else None
    if await query("SELECT 1 FROM wayline_runs WHERE id = ? AND status = 'delayed'", cron["last_run"] or ""):
        return None
    if thread and thread["status"] in ("busy", "interrupted"):
        if request["multitask_strategy"] == "interrupt" and not thread["waiting"]:
            for id in await turns.cancel_queue(query, thread["key"]):
                store.notify_cancelled(id)
        elif not (cron["thread"] and request["multitask_strategy"] == "enqueue"):
            return None
    if not cron["thread"]:
        is_temporary = request["on_completion"] == "delete"
        thread = await insert_thread(query, cron["owner"], str(uuid.uuid4()), {"cron_id": cron["id"]}, is_temporary)
    if thread is None or thread["status"] == "deleting":
        return None
    about = {"cron_id": cron["id"], "scheduled_at": as_iso(at)}
    request |= {"metadata": {**(request["metadata"] or {}), **about}, "is_tick": True}
    new = turns.Submission(request, cron["owner"], cron["context"], task=cron["task"])
    return await turns.add_run(query, thread, new, str(uuid.uuid5(uuid.UUID(cron["id"]), repr(at))), at)
