"""What the server needs of a database, and SQLite's way of giving it."""

import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

import aiosqlite
from filelock import FileLock, Timeout
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.base import BaseStore
from langgraph.store.sqlite.aio import AsyncSqliteStore

from wayline.state.errors import AuthorError

Row = dict[str, Any]
Query = Callable[..., Awaitable[list[Row]]]
"""Runs SQL with `?` for each further argument, and returns the rows."""
ROWS_PER_QUERY = 500
_STORAGE_ERRORS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


async def insert_rows(query: Query, table: str, rows: Sequence[tuple[object, ...]], on_conflict: str = "") -> None:
    """Insert whole rows, in batches that stay under the database's limit on a query's values."""
    for start in range(0, len(rows), ROWS_PER_QUERY):
        batch = rows[start : start + ROWS_PER_QUERY]
        marks = ", ".join(f"({', '.join('?' * len(row))})" for row in batch)
        await query(f"INSERT INTO {table} VALUES {marks} {on_conflict}", *(value for row in batch for value in row))


class Database(Protocol):
    saver: BaseCheckpointSaver[str]
    store: BaseStore
    """For graphs that bring none."""
    lock_row: str
    """What a SELECT ends with to lock its rows until the transaction ends."""
    poll: float
    """Seconds between looks for what another process has changed."""

    def transaction(self, *, exclusive: bool = False) -> AbstractAsyncContextManager[Query]: ...

    def is_outage(self, error: BaseException) -> bool:
        """Return whether the error may be this database's own, and so no fault of the run's."""

    async def hold(self, query: Query, name: str) -> None:
        """Lock a name until the transaction ends. Unlike a row, a name can be waited for before its row is visible."""
        return  # where one process has the database to itself, transactions take turns

    async def evict(self, thread: str) -> None:
        """Abort any write to the thread that a frozen worker has left half done."""
        return

    def saver_for(self, thread: str, epoch: int) -> BaseCheckpointSaver[str]:
        """Return a checkpointer that can write only while the thread's epoch is this one."""
        return self.saver  # enough where one process has the database to itself


class SQLite(Database):
    """One process owns the file, and shares one connection with the checkpointer."""

    lock_row, poll = "", 10.0

    def __init__(self, saver: AsyncSqliteSaver, store: BaseStore) -> None:
        self.saver, self.store = saver, store
        self._connection, self._lock = saver.conn, saver.lock

    def is_outage(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _STORAGE_ERRORS

    @asynccontextmanager
    async def transaction(self, *, exclusive: bool = False) -> AsyncIterator[Query]:
        def run(sql: str, values: tuple[object, ...]) -> list[Row]:
            connection = self._connection._conn  # noqa: SLF001  (one hop to its thread, not three)
            if exclusive and not connection.in_transaction:
                connection.execute("BEGIN IMMEDIATE")  # sqlite3 begins none by itself for CREATE
            cursor = connection.execute(sql, values)
            return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

        async def query(sql: str, *values: object) -> list[Row]:
            rows: list[Row] = await self._connection._execute(run, sql, values)  # type: ignore[no-untyped-call]  # noqa: SLF001
            return rows

        async with self._lock:
            try:
                yield query
                if self._connection.in_transaction:
                    await self._connection.commit()
            except BaseException:
                await self._connection.rollback()
                raise


@asynccontextmanager
async def open_sqlite(url: str, serde: SerializerProtocol) -> AsyncIterator[Database]:
    if "://" in url and not url.startswith("sqlite:///"):
        raise AuthorError("The database must be a file's path, sqlite:///path, or postgresql://...")
    path = Path(url.removeprefix("sqlite:///")).expanduser()
    async with AsyncExitStack() as stack:
        try:
            path.touch(mode=0o600)
            stack.enter_context(FileLock(f"{path}.lock", timeout=1, thread_local=False))
            saver = AsyncSqliteSaver(await stack.enter_async_context(aiosqlite.connect(path)), serde=serde)
            await saver.setup()
            store = AsyncSqliteStore(await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None)))
            store.lock = saver.lock  # its transactions and ours take turns
            await store.setup()
        except Timeout:
            raise AuthorError(f"Another server is using {path}. Stop it, or give another file with --db.") from None
        except (OSError, sqlite3.Error) as error:
            raise AuthorError(f"{path} cannot be used as the database: {error}. Give another file with --db.") from None
        yield SQLite(saver, store)
