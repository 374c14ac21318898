"""Threads' locks on PostgreSQL: advisory locks, all held by one connection of the process's own.

A connection from the checkpointer's pool for each run would leave none for the checkpoints. Ours is open only while it
holds a lock, and stays in one transaction, so that a pooler such as PgBouncer keeps it on one server session.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from wayline.engine.run.sync_async import in_thread, wait_for_thread
from wayline.state.processes import after_fork
from wayline.state.values import digest

_SCHEMA = "SELECT current_schema() AS name"


@dataclass(frozen=True)
class Server:
    """The database and the schema in which a checkpointer keeps its threads."""

    address: str
    schema: str
    password: str = field(repr=False)

    @classmethod
    def of(cls, saver: Any) -> Server:
        with saver._cursor() as cursor:  # noqa: SLF001  (it serves a connection, a pool and a pipeline alike)
            return cls._behind(cursor.connection.info, cursor.execute(_SCHEMA).fetchone())

    @classmethod
    async def of_async(cls, saver: Any) -> Server:
        async with saver._cursor() as cursor:  # noqa: SLF001
            return cls._behind(cursor.connection.info, await (await cursor.execute(_SCHEMA)).fetchone())

    @classmethod
    def _behind(cls, info: psycopg.ConnectionInfo, schema: dict[str, str]) -> Server:
        return cls(make_conninfo(info.dsn, host=info.host, port=info.port), schema["name"], info.password)

    async def try_lock(self, thread: str) -> Callable[[], object] | None:
        session = _sessions.setdefault(self.address, _Session(self.address))
        number = int(digest("wayline thread", self.schema, thread)[:15], 16)
        taking = in_thread(partial(session.take, number, self.password))

        def release_if_taken(taken: Future[bool]) -> None:
            if not taken.exception() and taken.result():
                in_thread(partial(session.give_back, number))

        try:
            is_taken = await wait_for_thread(taking)
        except BaseException:
            taking.add_done_callback(release_if_taken)
            raise
        return partial(release_if_taken, taking) if is_taken else None


class _Session:
    """The process's connection to one database, and the locks that it holds there."""

    def __init__(self, address: str) -> None:
        self._address, self._turn = address, threading.Lock()
        self._connection: psycopg.Connection[Any] | None = None
        self._held: set[int] = set()
        """PostgreSQL would grant a session its own lock again."""

    def take(self, number: int, password: str) -> bool:
        with self._turn:
            if number in self._held:
                return False
            try:
                if self._ask(f"SELECT pg_try_advisory_lock({number})", password):
                    self._held.add(number)
            finally:
                self._close_if_idle()
            return number in self._held

    def give_back(self, number: int) -> None:
        with self._turn:
            self._held.remove(number)
            with suppress(psycopg.Error):  # a lost connection has lost its locks
                if self._connection:
                    self._connection.execute(f"SELECT pg_advisory_unlock({number})")
            self._close_if_idle()

    def _ask(self, query: str, password: str) -> bool:
        """Return a query's answer. After a restart of the database, connect again and take the held locks back."""
        if self._connection:
            with suppress(psycopg.OperationalError):
                return self._connection.execute(query).fetchone() == (True,)
            self._connection.close()
        self._connection = psycopg.connect(self._address, password=password or None, prepare_threshold=None)
        self._connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED  # so that it keeps no snapshot
        self._connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        for number in self._held:
            self._connection.execute(f"SELECT pg_try_advisory_lock({number})")
        return self._connection.execute(query).fetchone() == (True,)

    def _close_if_idle(self) -> None:
        if self._connection and not self._held:
            self._connection.close()
            self._connection = None


_sessions: dict[str, _Session] = {}
after_fork(_sessions.clear)  # two processes cannot share a connection
