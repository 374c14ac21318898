"""Schedule runs in this process: one task for each thread that has work."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from wayline.serve.runner import Runner
from wayline.serve.settings import Settings

log = logging.getLogger("wayline")
Wake = Callable[[str], Awaitable[None]]
"""All that a scheduler offers: see to it that this thread's unfinished runs are run, one at a time."""


@asynccontextmanager
async def schedule_locally(runner: Runner, settings: Settings, draining: asyncio.Event) -> AsyncIterator[Wake]:
    slots = asyncio.Semaphore(settings.slots)
    tasks: dict[str, asyncio.Task[None]] = {}
    woken: set[str] = set()

    async def serve_thread(thread: str) -> None:
        while thread in woken and not draining.is_set():
            try:
                async with slots:
                    woken.discard(thread)
                    if not draining.is_set() and await runner.run_next(thread):
                        woken.add(thread)
            except Exception:
                log.exception("the database failed; trying again")
                runner.store.has_failed = True
                woken.add(thread)
                await asyncio.sleep(2)
        del tasks[thread]

    async def wake(thread: str) -> None:
        woken.add(thread)
        if thread not in tasks:
            tasks[thread] = asyncio.create_task(serve_thread(thread), context=contextvars.Context())

    async def drain() -> None:
        await draining.wait()
        if not tasks:
            return
        _, late = await asyncio.wait(tasks.values(), timeout=settings.drain_seconds)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)

    drained = asyncio.create_task(drain())
    try:
        yield wake
    finally:
        draining.set()
        await drained
