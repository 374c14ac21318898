"""Schedule work in one process: a task for each target that has some, and one alarm for the earliest of all timers."""

import asyncio
import contextvars
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from wayline.engine.run import clock
from wayline.serve.settings import Settings
from wayline.serve.store import Store
from wayline.serve.timers import Step, Wake, first_due_after, targets_due

log = logging.getLogger("wayline")
_RETRY_SECONDS = 2.0
_LONGEST_SLEEP = 1.0
"""The event loop's clock stands still while the machine is suspended, so the alarm reads the time of day this often."""


@asynccontextmanager
async def schedule_locally(
    step: Step, store: Store, settings: Settings, draining: asyncio.Event
) -> AsyncIterator[Wake]:
    slots = asyncio.Semaphore(settings.slots)
    tasks: dict[str, asyncio.Task[None]] = {}
    woken: set[str] = set()

    async def serve(target: str) -> None:
        while target in woken and not draining.is_set():
            try:
                async with slots:
                    woken.discard(target)
                    following = not draining.is_set() and await step(target)
                if following is True:
                    woken.add(target)
                elif following:
                    alarm.ring_by(following)
            except Exception:
                woken.add(target)
                await _after_failure(store)
        del tasks[target]

    async def wake(target: str) -> None:
        woken.add(target)
        if target not in tasks:
            tasks[target] = asyncio.create_task(serve(target), context=contextvars.Context())

    async def drain() -> None:
        await draining.wait()
        if not tasks:
            return
        _, late = await asyncio.wait(tasks.values(), timeout=settings.drain_seconds)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)

    alarm = _Alarm(store, wake)
    ringing, drained = asyncio.create_task(alarm.run()), asyncio.create_task(drain())
    try:
        yield wake
    finally:
        draining.set()
        ringing.cancel()
        await asyncio.wait([ringing])
        await drained


async def _after_failure(store: Store) -> None:
    log.exception("the database failed; trying again")
    store.has_failed = True
    await asyncio.sleep(_RETRY_SECONDS)


class _Alarm:
    """Wakes each target when a timer of its is due. It keeps only the earliest time, and reads nothing until then."""

    def __init__(self, store: Store, wake: Wake) -> None:
        self._store, self._wake, self._changed = store, wake, asyncio.Event()
        self._earliest = -math.inf

    def ring_by(self, due: float) -> None:
        if due < self._earliest:
            self._earliest = due
            self._changed.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def on_advance() -> None:
            loop.call_soon_threadsafe(self._changed.set)

        clock.on_advance.append(on_advance)
        try:
            while True:
                self._changed.clear()
                if (seconds := self._earliest - clock.now()) <= 0:
                    await self._ring()
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(seconds, _LONGEST_SLEEP)):
                        await self._changed.wait()
        finally:
            clock.on_advance.remove(on_advance)

    async def _ring(self) -> None:
        since, now, self._earliest = self._earliest, clock.now(), math.inf
        try:
            for target in await targets_due(self._store.query, since, now):
                await self._wake(target)
            self.ring_by(await first_due_after(self._store.query, now) or math.inf)
        except Exception:
            self.ring_by(since)
            await _after_failure(self._store)
