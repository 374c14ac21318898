"""What happens before a graph runs. Whatever is refused here leaves the thread as it was."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Checkpointer, Command, Interrupt, StateSnapshot

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.effects import either, sleep
from wayline.nodes.runtime.journal import Journal
from wayline.nodes.runtime.meter import Meter
from wayline.nodes.runtime.run import RUN, EventSink, Run
from wayline.state.budget import Budget, Usage
from wayline.state.errors import AuthorError, ResumeError


class Openable(Protocol):
    """What a run needs to know of its graph."""

    config: RunnableConfig | None
    checkpointer: Checkpointer
    budget: Budget | None
    """None for a subgraph that spends its owner's."""

    @property
    def is_workflow(self) -> bool: ...
    def shape(self) -> list[str]: ...
    def approvals(self) -> list[str]: ...
    def get_state(self, config: RunnableConfig) -> StateSnapshot: ...
    async def aget_state(self, config: RunnableConfig) -> StateSnapshot: ...


_running: dict[tuple[int, str], Opening] = {}
_running_lock = threading.Lock()


class Opening:
    """Gives a graph its `Run`: a new one, a stored one, or a part of the one that it is nested in."""

    def __init__(self, graph: Openable, input: Any, config: RunnableConfig | None) -> None:
        self.graph, self.input = graph, input
        self._given, self._full = config or {}, internals.full_config(graph.config, config)
        self._thread: tuple[int, str] | None = None
        self._own: EventSink | None = None

    @property
    def config(self) -> RunnableConfig:
        return {**self._given, "configurable": self._full["configurable"]}

    async def open(self) -> None:
        graph, nested = self.graph, internals.is_nested(self._full)
        self._full = internals.claim_namespace(self._full)
        saver = internals.checkpointer(self._full, graph.checkpointer) if graph.checkpointer is not False else None
        saver = saver if isinstance(saver, BaseCheckpointSaver) else None
        if saver:
            self._full = internals.durable_by_default(self._full)
        run: Run | None = self._full["configurable"].get(RUN) if nested else None
        run = self._part_of(run) if run else await self._outermost(saver, nested)
        self._full = internals.patched(self._full, {RUN: run})

    def _meter(self, journal: Journal, outer: Meter | None, carried: Usage | None = None) -> Meter:
        assert self.graph.budget
        key = internals.meter_key(self._full)
        usage, seconds = journal.spent(key)
        return Meter(
            key, self.graph.budget, (usage + (carried or Usage()), seconds), outer, pools=self.graph.is_workflow
        )

    def _part_of(self, run: Run) -> Run:
        if self.graph.budget is None:
            return run
        path = (*run.path, self._full["metadata"]["langgraph_node"]) if run.meter.pools else run.path
        run.events.listener = run.events.listener or internals.listener(self._full)
        return replace(run, meter=self._meter(run.journal, run.meter), path=path)

    async def _outermost(self, saver: BaseCheckpointSaver[Any] | None, nested: bool) -> Run:
        journal, carried = Journal(saver, self._full), None
        if saver is None:
            self._check_nothing_pauses()
        elif nested:
            await self._continue(journal)
            await journal.note_answers(internals.decisions(self._full))
        else:
            await self._claim_thread(saver)
            carried = await self._open_thread(journal)
        if journal.header is None:
            await journal.begin(shape=self.graph.shape() if saver else [], run_id=self._run_id, carried=carried)
        self._own = EventSink(internals.listener(self._full) if nested else None)
        return Run(journal, self._meter(journal, None, (journal.header or {}).get("carried")), self._own)

    @property
    def _run_id(self) -> str | None:
        run_id = self._full["metadata"].get("run_id")
        return str(run_id) if run_id else None

    async def _open_thread(self, journal: Journal) -> Usage | None:
        """Load the stored run if this goes on with it. For a replay of an old checkpoint, return its usage."""
        resume = self.input.resume if isinstance(self.input, Command) else None
        if self.input is not None and not isinstance(self.input, Command):
            if self._run_id:  # LangGraph takes the same input under the same run id as a retry
                await journal.load()
                if journal.header and journal.header["run_id"] == self._run_id:
                    await self._continue(journal)
                else:
                    journal.header = None
            return None
        await self._continue(journal)
        replays = resume is None and self._full["configurable"].get("checkpoint_id")
        if resume is None and not replays:
            return None
        stored = await either(self.graph.get_state, self.graph.aget_state, self.config)
        if replays:
            journal.header = None
            return usage if isinstance(usage := stored.values.get("usage"), Usage) else None
        # A bare value for a node of the user's own is LangGraph's business.
        if _is_by_id(resume) or any(journal.asked(question.id) for question in stored.interrupts):
            answers = decisions_by_id(resume, stored.interrupts)
            await journal.note_answers(answers)
            self.input = replace(cast("Command[Any]", self.input), resume=answers)
        return None

    async def _continue(self, journal: Journal) -> None:
        await journal.load()
        if journal.header is None:
            return
        then, now = set(journal.header["shape"]), set(self.graph.shape())
        changes = [f"{fact} is gone" for fact in sorted(then - now, key=lambda fact: fact.startswith("edge"))]
        changes += [f"{fact} is new" for fact in sorted(now - then) if fact.startswith(("node", "edge"))]
        if changes:
            raise ResumeError(
                f"The graph has changed since this run began: {'; '.join(changes[:4])}. "
                "The thread is untouched. Resume it with the graph that began it, or give it a new task."
            )

    def _check_nothing_pauses(self) -> None:
        if waits := self.graph.approvals():
            raise AuthorError(
                f"Waiting for approval of {', '.join(waits)} needs a checkpointer. "
                "Pass checkpointer=InMemorySaver(), or a durable one, and invoke with a thread_id."
            )

    async def _claim_thread(self, saver: BaseCheckpointSaver[Any]) -> None:
        """Two runs on one thread would lose a turn. The short wait lets a stream that was just dropped close."""
        thread = self._full["configurable"].get("thread_id")
        if thread is None:
            raise AuthorError(
                'With a checkpointer, invoke needs a thread: config={"configurable": {"thread_id": "1"}}.'
            )
        key = (id(saver), str(thread))
        for _ in range(50):
            with _running_lock:
                if _running.setdefault(key, self) is self:
                    self._thread = key
                    return
            await sleep(0.02)
        raise ResumeError(f"Thread {thread!r} is busy with another run. Wait for that to end, or use another thread.")

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Tell worker threads when the caller leaves. Under asyncio, cancellation does that."""
        try:
            yield
        except (KeyboardInterrupt, GeneratorExit):
            if self._own:
                self._own.closed.set()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread:
            del _running[self._thread]


def _is_by_id(resume: Any) -> bool:
    return isinstance(resume, dict) and bool(resume) and all(re.fullmatch(r"[0-9a-f]{32}", str(id)) for id in resume)


def decisions_by_id(resume: Any, pending: Sequence[Interrupt]) -> dict[str, Any]:
    """A bare value is taken only for a lone question that is no approval."""
    ids = [question.id for question in pending]
    if _is_by_id(resume):
        if stale := ", ".join(sorted(resume.keys() - ids)):
            others = f"These are: {', '.join(ids)}." if ids else "The thread waits for no decision."
            raise ResumeError(f"The interrupt {stale} is not pending: it is unknown, or was decided already. {others}")
        return dict(resume)
    if not pending:
        raise ResumeError("The thread has no question to decide: an interrupt is not pending, or was decided already.")
    question = pending[0].value
    if len(pending) == 1 and not (isinstance(question, dict) and str(question.get("type")).endswith("_approval")):
        return {ids[0]: resume}
    raise ResumeError(
        "A decision must name its interrupt, so that a retry cannot approve another call: "
        f'resume with {{"{ids[0]}": {{"type": "approve"}}}}.'
    )
