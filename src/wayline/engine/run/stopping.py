"""The ways in which a caller leaves a run, and what then becomes of the work under way.

Each way sets a `StopSignal`, so no further call starts. A write that has started runs on until its ending is in the
journal, and the thread stays locked until then.
"""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_config_list, var_child_runnable_config
from langgraph.errors import GraphDrained

from wayline.engine.run import awaiting, internals
from wayline.engine.run.locks import Release
from wayline.engine.run.scope import RUN, STOP, Run, RunStopped, Scope, StopSignal
from wayline.engine.run.sync_async import callers_loop, start

T = TypeVar("T")
P = ParamSpec("P")
GRACE = 1.0
"""For how many seconds a stop waits for the calls under way. After that they end in the background."""


def signal_in_node(config: RunnableConfig, outer: StopSignal | None, *, is_its_work: bool = True) -> StopSignal:
    """Return a signal that is set once any graph around a node has been left, or the node has timed out.

    A run that the node starts on a thread of its own may outlast the node, so `is_its_work` is false for that.
    """
    graphs, timed_out = internals.graphs_around(config), internals.timed_out(config) if is_its_work else None
    return StopSignal(outer, lambda: any(graph.is_left for graph in graphs) or bool(timed_out and timed_out()))


def in_node(run: Run, config: RunnableConfig) -> Run:
    """Return the run as the node with this config has it."""
    return replace(run, stop=signal_in_node(config, run.stop))


def outer_signal(config: RunnableConfig) -> StopSignal:
    """Return the signal of whatever invokes a graph with this config: a run, a plain graph, a batch or the server."""
    is_nested = internals.is_nested(config)
    caller = config if is_nested else var_child_runnable_config.get() or {}  # a graph with its own thread inherits none
    around = caller.get("configurable", {})
    signal = signal_in_node(caller, around[RUN].stop if RUN in around else around.get(STOP), is_its_work=is_nested)
    signal = StopSignal(signal, awaiting.cancel_of_thread())
    return StopSignal(config["configurable"].get(STOP), signal.is_set)


class Reader:
    """The asyncio task that reads a run's stream. Its cancel counts from the moment when it is asked for."""

    def __init__(self) -> None:
        self._task: asyncio.Task[Any] | None = None
        self._cancels: int | None = None
        """While it waits for the run, how many cancels it had had before. Between chunks they may be its own affair."""

    def has_left(self) -> bool:
        task, cancels = self._task, self._cancels
        return task is not None and (task.cancelled() or (cancels is not None and task.cancelling() > cancels))

    async def wait_for(self, work: Awaitable[T]) -> T:
        """Await a part of the run. A cancel is raised even if that part swallows it, as a connection pool may."""
        task = self._task = asyncio.current_task()
        self._cancels = task.cancelling() if task else None
        try:
            try:
                result = await work
                if not self.has_left():
                    return result
            except RunStopped:
                if not self.has_left():
                    raise
            await asyncio.sleep(0)  # an AnyIO scope delivers its own cancel, and takes back no other
            raise asyncio.CancelledError
        finally:
            self._cancels = None


@contextmanager
def stopping_together(
    config: RunnableConfig | Sequence[RunnableConfig] | None, count: int
) -> Iterator[list[RunnableConfig]]:
    """Give several runs their configs, and stop them all if their caller leaves. An error of one stops no other."""
    has_left = threading.Event()

    def with_signal(each: RunnableConfig) -> RunnableConfig:
        return internals.patched(each, {STOP: StopSignal(each["configurable"].get(STOP), has_left.is_set)})

    try:
        yield [with_signal(each) for each in get_config_list(config, count)]
    except BaseException as error:
        if not isinstance(error, Exception):
            has_left.set()
        raise


def as_part_of_run(node: Callable[P, T]) -> Callable[P, T]:
    """Wrap a user's sync node. It does not start after a stop, and keeps the thread locked if a cancel leaves it."""

    @functools.wraps(node)
    def run_node(*args: P.args, **kwargs: P.kwargs) -> T:
        config = var_child_runnable_config.get() or {}
        if (run := config.get("configurable", {}).get(RUN)) is None:
            return node(*args, **kwargs)
        try:
            with run.at_work.part():
                signal_in_node(config, run.stop).check()
                return node(*args, **kwargs)
        except RunStopped:
            for graph in internals.graphs_around(config)[:1]:
                graph.skip_error_handlers()
            raise

    return run_node


_async_tools: ContextVar[set[asyncio.Task[Any]]] = ContextVar("wayline_async_tools")
"""The tasks that are in an async tool's own code for the write that `to_its_ending` is making."""


async def to_its_ending(scope: Scope, write: Callable[[Scope], Coroutine[Any, Any, T]], *, may_move: bool) -> T:
    """Make a write apart from its caller, so that its ending is stored even if the caller is cancelled meanwhile.

    A cancel reaches only an async tool's own code. Under `invoke` only Ctrl-C interrupts, and only the main thread, so
    the write leaves that thread if it `may_move`.
    """
    at_work = scope.run.at_work
    await at_work.wait_for(scope.key)  # a node that timed out may be tried again while its write is under way
    if not (callers_loop() or (may_move and threading.current_thread() is threading.main_thread())):
        return await write(scope)
    stop, tools, end = StopSignal(scope.run.stop), set[asyncio.Task[Any]](), at_work.begin(scope.key)

    async def make() -> T:
        _async_tools.set(tools)
        try:
            return await write(scope.but(stop=stop))
        finally:
            end()

    def ended(job: Any) -> None:
        if job.cancelled():
            end()  # it may never have begun
        else:
            job.exception()  # or asyncio would log what its caller was no longer there to take

    job = start(make())
    job.add_done_callback(ended)
    try:
        return job.result() if isinstance(job, Future) else await asyncio.shield(job)
    except BaseException:
        if not job.done():
            stop.set()
            for tool in () if isinstance(job, Future) else tools:
                tool.cancel()
        raise


class CallNotStarted(RunStopped):
    """The stop came before a tool's own code was entered, so the call of this branch did nothing."""

    def __init__(self, branch: str) -> None:
        self.branch = branch


class DrainedAfterTry(GraphDrained):
    """A drain came between a call's tries, so its write stays in the ledger."""


class ToolWatch:
    """Stands between one try of a call and the tool's own code."""

    def __init__(self, scope: Scope, *, is_write: bool) -> None:
        self.scope = scope.but(stop=StopSignal(scope.run.stop))
        """For the tool. An agent that it invokes stops when the tool is given up."""
        self._is_write = is_write
        self.has_started = False
        """Whether the tool's own code has been entered."""
        self._end: Release = lambda: None

    @contextmanager
    def around(self, is_async: bool) -> Iterator[None]:
        """Check the stop signal for the last time, and keep the thread locked while a write acts."""
        tools = _async_tools.get(set())
        own = {task} if is_async and callers_loop() and (task := asyncio.current_task()) else set()
        if self._is_write:
            self._end = self.scope.run.at_work.begin()
        try:
            self.scope.run.stop.check()
            if self._is_write:
                _check_drain(self.scope)
            self.has_started = True
            tools |= own
            yield
        finally:
            tools -= own
            self._end()

    def give_up(self) -> None:
        """Stop waiting for a tool whose time is up. It may never return, so it no longer keeps the thread locked."""
        self.scope.run.stop.set()
        self._end()


def _check_drain(scope: Scope) -> None:
    """Pause if LangGraph has been asked to drain. By itself it would let a node finish, and so a whole plan.

    Like LangGraph, this lets a subgraph finish if a resume would start it afresh.
    """
    graphs = internals.graphs_around(scope.config)
    if not (graphs and (reason := graphs[0].drain_reason())):
        return
    if not graphs[-1].has_checkpointer() or all(graph.saves_each_step() for graph in graphs[:-1]):
        raise GraphDrained(reason)
