"""PostgreSQL, shared by any number of processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import psycopg
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from wayline.serve.database import Database, Query, Row
from wayline.serve.store import TakenOver
from wayline.state.errors import AuthorError
from wayline.state.values import digest

CONNECTIONS = 10
_MIGRATION_LOCK = 0x7761796C
_FENCE = "SELECT set_config('application_name', %s, true) FROM wayline_threads WHERE key = %s AND epoch = %s FOR SHARE"
"""It also names the connection after the thread until the commit, so that `evict` can find it."""


class _Saver(AsyncPostgresSaver):
    """With a `fence`, each write first checks, under a lock, that this worker still has the thread."""

    def __init__(
        self, pool: AsyncConnectionPool[Any], serde: SerializerProtocol, fence: tuple[str, int] | None = None
    ) -> None:
        super().__init__(pool, serde=serde)
        self._pool, self._fence = pool, fence

    @asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncIterator[Any]:
        """LangGraph asks for a pipeline exactly when it writes. Its own lock would put all runs in one line."""
        async with (
            self._pool.connection() as connection,
            connection.cursor(binary=True, row_factory=dict_row) as cursor,
        ):
            if not pipeline:
                yield cursor
                return
            async with connection.transaction():
                if self._fence:
                    await cursor.execute(_FENCE, (_writer(self._fence[0]), *self._fence))
                    if not await cursor.fetchone():
                        raise TakenOver
                yield cursor


def _writer(thread: str) -> str:
    return f"wayline {digest(thread)}"


class Postgres:
    lock_row, poll = " FOR UPDATE", 0.2

    def __init__(self, pool: AsyncConnectionPool[Any], serde: SerializerProtocol) -> None:
        self._pool, self._serde = pool, serde
        self.saver: BaseCheckpointSaver[Any] = _Saver(pool, serde)

    def saver_for(self, thread: str, epoch: int) -> BaseCheckpointSaver[Any]:
        return _Saver(self._pool, self._serde, (thread, epoch))

    def is_outage(self, error: BaseException) -> bool:
        return isinstance(
            error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.errors.IdleInTransactionSessionTimeout
        )

    async def evict(self, thread: str) -> None:
        async with self.transaction() as query:
            await query(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ?", _writer(thread)
            )

    @asynccontextmanager
    async def transaction(self, *, exclusive: bool = False) -> AsyncIterator[Query]:
        async with self._pool.connection() as connection, connection.transaction():

            async def query(sql: str, *values: Any) -> list[Row]:
                cursor = await connection.execute(sql.replace("?", "%s"), values or None)
                return list(await cursor.fetchall()) if cursor.description else []

            if exclusive:
                await query("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK + 1)
            yield query


@asynccontextmanager
async def open_postgres(url: str, serde: SerializerProtocol) -> AsyncIterator[Database]:
    async def configure(connection: psycopg.AsyncConnection[Any]) -> None:
        await connection.execute(
            "SET idle_in_transaction_session_timeout = '6s'"
        )  # a frozen process holds no lock for long

    options: Any = {"autocommit": True, "row_factory": dict_row}
    try:
        first = await psycopg.AsyncConnection.connect(url, connect_timeout=10, **options)
    except psycopg.OperationalError as error:
        raise AuthorError(f"PostgreSQL cannot be reached: {' '.join(str(error).split())} Check --db.") from None
    except psycopg.Error:  # its message would quote the URL, password and all
        raise AuthorError(
            "The PostgreSQL URL cannot be read. Write postgresql://user:password@host/database."
        ) from None
    async with first:
        # Polled, since LangGraph's CREATE INDEX CONCURRENTLY would wait for ever on a session that waits for this lock.
        while not await (await first.execute("SELECT 1 WHERE pg_try_advisory_lock(%s)", (_MIGRATION_LOCK,))).fetchone():
            await asyncio.sleep(0.2)
        await AsyncPostgresSaver(first).setup()
    check = AsyncConnectionPool.check_connection
    async with AsyncConnectionPool(
        url, kwargs=options, min_size=2, max_size=CONNECTIONS, configure=configure, check=check, open=False
    ) as pool:
        yield Postgres(pool, serde)
