"""The table of timers. A timer says that a target, which is a thread or a cron, is to be looked at from some time on.

It does not say why. Whoever fires it reads the target afresh and deletes the timer in the transaction that acts, so a
timer that is early, stale or doubled does no harm, and one that was due during downtime is still there afterwards.
"""

from collections.abc import Awaitable, Callable, Sequence

from wayline.serve.database import Database, Query, Row

Wake = Callable[[str], Awaitable[None]]
"""All that a scheduler offers: see to it that this target gets its `Step`s, one at a time."""
Step = Callable[[str], Awaitable[bool | float]]
"""Does a target's next piece of work. Returns True if more may follow at once, the time of the next, or False."""


def cron_target(id: str) -> str:
    return f"cron:{id}"


def cron_id(target: str) -> str | None:
    """Return the id of the cron that a target names, or None for a thread, whose key has a colon only in its owner."""
    return target.removeprefix("cron:") if target.startswith("cron:") and "/" not in target else None


async def set_timer(query: Query, target: str, due: float | None, id: str | None = None) -> None:
    """Set or clear a timer. With no `id` it is the target's own, of which there is one."""
    if due is None:
        await query("DELETE FROM wayline_timers WHERE id = ?", id or target)
    else:
        sql = "INSERT INTO wayline_timers VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET due = excluded.due"
        await query(sql, id or target, target, due)


async def read_timers(database: Database, target: str) -> list[Row]:
    """Return the target's timers, earliest first. This waits for a transaction that holds the target's name."""
    async with database.transaction() as query:
        await database.hold(query, target)
        return await query("SELECT * FROM wayline_timers WHERE target = ? ORDER BY due", target)


async def clear_timers(query: Query, fired: Sequence[Row]) -> None:
    """Delete timers, except those that have been set again since they were read."""
    for timer in fired:
        await query("DELETE FROM wayline_timers WHERE id = ? AND due = ?", timer["id"], timer["due"])


async def targets_due(query: Query, since: float, until: float) -> list[str]:
    """Return the targets that have a timer in the span, earliest first."""
    rows = await query("SELECT target FROM wayline_timers WHERE due >= ? AND due <= ? ORDER BY due", since, until)
    return list(dict.fromkeys(row["target"] for row in rows))


async def first_due_after(query: Query, time: float) -> float | None:
    due: float | None = (await query("SELECT min(due) AS due FROM wayline_timers WHERE due > ?", time))[0]["due"]
    return due
