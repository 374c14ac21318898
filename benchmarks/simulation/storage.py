"""Checkpointers that tell the world of each write, so that a kill can strike there."""

import copy
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.simulation.mishaps import SIMULATED, StorageError
from benchmarks.simulation.world import Link


class Memory(InMemorySaver):
    """It writes under the world's lock, so a copy that is made under that lock is what a kill would have left."""

    link: Link

    def put(self, *args: Any, **options: Any) -> Any:
        with self._storing():
            return super().put(*args, **options)

    def put_writes(self, *args: Any, **options: Any) -> None:
        with self._storing():
            super().put_writes(*args, **options)

    @contextmanager
    def _storing(self) -> Iterator[None]:
        with self.link.world.lock:
            if (mishap := self.link.store()) == "failed store":
                raise StorageError(SIMULATED)
            yield
            if mishap == "unconfirmed store":
                raise StorageError(SIMULATED)

    def copied(self) -> "Memory":
        other = Memory()
        for thread, spaces in list(self.storage.items()):
            other.storage[thread].update({space: dict(saved) for space, saved in list(spaces.items())})
        other.writes.update({key: copy.copy(writes) for key, writes in list(self.writes.items())})
        other.blobs.update(self.blobs)
        return other

    @contextmanager
    def opened(self, link: Link) -> Iterator[Any]:
        self.link = link
        yield self

    @asynccontextmanager
    async def aopened(self, link: Link) -> AsyncIterator[Any]:
        self.link = link
        yield self


class File:
    """A SQLite file, which each call opens anew, as a web handler would."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def opened(self, link: Link) -> Iterator[Any]:
        with SqliteSaver.from_conn_string(str(self.path)) as saver:
            saver.conn.execute("PRAGMA synchronous = OFF")  # a kill loses nothing that the kernel has
            saver.conn.set_trace_callback(lambda sql: sql.startswith("INSERT") and link.store())
            try:
                yield saver
            finally:
                with saver.lock:  # sqlite3 crashes if this cuts into a statement of a thread that Ctrl-C has left
                    saver.conn.close()

    @asynccontextmanager
    async def aopened(self, link: Link) -> AsyncIterator[Any]:
        async with AsyncSqliteSaver.from_conn_string(str(self.path)) as saver:
            await saver.conn.execute("PRAGMA synchronous = OFF")
            await saver.conn.set_trace_callback(lambda sql: sql.startswith("INSERT") and link.store())
            yield saver
