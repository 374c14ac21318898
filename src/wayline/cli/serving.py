"""The commands that run a server: `serve`, `worker`, and `inspect`, which serves the command line's own threads."""

import asyncio
import contextlib
import json
import logging
import os
import re
import signal
import socket
import webbrowser
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import StateSnapshot

from wayline.cli.threads import Recipe, Threads
from wayline.engine.run.snapshots import read_state
from wayline.engine.run.sync_async import run_async
from wayline.loading import load_function, load_graph
from wayline.reading import read_text
from wayline.serve import Settings, create_app, shapes
from wayline.serve.access import is_loopback
from wayline.serve.app import app_for
from wayline.serve.database import Row
from wayline.serve.errors import refuse
from wayline.serve.graphs import Served
from wayline.serve.repeating import repeating
from wayline.serve.requests import ID
from wayline.serve.runner import Runner
from wayline.serve.service import Service
from wayline.serve.turns import Submission
from wayline.serve.waiting import Waiting
from wayline.state.errors import AuthorError, ResumeError
from wayline.state.trace import Started
from wayline.state.values import digest

log = logging.getLogger("wayline")


def serve(specs: list[str], host: str, port: int, flags: dict[str, Any]) -> None:
    named = graph_specs(specs)
    settings = settings_from(flags)
    if not (settings.api_keys or settings.authenticate) and not is_loopback(host):
        raise AuthorError(
            f"Listening on {host} needs API keys or a login. "
            "Set WAYLINE_API_KEYS, give --authenticate, or use --host 127.0.0.1."
        )
    app = create_app({name: load_graph(spec) for name, spec in named.items()}, settings)
    listen(app, host, port, lambda url: log.info("serving", extra={"url": url, "graphs": list(named)}))


def listen(app: FastAPI, host: str, port: int, on_start: Callable[[str], None]) -> None:
    """Serve until a signal. `on_start` gets the URL."""
    import uvicorn

    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise AuthorError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    log_as_json()
    service = app.state.service

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            service.draining.set()  # from the signal on, not from when the last client has left
            await super().shutdown(sockets)

    async def run() -> None:
        await service.start()  # here, so that a bad database is one line and not a log of uvicorn's
        on_start(f"http://{host}:{listener.getsockname()[1]}")
        config = uvicorn.Config(
            app,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=75,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=service.settings.drain_seconds + 1,
        )
        await Server(config).serve([listener])

    asyncio.run(run())


def worker(specs: list[str], flags: dict[str, Any]) -> None:
    named, settings = graph_specs(specs), settings_from(flags)
    service = Service({name: load_graph(spec) for name, spec in named.items()}, settings)
    log_as_json()
    if flags["metrics_port"]:
        from prometheus_client import start_http_server

        start_http_server(flags["metrics_port"], flags["metrics_host"], service.metrics.registry)

    async def run() -> None:
        await service.start()
        from wayline.serve.temporal import work

        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        try:
            await work(service.runner, settings, stopping)
        finally:
            await service.stop()

    asyncio.run(run())


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("wayline").setLevel(logging.INFO)


def settings_from(flags: dict[str, Any]) -> Settings:
    entries = [
        entry.strip().rpartition(":") for entry in os.environ.get("WAYLINE_API_KEYS", "").split(",") if entry.strip()
    ]
    keys = {key: owner or digest(key)[:16] for owner, _, key in entries}
    given = {**flags, "origins": flags.get("origin"), "reviewers": flags.get("reviewer"), "api_keys": keys}
    given["allowed_webhooks"] = flags.get("allow_webhook")
    given["webhook_secret"] = os.environ.get("WAYLINE_WEBHOOK_SECRET") or None
    if flags.get("authenticate"):
        given["authenticate"] = load_function(flags["authenticate"])
    return Settings(
        **{field.name: given[field.name] for field in fields(Settings) if given.get(field.name) is not None}
    )


def graph_specs(specs: list[str]) -> dict[str, str]:
    """Return where each graph is, by its name."""
    if not specs and not Path("langgraph.json").exists():
        raise AuthorError("Name a graph to serve, as file.py:name, or run this beside a langgraph.json.")
    named: dict[str, str] = {}
    for given in specs or ["langgraph.json"]:
        found = _from_config(Path(given)) if given.endswith(".json") else {given.rpartition(":")[2]: given}
        for name, spec in found.items():
            if named.setdefault(name, spec) != spec:
                raise AuthorError(f"Two graphs are named {name!r}. Rename one, or name them in a langgraph.json.")
    return named


def _from_config(path: Path) -> dict[str, str]:
    """Return the graphs of a `langgraph.json`, and set those variables of its `env` that are not set yet."""
    try:
        config = json.loads(read_text(path))
        specs = {name: entry if isinstance(entry, str) else entry["path"] for name, entry in config["graphs"].items()}
    except AuthorError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise AuthorError(f'{path} should look like {{"graphs": {{"name": "./file.py:graph"}}}}: {error}.') from None
    if "auth" in config:
        raise AuthorError(f"{path} has `auth`, which Wayline does not run. Remove it, and use --authenticate.")
    env = config.get("env") or {}
    if isinstance(env, str):
        from dotenv import dotenv_values

        env = dotenv_values(path.parent / env)
    os.environ.update({key: str(value) for key, value in env.items() if value is not None and key not in os.environ})
    return {name: str(path.parent / spec) if ".py:" in spec else spec for name, spec in specs.items()}


_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        line |= {key: value for key, value in vars(record).items() if key not in _BUILT_IN}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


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
        listen(app_for(_LocalService(threads)), "127.0.0.1", port, announce)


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
            waiting = Waiting.at(state.interrupts).kind if state.interrupts else None
            await self.store.adopt(id, self.graphs.add(recipe), status, waiting, task, changed)
