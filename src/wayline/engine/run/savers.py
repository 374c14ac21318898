"""Address a user's checkpointer, and call it from async code."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from wayline.engine.run.sync_async import callers_loop

T = TypeVar("T")


def in_namespace(config: RunnableConfig, namespace: str) -> RunnableConfig:
    """Return the config of a namespace of this config's thread, which names no checkpoint."""
    return {"configurable": {"thread_id": str(config["configurable"]["thread_id"]), "checkpoint_ns": namespace}}


def _needs_a_thread(saver: BaseCheckpointSaver[Any]) -> bool:
    """Whether a checkpointer has no async methods, or is bound to another loop, to which its sync ones hand a call."""
    is_sync_only = type(saver).aput_writes is BaseCheckpointSaver.aput_writes
    loop = getattr(saver, "loop", None)
    return is_sync_only or (loop is not None and loop is not asyncio.get_running_loop() and loop.is_running())


async def call_async(saver: BaseCheckpointSaver[Any], method: str, *args: Any, **options: Any) -> Any:
    """Call a method's async twin, or else itself on a thread, as an async tool's agent needs under `invoke`."""
    if _needs_a_thread(saver):
        return await asyncio.to_thread(getattr(saver, method), *args, **options)
    return await getattr(saver, f"a{method}")(*args, **options)


async def list_async(
    saver: BaseCheckpointSaver[Any], config: RunnableConfig | None, **options: Any
) -> list[CheckpointTuple]:
    if _needs_a_thread(saver):
        return await asyncio.to_thread(lambda: list(saver.list(config, **options)))
    return [found async for found in saver.alist(config, **options)]


async def write_async(saver: BaseCheckpointSaver[Any], method: str, *args: Any) -> Any:
    """Make a write, and let it end before a cancel goes on. Cut short, it would leave SQLite's file locked."""
    return await despite_a_cancel(call_async(saver, method, *args))


async def despite_a_cancel(work: Awaitable[T]) -> T:
    """Await some work. A cancel goes on only once the work has ended."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


def is_a(saver: object, module: str, name: str) -> bool:
    """Whether it is one of LangGraph's checkpointers. This imports nothing, since a saver's module is loaded."""
    return isinstance(saver, getattr(sys.modules.get(f"langgraph.checkpoint.{module}"), name, ()))


async def on_its_loop(saver: Any, use: Callable[[Any], Coroutine[Any, Any, T]]) -> T:
    """Use an async checkpointer's connection. Under `invoke` that happens on its loop, as its own reads do."""
    if callers_loop():
        return await use(saver)
    saver.get_tuple({"configurable": {"thread_id": ""}})  # raises LangGraph's error if this would block that loop
    return asyncio.run_coroutine_threadsafe(use(saver), saver.loop).result()
