"""The SQLite file in which the command line keeps its threads."""

import json
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from wayline.cli.recipe import Recipe
from wayline.engine.run.snapshots import read_state
from wayline.engine.run.sync_async import run_blocking
from wayline.sqlite_store import FileStore
from wayline.state.errors import AuthorError, ResumeError
from wayline.state.values import digest

FORMAT = 2
"""The version of the stored recipes. One of version 1 lacks `plans` and `learn`, which have defaults."""


class Threads:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)  # tasks and tool results are private
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS wayline_recipes (thread TEXT PRIMARY KEY, format INT, recipe TEXT)"
                )
                yield database
        except (OSError, sqlite3.Error) as error:
            raise AuthorError(f"Threads cannot be kept in {self.path}: {error}. Give another file with --db.") from None

    def store(self) -> FileStore:
        """For learned plans, in the same file."""
        with self._database():
            return FileStore(self.path)

    def save(self, thread: str, recipe: Recipe) -> None:
        with self._database() as database:
            database.execute(
                "INSERT OR REPLACE INTO wayline_recipes VALUES (?, ?, ?)", (thread, FORMAT, json.dumps(asdict(recipe)))
            )

    def find(self, thread: str) -> Recipe | None:
        with self._database() as database:
            row = database.execute("SELECT format, recipe FROM wayline_recipes WHERE thread = ?", (thread,)).fetchone()
        if row and row[0] not in range(1, FORMAT + 1):
            raise ResumeError(
                f"Thread {thread} has format version {row[0]}, and this Wayline reads {FORMAT}. Upgrade it."
            )
        return Recipe(**json.loads(row[1])) if row else None

    def recipe(self, thread: str) -> Recipe:
        if recipe := self.find(thread):
            return recipe
        raise ResumeError(f"There is no thread {thread!r} in {self.path}. Check its id, and --db.")

    def recipes(self) -> dict[str, Recipe]:
        """By thread, without those of a newer Wayline."""
        with self._database() as database:
            rows = database.execute("SELECT thread, recipe FROM wayline_recipes WHERE format <= ?", (FORMAT,))
            return {thread: Recipe(**json.loads(recipe)) for thread, recipe in rows}

    def progress(self) -> dict[str, str]:
        """By thread, a text that changes whenever a node ends, pauses or fails."""
        sql = (
            "SELECT thread_id, max(checkpoint_id), (SELECT count(*) FROM writes WHERE thread_id = own.thread_id) "
            "FROM checkpoints AS own WHERE checkpoint_ns = '' GROUP BY thread_id"
        )
        with self._database() as database:
            return {thread: f"{newest} {writes}" for thread, newest, writes in database.execute(sql)}

    def state(self, thread: str) -> StateSnapshot:
        """The thread's latest run, read without its graph."""
        with SqliteSaver.from_conn_string(str(self.path) if self.path.is_file() else ":memory:") as saver:
            state = run_blocking(read_state(saver, thread))
        if not state.values.get("trace") and not ("trace" in state.values and state.next):
            raise ResumeError(f"There is no thread {thread!r} with a run in {self.path}. Check its id, and --db.")
        return state

    @contextmanager
    def claimed(self, thread: str) -> Iterator[None]:
        """The system frees the lock if this process dies."""
        folder = self.path.with_name(f"{self.path.name}-locks")
        try:
            lock = FileLock(folder / digest(thread), timeout=0).acquire()
        except Timeout:
            raise ResumeError(f"Thread {thread} is being run by another process. Wait for that to end.") from None
        with lock:
            yield

    @asynccontextmanager
    async def attached(self, graph: Pregel[Any, Any, Any, Any]) -> AsyncIterator[Pregel[Any, Any, Any, Any]]:
        async with AsyncSqliteSaver.from_conn_string(str(self.path)) as saver:
            yield graph.copy({"checkpointer": saver})
