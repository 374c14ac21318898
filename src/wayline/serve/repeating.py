"""Do a piece of work again and again in the background."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

log = logging.getLogger("wayline")


@asynccontextmanager
async def repeating(work: Callable[[], Awaitable[None]], seconds: float, complaint: str) -> AsyncIterator[None]:
    """Do the work again and again in the background. A failure is logged with the complaint."""

    async def repeat() -> None:
        while True:
            try:
                await work()
            except Exception:
                log.exception(complaint)
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
