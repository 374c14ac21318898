"""Take a thread's next run to its end or its next interrupt. This knows nothing of what schedules it."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Mapping
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Command, StateSnapshot

from wayline.engine.run import internals
from wayline.engine.run.answers import DECIDED_AT
from wayline.engine.run.changed_graphs import check_shape
from wayline.engine.run.journal import Journal
from wayline.engine.run.retrying import RetryFailed
from wayline.engine.run.scope import NO_WAITS, RUN_NUMBER, SERVED, STOP, RunStopped, StopSignal
from wayline.graphs.compiled import Graph
from wayline.graphs.reruns import Rerun, is_prepared
from wayline.serve import shapes
from wayline.serve.database import Row
from wayline.serve.errors import TakenOver
from wayline.serve.graphs import Served, agent_setup, shown_keys
from wayline.serve.metrics import Metrics
from wayline.serve.parts import Packer
from wayline.serve.retention import prune_thread
from wayline.serve.settings import run_context
from wayline.serve.store import Event, RunEnd, Store
from wayline.serve.turns import CANCELLED, CUT, STOPPED
from wayline.serve.waiting import Waiting
from wayline.state.budget import Usage
from wayline.state.errors import ResumeError, WaylineError
from wayline.state.trace import Call, Observation
from wayline.state.values import as_text

log = logging.getLogger("wayline")
SUSPECT_AFTER = 2
"""A run that has died with its process this often may be the cause."""
WIND_DOWN_SECONDS = 10.0
"""How long the calls under way may go on after a run's client has left, unless its retry comes."""
_STOPPED_SHORT = object()
"""The output of a run that was cancelled or stopped."""


@dataclass(frozen=True)
class _Brakes:
    """Stop a run without cutting short what is under way: before its next call, and before its next node."""

    signal: StopSignal = field(default_factory=StopSignal)
    control: RunControl = field(default_factory=RunControl)

    def pull(self) -> None:
        self.signal.set()
        self.control.request_drain("stopped")


@dataclass
class Runner:
    store: Store
    graphs: Mapping[str, Served]
    metrics: Metrics
    max_tries: int
    keep_tasks: int | None = None
    _suspects: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def state(self, graph: str, thread: str, checkpoint: str | None = None) -> StateSnapshot:
        # Even a `checkpoint_id` of None would hide a node that has just ended, and show its question as pending.
        where = {"thread_id": thread, **({"checkpoint_id": checkpoint} if checkpoint else {})}
        return await self.graphs[graph].aget_state({"configurable": where})

    async def check_graph(self, graph: str, thread: str) -> None:
        """Raise `ResumeError` if a deploy has stranded the thread. Its `state` may then show nothing as pending."""
        if isinstance(served := self.graphs[graph], Graph):
            config: RunnableConfig = {"configurable": {"thread_id": thread}}
            await (journal := Journal(self.store.database.saver, config)).load()
            await check_shape(journal, config, served.shape())

    async def newest(self, thread: str) -> CheckpointTuple | None:
        return await self.store.database.saver.aget_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": ""}})

    async def run_next(self, thread: str) -> bool:
        """Run the thread's next run, and return whether it had one. If this raises, the run is left for another try."""
        if (run := await self.store.claim(thread)) is None:
            return False
        about, began = {"run_id": run["id"], "thread_id": run["thread_id"], "graph": run["graph"]}, time.monotonic()
        log.info("run started", extra={**about, "try": run["tries"] + 1})
        events = _EventWriter(self.store, run)
        try:
            with self.metrics.running.track_inprogress():
                output, error = await self._attempt(run, events, about)
                status = await self._finish(run, output, error, events)
        except TakenOver:
            log.warning("run taken over", extra=about)
            raise
        if status is None:
            log.info("run goes on for a retry", extra=about)
            return True
        self.metrics.runs.labels(run["graph"], status).inc()
        self.metrics.seconds.labels(run["graph"]).observe(seconds := time.monotonic() - began)
        log.info("run ended", extra={**about, "status": status, "seconds": round(seconds, 3)})
        if self.keep_tasks and run["graph"] in self.graphs:
            await prune_thread(self.store, self.graphs[run["graph"]], run, self.keep_tasks)
        return True

    async def _attempt(self, run: Row, events: "_EventWriter", about: dict[str, str]) -> tuple[Any, Exception | None]:
        """Try the run once, and return its output and its error."""
        if run["cancelled"]:
            return _STOPPED_SHORT, None
        if run["tries"] >= self.max_tries:
            return None, WaylineError(
                f"The process died {run['tries']} times during this run, so it is not tried again."
            )
        if run["graph"] not in self.graphs:
            return None, ResumeError(f"The graph {run['graph']} is no longer served.")
        brakes = _Brakes()
        work = asyncio.create_task(self._stream_counting_tries(run, events, brakes))
        watcher = asyncio.create_task(self._wait_for_cancel(run, brakes))
        writer = asyncio.create_task(events.write_until_closed())
        tasks = [work, watcher, writer]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            watcher.cancel()
            events.close()
            await asyncio.gather(*tasks, return_exceptions=True)
        for helper in (watcher, writer):
            if not helper.cancelled():
                helper.result()  # raises what the helper raised
        if work not in ended:
            return _STOPPED_SHORT, None
        if (error := work.exception()) is None:
            return work.result(), None
        if isinstance(error, TakenOver) or self.store.database.is_outage(error) or not isinstance(error, Exception):
            raise error
        log.error("run failed", extra=about, exc_info=error)
        return None, error

    async def _wait_for_cancel(self, run: Row, brakes: _Brakes) -> None:
        """Return when the run is to be cut short. A client can ask for that, or for a stop, through any process."""
        deadline = math.inf
        while True:
            signal = self.store.signal(f"cancel {run['id']}")
            asked, now = await self.store.cancellation(run), time.monotonic()
            if asked and not brakes.control.drain_requested:
                brakes.pull()
                log.info("run is stopping", extra={"run_id": run["id"], "thread_id": run["thread_id"]})
            deadline = min(deadline, now + WIND_DOWN_SECONDS) if asked == STOPPED else math.inf
            if asked in (CANCELLED, CUT) or now >= deadline:
                break
            await self.store.wait(signal, at_least=0.5, at_most=deadline - now)
        if asked != CANCELLED and not agent_setup(self.graphs[run["graph"]]):
            await self.store.cancel(run)  # a retry would run the node again, and its writes may be in no ledger

    async def _stream_counting_tries(self, run: Row, events: "_EventWriter", brakes: _Brakes) -> Any:
        """Stream the run, counting the try so that a run that kills the process is not tried for ever.

        A crash cannot be blamed on any one of the runs under way. So those that have seen several take turns,
        and only the one whose turn it is has the next counted against it.
        """
        async with self._suspects if run["tries"] >= SUSPECT_AFTER else nullcontext():
            await self.store.add_tries(run, 1)
            try:
                return await self._stream(run, events, brakes)
            except (RunStopped, GraphDrained):
                await self.store.add_tries(run, -1)
                return _STOPPED_SHORT
            except asyncio.CancelledError:  # a shutdown is no fault of the run's
                await self.store.add_tries(run, -1)
                raise

    async def _stream(self, run: Row, events: "_EventWriter", brakes: _Brakes) -> Any:
        graph, request = self.graphs[run["graph"]], json.loads(run["request"])
        wanted = {mode.removesuffix("-tuple") for mode in request["stream_mode"]}
        # A chat page would show a step's or subagent's state as the chat.
        from_inside = wanted - {"values"} if request.get("is_from_chat") and shown_keys(graph) else wanted
        latest: Any = {}
        config = self._config(run, request, await self._fork_point(run, request), brakes.signal)
        again = request.get("rerun")
        if again and isinstance(graph, Graph) and not await is_prepared(graph, config, run["id"]):
            rerun = await Rerun.of(graph, config, again["checkpoint_id"], again["record"])
            await rerun.prepare(again["input"], run["id"])
        chunks: Any = graph.astream(
            await self._input(run, request),
            config,
            context=run_context(graph.context_schema, request["context"], run["context"]),
            stream_mode=cast("Any", list({"values", *("custom" if mode == "tools" else mode for mode in wanted)})),
            subgraphs=request["stream_subgraphs"],
            output_keys=shown_keys(graph),
            durability="sync",
            control=brakes.control,
        )
        async with aclosing(chunks):
            async for *nesting, mode, data in chunks:
                namespace = nesting[0] if nesting else ()
                if mode == "values" and not namespace:
                    latest = data
                if "tools" in wanted and isinstance(data, Call | Observation):
                    events.add("tools", _tool_event(data))
                if mode in (from_inside if namespace else wanted):
                    events.add("|".join([mode, *namespace]), _checkpoint(data) if mode == "checkpoints" else data)
        return latest

    async def _fork_point(self, run: Row, request: dict[str, Any]) -> str | None:
        """Return the older checkpoint that the run starts from. A run that has forked already just goes on."""
        if not (named := request.get("checkpoint_id")) or not (newest := await self.newest(run["thread"])):
            return None
        if newest.checkpoint["id"] == named or newest.metadata.get("run_id") == run["id"]:
            return None
        where: RunnableConfig = {
            "configurable": {"thread_id": run["thread"], "checkpoint_ns": "", "checkpoint_id": named}
        }
        if await self.store.database.saver.aget_tuple(where) is None:  # LangGraph would start from an empty state
            raise ResumeError("The checkpoint that this run starts from has been pruned. Choose a later one.")
        return str(named)

    async def _input(self, run: Row, request: dict[str, Any]) -> Any:
        """Return the graph's input. Input is safe to send again, but a command is sent only until it has acted."""
        if not request["command"]:
            return request["input"]
        if retry := request["command"].get("retry_failed"):
            return RetryFailed() if (await self.store.journal(run["thread"])).retried_at == retry["after"] else None
        pending = {question.id for question in (await self.state(run["graph"], run["thread"])).interrupts}
        decisions = {id: answer for id, answer in request["command"]["resume"].items() if id in pending}
        if not decisions and run["status"] == "pending":
            await self.check_graph(run["graph"], run["thread"])
            raise ResumeError("The interrupts that this run decides are no longer pending.")
        return Command(resume=decisions) if decisions else None

    def _config(self, run: Row, request: dict[str, Any], checkpoint: str | None, stop: StopSignal) -> RunnableConfig:
        given = {"thread_id": run["thread"], "user_id": run["owner"], "checkpoint_id": checkpoint, SERVED: True}
        given |= {RUN_NUMBER: run["number"], NO_WAITS: request.get("no_waits"), DECIDED_AT: request.get("decided_at")}
        asked = request["config"] or {}
        own = {key: value for key, value in given.items() if value}
        config: RunnableConfig = {"configurable": {**own, STOP: stop}, "tags": asked.get("tags", [])}
        config["metadata"] = {"run_id": run["id"], "client": asked.get("metadata", {})}
        if asked.get("recursion_limit"):
            config["recursion_limit"] = asked["recursion_limit"]
        return internals.with_checkpointer(config, self.store.database.saver_for(run["thread"], run["epoch"]))

    async def _finish(self, run: Row, latest: Any, error: Exception | None, events: "_EventWriter") -> str | None:
        """Store how the run ended, and return its status, or None if it is to go on after all."""
        graph, was_stopped = self.graphs.get(run["graph"]), latest is _STOPPED_SHORT
        latest = None if was_stopped else latest
        saved = await self.newest(run["thread"])
        may_wait = (
            graph and saved and (saved.pending_writes or graph.interrupt_before_nodes or graph.interrupt_after_nodes)
        )
        state = await self.state(run["graph"], run["thread"]) if may_wait else None
        paused = bool(state and (state.interrupts or (state.next and latest is not None)))
        paused |= isinstance(error, ResumeError) and bool(saved and internals.pending_ids(saved))  # as after a deploy
        if error:  # only our own messages are known to hold no secret
            said = str(error) if isinstance(error, WaylineError) else "The run failed. The server's log has the cause."
            output: Any = {"__error__": {"error": type(error).__name__, "message": said}}
            events.add("error", output["__error__"])
        else:
            output = shapes.wire({} if latest is None else latest)
            if state and state.interrupts and isinstance(output, dict):
                output["__interrupt__"] = shapes.wire(state.interrupts)
        status = "error" if error else "interrupted" if paused or latest is None else "success"
        waiting = Waiting.at(state.interrupts if state else ()) if paused else Waiting()
        if isinstance(error, ResumeError) and run["waited"].waits:
            waiting = run["waited"]  # the run was refused, so the thread is as it was
        elif error or was_stopped:
            waiting = waiting.without_waits()
        checkpoint = saved.checkpoint["id"] if saved else None
        end = RunEnd(status, waiting, events.packer.pack(output), checkpoint, was_stopped)
        if not await self.store.finish(run, end, events.unwritten):
            return None
        if status == "success" and isinstance(latest, dict) and isinstance(usage := latest.get("usage"), Usage):
            self.metrics.tokens.labels(run["graph"], "input").inc(usage.input_tokens)
            self.metrics.tokens.labels(run["graph"], "output").inc(usage.output_tokens)
        return status


class _EventWriter:
    """Stores a run's events behind it. Those that pile up during one write go together in the next."""

    def __init__(self, store: Store, run: Row) -> None:
        self._store, self._run, self._more, self._open = store, run, asyncio.Event(), True
        self.unwritten: list[Event] = []
        self.packer = Packer()

    def add(self, name: str, data: object) -> None:
        self.unwritten.append((name, self.packer.pack(shapes.wire(data))))
        self._more.set()

    def close(self) -> None:
        self._open = False
        self._more.set()

    async def write_until_closed(self) -> None:
        while await self._more.wait() and self._open:
            self._more.clear()
            batch, self.unwritten = self.unwritten, []
            await self._store.add_events(self._run, batch)


def _tool_event(record: Call | Observation) -> dict[str, Any]:
    """Make a tool event from a record. LangGraph's own would hold exceptions' text, and miss what was not run."""
    call = {"toolCallId": record.id, "name": record.tool}
    if isinstance(record, Call):
        return {"event": "on_tool_start", **call, "input": record.args}
    if record.status == "done":
        return {"event": "on_tool_end", **call, "output": record.value}
    return {"event": "on_tool_error", **call, "error": as_text(record.value)}


def _checkpoint(data: dict[str, Any]) -> dict[str, Any]:
    ids = {"id": data["config"], "parent_id": data["parent_config"]}
    found = {key: config["configurable"]["checkpoint_id"] for key, config in ids.items() if config}
    return {**found, "source": data["metadata"]["source"]}
