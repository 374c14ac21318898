"""The user's checkpointer as a run sees it: values come out as they went in, and large ones are stored apart."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, Final

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from wayline.engine.run.exact_serializer import Classes, by_name, for_graph
from wayline.engine.run.large_values import LargeValues, is_reference, needs_packing
from wayline.engine.run.savers import call_async, list_async, write_async
from wayline.engine.run.stored_types import allow_stored_types
from wayline.engine.run.sync_async import run_async, run_blocking

Writes = Sequence[tuple[str, Any]]
Histories = Mapping[str, DeltaChannelHistory]
PendingWrites = list[PendingWrite]


def packing(saver: BaseCheckpointSaver[Any], classes: Sequence[type] = ()) -> PackingSaver:
    """Return the checkpointer as a graph with these classes uses it. A subgraph shares what its parent's has read."""
    allow_stored_types(saver, classes)
    wrapped = saver if isinstance(saver, PackingSaver) else PackingSaver(saver)
    if classes:
        wrapped = copy.copy(wrapped)
        wrapped.classes = {**wrapped.classes, **by_name(classes)}
    return wrapped


class PackingSaver(BaseCheckpointSaver[Any]):
    """Wraps a checkpointer for one run, or one reading of a thread, and stores large values apart."""

    def __init__(self, inner: BaseCheckpointSaver[Any]) -> None:
        self.inner = inner
        self.classes: Classes = {}
        self.writing: set[str] = set()
        """The tasks whose writes are being stored. LangGraph does not wait for those of a task that it cancelled."""
        self._threads: dict[str, LargeValues] = {}
        self._last: dict[tuple[str, str], dict[str, tuple[Any, Any]]] = {}
        """By thread and namespace: each channel's value in the last checkpoint, and what was stored for it."""

    @property
    def serde(self) -> SerializerProtocol:
        return self.inner.serde

    @serde.setter
    def serde(self, serde: SerializerProtocol) -> None:
        self.inner.serde = serde

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> PackingSaver:
        clone = copy.copy(self)
        clone.inner = self.inner.with_allowlist(extra_allowlist)
        return clone

    def put(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, versions: ChannelVersions
    ) -> RunnableConfig:
        with for_graph(self.classes):
            packed = run_blocking(self._packed(config, checkpoint, versions))
            return self.inner.put(config, packed, _without_tuples(metadata), versions)

    async def aput(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, versions: ChannelVersions
    ) -> RunnableConfig:
        with for_graph(self.classes):
            packed = await run_async(self._packed(config, checkpoint, versions))
            stored: RunnableConfig = await write_async(
                self.inner, "put", config, packed, _without_tuples(metadata), versions
            )
        return stored

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        put = self.inner.put_writes
        with for_graph(self.classes):
            put(config, run_blocking(self._packed_writes(config, writes)), task_id, *_path_for(put, task_path))

    async def aput_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self.writing.add(task_id)
        try:
            with for_graph(self.classes):
                packed = await run_async(self._packed_writes(config, writes))
                path = _path_for(self.inner.aput_writes, task_path)
                await write_async(self.inner, "put_writes", config, packed, task_id, *path)
        finally:
            self.writing.discard(task_id)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with for_graph(self.classes):
            stored = self.inner.get_tuple(config)
        return stored and run_blocking(self._whole_tuple(stored))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with for_graph(self.classes):
            stored: CheckpointTuple | None = await call_async(self.inner, "get_tuple", config)
        return stored and await run_async(self._whole_tuple(stored))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        with for_graph(self.classes):
            found = [*self.inner.list(config, **options)]  # a checkpointer holds its lock while it lists
        for stored in found:
            yield run_blocking(self._whole_tuple(stored))

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        with for_graph(self.classes):
            found = await list_async(self.inner, config, **options)
        for stored in found:
            yield await run_async(self._whole_tuple(stored))

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Histories:
        with for_graph(self.classes):
            stored = self.inner.get_delta_channel_history(config=config, channels=channels)
        return run_blocking(self._whole_histories(config, stored))

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Histories:
        with for_graph(self.classes):
            stored = await call_async(self.inner, "get_delta_channel_history", config=config, channels=channels)
        return await run_async(self._whole_histories(config, stored))

    def get_transcript(self, **where: Any) -> Any:
        return self.inner.get_transcript(**where)

    async def aget_transcript(self, **where: Any) -> Any:
        return await call_async(self.inner, "get_transcript", **where)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def _values(self, config: RunnableConfig) -> LargeValues:
        thread = str(config["configurable"]["thread_id"])
        return self._threads.get(thread) or self._threads.setdefault(thread, LargeValues(self.inner, thread))

    async def _packed(self, config: RunnableConfig, checkpoint: Checkpoint, changed: ChannelVersions) -> Checkpoint:
        where = str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")
        last, now = self._last.get(where, {}), {}
        for key, value in checkpoint["channel_values"].items():
            if key in last and last[key][0] is value and key not in changed:
                now[key] = last[key]
            else:
                # PostgreSQL's checkpointer would keep only the text or the number of an enum's member
                is_apart = needs_packing(value) or (isinstance(value, Enum) and isinstance(value, str | int | float))
                stored = await self._values(config).packed(value, self.serde) if is_apart else value
                now[key] = value, stored
        self._last[where] = now
        return {**checkpoint, "channel_values": {key: stored for key, (_, stored) in now.items()}}

    async def _packed_writes(self, config: RunnableConfig, writes: Writes) -> Writes:
        values = self._values(config)
        return [(key, await values.packed(new, self.serde) if needs_packing(new) else new) for key, new in writes]

    async def _whole(self, config: RunnableConfig, value: Any) -> Any:
        if not is_reference(value):
            return value
        with for_graph(self.classes):
            return await self._values(config).whole(value, self.serde)

    async def _whole_writes(self, config: RunnableConfig, writes: PendingWrites) -> PendingWrites:
        return [(task, key, await self._whole(config, value)) for task, key, value in writes]

    async def _whole_tuple(self, stored: CheckpointTuple) -> CheckpointTuple:
        config, channels = stored.config, stored.checkpoint["channel_values"]
        values = {key: await self._whole(config, value) for key, value in channels.items()}
        return stored._replace(
            checkpoint={**stored.checkpoint, "channel_values": values},
            pending_writes=stored.pending_writes and await self._whole_writes(config, stored.pending_writes),
        )

    async def _whole_histories(self, config: RunnableConfig, stored: Histories) -> Histories:
        histories: dict[str, DeltaChannelHistory] = {}
        for key, history in stored.items():
            histories[key] = {**history, "writes": await self._whole_writes(config, history["writes"])}
            if "seed" in history:
                histories[key]["seed"] = await self._whole(config, history["seed"])
        return histories


def _without_tuples(metadata: CheckpointMetadata) -> Any:
    """Return metadata with its counters as lists, which LangGraph's own serializer loads with no warning."""
    key: Final = "counters_since_delta_snapshot"
    return (
        {**metadata, key: {name: list(pair) for name, pair in metadata[key].items()}} if key in metadata else metadata
    )


def _path_for(put_writes: Callable[..., Any], task_path: str) -> tuple[str, ...]:
    """Return `task_path` as an argument, unless the checkpointer was written before LangGraph had it."""
    return (task_path,) if task_path and _takes_path(getattr(put_writes, "__func__", put_writes)) else ()


@functools.lru_cache(maxsize=16)
def _takes_path(put_writes: Callable[..., Any]) -> bool:
    return "task_path" in inspect.signature(put_writes).parameters
