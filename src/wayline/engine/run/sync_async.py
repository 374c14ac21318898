"""Write a node once, for `invoke` and `ainvoke` alike.

Nodes are coroutines that wait only through this module. Under `ainvoke` they are ordinary asyncio code.
Under `invoke` each wait blocks instead, so the coroutine never suspends and needs no event loop. That is
also why `invoke` works inside Jupyter's running loop.
"""

import asyncio
import contextvars
import functools
import inspect
import queue
import threading
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, Generic, Self, TypeVar, cast

from langchain_core.runnables import Runnable, RunnableConfig

from wayline.state.processes import after_fork, free_after_fork

T = TypeVar("T")
Job = Future[T] | asyncio.Future[T]
_blocking = contextvars.ContextVar("wayline_blocking", default=False)


class TimeUp(Exception):
    """Our own deadline passed, as opposed to a `TimeoutError` that the work itself raised."""


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    token = _blocking.set(True)
    try:
        work.send(None)
    except StopIteration as finished:
        return cast("T", finished.value)
    finally:
        _blocking.reset(token)
    work.close()
    raise RuntimeError("A node awaited something other than a Wayline effect under invoke(). Use ainvoke().")


async def run_async(work: Awaitable[T]) -> T:
    token = _blocking.set(False)
    try:
        return await work
    finally:
        _blocking.reset(token)


class DualRunnable(Runnable[Any, Any]):
    """A LangChain runnable whose one coroutine, `_run`, serves both `invoke` and `ainvoke`."""

    @abstractmethod
    async def _run(self, input: Any, config: RunnableConfig) -> Any: ...

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_blocking(self._run(input, config or {}))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await run_async(self._run(input, config or {}))


async def either(sync: Callable[..., T], async_: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T:
    """Call whichever of two twin functions fits the mode."""
    return sync(*args, **kwargs) if _blocking.get() else await async_(*args, **kwargs)


async def sleep(seconds: float) -> None:
    await either(time.sleep, asyncio.sleep, seconds)


async def within(
    seconds: float | None, sync: Callable[[], T] | None, async_: Callable[[], Coroutine[Any, Any, T]] | None
) -> T:
    """Run work that has a sync form, an async form or both, and raise `TimeUp` after `seconds`.

    Async work is cancelled then. Sync work cannot be, so it is left behind on a daemon thread.
    """
    if not _blocking.get():
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await (async_() if async_ else asyncio.wrap_future(in_thread(cast("Callable[[], T]", sync))))
        except TimeoutError:
            if deadline.expired():
                raise TimeUp from None
            raise
    if sync and seconds is None:
        return sync()
    future = in_thread(sync) if sync else in_background(cast("Callable[[], Coroutine[Any, Any, T]]", async_)())
    try:
        if wait([future], seconds).done:
            return future.result()
        raise TimeUp
    finally:
        future.cancel()


async def call_function(function: Callable[..., Any], *args: Any, seconds: float | None = None) -> Any:
    """Call a user's function, which may be sync or async, in either mode. Raises `TimeUp` after `seconds`."""
    work, is_async = functools.partial(function, *args), inspect.iscoroutinefunction(function)
    result = await within(seconds, None if is_async else work, work if is_async else None)

    async def awaited() -> Any:
        return await result

    return await within(seconds, None, awaited) if inspect.isawaitable(result) else result


def callers_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop under `ainvoke`, and None under `invoke`."""
    return None if _blocking.get() else asyncio.get_running_loop()


class Bridge:
    """Lets a user's code wait for the run's coroutines, though `within` may have moved it to another thread or loop."""

    def __init__(self) -> None:
        self._loop = callers_loop()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` for sync code."""
        if self._loop is None:
            return run_blocking(work)
        return asyncio.run_coroutine_threadsafe(run_async(work), self._loop).result()

    async def wait_async(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` for async code."""
        return await (work if self._loop else asyncio.wrap_future(in_thread(lambda: run_blocking(work))))


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Run on a new daemon thread. A pool's threads keep the process alive, and a full pool would hold up steps."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except StopIteration as error:  # asyncio cannot carry this one
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True, name="wayline").start()
    return future


async def wait_for_thread(future: Future[T]) -> T:
    """Return the result of work that `in_thread` has started."""
    return future.result() if _blocking.get() else await asyncio.wrap_future(future)


_loop_lock = free_after_fork(threading.Lock())


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run on one long-lived loop, so that a tool's connections outlast a call."""
    with _loop_lock:
        loop = _background_loop()
    return asyncio.run_coroutine_threadsafe(work, loop)


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="wayline-loop").start()
    return loop


after_fork(_background_loop.cache_clear)  # its thread is gone


def start(work: Coroutine[Any, Any, T]) -> Job[T]:
    """Run beside the caller: on a thread under `invoke`, as a task under `ainvoke`."""
    return in_thread(lambda: run_blocking(work)) if _blocking.get() else asyncio.ensure_future(work)


async def join(job: Job[T]) -> T:
    return job.result() if isinstance(job, Future) else await job


class JobGroup(Generic[T]):
    """Jobs that run side by side, and end together."""

    def __init__(self) -> None:
        self._jobs: dict[Job[T], str] = {}
        self._ended: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
        self._ended_async: asyncio.Queue[asyncio.Future[T]] = asyncio.Queue()

    def __len__(self) -> int:
        return len(self._jobs)

    def start(self, key: str, work: Coroutine[Any, Any, T]) -> None:
        self._jobs[job := start(work)] = key
        if isinstance(job, Future):
            job.add_done_callback(self._ended.put)
        else:
            job.add_done_callback(self._ended_async.put_nowait)

    async def next(self) -> tuple[str, Callable[[], T]]:
        """Wait for any job to end. Return its key, and a function that gives its result or raises its error."""
        job = self._ended.get() if _blocking.get() else await self._ended_async.get()
        return self._jobs.pop(job), job.result

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [job for job in self._jobs if isinstance(job, asyncio.Future)]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.gather(*tasks, return_exceptions=True)
