"""`wayline inspect`: the server's console, on the command line's own threads."""

import asyncio
import contextlib
import logging
import os
import re
import webbrowser
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import StateSnapshot

from wayline.cli import serving
from wayline.cli.threads import Recipe, Threads
from wayline.engine.run.snapshots import read_state
from wayline.engine.run.sync_async import run_async
from wayline.serve import Settings, shapes
from wayline.serve.app import app_for
from wayline.serve.database import Row
from wayline.serve.errors import refuse
from wayline.serve.graphs import Served
from wayline.serve.requests import ID
from wayline.serve.runner import Runner
from wayline.serve.service import Service, repeating
from wayline.serve.store import Submission
from wayline.state.errors import AuthorError, ResumeError
from wayline.state.trace import Started
from wayline.state.values import digest

log = logging.getLogger("wayline")


def inspect(thread: str | None, db: Path, port: int, *, opens_browser: bool) -> None:
    threads = Threads(db)
    if not threads.path.is_file():
        raise AuthorError(f"There are no threads in {threads.path}. Make one with `wayline run`, or give --db.")
    if thread:
        threads.recipe(thread)

    def announce(url: str) -> None:
        url += f"/#thread/{thread}" if thread else "/"
        log.setLevel(logging.WARNING)
        print(f"The console is at {url}  Ctrl-C stops it.", flush=True)
        if opens_browser:
            webbrowser.open(url)

    with contextlib.suppress(KeyboardInterrupt):
        serving.listen(app_for(_LocalService(threads)), "127.0.0.1", port, announce)


class _Graphs(Mapping[str, Served]):
    """A graph for each recipe. It is built only to run, since that imports the user's code and may load a model."""

    def __init__(self, threads: Threads, service: Service) -> None:
        self.recipes: dict[str, Recipe] = {}
        self.built: dict[str, Served] = {}
        self._threads, self._service = threads, service

    def add(self, recipe: Recipe) -> str:
        label = re.sub(r"[^A-Za-z0-9_]+", "-", Path(recipe.graph or recipe.strategy or "agent").name).strip("-")
        self.recipes[name := f"{label[:60] or 'graph'}-{digest(asdict(recipe))[:6]}"] = recipe
        return name

    def __getitem__(self, name: str) -> Served:
        recipe = self.recipes[name]
        if name not in self.built:
            try:
                with contextlib.chdir(recipe.folder):
                    graph = recipe.build(self._threads.store)
            except Exception as error:
                refuse(f"The thread's graph cannot be built, so it can only be read. {error}", 409)
            self.built[name] = graph.copy({"checkpointer": self._service.store.database.saver})
        return self.built[name]

    def __contains__(self, name: object) -> bool:
        return name in self.recipes

    def __iter__(self) -> Iterator[str]:
        return iter(self.recipes)

    def __len__(self) -> int:
        return len(self.recipes)


class _LocalRunner(Runner):
    graphs: _Graphs
    threads: Threads

    async def state(self, graph: str, thread: str, checkpoint: str | None = None) -> StateSnapshot:
        if graph in self.graphs.built:
            return await super().state(graph, thread, checkpoint)
        return await run_async(read_state(self.store.database.saver, thread, checkpoint))

    async def run_next(self, thread: str) -> bool:
        """Run as `wayline resume` would: in the thread's folder, and never beside another process."""
        with self.threads.claimed(thread):
            with contextlib.suppress(OSError):
                os.chdir(self.threads.recipe(thread).folder)
            return await super().run_next(thread)


class _LocalService(Service):
    graphs: _Graphs
    shows_errors = True

    def __init__(self, threads: Threads) -> None:
        super().__init__({}, Settings(db=str(threads.path), slots=1, drain_seconds=2))
        self.graphs, self._threads = _Graphs(threads, self), threads
        self._seen: dict[str, str] = {}
        """Each thread's progress when it was last adopted."""
        for recipe in threads.recipes().values():
            self.graphs.add(recipe)
        self.companions.append(self._following)

    def _serde(self) -> JsonPlusSerializer:
        return JsonPlusSerializer()

    def _runner(self) -> Runner:
        runner = _LocalRunner(self.store, self.graphs, self.metrics, self.settings.max_tries)
        runner.threads = self._threads
        return runner

    async def state(self, thread: Row, checkpoint: str | None = None, *, details: bool = False) -> dict[str, Any]:
        snapshot = await self.runner.state(thread["graph"], thread["key"], checkpoint) if thread["graph"] else None
        return shapes.state(thread, self.graphs.built.get(thread["graph"]), snapshot, details=details)

    async def accept(self, thread: Row, new: Submission) -> Row:
        try:
            with self._threads.claimed(thread["key"]):
                recipe = self.graphs.recipes[new.request["assistant_id"]]
                if thread["graph"] is None:
                    await asyncio.to_thread(self._threads.save, thread["key"], recipe)
        except ResumeError as error:
            refuse(str(error), 409)
        return await super().accept(thread, new)

    @contextlib.asynccontextmanager
    async def _following(self) -> AsyncIterator[None]:
        await self._adopt_threads()  # before the first request
        async with repeating(self._adopt_threads, 1, "the threads could not be read"):
            yield

    async def _adopt_threads(self) -> None:
        """List the threads that `wayline run` has made or changed."""
        recipes, marks = await asyncio.to_thread(lambda: (self._threads.recipes(), self._threads.progress()))
        for id, recipe in recipes.items():
            if id not in marks or self._seen.get(id) == marks[id]:
                continue
            self._seen[id] = marks[id]
            try:
                state = await run_async(read_state(self.store.database.saver, id))
                if not re.match(ID, id):
                    raise AuthorError("Its id has characters that a URL's path cannot. Use `wayline draw`.")
            except Exception as error:
                log.warning("a thread is not listed", extra={"thread": id, "cause": str(error)})
                continue
            status = "interrupted" if state.interrupts else "error" if any(t.error for t in state.tasks) else "idle"
            task = next((each.task for each in state.values.get("trace", ()) if isinstance(each, Started)), None)
            changed = datetime.fromisoformat(str(state.created_at)).timestamp()
            await self.store.adopt(id, self.graphs.add(recipe), status, task, changed)
