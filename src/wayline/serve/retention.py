"""Prune a live thread: its old tasks in the checkpointer, and their runs, events and parts in the server's tables.

`Runner.run_next` calls `prune_thread` once `Store.finish` has ended a run, if `Settings.keep_tasks` is set. That is a
number from 1 (`--keep-tasks N`, for `serve` and `worker`), and None by default, when nothing is pruned. A thread grows
only by its runs, so nothing sweeps, and a sleeping thread costs nothing.
"""

import json
import logging

from wayline.engine.run import pruning
from wayline.engine.run.deleting import in_batches, storage_of
from wayline.engine.run.locks import locked
from wayline.engine.run.sync_async import run_async
from wayline.serve.database import Query, Row
from wayline.serve.errors import TakenOver
from wayline.serve.graphs import Served
from wayline.serve.parts import Unpacker
from wayline.serve.store import Store

log = logging.getLogger("wayline")
_HAS_ENDED = "status IN ('success', 'error', 'interrupted')"


async def prune_thread(store: Store, graph: Served, run: Row, keep: int) -> None:
    """Prune the thread of a run that has just ended, down to `keep` tasks. `run` is the row that `Store.claim` gave.

    This raises nothing. A prune that fails or meets another run deletes nothing, and the next task tries again.
    """
    try:
        await run_async(_prune(store, graph, run, keep))
    except TakenOver:
        return
    except Exception:
        log.exception("the thread could not be pruned", extra={"thread_id": run["thread_id"]})


async def _prune(store: Store, graph: Served, run: Row, keep: int) -> None:
    thread, epoch = run["thread"], run["epoch"]
    if not await _is_due(store, run, keep):
        return
    # In a cluster a run holds no lock but its epoch, so a run that starts meanwhile must make every write here fail.
    saver = store.database.saver_for(thread, epoch)
    async with locked(saver, thread):
        if (planned := await pruning.prepare(graph, saver, thread, keep)) is None:
            return
        async with store.locked(thread, epoch) as (query, _):
            if await _is_about_to_fork(query, thread):
                return
            for sql, values in planned.deletion.statements(storage_of(saver)):
                await query(sql, *values)
            await _delete_runs(query, thread, await _old_runs(query, thread, planned.base))
    log.info("thread pruned", extra={"thread_id": run["thread_id"], "tasks": planned.tasks})


async def _is_due(store: Store, run: Row, keep: int) -> bool:
    """Return whether a run began a task too many. A prune reads all that it keeps, so a few gather first."""
    if not _is_task(run):
        return False
    runs = await store.query("SELECT request FROM wayline_runs WHERE thread = ?", run["thread"])
    return sum(map(_is_task, runs)) > keep + keep // 4


def _is_task(run: Row) -> bool:
    return json.loads(run["request"])["input"] is not None


async def _is_about_to_fork(query: Query, thread: str) -> bool:
    """Return whether a run that waits for its turn or its time names a checkpoint, which it was promised."""
    rows = await query(f"SELECT request FROM wayline_runs WHERE thread = ? AND NOT {_HAS_ENDED}", thread)
    return any(json.loads(row["request"]).get(key) for row in rows for key in ("checkpoint_id", "rerun"))


async def _old_runs(query: Query, thread: str, base: str) -> list[str]:
    """Return the ids of the runs that ended before the base, and of those cancelled by then that never began.

    One that stopped short stays. A decision that names no checkpoint is taken only by a thread that has paused just
    once, and so a late one must find that it has paused before.
    """
    sql = f"SELECT id, status, checkpoint FROM wayline_runs WHERE thread = ? AND {_HAS_ENDED} ORDER BY updated"
    old = [run for run in await query(sql, thread) if (run["checkpoint"] or "") < base]
    while old and not old[-1]["checkpoint"]:
        old.pop()
    stopped = [run for run in old if run["status"] != "success"][-1:]
    return [run["id"] for run in old if run not in stopped]


async def _delete_runs(query: Query, thread: str, old: list[str]) -> None:
    """Delete runs with their events, and the parts that no other run needs. One that a retry may ask for stays."""
    asked = {row["run"] for row in await query("SELECT run FROM wayline_requests WHERE thread = ?", thread)}
    if not (gone := [id for id in old if id not in asked]):
        return
    await _delete(query, "wayline_events WHERE run", [], gone)
    await _delete(query, "wayline_runs WHERE id", [], gone)
    texts = await query(
        "SELECT data FROM wayline_events WHERE run IN (SELECT id FROM wayline_runs WHERE thread = ?) "
        "UNION ALL SELECT output FROM wayline_runs WHERE thread = ? AND output IS NOT NULL",
        *(thread, thread),
    )
    await (needed := Unpacker(thread)).load(query, [row["data"] for row in texts])
    parts = await query("SELECT digest FROM wayline_parts WHERE thread = ?", thread)
    unused = [row["digest"] for row in parts if row["digest"] not in needed]
    await _delete(query, "wayline_parts WHERE thread = ? AND digest", [thread], unused)


async def _delete(query: Query, where: str, values: list[str], members: list[str]) -> None:
    for sql, given in in_batches(f"DELETE FROM {where}", values, members):
        await query(sql, *given)
