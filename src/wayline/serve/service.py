"""The server apart from HTTP: its parts started and stopped together, and what the routes ask of them."""

import asyncio
import contextvars
import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, get_args

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel

from wayline import extras
from wayline.serve import dispatch, shapes
from wayline.serve.database import Row, open_sqlite
from wayline.serve.errors import refuse
from wayline.serve.graphs import Served, attached, input_schema, stored_types
from wayline.serve.local import schedule_locally
from wayline.serve.metrics import Metrics
from wayline.serve.migrations import migrate
from wayline.serve.parts import Unpacker
from wayline.serve.repeating import repeating
from wayline.serve.requests import ID
from wayline.serve.retries import HEARTBEAT_SECONDS, Retries
from wayline.serve.runner import Runner
from wayline.serve.settings import Settings
from wayline.serve.store import UNFINISHED, Store
from wayline.serve.turns import IS_QUEUED, Submission
from wayline.serve.waiting import WaitingFor
from wayline.serve.webhooks import Outbox
from wayline.state.errors import AuthorError
from wayline.state.values import choices, clip

_EVENTS_PER_READ = 200


class Service:
    store: Store
    runner: Runner
    retries: Retries
    graphs: Mapping[str, Served]
    shows_errors = False
    """Whether a report has the text of the exception that ended its run."""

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
        self.runner, self.retries, settings = self._runner(), Retries(self.store), self.settings
        outbox = Outbox(
            self.store.database,
            settings.allowed_webhooks,
            settings.webhook_secret,
            is_shared=bool(settings.temporal),
            registry=self.metrics.registry,
        )
        await stack.enter_async_context(outbox.running())
        self.store.on_run_end = outbox.notify
        scheduler = (
            schedule_on_temporal(self.store, settings)
            if settings.temporal
            else schedule_locally(self.step, self.store, settings, self.draining)
        )
        self.store.wake = await stack.enter_async_context(scheduler)
        for thread in await self.store.busy_threads():
            await self.store.wake(thread)  # the scheduler may be a new one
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
        return Runner(self.store, graphs, self.metrics, self.settings.max_tries, self.settings.keep_tasks)

    async def step(self, target: str) -> bool | float:
        return await dispatch.step(self.runner, target)

    async def update_gauges(self) -> None:
        store, metrics = self.store, self.metrics
        metrics.unfinished.set(await store.count(f"wayline_runs WHERE {IS_QUEUED}"))
        metrics.delayed.set(await store.count("wayline_runs WHERE status = 'delayed'"))
        metrics.crons.set(await store.count("wayline_crons WHERE due IS NOT NULL"))
        for kind in get_args(WaitingFor):
            waiting = f"wayline_threads WHERE status = 'interrupted' AND waiting = '{kind}'"
            metrics.waiting.labels(kind).set(await store.count(waiting))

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
        return await self.store.accept(thread, new, self.settings.max_runs)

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
