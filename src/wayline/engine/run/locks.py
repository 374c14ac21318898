"""The lock that gives a thread to one run at a time.

It holds across processes on SQLite, by a file, and on PostgreSQL, by an advisory lock. The system frees both when their
process dies. On any other checkpointer it holds within one process.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from wayline.engine.run import internals
from wayline.engine.run.journal import listed
from wayline.engine.run.packing_saver import PackingSaver
from wayline.engine.run.savers import in_namespace, is_a, on_its_loop
from wayline.engine.run.sync_async import sleep
from wayline.state.errors import ResumeError
from wayline.state.values import digest

Release = Callable[[], object]
PATIENCE = 1.0
"""How many seconds a run waits for a busy thread. That lets a dropped stream close."""
_RECENT = 8
"""How many of a parent's checkpoints are searched for those of a rival."""


class Place(Protocol):
    """Where a checkpointer keeps its threads, and so their locks."""

    async def try_lock(self, thread: str) -> Release | None:
        """Lock the thread and return the function that unlocks it, or return None if it is locked already."""


@asynccontextmanager
async def locked(saver: BaseCheckpointSaver[Any], thread: object) -> AsyncIterator[None]:
    """Keep runs off a thread while it is changed. Raises `ResumeError` if it is busy. This is not re-entrant."""
    release = await lock_thread(saver, thread)
    try:
        yield
    finally:
        release()


async def lock_thread(saver: BaseCheckpointSaver[Any], thread: object, *, is_served: bool = False) -> Release:
    """Lock a thread, and return the function that unlocks it, which may be called once and from anywhere.

    A served run has its turn from the server's queue, so it waits for as long as the run before it takes to end.
    """
    place = await _place_of(saver.inner if isinstance(saver, PackingSaver) else saver, is_served)
    deadline, pause = time.monotonic() + PATIENCE, 0.001
    while (release := await place.try_lock(str(thread))) is None:
        if time.monotonic() > deadline and not is_served:
            raise ResumeError(
                f"Thread {thread!r} is busy with another run. Wait for that to end, or use another thread."
            )
        await sleep(pause)
        pause = min(2 * pause, 0.05)
    return release


class AtWork:
    """Counts the parts of a run that are at work, and unlocks its thread when the last of them has ended."""

    def __init__(self) -> None:
        self._parts: dict[object, object] = {}
        self._unlocks: list[Release] = []

    def __len__(self) -> int:
        return len(self._parts)

    def begin(self, name: str | None = None) -> Release:
        """Count one more part, and return the function that ends it. Calling that again does nothing."""
        self._parts[part := name or object()] = mine = object()
        return partial(self._end, part, mine)

    async def wait_for(self, name: str) -> None:
        while name in self._parts:
            await sleep(0.01)

    @contextmanager
    def part(self) -> Iterator[None]:
        end = self.begin()
        try:
            yield
        finally:
            end()

    def at_end(self, unlock: Release) -> None:
        self._unlocks.append(unlock)
        self._unlock_if_idle()

    def _end(self, part: object, mine: object) -> None:
        if self._parts.get(part) is mine:
            self._parts.pop(part, None)
            self._unlock_if_idle()

    def _unlock_if_idle(self) -> None:
        """Take no mutex here: the garbage collector may end a dropped stream's run at any point."""
        while not self._parts:
            try:
                unlock = self._unlocks.pop()
            except IndexError:
                return
            unlock()


async def share_parents_lock(saver: BaseCheckpointSaver[Any], config: RunnableConfig, *, is_served: bool) -> Release:
    """Lock the thread of the plain `StateGraph` around a node, and return the function that ends the node's share.

    The first of our nodes in it takes the lock, and the parent keeps that until it ends.
    """
    if not (graphs := internals.graphs_around(config)):
        return lambda: None
    parent, thread = graphs[-1], config["configurable"].get("thread_id")
    claim: _Claim = parent.notes.setdefault("claim", _Claim())
    while not claim.turn.acquire(blocking=False):
        await sleep(0.005)
    try:
        if claim.refusal:
            raise claim.refusal
        is_first = not claim.at_work
        with claim.at_work.part():
            if is_first:
                claim.at_work.at_end(await lock_thread(saver, thread, is_served=is_served))
            for graph in graphs:
                await _check_not_overtaken(saver, config, graph)
            if is_first:
                parent.at_end(claim.at_work.begin())
            return claim.at_work.begin()
    except ResumeError as refusal:
        claim.refusal = refusal
        for graph in graphs:
            graph.skip_error_handlers()
        raise
    finally:
        claim.turn.release()


@dataclass
class _Claim:
    """The lock of one invocation of a parent graph."""

    at_work: AtWork = field(default_factory=AtWork)
    turn: threading.Lock = field(default_factory=threading.Lock)
    refusal: ResumeError | None = None


async def _check_not_overtaken(
    saver: BaseCheckpointSaver[Any], config: RunnableConfig, graph: internals.RunningGraph
) -> None:
    """Refuse a graph whose step another run has reached first. A plain graph reads its thread before we can lock it.

    Subgraphs side by side could each favour another run. So there a run at the same step refuses none, and
    `restarts.py` joins the two.
    """
    if "is_checked" in graph.notes or (own := graph.position()) is None:
        return
    thread = config["configurable"].get("thread_id")
    for other in await listed(saver, in_namespace(config, own.namespace), limit=_RECENT):
        id, step = other.checkpoint["id"], other.metadata["step"]
        is_ahead = id > own.began and step > own.step
        wins_tie = (step == own.step and own.began < id < own.id) or (id == own.id and graph.has_missed_a_result(other))
        if is_ahead or (wins_tie and not own.namespace):
            raise ResumeError(f"Thread {thread!r} has been taken further by another run since this one began.")
    graph.notes["is_checked"] = True


async def _place_of(saver: Any, is_served: bool) -> Place:
    if is_a(saver, "sqlite", "SqliteSaver"):
        with saver.cursor(transaction=False) as cursor:
            file = cursor.execute(_SQLITE_FILE).fetchone()[0]
        return _Folder.beside(file) if file else _Process(id(saver.conn))
    if is_a(saver, "sqlite.aio", "AsyncSqliteSaver"):
        file = await on_its_loop(saver, _async_sqlite_file)
        return _Folder.beside(file) if file else _Process(id(saver.conn))
    # A cluster takes a thread from a frozen worker, which a lock would prevent. Its epochs keep runs apart.
    if is_a(saver, "postgres.base", "BasePostgresSaver") and not is_served:
        from wayline.engine.run.postgres_locks import Server  # psycopg is an extra

        return await on_its_loop(saver, Server.of_async) if hasattr(saver, "loop") else Server.of(saver)
    return _Process(id(saver.storage if isinstance(saver, InMemorySaver) else saver))  # LangGraph copies savers


_SQLITE_FILE = "SELECT file FROM pragma_database_list WHERE name = 'main'"


async def _async_sqlite_file(saver: Any) -> str:
    await saver.setup()
    async with saver.lock, saver.conn.execute(_SQLITE_FILE) as cursor:
        return str((await cursor.fetchone())[0])


_held: dict[tuple[int, str], object] = {}


@dataclass(frozen=True)
class _Process:
    """The locks of a checkpointer that no other process is known to share."""

    storage: int

    async def try_lock(self, thread: str) -> Release | None:
        key, mine = (self.storage, thread), object()
        return (lambda: _held.pop(key)) if _held.setdefault(key, mine) is mine else None


@dataclass(frozen=True)
class _Folder:
    """The locks of a SQLite database: a file for each running thread."""

    path: Path

    @classmethod
    def beside(cls, database: str) -> _Folder:
        return cls(Path(f"{os.path.realpath(database)}-locks"))

    async def try_lock(self, thread: str) -> Release | None:
        from filelock import FileLock, Timeout  # slow to import

        file = self.path / f"{digest(thread)}.run"
        lock = FileLock(file, blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None

        def release() -> None:
            with suppress(OSError):
                file.unlink()  # while it is locked, so that a rival who has it open tries again
            lock.release()

        return release
