"""Delete some of a thread's checkpoints, in one transaction.

LangGraph has no call for that. Only its PostgreSQL checkpointer has a `prune`, which keeps one checkpoint in each
namespace and refuses a thread with delta channels. So this knows the tables of LangGraph's own checkpointers.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from wayline.engine.run import internals
from wayline.engine.run.savers import despite_a_cancel, is_a, on_its_loop
from wayline.engine.run.sync_async import either
from wayline.state.errors import AuthorError

Storage = Literal["memory", "sqlite", "postgres"]
Statement = tuple[str, tuple[str, ...]]
"""SQL with a `?` for each value."""
_PER_STATEMENT = 500
_TABLES = {"sqlite": ("checkpoints", "writes"), "postgres": ("checkpoints", "checkpoint_writes")}
_UNUSED_BLOBS = """DELETE FROM checkpoint_blobs WHERE thread_id = ? AND checkpoint_ns = ? AND (channel, version) NOT IN
    (SELECT key, value FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
    WHERE thread_id = ? AND checkpoint_ns = ?)"""


def storage_of(saver: BaseCheckpointSaver[Any]) -> Storage:
    """Return where a checkpointer keeps its threads. Raises `AuthorError` if nothing can be deleted there."""
    if isinstance(saver, InMemorySaver):
        return "memory"
    if is_a(saver, "sqlite", "SqliteSaver") or is_a(saver, "sqlite.aio", "AsyncSqliteSaver"):
        return "sqlite"
    if is_a(saver, "postgres", "PostgresSaver") or is_a(saver, "postgres.aio", "AsyncPostgresSaver"):
        return "postgres"
    raise AuthorError(
        f"A thread in a {type(saver).__name__} cannot be pruned, so it is untouched. Use LangGraph's InMemorySaver, or "
        "its checkpointer for SQLite or PostgreSQL, or delete whole threads with delete_thread."
    )


@dataclass
class Deletion:
    """Checkpoints to delete, with their writes."""

    thread: str
    namespaces: list[str] = field(default_factory=list)
    """Those that go whole."""
    checkpoints: dict[str, list[str]] = field(default_factory=dict)
    """The ids that go from each of the other namespaces."""
    writes: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """By namespace and id, the tasks whose writes go from a checkpoint that stays."""

    def statements(self, storage: Storage) -> Iterator[Statement]:
        blobs = ["checkpoint_blobs"] if storage == "postgres" else []
        for table in (*_TABLES[storage], *blobs):
            yield from in_batches(
                f"DELETE FROM {table} WHERE thread_id = ? AND checkpoint_ns", [self.thread], self.namespaces
            )
        for namespace, ids in self.checkpoints.items():
            where = self.thread, namespace
            for table in _TABLES[storage]:
                sql = f"DELETE FROM {table} WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id"
                yield from in_batches(sql, [*where], ids)
            if blobs:
                yield _UNUSED_BLOBS, (*where, *where)
        for checkpoint, tasks in self.writes.items():
            sql = f"DELETE FROM {_TABLES[storage][1]} WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
            yield from in_batches(f"{sql} AND task_id", [self.thread, *checkpoint], tasks)

    async def apply(self, saver: BaseCheckpointSaver[Any]) -> None:
        """Delete all of it or nothing. A cancel waits for that, so that the thread stays locked meanwhile."""
        if isinstance(saver, InMemorySaver):
            self._apply_in_memory(saver)
            return
        storage = storage_of(saver)
        statements = list(self.statements(storage))
        if hasattr(saver, "loop"):
            execute = _in_async_sqlite if storage == "sqlite" else _in_async_postgres
            await on_its_loop(saver, lambda saver: despite_a_cancel(execute(statements, saver)))
        else:
            work = partial(_in_sqlite if storage == "sqlite" else _in_postgres, statements, saver)
            await either(work, lambda: despite_a_cancel(asyncio.to_thread(work)))

    def _apply_in_memory(self, saver: InMemorySaver) -> None:
        """Take the outermost graph's checkpoints first and at once, so that after Ctrl-C nothing refers to the rest."""
        stored = saver.storage[self.thread]
        for namespace, ids in sorted(self.checkpoints.items()):
            stored[namespace] = {id: stored[namespace][id] for id in stored[namespace].keys() - set(ids)}
        for namespace in self.namespaces:
            stored.pop(namespace, None)
        for namespace in [name for name in list(stored) if not stored[name] and "|" in name]:
            del stored[namespace]  # looking for a checkpoint makes its namespace
        gone, used = set(self.namespaces), set()
        for namespace in self.checkpoints:
            for checkpoint, _, _ in stored[namespace].values():
                versions = saver.serde.loads_typed(checkpoint)["channel_versions"]
                used |= {(self.thread, namespace, *pair) for pair in versions.items()}
        deleted = {(self.thread, namespace, id) for namespace, ids in self.checkpoints.items() for id in ids}
        for key in list(saver.writes):
            if key in deleted or (key[0] == self.thread and key[1] in gone):
                del saver.writes[key]
        for blob in list(saver.blobs):
            if blob[0] == self.thread and (blob[1] in gone or (blob[1] in self.checkpoints and blob not in used)):
                del saver.blobs[blob]
        for (namespace, id), tasks in self.writes.items():
            rows, spent = saver.writes[self.thread, namespace, id], set(tasks)
            list(
                map(rows.pop, [row for row in list(rows) if row[0] in spent])
            )  # in one step, as a sender may be reading


def in_batches(sql: str, values: list[str], members: list[str]) -> Iterator[Statement]:
    """Yield `sql IN (...)` for all the members, in batches that stay under the database's limit on values."""
    for start in range(0, len(members), _PER_STATEMENT):
        batch = members[start : start + _PER_STATEMENT]
        yield f"{sql} IN ({', '.join('?' * len(batch))})", (*values, *batch)


def _in_sqlite(statements: list[Statement], saver: Any) -> None:
    """A savepoint is a transaction whichever way the user's connection commits."""
    with saver.cursor() as cursor:
        try:
            for sql, values in [("SAVEPOINT deletion", ()), *statements, ("RELEASE deletion", ())]:
                cursor.execute(sql, values)
        except BaseException:
            if saver.conn.in_transaction:
                cursor.execute("ROLLBACK")
            raise


async def _in_async_sqlite(statements: list[Statement], saver: Any) -> None:
    async with saver.lock:
        try:
            for sql, values in [("SAVEPOINT deletion", ()), *statements, ("RELEASE deletion", ())]:
                await saver.conn.execute(sql, values)
            await saver.conn.commit()
        except BaseException:
            if saver.conn.in_transaction:
                await saver.conn.execute("ROLLBACK")
            raise


def _in_postgres(statements: list[Statement], saver: Any) -> None:
    with internals.postgres_cursor(saver) as cursor, cursor.connection.transaction():
        for sql, values in statements:
            cursor.execute(sql.replace("?", "%s"), values, prepare=False)


async def _in_async_postgres(statements: list[Statement], saver: Any) -> None:
    async with internals.postgres_cursor(saver) as cursor, cursor.connection.transaction():
        for sql, values in statements:
            await cursor.execute(sql.replace("?", "%s"), values, prepare=False)
