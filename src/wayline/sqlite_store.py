"""A LangGraph store in a SQLite file, for sync and async runs alike."""

import asyncio
import sqlite3
import weakref
from collections.abc import Iterable
from pathlib import Path

from langgraph.store.base import Op, Result
from langgraph.store.sqlite import SqliteStore


class FileStore(SqliteStore):
    """LangGraph's async store belongs to one event loop, and cannot be made before that runs."""

    def __init__(self, path: Path) -> None:
        connection = sqlite3.connect(path, timeout=30, check_same_thread=False, isolation_level=None)
        weakref.finalize(self, connection.close)
        super().__init__(connection)
        self.setup()

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))
