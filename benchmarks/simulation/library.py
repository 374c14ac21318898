"""Call a graph as a library: sync or async, and invoked, streamed or batched."""

import asyncio
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing, suppress
from functools import cached_property, partial
from typing import Any

import anyio
from langgraph.config import get_stream_writer
from langgraph.errors import GraphDrained, InvalidUpdateError
from langgraph.runtime import RunControl
from langgraph.types import Command

from benchmarks.simulation.case import NEIGHBOUR
from benchmarks.simulation.exchange import TASK, Deploy, Line, Outcome, Request, payment_lines
from benchmarks.simulation.idle import wait_until_idle
from benchmarks.simulation.mishaps import StorageError
from benchmarks.simulation.shapes import SHAPES, build
from benchmarks.simulation.storage import File, Memory
from benchmarks.simulation.world import Killed, Link, World
from wayline import build_agent
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel

_CLOSE = "The reader of this stream leaves now."


class LibraryClient:
    """A program that holds the graph, and calls it by the method that the case's route names."""

    wakes_by_itself = _is_in_send = False

    def __init__(self, world: World, storage: Memory | File, deploy: Deploy) -> None:
        self.world, self.storage, self.method = world, storage, world.case.route
        self.is_async = self.method.startswith("a")
        self.config: Any = {"configurable": {"thread_id": f"t{world.case.seed}"}}
        self.deploy(deploy)
        world.post = self._post

    def deploy(self, deploy: Deploy) -> None:
        """Build the graph anew, as a new process would."""
        self.deployed, self.link = deploy, Link(self.world)
        self.graph = build(self.link, deploy, is_async=self.is_async)

    def send(self, request: Request) -> Outcome:
        self.link.stores, self.control = {"storage": 0}, None if request.retries_failed else RunControl()
        self.link.count_stores(f"waking {len(self.world.events('outcome', 'paused'))}")
        self._is_calling = self._is_in_send = True
        endings = self._race(request) if request.is_sent_twice else [self._attempt(request, self._offer)]
        self.world.settle()
        self._is_in_send = False
        if self.link.is_cut:
            self.deploy(self.deployed)
            return self.look(is_cut_short=True)
        errors = [ending for ending in endings if isinstance(ending, BaseException)]
        if errors and isinstance(errors[0], KeyboardInterrupt | asyncio.CancelledError | GraphDrained):
            return self.look(is_cut_short=True)
        if errors or endings[0] is None or request.is_sent_twice:
            return self.look(errors=[(_class_of(error), str(error)) for error in errors])
        return _outcome(endings[0], endings[0].get("__interrupt__", []))

    def look(self, **ending: Any) -> Outcome:
        """Return the outcome of a call that gave no result, from the thread's state."""
        state = self._ask("get_state")
        return _outcome(state.values, state.interrupts, has_begun=bool(state.created_at), **ending)

    def checkpoints(self) -> list[str]:
        """Return the ids of the thread's checkpoints, newest first."""
        with self.storage.opened(self.link) as saver:
            history = self.graph.copy({"checkpointer": saver}).get_state_history(self.config)
            return [state.config["configurable"]["checkpoint_id"] for state in history]

    def unknown_writes(self) -> list[Line]:
        return payment_lines([vars(write) for write in self._ask("unknown_writes")])

    def resolve_write(self, key: str, **finding: Any) -> None:
        self._ask("resolve_write", key, **finding)

    def update_state(self, values: dict[str, Any]) -> None:
        if self._ask("get_state").metadata["source"] == "input":
            return  # LangGraph would drop the input, which it has not applied yet
        with suppress(InvalidUpdateError):  # LangGraph cannot tell which of several nodes to take it from
            self._ask("update_state", values)

    def _post(self, name: str, payload: str, id: str) -> bool:
        """Send an event. Between calls, it can suffer a mishap of its own."""
        link, is_alone = self.link, not self._is_in_send
        if is_alone:
            link.stores, self.world.interrupters = {"sending": 0}, self._of_storage()
        try:
            with self.storage.opened(link) as saver:
                link.check()
                self._sender.copy({"checkpointer": saver}).send_event(self.config, name, payload, id=id)
        except StorageError:
            return False
        finally:
            if is_alone:
                self.world.settle()
            if is_alone and link.is_cut:
                self.deploy(self.deployed)
        return not link.is_cut

    @cached_property
    def _sender(self) -> Any:
        """A plain graph has no `send_event`. Any of Wayline's on the same checkpointer does."""
        return self.graph if hasattr(self.graph, "send_event") else build_agent(ScriptedModel())

    def advance(self, move_clock: Callable[[], object]) -> None:
        move_clock()

    def close(self) -> None:
        """A graph does nothing between calls."""

    def _ask(self, method: str, *args: Any, **options: Any) -> Any:
        with self.storage.opened(self.link) as saver:
            return getattr(self.graph.copy({"checkpointer": saver}), method)(self.config, *args, **options)

    def _race(self, request: Request) -> list[Any]:
        both = threading.Barrier(2)
        with ThreadPoolExecutor(2) as callers:
            return list(callers.map(lambda _: self._attempt(request, lambda stops: both.wait()), range(2)))

    def _attempt(self, request: Request, offer: Callable[[dict[str, Any]], object]) -> Any:
        """Return the call's result or what it raised. `offer` is given the ways to stop it, just before it begins."""
        try:
            return asyncio.run(self._cancellable(request, offer)) if self.is_async else self._call(request, offer)
        except (Exception, KeyboardInterrupt, asyncio.CancelledError, Killed) as error:
            return error

    def _offer(self, stops: dict[str, Callable[[], object]]) -> None:
        stops = {**stops, "Ctrl-C": partial(signal.pthread_kill, threading.get_ident(), signal.SIGINT)}
        if self.method == "batch" and not SHAPES[self.world.case.root.shape].keeps_ledger:
            del stops["Ctrl-C"]  # a plain graph's batch waits for its threads, and tells them nothing
        if self.control and "batch" not in self.method:
            stops["drain"] = self.control.request_drain
        self.world.interrupters |= {name: partial(self._stop, deliver) for name, deliver in stops.items()}
        self.world.interrupters |= self._of_storage()

    def _of_storage(self) -> dict[str, Callable[[], object]]:
        failing = partial(self.world.hold, lambda: None, is_stop=False)  # so that the call's remains are waited for
        mishaps = {"kill": self._kill, "failed store": failing, "unconfirmed store": failing}
        return mishaps if isinstance(self.storage, Memory) else {}

    def _stop(self, deliver: Callable[[], object]) -> None:
        self.world.hold(lambda: self._is_calling and deliver())

    def _kill(self) -> None:
        """Cut the run off from the world, and keep a copy of its storage as it is at this instant."""
        self.world.note("kill")
        self.link.is_cut, self.storage = True, self.storage.copied()

    def _arguments(self, request: Request) -> tuple[Any, Any]:
        input = {"task": request.task} if request.task else request.decisions and Command(resume=request.decisions)
        where = {"checkpoint_id": request.checkpoint, "checkpoint_ns": ""} if request.checkpoint else {}
        config: Any = {"configurable": self.config["configurable"] | where}
        if "batch" not in self.method:
            return input, config
        if not SHAPES[self.world.case.root.shape].keeps_ledger:
            config["recursion_limit"] = 1000  # in a plain graph's batch it is 25
        shares_results = any("cached" in part.traits for part in self.world.case.parts)  # between threads too
        if shares_results or len(self.world.events("call")) > 1:
            return [input], [config]
        neighbour = config | {"configurable": {"thread_id": config["configurable"]["thread_id"] + NEIGHBOUR}}
        return [input, {"task": TASK}], [config, neighbour]

    def _call(self, request: Request, offer: Callable[[dict[str, Any]], object]) -> Any:
        reader = _Reader()
        with self.storage.opened(self.link) as saver:
            graph = self.graph.copy({"checkpointer": saver})
            offer({"closed stream": reader.send_away} if self.method == "stream" else {})
            try:
                if request.retries_failed:
                    return graph.retry_failed(self.config)
                if self.method == "invoke":
                    return graph.invoke(*self._arguments(request), control=self.control)
                if self.method == "batch":
                    return graph.batch(*self._arguments(request))[0]
                with closing(graph.stream(*self._arguments(request), control=self.control, **_STREAMED)) as chunks:
                    if any(map(reader.leaves_at, chunks)):
                        return asyncio.CancelledError()
                return None
            finally:
                self._is_calling = False

    async def _acall(self, graph: Any, request: Request, reader: "_Reader") -> Any:
        if request.retries_failed:
            return await graph.aretry_failed(self.config)
        if self.method == "ainvoke":
            return await graph.ainvoke(*self._arguments(request), control=self.control)
        if self.method == "abatch":
            return (await graph.abatch(*self._arguments(request)))[0]
        async with aclosing(graph.astream(*self._arguments(request), control=self.control, **_STREAMED)) as chunks:
            async for chunk in chunks:
                if reader.leaves_at(chunk):
                    return asyncio.CancelledError()
        return None

    async def _cancellable(self, request: Request, offer: Callable[[dict[str, Any]], object]) -> Any:
        """Make an async call, and keep the loop going for whatever a stop leaves running, as a server's would."""
        loop, reader = asyncio.get_running_loop(), _Reader()
        loop.set_default_executor(ThreadPoolExecutor(64))  # each call that is held at the gate takes a thread

        async def in_scope(graph: Any) -> Any:
            task, timeout = asyncio.current_task(), asyncio.timeout(None)
            with anyio.CancelScope() as scope:
                stops = {
                    "task cancel": partial(loop.call_soon_threadsafe, task.cancel),
                    "asyncio.timeout": partial(loop.call_soon_threadsafe, timeout.reschedule, 0),
                    "AnyIO scope": partial(loop.call_soon_threadsafe, scope.cancel),
                }
                offer(stops | ({"closed stream": reader.send_away} if self.method == "astream" else {}))
                try:
                    async with timeout:
                        return await self._acall(graph, request, reader)
                except TimeoutError:
                    if not timeout.expired():
                        raise
            raise asyncio.CancelledError

        async with self.storage.aopened(self.link) as saver:
            try:
                return await asyncio.create_task(in_scope(self.graph.copy({"checkpointer": saver})))
            finally:
                self._is_calling = False
                await asyncio.to_thread(self.world.settle)
                if not SHAPES[self.world.case.root.shape].keeps_ledger:  # it may have raised with a write under way
                    await asyncio.to_thread(wait_until_idle)


_STREAMED: dict[str, Any] = {"stream_mode": ["custom", "values"], "subgraphs": True}


class _Reader:
    """Reads a stream, and leaves it when the stream itself says so."""

    has_left = False

    def send_away(self) -> bool:
        get_stream_writer()(_CLOSE)
        wait_until_idle()
        return self.has_left

    def leaves_at(self, chunk: tuple[Any, ...]) -> bool:
        self.has_left = isinstance(chunk[-1], str) and chunk[-1] == _CLOSE
        return self.has_left


def _class_of(error: BaseException) -> str:
    return "ResumeError" if isinstance(error, ResumeError) else type(error).__name__


def _outcome(values: dict[str, Any], interrupts: Any, **ending: Any) -> Outcome:
    questions = {question.id: question.value for question in interrupts}
    ledger = payment_lines([vars(write) for write in values.get("ledger", [])])
    return Outcome(
        questions=questions,
        stop_reason=values.get("stop_reason"),
        detail=values.get("stop_detail"),
        ledger=ledger,
        **ending,
    )
