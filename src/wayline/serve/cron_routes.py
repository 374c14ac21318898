"""The routes of LangGraph's protocol for crons. Each owner sees only their own."""

import json
import time
import uuid
from datetime import datetime
from typing import Any

from fastapi import APIRouter

from wayline.engine.run import clock
from wayline.serve import crons, shapes, turns
from wayline.serve.access import PathId, Serving, Thread, Who, check_own
from wayline.serve.database import Query, Row
from wayline.serve.errors import NotFound, refuse, refusing
from wayline.serve.intake import checked_task
from wayline.serve.requests import CronChange, CronFilter, CronSearch, CronTiming, NewCron, NewRun, NewThreadCron
from wayline.serve.schedules import zone_named
from wayline.serve.service import Service
from wayline.serve.settings import Caller, stored_context
from wayline.serve.timers import cron_target, set_timer

router = APIRouter()
_TIMING = set(CronTiming.model_fields) | {"schedule"}


@router.post("/runs/crons")
async def create_cron(new: NewCron, service: Serving, caller: Who) -> Any:
    """Create a cron that runs each tick on a new thread."""
    return await _create(service, caller, new, None)


@router.post("/threads/{thread_id}/runs/crons")
async def create_thread_cron(thread: Thread, new: NewThreadCron, service: Serving, caller: Who) -> Any:
    """Create a cron that runs each tick on this thread."""
    check_own(thread, caller)
    return await _create(service, caller, new, thread)


@router.post("/runs/crons/search")
async def list_crons(search: CronSearch, service: Serving, caller: Who) -> Any:
    found = [each for each in await _matching(service, caller, search) if search.enabled in (None, each["enabled"])]
    found.sort(key=lambda each: each[search.sort_by] or "~", reverse=search.sort_order == "desc")  # none comes last
    page = found[search.offset : search.offset + search.limit]
    return [{key: each[key] for key in search.select if key in each} for each in page] if search.select else page


@router.post("/runs/crons/count")
async def count_crons(search: CronFilter, service: Serving, caller: Who) -> Any:
    return len(await _matching(service, caller, search))


@router.get("/runs/crons/{cron_id}")
async def get_cron(cron_id: PathId, service: Serving, caller: Who) -> Any:
    rows = await service.store.query("SELECT * FROM wayline_crons WHERE id = ?", cron_id)
    return shapes.cron(_own(next(iter(rows), None), cron_id, caller))


@router.patch("/runs/crons/{cron_id}")
async def change_cron(cron_id: PathId, change: CronChange, service: Serving, caller: Who) -> Any:
    """Change what is given. `metadata` is added to, and runs that have started stay as they are."""
    async with crons.locked(service.store, cron_id) as (query, found):
        cron = _own(found, cron_id, caller)
        if cron["thread"] and change.on_run_completed:
            refuse("on_run_completed is only for a cron that has no thread of its own.")
        columns = _timing(cron, change) | {"updated": time.time()}
        if given := _payload(change):
            payload = json.loads(cron["payload"])
            metadata = {**payload.get("metadata", {}), **given.get("metadata", {})}
            columns |= _run_columns(service, caller, {**payload, **given, "metadata": metadata})
        sql = f"UPDATE wayline_crons SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ? RETURNING *"
        [cron] = await query(sql, *columns.values(), cron_id)
        await _set_timer(service, query, cron)
    return shapes.cron(cron)


@router.delete("/runs/crons/{cron_id}", status_code=204)
async def delete_cron(cron_id: PathId, service: Serving, caller: Who) -> None:
    """Delete the cron. The runs that it has started go on."""
    async with crons.locked(service.store, cron_id) as (query, found):
        _own(found, cron_id, caller)
        await query("DELETE FROM wayline_crons WHERE id = ?", cron_id)
        await set_timer(query, cron_target(cron_id), None)


def _own(cron: Row | None, id: str, caller: Caller) -> Row:
    if cron is None or cron["owner"] != caller.owner:
        raise NotFound(f"There is no cron {id}.")
    return cron


async def _matching(service: Service, caller: Caller, search: CronFilter) -> list[dict[str, Any]]:
    rows = await service.store.query("SELECT * FROM wayline_crons WHERE owner = ? ORDER BY id", caller.owner)
    return [
        cron
        for cron in map(shapes.cron, rows)
        if search.assistant_id in (None, cron["assistant_id"])
        and search.thread_id in (None, cron["thread_id"])
        and (search.metadata or {}).items() <= cron["metadata"].items()
    ]


async def _create(service: Service, caller: Caller, new: NewThreadCron, thread: Row | None) -> dict[str, Any]:
    now, most = time.time(), service.settings.max_runs
    cron: Row = {"id": str(uuid.uuid4()), "owner": caller.owner, "graph": new.assistant_id}
    cron |= {"created": now, "updated": now, **_run_columns(service, caller, _payload(new))}
    cron |= _timing({"schedule": None, "zone": None, "ends": None, "enabled": 1, "due": None, "last_tick": None}, new)
    if crons.schedule_of(cron).next_after(clock.now()) is None:
        refuse("The cron would never run. Check its schedule, and that end_time comes after its first tick.")
    async with crons.locked(service.store, cron["id"]) as (query, _):
        if thread:
            current = await service.store.lock(query, thread["key"])
            if current is None or current["status"] == "deleting":
                raise NotFound(f"There is no thread {thread['id']}.")
            turns.check_graph(current, new.assistant_id)
            await query("UPDATE wayline_threads SET graph = ? WHERE key = ?", new.assistant_id, thread["key"])
            cron |= {"thread": thread["key"], "thread_id": current["id"]}
        if (await query("SELECT count(*) AS n FROM wayline_crons WHERE owner = ?", caller.owner))[0]["n"] >= most:
            refuse(f"You have {most} crons already. Delete one, or raise the server's --max-runs.", 429)
        sql = f"INSERT INTO wayline_crons ({', '.join(cron)}) VALUES ({', '.join('?' * len(cron))}) RETURNING *"
        [cron] = await query(sql, *cron.values())
        await _set_timer(service, query, cron)
    return shapes.cron(cron)


def _payload(given: NewThreadCron | CronChange) -> dict[str, Any]:
    """Return what the request says about each tick's run."""
    fields = given.model_dump(exclude=_TIMING, exclude_unset=True)
    return {key: value for key, value in fields.items() if value is not None}


def _run_columns(service: Service, caller: Caller, payload: dict[str, Any]) -> Row:
    """Check each tick's run as if it were asked for now, and return the columns that hold it."""
    asked = {key: value for key, value in payload.items() if key != "on_run_completed"}
    new = checked_task(service, caller, NewRun(**asked, on_completion=payload.get("on_run_completed", "delete")))
    request, context = json.dumps(new.request), stored_context(caller)
    return {"payload": json.dumps(payload), "request": request, "context": context, "task": new.task}


def _timing(before: Row, given: NewThreadCron | CronChange) -> Row:
    """Return the columns that say when the cron ticks. A tick that is due stays so, unless the times change."""
    enabled = before["enabled"] if given.enabled is None else int(given.enabled)
    zone = before["zone"] if given.timezone is None else given.timezone
    schedule = before["schedule"] if given.schedule is None else given.schedule
    with refusing():
        ends = _seconds(given.end_time, zone) if "end_time" in given.model_fields_set else before["ends"]
        columns = {"schedule": schedule, "zone": zone, "ends": ends, "enabled": enabled}
        due = crons.schedule_of(columns).next_after(max(clock.now(), before["last_tick"] or 0))
    return columns if columns.items() <= before.items() else {**columns, "due": due if enabled else None}


def _seconds(end: datetime | None, zone: str | None) -> float | None:
    """Read a time that names no zone in the cron's."""
    return None if end is None else end.replace(tzinfo=end.tzinfo or zone_named(zone)).timestamp()


async def _set_timer(service: Service, query: Query, cron: Row) -> None:
    target = cron_target(cron["id"])
    await set_timer(query, target, cron["due"])
    if cron["due"] is not None:
        await service.store.wake(target)
