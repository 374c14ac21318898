"""Finish what a function has only begun: await its coroutine, or run its generator, within the call's time."""

import asyncio
import contextlib
import inspect
import math
import time
from collections.abc import AsyncIterator, Generator, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from wayline.engine.run.sync_async import callers_loop, in_background, in_thread

MOST_ITEMS = 1_000_000
_GRACE = 0.05
"""Seconds after the call's own deadline, so that it is the call that reports the timeout."""


class _Call(NamedTuple):
    deadline: float = math.inf
    loop: asyncio.AbstractEventLoop | None = None


_call = ContextVar("wayline_call", default=_Call())  # noqa: B039  (it cannot change)


@contextlib.contextmanager
def limited_to(seconds: float | None) -> Iterator[None]:
    token = _call.set(_Call(math.inf if seconds is None else time.monotonic() + seconds + _GRACE, callers_loop()))
    try:
        yield
    finally:
        _call.reset(token)


def finished(result: Any) -> Any:
    """For the thread that a sync function ran on."""
    if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
        call = _call.get()
        left = None if call.deadline == math.inf else call.deadline - time.monotonic()
        work = asyncio.wait_for(afinished(result), left)
        return (asyncio.run_coroutine_threadsafe(work, call.loop) if call.loop else in_background(work)).result()
    return _items(result) if isinstance(result, Iterator) else result


async def afinished(result: Any) -> Any:
    while inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterator):
        items: list[Any] = []
        async for item in result:
            items.append(item)
            _check(items)
        return items
    return await asyncio.wrap_future(in_thread(lambda: _items(result))) if isinstance(result, Iterator) else result


def _items(iterator: Iterator[Any]) -> list[Any]:
    """What a generator returns comes after what it yields."""
    items: list[Any] = []
    try:
        while True:
            items.append(next(iterator))
            _check(items)
    except StopIteration as end:
        return items if end.value is None else [*items, end.value]
    finally:
        if isinstance(iterator, Generator):
            iterator.close()


def _check(items: list[Any]) -> None:
    if time.monotonic() > _call.get().deadline:
        raise TimeoutError("it was still yielding when its time was up")
    if len(items) > MOST_ITEMS:
        raise TimeoutError(f"it was stopped after {MOST_ITEMS:,} items, and may never end")
