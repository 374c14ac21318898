"""Call a user's checkpointer from async code."""

import asyncio
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple


def _is_sync_only(saver: BaseCheckpointSaver[Any]) -> bool:
    return type(saver).aput_writes is BaseCheckpointSaver.aput_writes


async def call_async(saver: BaseCheckpointSaver[Any], method: str, *args: Any, **options: Any) -> Any:
    """Call a method's async twin. A checkpointer with none is called on a thread, as an async tool's agent needs."""
    if _is_sync_only(saver):
        return await asyncio.to_thread(getattr(saver, method), *args, **options)
    return await getattr(saver, f"a{method}")(*args, **options)


async def list_async(
    saver: BaseCheckpointSaver[Any], config: RunnableConfig | None, **options: Any
) -> list[CheckpointTuple]:
    if _is_sync_only(saver):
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
