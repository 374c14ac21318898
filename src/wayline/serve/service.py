"""The server apart from HTTP: its parts started and stopped together, and what the routes ask of them."""

import asyncio
import contextvars
import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel

from wayline import extras
from wayline.serve import shapes
from wayline.serve.database import Row, migrate, open_sqlite
from wayline.serve.errors import refuse
from wayline.serve.graphs import Served, attached, input_schema, stored_types
from wayline.serve.parts import Unpacker
from wayline.serve.requests import ID
from wayline.serve.retries import HEARTBEAT_SECONDS, Retries
from wayline.serve.runner import Metrics, Runner
from wayline.serve.settings import Settings
from wayline.serve.store import UNFINISHED, Store, Submission, Wake
from wayline.state.errors import AuthorError
from wayline.state.values import choices, clip

log = logging.getLogger("wayline")
_EVENTS_PER_READ = 200


class Service:
    store: Store
    runner: Runner
    retries: Retries
    graphs: Mapping[str, Served]
    shows_errors = False
    """Whether a report has the text of the exception that ended its run."""
    _wake: Wake

    def __init__(self, graphs: Mapping[str, Served], settings: Settings) -> None:
        for name, graph in graphs.items():
            if not re.match(ID, name) or not isinstance(graph, Pregel):
                raise AuthorError(
                    f"{name!r} cannot be served. Give compiled graphs, under names of letters, digits, _ and -."
                )
        self.graphs, self.settings, self.metrics = dict(graphs), settings, Metrics()
        self.companions: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        """More things that run for as long as the service does."""
        self._life: asyncio.Task[None] | None = None
        self._ready, self.draining, self._stopping = (asyncio.Event() for _ in range(3))
        """Once `draining` is set, no more runs start, and those under way get their time to end."""

    async def start(self) -> None:
        """Start the service, unless it is running. One task holds it all: some contexts must exit where they began."""
        self._life = self._life or asyncio.create_task(self._live(), context=contextvars.Context())
        await self._ready.wait()
        if self._life.done():
            self._life.result()

    async def stop(self) -> None:
        self.draining.set()
        self._stopping.set()
        if life := self._life:
            await life
        self._life = None
        self._ready, self.draining, self._stopping = (asyncio.Event() for _ in range(3))

    async def _live(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                await self._open(stack)
                self._ready.set()
                async with (
                    repeating(self._sweep, 300, "old threads could not be deleted"),
                    repeating(self.retries.beat, HEARTBEAT_SECONDS, "waiting clients could not be noted"),
                ):
                    await self._stopping.wait()
        finally:
            self._ready.set()

    async def _sweep(self) -> None:
        await self.retries.sweep()
        await self.store.sweep(self.settings.retention_days)

    async def _open(self, stack: AsyncExitStack) -> None:
        if self.settings.temporal:
            extras.require("cluster", "Running on Temporal and PostgreSQL")
            from wayline.serve.postgres import open_postgres
            from wayline.serve.temporal import schedule_on_temporal
        database = (open_postgres if self.settings.temporal else open_sqlite)(self.settings.db, self._serde())
        self.store = Store(await stack.enter_async_context(database))
        await migrate(self.store.database)
        self.runner = self._runner()
        scheduler = (
            schedule_on_temporal(self.settings)
            if self.settings.temporal
            else schedule_locally(self.runner, self.settings, self.draining)
        )
        self._wake = await stack.enter_async_context(scheduler)
        self.retries = Retries(self.store, self._wake)
        for thread in await self.store.busy_threads():
            await self._wake(thread)  # the scheduler may be a new one
        for companion in self.companions:
            await stack.enter_async_context(companion())

    def _serde(self) -> JsonPlusSerializer:
        """Return a serializer that loads only the graphs' types, since loading a checkpoint builds objects."""
        types = [each for graph in self.graphs.values() for each in stored_types(graph)]
        return JsonPlusSerializer(allowed_msgpack_modules=types)

    def _runner(self) -> Runner:
        for graph in self.graphs.values():
            input_schema(graph)  # slow the first time
        graphs = {name: attached(graph, self.store.database) for name, graph in self.graphs.items()}
        return Runner(self.store, graphs, self.metrics, self.settings.max_tries)

    def graph(self, name: str) -> Served:
        if name not in self.graphs:
            refuse(f"There is no graph {clip(name, 80)!r}. {choices(name, self.graphs)}", 404)
        return self.graphs[name]

    async def state(self, thread: Row, checkpoint: str | None = None, *, details: bool = False) -> dict[str, Any]:
        graph = self.graphs.get(thread["graph"])
        snapshot = await self.runner.state(thread["graph"], thread["key"], checkpoint) if graph else None
        if checkpoint and not (snapshot and snapshot.created_at):
            refuse(f"The thread has no checkpoint {checkpoint}.", 404)
        return shapes.state(thread, graph, snapshot, details=details)

    async def accept(self, thread: Row, new: Submission) -> Row:
        return await self.store.accept(thread, new, self.settings.max_runs, self._wake)

    async def join(self, run: Row) -> Any:
        """Wait for the run's end, and return its output."""
        while True:
            signal = self.store.signal(f"end {run['id']}")
            if (run := await self.store.run(run["thread"], run["id"]))["status"] not in UNFINISHED:
                return await self.store.output(run)
            await self.store.wait(signal)

    async def events(self, run: Row, after: int) -> AsyncIterator[tuple[int | None, str, str]]:
        """Yield the run's events as (id, name, JSON), from after one id to its end. An empty name is a heartbeat."""
        if after < 0:
            yield 0, "metadata", json.dumps({"run_id": run["id"], "attempt": max(1, run["tries"])})
        unpacker = Unpacker(run["thread"])
        while True:
            signal = self.store.signal(f"events {run['id']}")
            rows, ended = await self.store.events(run, after=after, limit=_EVENTS_PER_READ, unpacker=unpacker)
            for row in rows:
                after = row["id"]
                yield row["id"], row["name"], unpacker.unpack(row["data"])
            if len(rows) < _EVENTS_PER_READ:
                if ended:
                    break
                yield None, "", ""
                await self.store.wait(signal)
        yield None, "end", "null"


@asynccontextmanager
async def repeating(work: Callable[[], Awaitable[None]], seconds: float, complaint: str) -> AsyncIterator[None]:
    """Do the work again and again in the background. A failure is logged with the complaint."""

    async def repeat() -> None:
        while True:
            try:
                await work()
            except Exception:
                log.exception(complaint)
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def schedule_locally(runner: Runner, settings: Settings, draining: asyncio.Event) -> AsyncIterator[Wake]:
    slots = asyncio.Semaphore(settings.slots)
    tasks: dict[str, asyncio.Task[None]] = {}
    woken: set[str] = set()

    async def serve_thread(thread: str) -> None:
        while thread in woken and not draining.is_set():
            try:
                async with slots:
                    woken.discard(thread)
                    if not draining.is_set() and await runner.run_next(thread):
                        woken.add(thread)
            except Exception:
                log.exception("the database failed; trying again")
                runner.store.has_failed = True
                woken.add(thread)
                await asyncio.sleep(2)
        del tasks[thread]

    async def wake(thread: str) -> None:
        woken.add(thread)
        if thread not in tasks:
            tasks[thread] = asyncio.create_task(serve_thread(thread), context=contextvars.Context())

    async def drain() -> None:
        await draining.wait()
        if not tasks:
            return
        _, late = await asyncio.wait(tasks.values(), timeout=settings.drain_seconds)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)

    drained = asyncio.create_task(drain())
    try:
        yield wake
    finally:
        draining.set()
        await drained
