"""The command line's threads in their SQLite file, each with the recipe from which `resume` builds its graph again."""

import asyncio
import functools
import json
import os
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, Op, Result
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Interrupt, StateSnapshot

from wayline.engine.run import clock, internals
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.snapshots import read_state
from wayline.engine.run.sync_async import run_blocking
from wayline.engine.run.waits import next_wake
from wayline.engine.tools.tool import Toolbox
from wayline.graphs.agent import build_agent
from wayline.loading import load_graph, load_tools
from wayline.reading import plans_from, read_plan_file
from wayline.state.budget import Budget
from wayline.state.errors import AuthorError, ResumeError
from wayline.state.strategy import Strategy
from wayline.state.values import digest
from wayline.tools import calculator, mcp_tools


@dataclass(frozen=True)
class Recipe:
    """It holds no key: those come from the environment each time."""

    folder: str = field(default_factory=os.getcwd)
    graph: str | None = None
    strategy: str | None = None
    model: str | None = None
    tools: list[str] | None = None
    mcp: str | None = None
    plan: str | None = None
    protocol: str | None = None
    instructions: str | None = None
    approve: list[str] | None = None
    approve_plan: bool = False
    max_calls: int | None = None
    plans: list[str] | None = None
    learn: bool = False

    @classmethod
    def of(cls, flags: dict[str, Any]) -> "Recipe":
        given = {f.name: flags[f.name] for f in fields(cls) if flags.get(f.name)}
        if "graph" in given and (others := [f"--{name.replace('_', '-')}" for name in given if name != "graph"]):
            raise AuthorError(f"A named graph has its own settings, so it cannot take {', '.join(others)}.")
        return cls(**given)

    def build(self, store: Callable[[], BaseStore] | None = None) -> Pregel[Any, Any, Any, Any]:
        """Build the graph. `store` opens the store for learned plans."""
        os.chdir(self.folder)
        if self.graph:
            return load_graph(self.graph)
        # What is quick to check comes first, since the model may take minutes to download.
        strategy = Strategy.named(self.strategy) if self.strategy else None
        tools = [tool for source in self.tools or () for tool in load_tools(source)]
        tools = [*tools, *(mcp_tools(self.mcp) if self.mcp else ())] or [calculator]
        Toolbox.of(tools)
        plan = read_plan_file(self.plan) if self.plan else None
        plans = plans_from(self.plans) if self.plans else None
        from wayline.models import chat_model

        return build_agent(
            chat_model(self.model),
            tools,
            strategy=strategy,
            plan=plan,
            plans=plans,
            learn=self.learn,
            store=store() if store and self.learn else None,
            protocol=cast("Any", self.protocol or "auto"),
            instructions=self.instructions,
            approve=self.approve or (),
            approve_plan=self.approve_plan,
            budget=Budget(model_calls=self.max_calls) if self.max_calls else None,
        )


FORMAT = 2
"""The version of the stored recipes. One of version 1 lacks `plans` and `learn`, which have defaults."""


class FileStore(SqliteStore):
    """LangGraph's async store belongs to one event loop, and cannot be made before that runs."""

    def __init__(self, path: Path) -> None:
        connection = sqlite3.connect(path, timeout=30, check_same_thread=False, isolation_level=None)
        weakref.finalize(self, connection.close)
        super().__init__(connection)
        self.setup()

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))


class Threads:
    def __init__(self, path: Path, default: Path | None = None) -> None:
        self.path = path.expanduser().resolve()
        self.flag = [] if default and self.path == default.expanduser().resolve() else ["--db", str(self.path)]
        """What a command needs to find this file."""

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
        """Open the store for learned plans, which is in the same file."""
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
        """Return each thread's recipe, without those that a newer Wayline wrote."""
        with self._database() as database:
            rows = database.execute("SELECT thread, recipe FROM wayline_recipes WHERE format <= ?", (FORMAT,))
            return {thread: Recipe(**json.loads(recipe)) for thread, recipe in rows}

    def progress(self) -> dict[str, str]:
        """Return for each thread a text that changes whenever a node ends, pauses or fails."""
        sql = (
            "SELECT thread_id, max(checkpoint_id), (SELECT count(*) FROM writes WHERE thread_id = own.thread_id) "
            "FROM checkpoints AS own WHERE checkpoint_ns = '' GROUP BY thread_id"
        )
        with self._database() as database:
            return {thread: f"{newest} {writes}" for thread, newest, writes in database.execute(sql)}

    def state(self, thread: str) -> StateSnapshot:
        """Read the thread's latest run, without building its graph."""
        with SqliteSaver.from_conn_string(str(self.path) if self.path.is_file() else ":memory:") as saver:
            state = run_blocking(read_state(saver, thread))
        if not state.values.get("trace") and not ("trace" in state.values and state.next):
            raise ResumeError(f"There is no thread {thread!r} with a run in {self.path}. Check its id, and --db.")
        return state

    def paused(self) -> list[str]:
        """Return the threads whose newest checkpoint has an interrupt, the longest paused first."""
        sql = (
            "SELECT thread_id FROM writes AS own JOIN wayline_recipes ON thread = thread_id "
            "WHERE checkpoint_ns = '' AND channel = '__interrupt__' AND checkpoint_id = "
            "(SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = own.thread_id AND checkpoint_ns = '') "
            "GROUP BY thread_id ORDER BY max(checkpoint_id)"
        )
        with self._database() as database:
            SqliteSaver(database).setup()
            return [thread for (thread,) in database.execute(sql)]

    def interrupts(self, thread: str) -> Sequence[Interrupt]:
        """Return what a thread is paused on, without building its graph."""
        with SqliteSaver.from_conn_string(str(self.path)) as saver:
            return _interrupts(saver, thread)

    @contextmanager
    def watching(self, thread: str, interrupts: Sequence[Interrupt]) -> Iterator[Callable[[], bool]]:
        """Yield a test of whether a paused thread is due, or has been taken on by another process.

        The test reads the thread only when the file has changed.
        """
        with SqliteSaver.from_conn_string(str(self.path)) as saver:
            ids = {each.id for each in interrupts}

            @functools.lru_cache(maxsize=1)
            def wake(version: int) -> float | None:
                has_moved = not ids <= {each.id for each in _interrupts(saver, thread)}
                return 0 if has_moved else run_blocking(next_wake(saver, thread, interrupts))

            def can_go_on() -> bool:
                time = wake(saver.conn.execute("PRAGMA data_version").fetchone()[0])
                return time is not None and time <= clock.now()

            yield can_go_on

    @contextmanager
    def claimed(self, thread: str, *, waits: bool = False) -> Iterator[None]:
        """Lock the thread against other processes. The system frees the lock if this process dies."""
        folder = self.path.with_name(f"{self.path.name}-locks")
        try:
            lock = FileLock(folder / digest(thread), timeout=-1 if waits else 0).acquire()
        except Timeout:
            raise ResumeError(f"Thread {thread} is being run by another process. Wait for that to end.") from None
        with lock:
            yield


def _interrupts(saver: SqliteSaver, thread: str) -> list[Interrupt]:
    newest = packing(saver).get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": ""}})
    return internals.questions_and_error(newest)[0] if newest else []
