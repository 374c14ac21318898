"""Where a node is in a run, and how it starts work that is kept across a crash."""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import set_config_context
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Interrupt, interrupt

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.effects import Crew, either
from wayline.nodes.runtime.journal import Journal
from wayline.nodes.runtime.meter import Meter
from wayline.nodes.runtime.schedule import Schedule
from wayline.state.budget import Usage
from wayline.state.schema import AgentResult
from wayline.state.trace import AnswerToken, Record
from wayline.state.values import digest

T = TypeVar("T")
R = TypeVar("R", bound=Record)
RUN = "__wayline_run"
"""The config key of the `Run`. With this prefix, LangGraph keeps it out of stored metadata."""


class Abandoned(BaseException):
    """The caller has gone (Ctrl-C, or a closed stream), so threads that it left behind start nothing new."""


@dataclass
class Audience:
    """Who waits for the run. Shared by all its graphs, so that events come from any depth."""

    listener: Callable[[Record], None] | None = None
    gone: threading.Event = field(default_factory=threading.Event)
    shown: dict[str, str] = field(default_factory=dict)
    """How much of each agent's answer has been streamed."""


@dataclass(frozen=True)
class Run:
    """What the graphs of one run hand down to each other."""

    journal: Journal
    meter: Meter
    audience: Audience
    path: tuple[str, ...] = ()
    approve: frozenset[str] = frozenset()
    speaks: bool = True
    """Whether this agent's answer goes to the user, rather than to another agent."""
    early: dict[tuple[str, ...], EarlyCall] = field(default_factory=dict)
    """Calls that began before their plan was whole, by `place`, until the executor takes them."""

    @property
    def place(self) -> tuple[str, ...]:
        return self.meter.key, *self.path


@dataclass
class EarlyCall:
    scope: Scope
    tool: str
    args: dict[str, Any]
    job: Any = None
    """None if an earlier process made the call."""
    outcome: Any = None
    began: float = field(default_factory=time.time)
    ended: float | None = None


@dataclass
class Scope:
    """One node's view of the run, or that of one branch inside a node."""

    config: RunnableConfig
    run: Run
    records: list[Record] = field(default_factory=list)
    charge: Usage | None = None
    """Spending to store with what `remember` stores."""
    artifact: Any = None
    """What this branch's tool gave beside its result."""

    def log(self, record: R) -> R:
        record.path = self.run.path
        self.records.append(record)
        if self.run.audience.listener:
            self.run.audience.listener(record)
        return record

    def show_answer(self, text: str) -> None:
        """Stream whatever it takes for the listener to hold `text` as the answer so far."""
        audience, agent, path = self.run.audience, self.run.meter.key, self.run.path
        if audience.listener and self.run.speaks and text != (shown := audience.shown.get(agent, "")):
            goes_on = text.startswith(shown)
            audience.shown[agent] = text
            audience.listener(AnswerToken(path=path, text=text[len(shown) :] if goes_on else text, reset=not goes_on))

    def check_wanted(self) -> None:
        if self.run.audience.gone.is_set():
            raise Abandoned

    def concurrency(self, limit: int) -> int:
        """LangGraph's `max_concurrency` lowers the agent's own limit."""
        return min(limit, self.config.get("max_concurrency") or limit)

    @property
    def key(self) -> str:
        return internals.namespace(self.config)

    def branch(self, key: str, label: str | None = None) -> Scope:
        """A part of this work, known by `key` whatever order the parts start in. `label` extends the path."""
        name = f"{self.key}|branch:{digest(key)[:16]}"
        config = internals.branch(self.config, name, self.run.journal.answers(name))
        run = replace(self.run, speaks=False, path=(*self.run.path, label) if label else self.run.path)
        return Scope(internals.patched(config, {RUN: run}), run, self.records)

    async def remember(self, work: Callable[[Scope], Awaitable[Any]]) -> Any:
        """Do this branch's work once. After a resume, its result and records come from the journal."""
        journal = self.run.journal
        if (entry := journal.entries.get(self.key)) is None:
            own = Scope(self.config, self.run)
            try:
                value = await work(own)
            except GraphInterrupt as pause:
                await journal.note_questions(pause.args[0])
                raise
            except Exception:
                self.records += own.records
                raise
            entry = {"value": value, "records": own.records}
            await journal.write(self.key, entry, (self.run.meter, own.charge) if own.charge else None)
        self.records += entry["records"]
        return entry["value"]

    def ask_person(self, question: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        """Pause until the question is answered by its id. Call this inside `remember`."""
        with set_config_context(self.config) as context:
            return cast("dict[str, Any]", context.run(interrupt, question, response_schema=schema))

    async def run_agent(self, agent: Runnable[Any, Any], task: str) -> AgentResult:
        """Run another agent with a context of its own, under this run's budget, checkpoints and trace."""
        result: AgentResult = await either(agent.invoke, agent.ainvoke, {"task": task}, self.config)
        self.records += result["trace"]
        return result


async def run_all(
    schedule: Schedule, limit: int, job: Callable[[str], Coroutine[Any, Any, T]], ended: Callable[[str, T], None]
) -> None:
    """Start each job once it is ready and there is room. `ended` tells the schedule what may follow.

    A job that pauses for a person holds up only what depends on it, and all the questions are raised together.
    After an error nothing new starts, but jobs under way finish, so that their work is kept.
    """
    questions: list[Interrupt] = []
    errors: list[Exception] = []
    async with Crew[T]() as crew:
        while len(crew) or (schedule.ready and not errors):
            while schedule.ready and len(crew) < limit and not errors:
                key = schedule.ready.popleft()
                crew.start(key, job(key))
            key, result = await crew.next()
            try:
                ended(key, result())
            except GraphInterrupt as pause:
                questions += pause.args[0]
            except Exception as error:
                errors.append(error)
    if errors:
        raise min(errors, key=lambda error: isinstance(error, GraphBubbleUp))
    if questions:
        raise GraphInterrupt(questions)
