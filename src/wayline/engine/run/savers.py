"""Address a user's checkpointer, and call it from async code."""

import asyncio
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple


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
    task = asyncio.ensure_future(call_async(saver, method, *args))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
