"""Call a graph through Wayline's server, by its LangGraph, OpenAI and MCP routes. Many cases share one server."""

import http.client
import json
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.store.memory import InMemoryStore

from benchmarks.simulation.exchange import Deploy, Line, Outcome, Request, payment_lines
from benchmarks.simulation.idle import wait_until_idle
from benchmarks.simulation.shapes import SHAPES, build
from benchmarks.simulation.world import Link, World
from wayline.serve import Settings, create_app

_NO_REPLY = 0, None
_MCP = "2026-07-28"
Message = tuple[str, Any, dict[str, str]]
"""A POST request's path, body and headers."""


class _OwnStore(InMemoryStore):
    """A store that the server does not replace with its own, where cases would read each other's lessons."""


class _ThreadWatcher(BaseCallbackHandler):
    """Notes the thread of the latest run. A client that hangs up on a chat or an MCP call is never told it."""

    run_inline, latest = True, ""

    def on_chain_start(self, *_: Any, metadata: dict[str, Any], **more: Any) -> None:
        self.latest = metadata.get("thread_id", self.latest).rpartition("/")[2]


@dataclass
class Server:
    port: int
    watcher: _ThreadWatcher

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.connect()
        return connection

    def ask(self, path: str, body: Any = None) -> Any:
        """Return the reply to a request that must work: a POST if it has a body, and else a GET."""
        with closing(self.connect()) as connection:
            status, reply = _exchange(connection, (path, body, {}))
        if status >= 400:
            raise RuntimeError(f"{path} gave {status}: {reply}")
        return reply


def _exchange(connection: http.client.HTTPConnection, message: Message) -> tuple[int, Any]:
    path, body, headers = message
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream", **headers}
    connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read() or "null")


@contextmanager
def serving(worlds: list[World], folder: Path) -> Iterator[Server]:
    """Serve each world's graph on a loopback port of this process."""
    graphs = {f"case{world.case.seed}": build(Link(world), Deploy(), is_async=True) for world in worlds}
    watcher = _ThreadWatcher()
    graphs = {name: each.copy({"store": _OwnStore()}).with_config(callbacks=[watcher]) for name, each in graphs.items()}
    app = create_app(graphs, Settings(db=str(folder / "server.db"), mcp=True, drain_seconds=1))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    logging.disable(logging.ERROR)  # runs fail on purpose
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]], daemon=True)
        thread.start()
        try:
            while not server.started and thread.is_alive():
                time.sleep(0.01)
            yield Server(listening.getsockname()[1], watcher)
        finally:
            server.should_exit = True
            thread.join(30)
            logging.disable(logging.NOTSET)


class ServedClient:
    """Sends the first task by the case's route. The rest go by LangGraph's, which can decide, resume and fork."""

    deployed, wakes_by_itself = Deploy(), True

    def __init__(self, world: World, server: Server) -> None:
        self.world, self.server, self.graph = world, server, f"case{world.case.seed}"
        self.thread = server.ask("/threads", {})["thread_id"] if world.case.route == "LangGraph server" else ""
        self.can_retry = SHAPES[world.case.root.shape].keeps_ledger
        self._is_stopped = self._tries_again = self._is_paused = False
        world.post = self._post

    def send(self, request: Request) -> Outcome:
        if request == Request() and self._is_paused:  # it is for the server to go on
            return self._outcome([] if self._is_stopped else [(200, None)])
        self._is_stopped = self._tries_again = False
        if request.is_sent_twice:
            with ThreadPoolExecutor(2) as callers:
                replies = list(callers.map(self._attempt, [self._message(request)] * 2))
        else:
            replies = [self._attempt(self._message(request), may_be_interrupted=True)]
            if self._tries_again and replies == [_NO_REPLY]:
                replies = [self._attempt(self._message(request, retries=1))]
        self.world.settle()
        self.thread = self._thread()
        self._wait_for_rest()
        return self._outcome([] if self._is_stopped else replies)

    def advance(self, act: Callable[[], object]) -> None:
        """Do something that may wake the thread, and wait for the runs that follow. A cancel can strike those."""
        self.world.interrupters = {"server's cancel": partial(self._stop, self._cancel)}
        act()
        self._wait_for_rest()
        self.world.settle()
        self._wait_for_rest()

    def close(self) -> None:
        """End a task that still waits, or the clock of a later case would wake it."""
        if self.thread and self.server.ask(f"/threads/{self.thread}")["waits"]:
            self._cancel()

    def _post(self, name: str, payload: str, id: str) -> bool:
        post = partial(self.server.ask, f"/threads/{self.thread}/events", {"name": name, "payload": payload, "id": id})
        if threading.current_thread() is threading.main_thread():
            self.advance(post)
        else:  # from inside a run
            post()
        return True

    def _wait_for_rest(self) -> None:
        while True:
            if self.world.case.has_time:  # one run may wake the next
                wait_until_idle()
            if self.server.ask(f"/threads/{self.thread}")["status"] != "busy":
                return
            time.sleep(0.01)

    def checkpoints(self) -> list[str]:
        history = self.server.ask(f"/threads/{self.thread}/history", {"limit": 1000})
        return [state["checkpoint"]["checkpoint_id"] for state in history]

    def unknown_writes(self) -> list[Line]:
        return payment_lines(self.server.ask(f"/threads/{self.thread}/unknown-writes"))

    def resolve_write(self, key: str, **finding: Any) -> None:
        self.server.ask(f"/threads/{self.thread}/unknown-writes/{key}", finding)

    def _message(self, request: Request, retries: int = 0) -> Message:
        if self.thread:
            body: dict[str, Any] = {"assistant_id": self.graph, "input": request.task and {"task": request.task}}
            body |= {"command": {"resume": request.decisions}} if request.decisions else {}
            body |= {"command": {"retry_failed": True}} if request.retries_failed else {}
            body |= {"metadata": {"call": len(self.world.events("call"))}}  # or it could look like a retry
            body |= {"checkpoint_id": request.checkpoint} if request.checkpoint else {}
            is_new = request.task or request.checkpoint
            body |= {"multitask_strategy": "interrupt"} if is_new and self.world.case.has_time else {}
            leaves_for_good = any(trouble.name == "client hangs up" for trouble in self.world.case.mishaps)
            body |= {"on_disconnect": "cancel"} if leaves_for_good else {}
            return f"/threads/{self.thread}/runs/wait", body, {}
        if self.world.case.route == "OpenAI server":
            body = {"model": self.graph, "messages": [{"role": "user", "content": request.task}]}
            return "/v1/chat/completions", body, {"X-Stainless-Retry-Count": str(retries)}
        meta = {"io.modelcontextprotocol/protocolVersion": _MCP, "io.modelcontextprotocol/clientCapabilities": {}}
        params = {"name": self.graph, "arguments": {"task": request.task}, "_meta": meta}
        headers = {"Mcp-Protocol-Version": _MCP, "Mcp-Method": "tools/call", "Mcp-Name": self.graph}
        return "/mcp", {"jsonrpc": "2.0", "id": retries, "method": "tools/call", "params": params}, headers

    def _attempt(self, message: Message, *, may_be_interrupted: bool = False) -> tuple[int, Any]:
        with closing(self.server.connect()) as connection:
            if may_be_interrupted:
                hang_up = partial(connection.sock.shutdown, socket.SHUT_RDWR)
                self.world.interrupters = {
                    "server's cancel": partial(self._stop, self._cancel),
                    "client hangs up": partial(self._stop, hang_up),
                }
                if "on_disconnect" not in message[1]:  # or its leaving would cancel the run
                    self.world.interrupters["client's retry"] = partial(self._time_out, hang_up)
            with suppress(ConnectionError):
                return _exchange(connection, message)
        return _NO_REPLY

    def _stop(self, deliver: Any) -> None:
        self._is_stopped = True
        self.world.hold(deliver)

    def _time_out(self, hang_up: Any) -> None:
        self._tries_again = True
        self.world.hold(hang_up, is_stop=False)

    def _cancel(self) -> None:
        runs = f"/threads/{self._thread()}/runs"
        self.server.ask(f"{runs}/{self.server.ask(runs)[0]['run_id']}/cancel", {})

    def _thread(self) -> str:
        return self.thread or self.server.watcher.latest

    def _outcome(self, replies: list[tuple[int, Any]]) -> Outcome:
        thread = f"/threads/{self.thread}"
        state, errors = self.server.ask(f"{thread}/state"), []
        for status, reply in replies:
            if status in (400, 404, 422, 409) and "agent_stopped" not in str(reply):
                errors.append(("ResumeError" if status == 409 else f"HTTP {status}", str(reply)))
        may_have_failed = replies and (not errors or self.world.case.has_time)  # a woken run, before a refusal
        if has_failed := may_have_failed and (run := self.server.ask(f"{thread}/runs")[0])["status"] == "error":
            error = self.server.ask(f"{thread}/runs/{run['run_id']}/join")["__error__"]
            errors.append((error["error"], error["message"]))
        values = state["values"] or {}
        is_disturbed = self._is_stopped or has_failed or (errors and not self._is_paused)
        self._is_paused = bool(state["interrupts"]) and not is_disturbed and self.world.case.has_time
        return Outcome(
            errors=errors,
            is_cut_short=self._is_stopped,
            questions={question["id"]: question["value"] for question in state["interrupts"]},
            stop_reason=values.get("stop_reason"),
            detail=values.get("stop_detail"),
            ledger=payment_lines(values.get("ledger", [])),
        )
