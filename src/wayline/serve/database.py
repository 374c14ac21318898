"""What the server needs of a database, SQLite's way of giving it, and the server's tables."""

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


MIGRATIONS = [
    [
        """CREATE TABLE wayline_threads (
            key TEXT PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL, graph TEXT, metadata TEXT NOT NULL,
            status TEXT NOT NULL, temporary INTEGER NOT NULL, epoch INTEGER NOT NULL, runs INTEGER NOT NULL,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE wayline_runs (
            id TEXT PRIMARY KEY, thread TEXT NOT NULL, number INTEGER NOT NULL, owner TEXT NOT NULL,
            graph TEXT NOT NULL, request TEXT NOT NULL, status TEXT NOT NULL, cancelled INTEGER NOT NULL,
            tries INTEGER NOT NULL, checkpoint TEXT, output TEXT,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE wayline_events (
            run TEXT NOT NULL, id INTEGER NOT NULL, name TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, id))""",
        "CREATE INDEX wayline_threads_by_owner ON wayline_threads (owner, created)",
        "CREATE INDEX wayline_threads_by_age ON wayline_threads (temporary, updated)",
        "CREATE UNIQUE INDEX wayline_runs_by_thread ON wayline_runs (thread, number)",
        "CREATE INDEX wayline_runs_unfinished ON wayline_runs (owner) WHERE status IN ('pending', 'running')",
    ],
    [
        """CREATE TABLE wayline_parts (
            thread TEXT NOT NULL, digest TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (thread, digest))""",
        "ALTER TABLE wayline_runs ADD COLUMN caller TEXT",
        "UPDATE wayline_runs SET caller = owner",
        "ALTER TABLE wayline_runs ADD COLUMN context TEXT",
        "ALTER TABLE wayline_runs ADD COLUMN abandoned INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE wayline_threads ADD COLUMN task TEXT",
        "CREATE INDEX wayline_threads_by_id ON wayline_threads (id)",
        "CREATE INDEX wayline_threads_waiting ON wayline_threads (created) WHERE status = 'interrupted'",
        "CREATE TABLE wayline_probe (data TEXT NOT NULL)",
    ],
]
"""The database's format version is how many of these it has had. Add to the list; never change a released entry."""
_REQUESTS = [
    """CREATE TABLE IF NOT EXISTS wayline_requests (
        run TEXT PRIMARY KEY, thread TEXT NOT NULL, content TEXT NOT NULL, key TEXT UNIQUE, sender TEXT NOT NULL,
        state TEXT NOT NULL, retries INTEGER NOT NULL, seen INTEGER NOT NULL, heard DOUBLE PRECISION NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS wayline_requests_by_content ON wayline_requests (content)",
    "CREATE INDEX IF NOT EXISTS wayline_requests_by_sender ON wayline_requests (sender)",
    "CREATE INDEX IF NOT EXISTS wayline_requests_by_thread ON wayline_requests (thread)",
]
"""The requests that may be retried. Its rows last a day and older releases ignore them, so it needs no version."""


async def migrate(database: Database) -> None:
    """Apply the migrations that the database has not had yet."""
    async with database.transaction(exclusive=True) as query:
        await query("CREATE TABLE IF NOT EXISTS wayline_migrations (version INTEGER PRIMARY KEY)")
        version = len(await query("SELECT version FROM wayline_migrations"))
        if version > len(MIGRATIONS):
            raise AuthorError(
                f"The database has format version {version}, and this Wayline reads {len(MIGRATIONS)}. Upgrade it."
            )
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for statement in statements:
                await query(statement)
            await query("INSERT INTO wayline_migrations VALUES (?)", number)
        for statement in _REQUESTS:
            await query(statement)
