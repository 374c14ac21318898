"""`wayline serve` and `wayline worker`."""

import asyncio
import json
import logging
import os
import signal
import socket
from collections.abc import Callable
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from wayline.loading import load_function, load_graph
from wayline.reading import read_text
from wayline.serve import Settings, create_app
from wayline.serve.access import is_loopback
from wayline.serve.service import Service
from wayline.state.errors import AuthorError
from wayline.state.values import digest


def serve(specs: list[str], host: str, port: int, flags: dict[str, Any]) -> None:
    named = graph_specs(specs)
    settings = settings_from(flags)
    if not (settings.api_keys or settings.authenticate) and not is_loopback(host):
        raise AuthorError(
            f"Listening on {host} needs API keys or a login. "
            "Set WAYLINE_API_KEYS, give --authenticate, or use --host 127.0.0.1."
        )
    app = create_app({name: load_graph(spec) for name, spec in named.items()}, settings)
    log = logging.getLogger("wayline")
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
