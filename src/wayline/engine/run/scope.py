"""A run, a place in it, and the chains of wrappers that calls from that place go through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables import RunnableConfig

from wayline.engine.run import internals
from wayline.engine.run.attachments import Given
from wayline.engine.run.entries import Question, Restarted
from wayline.engine.run.journal import Journal
from wayline.engine.run.ledger import Ledger
from wayline.engine.run.live_state import LiveState
from wayline.engine.run.locks import AtWork
from wayline.engine.run.meter import Meter, Tallies
from wayline.engine.run.sync_async import Job
from wayline.state.calls import Approvals, Rule
from wayline.state.trace import AnswerToken, Record, without_answer
from wayline.state.values import digest
from wayline.state.writes import Write

if TYPE_CHECKING:
    from opentelemetry.trace import Span


RUN = "__wayline_run"
"""The config key of the `Run`. With this prefix, LangGraph keeps it out of stored metadata."""
SERVED = "__wayline_served"
"""The config key with which the server marks its runs."""
RUN_NUMBER = "__wayline_run_number"
"""The config key of a served run's number in its thread."""
NO_WAITS = "__wayline_no_waits"
"""The config key of a run whose caller cannot come back to it, so that its planner is not told of waits."""
STOP = "__wayline_stop"
"""The config key of a `StopSignal` with which the server, a batch or `compare` stops a run from outside."""


class RunStopped(BaseException):
    """The run's stop signal is set. This is no `Exception`, so that no tool, node or program takes it for a failure."""


class StopSignal:
    """Tells a run, and all that it started, to begin no further call. A part of a run may have one of its own."""

    def __init__(self, outer: StopSignal | None = None, has_left: Callable[[], bool] | None = None) -> None:
        """The signal counts as set if `outer` is, or if `has_left` says that the work's caller is gone."""
        self._outer, self._has_left, self._is_set = outer, has_left, False

    def set(self) -> None:
        self._is_set = True

    def is_set(self) -> bool:
        has_left = self._has_left is not None and self._has_left()
        return self._is_set or has_left or (self._outer is not None and self._outer.is_set())

    def check(self) -> None:
        """Raise `RunStopped` if this signal or one around it is set. Every model call and tool call does this first."""
        if self.is_set():
            raise RunStopped


@dataclass
class EventSink:
    """Where a run's events go. Shared by all its graphs, so that events come from any depth."""

    listener: Callable[[Record], None] | None = None
    shown: dict[str, list[str]] = field(default_factory=dict)
    """The pieces of each agent's answer that have been streamed."""


@dataclass(frozen=True)
class Run:
    """What all the work of one run shares, and the settings in force here. Graphs hand it down in the config."""

    journal: Journal
    meter: Meter
    events: EventSink
    stop: StopSignal = field(default_factory=StopSignal)
    at_work: AtWork = field(default_factory=AtWork)
    """What keeps the thread locked."""
    child: object = None
    """The graph that `run_child` has started here."""
    path: tuple[str, ...] = ()
    approve: frozenset[str] = frozenset()
    """The tools that wait for a person, here and in every agent below."""
    rules: tuple[tuple[str, Rule], ...] = ()
    """The tools that wait for a person if a rule says so, likewise. `*` stands for every tool."""
    trusted: frozenset[str] = frozenset()
    """The tools whose writes need no approval even after a weak model has had a say, likewise."""
    is_top_level: bool = True
    """Whether this agent's answer goes to the user, rather than to another agent."""
    hides_answer: bool = False
    """Whether a node has still to pass the answer, so that nothing may stream it."""
    is_in_subagent: bool = False
    """Whether answers go to a call, which takes a table in one by its reference."""
    keeps_details: bool = True
    """Whether the trace gets requests, replies and nodes' changes."""
    outline: dict[str, Any] | None = None
    """Of the graph that was invoked. None inside any other."""
    span: Span | None = None
    """The OpenTelemetry span that this work is under. None if there is no provider."""
    is_served: bool = False
    """Whether the state goes to a server's clients, who are not shown the text of exceptions."""
    restarted: Restarted | None = None
    """Set if this is a fork that a person started from one record."""
    early: dict[str, Job[None]] = field(default_factory=dict)
    """The reads that began while their plan was being written, by branch."""
    nodes_at_work: Counter[str] = field(default_factory=Counter)
    """By a workflow's namespace, how many of its nodes are running under `ainvoke`."""
    turns: dict[str, str] = field(default_factory=dict)
    """For each write that is made once in a task and is under way, its branch by its identity."""
    tallies: Tallies = field(default_factory=Tallies)
    last_requests: dict[tuple[tuple[str, ...], str], Any] = field(default_factory=dict)
    """By path and role, for `kept_request` in `model/usage.py`."""

    owner: str = ""
    """Whose ledger this is: in a workflow, the agent's that the work belongs to."""
    writes_before: int = 0
    """How many writes had been made when whoever decides here took over, after a setback."""
    react_call: str = ""
    """The branch of the nearest call by ReAct that this work is a part of."""
    repairing: str | None = None
    """In a repair, the branch of the call that failed."""
    before_new_write: tuple[Callable[[], Awaitable[None]], ...] = ()
    """What a write waits for that is not in the journal, while the code around it is being replayed."""
    may_stand_for: tuple[Write, ...] = ()
    """After `retry_failed`, the done writes that this branch may be making again in other words."""
    given: Given = field(default_factory=Given)
    state: LiveState | None = None
    """That of the agent's node which is running. None outside any agent."""
    tool_wrappers: tuple[Callable[..., Any], ...] = ()
    """Middleware, as wrappers for the tool chain: this agent's, inside that of the agents above it."""
    wrappers_below: tuple[Callable[..., Any], ...] = ()
    """The same, in the form that subagents inherit."""
    model_wrapper: Callable[..., Any] | None = None
    """Middleware, around this agent's model calls."""

    @property
    def ledger(self) -> Ledger:
        return self.journal.ledgers[self.owner]

    @property
    def live(self) -> LiveState:
        assert self.state
        return self.state

    def under(self, approvals: Approvals | None) -> Run:
        """Return this run with a workflow's `approve=` in force, here and in every agent below."""
        if approvals is None:
            return self
        approve, trusted = self.approve | approvals.always, self.trusted | approvals.never
        return replace(self, approve=approve, trusted=trusted, rules=self.rules + approvals.rules)

    def rules_for(self, tool: str) -> list[Rule]:
        return [rule for name, rule in self.rules if name in (tool, "*")]

    @property
    def shows_answer(self) -> bool:
        return self.is_top_level and not self.hides_answer

    @property
    def streams_answer(self) -> bool:
        return self.shows_answer and self.events.listener is not None

    def show_answer(self, text: str) -> None:
        """Stream whatever it takes for the listener to hold `text` as the answer so far."""
        listener, shown = self.events.listener, "".join(self.events.shown.get(self.meter.key, ()))
        if listener is None or not self.shows_answer or text == shown:
            return
        self.events.shown[self.meter.key] = [text]
        if text.startswith(shown):
            listener(AnswerToken(path=self.path, text=text[len(shown) :]))
        else:
            listener(AnswerToken(path=self.path, text=text, reset=True))

    def add_to_answer(self, piece: str) -> None:
        if piece and self.shows_answer and (listener := self.events.listener):
            self.events.shown.setdefault(self.meter.key, []).append(piece)
            listener(AnswerToken(path=self.path, text=piece))


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Scope:
    """A node, or one branch inside a node, with the records of what has happened there."""

    config: RunnableConfig
    run: Run
    records: list[Record] = field(default_factory=list)
    can_compact: Callable[[], bool] | None = None
    """Whether the node would compact the conversation after an overflow, which is better than trimming it."""

    @property
    def key(self) -> str:
        """This place's name, which is the same after a resume."""
        return internals.namespace(self.config)

    @property
    def has_asked(self) -> bool:
        """Whether this branch has paused for a person before."""
        return self.run.journal.get(Question, internals.interrupt_id(self.key, 0)) is not None

    @property
    def user(self) -> object:
        """Whose run this is: `user_id` from `configurable` or the runtime context, or None."""
        context = internals.runtime(self.config).context
        user = context.get("user_id") if isinstance(context, dict) else getattr(context, "user_id", None)
        return self.config["configurable"].get("user_id", user)

    def log(self, record: R) -> R:
        record.path = self.run.path
        self.records.append(record)
        if self.run.events.listener:
            self.run.events.listener(without_answer(record) if self.run.hides_answer else record)
        return record

    def but(self, **changes: Any) -> Scope:
        """Return this scope with changes to the run that it hands down."""
        run = replace(self.run, **changes)
        return Scope(internals.patched(self.config, {RUN: run}), run, self.records, self.can_compact)

    def branch_name(self, key: str) -> str:
        return f"{self.key}|branch:{digest(key)[:16]}"

    def branch(self, key: str, label: str | None = None) -> Scope:
        """Return the scope of a part of this work, known by `key` whenever it starts. `label` extends the path."""
        name = self.branch_name(key)
        config = internals.branch(self.config, name, self.run.journal.answers(name))
        path = (*self.run.path, label) if label else self.run.path
        return Scope(config, self.run, self.records).but(is_top_level=False, path=path)


In = TypeVar("In")
Out = TypeVar("Out")
Handler = Callable[[Scope, In], Awaitable[Out]]
Wrapper = Callable[[Handler[In, Out], Scope, In], Awaitable[Out]]
"""Gets the rest of the chain first. It may change the request, call the rest any number of times, or answer itself."""


def chain(*wrappers: Wrapper[In, Out], end: Handler[In, Out]) -> Handler[In, Out]:
    """Return one handler made of the wrappers, outermost first, around `end`."""
    handler = end
    for wrapper in reversed(wrappers):
        handler = partial(wrapper, handler)
    return handler
