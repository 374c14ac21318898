"""Find out that asyncio has stopped waiting for work which no cancel reaches. This reads asyncio's private names."""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from concurrent.futures.thread import _WorkItem
from typing import Any


def cancel_of_thread() -> Callable[[], bool] | None:
    """Return a function that tells whether the `asyncio.to_thread` which runs this thread has been cancelled."""
    if threading.current_thread() is threading.main_thread():
        return None
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    if (frame := next((frame for frame in frames if frame.f_code is _WorkItem.run.__code__), None)) is None:
        return None
    work = frame.f_locals["self"].future

    def is_cancelled() -> bool:
        cells = (cell for callback in work._done_callbacks for cell in getattr(callback, "__closure__", None) or ())
        return any(isinstance(cell.cell_contents, asyncio.Future) and cell.cell_contents.cancelled() for cell in cells)

    return is_cancelled


def is_dropped(step: Collection[Any]) -> bool:
    """Whether a streaming graph has stopped waiting for the futures of a step, as after an AnyIO scope's cancel."""
    futures = list(step)
    if not (futures and _looks_dropped(step)):
        return False
    loop = futures[0].get_loop()
    if loop is asyncio._get_running_loop() or not loop.is_running():
        return True
    answer = Future[bool]()  # from another thread it may only look so, while the loop is between two statements
    loop.call_soon_threadsafe(lambda: answer.set_result(_looks_dropped(step)))
    return not wait([answer], 5).done or answer.result()


def _looks_dropped(step: Collection[Any]) -> bool:
    """Whether the future that waits for the stream is cancelled, and `asyncio.wait` has let go of the others."""
    futures = [future for future in list(step) if isinstance(future, asyncio.Future)]
    names = [getattr(callback, "__name__", "") for future in futures for callback, _ in future._callbacks or ()]
    return any(future.cancelled() for future in futures) and "_on_completion" not in names
