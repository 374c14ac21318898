"""PostgreSQL, shared by any number of processes."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import psycopg
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import BaseStore
from langgraph.store.postgres.aio import AsyncPostgresStore
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool

from wayline.serve.database import Database, Query, Row
from wayline.serve.errors import TakenOver
from wayline.state.errors import AuthorError
from wayline.state.values import digest

CONNECTIONS = 10
_MIGRATION_LOCK = 0x7761796C
_NAME_LOCKS = 0x74696D65
_FENCE = "SELECT set_config('application_name', %s, true) FROM wayline_threads WHERE key = %s AND epoch = %s FOR SHARE"
"""It also names the connection after the thread until the commit, so that `evict` can find it."""
Connection = psycopg.AsyncConnection[DictRow]


class Pool(AsyncConnectionPool[Connection]):
    """psycopg's pool, shielded. A cancel that lands inside it may be swallowed, or lose a connection for good."""

    async def getconn(self, timeout: float | None = None) -> Connection:
        getting = asyncio.create_task(super().getconn(timeout))
        try:
            return await asyncio.shield(getting)
        except asyncio.CancelledError:
            getting.add_done_callback(self._give_back)
            raise

    async def putconn(self, conn: Connection) -> None:
        await asyncio.shield(super().putconn(conn))

    def _give_back(self, getting: asyncio.Task[Connection]) -> None:
        if not getting.cancelled() and getting.exception() is None:
            asyncio.create_task(self.putconn(getting.result()))  # noqa: RUF006  (it waits only on the pool's locks)


class _PooledSaver(AsyncPostgresSaver):
    """LangGraph's checkpointer without its lock, which would put all runs in one line though each has a connection."""

    def __init__(self, pool: Pool, serde: SerializerProtocol) -> None:
        super().__init__(pool, serde=serde)
        self.lock = nullcontext()  # type: ignore[assignment]


class _FencedSaver(_PooledSaver):
    """A checkpointer whose writes raise `TakenOver` unless the thread's epoch is still this worker's."""

    def __init__(self, pool: Pool, serde: SerializerProtocol, thread: str, epoch: int) -> None:
        super().__init__(pool, serde)
        self._pool, self._thread, self._epoch = pool, thread, epoch

    @asynccontextmanager
    async def _fenced(self) -> AsyncIterator[AsyncPostgresSaver]:
        """Check and lock the epoch, and yield a checkpointer that writes in the same transaction."""
        async with self._pool.connection() as connection, connection.transaction():
            cursor = await connection.execute(_FENCE, (_writer(self._thread), self._thread, self._epoch))
            if not await cursor.fetchone():
                raise TakenOver
            yield AsyncPostgresSaver(connection, serde=self.serde)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        async with self._fenced() as saver:
            return await saver.aput(config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        async with self._fenced() as saver:
            await saver.aput_writes(config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        async with self._fenced() as saver:
            await saver.adelete_thread(thread_id)


def _writer(thread: str) -> str:
    return f"wayline {digest(thread)}"


class Postgres:
    lock_row, poll = " FOR UPDATE", 0.2

    def __init__(self, pool: Pool, serde: SerializerProtocol) -> None:
        self._pool, self._serde = pool, serde
        self.saver: BaseCheckpointSaver[str] = _PooledSaver(pool, serde)
        self.store: BaseStore = AsyncPostgresStore(pool)

    def saver_for(self, thread: str, epoch: int) -> BaseCheckpointSaver[str]:
        return _FencedSaver(self._pool, self._serde, thread, epoch)

    def is_outage(self, error: BaseException) -> bool:
        return isinstance(
            error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.errors.IdleInTransactionSessionTimeout
        )

    async def hold(self, query: Query, name: str) -> None:
        await query("SELECT pg_advisory_xact_lock(?, hashtext(?))", _NAME_LOCKS, name)

    async def evict(self, thread: str) -> None:
        async with self.transaction() as query:
            await query(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ?", _writer(thread)
            )

    @asynccontextmanager
    async def transaction(self, *, exclusive: bool = False) -> AsyncIterator[Query]:
        async with self._pool.connection() as connection, connection.transaction():

            async def query(sql: str, *values: object) -> list[Row]:
                cursor = await connection.execute(sql.replace("?", "%s"), values or None)
                return list(await cursor.fetchall()) if cursor.description else []

            if exclusive:
                await query("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK + 1)
            yield query


@asynccontextmanager
async def open_postgres(url: str, serde: SerializerProtocol) -> AsyncIterator[Database]:
    async def configure(connection: Connection) -> None:
        # So that a frozen process holds no lock for long.
        await connection.execute("SET idle_in_transaction_session_timeout = '6s'")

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
        await AsyncPostgresStore(first).setup()
    check = Pool.check_connection
    async with Pool(
        url, kwargs=options, min_size=2, max_size=CONNECTIONS, configure=configure, check=check, open=False
    ) as pool:
        yield Postgres(pool, serde)
