"""A run as typed records. The result's `trace`, the event stream and the pictures all share them.

Checkpoints store these classes by module and name, so neither may change.
"""

import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from wayline.state.budget import Usage
from wayline.state.errors import ApprovalExpired, Failure
from wayline.state.plan import Plan, Step
from wayline.state.requests import KeptRequest
from wayline.state.typed import Note
from wayline.state.values import Compact, digest

StopReason = Literal["done", "budget", "loop", "failed"]
CallStatus = Literal["done", "failed", "invalid", "rejected", "stopped", "held"]
StepStatus = Literal["done", "failed", "rejected", "skipped", "stopped", "held"]


@dataclass(kw_only=True)
class Record(Compact):
    """Something that happened in a run. `kind` names the subclass."""

    kind: str = ""
    path: tuple[str, ...] = ()
    """Where it happened: the agents and steps that it is nested in, outermost first."""
    at: float = field(default_factory=time.time)
    """When it began, in seconds since the epoch."""
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.path = tuple(self.path)  # checkpoints give back a list


@dataclass(kw_only=True)
class Started(Record):
    """A task began."""

    kind: Literal["start"] = "start"
    task: str
    strategy: str
    inputs: dict[str, Any] | None = None
    """The inputs that the caller gave for a fixed plan."""
    types: Note = field(default=None, repr=False)
    """The note of their types."""


@dataclass(kw_only=True)
class Visit(Record):
    """A node of the graph ran."""

    kind: Literal["visit"] = "visit"
    node: str
    superstep: int = 0
    follows: list[str] = field(default_factory=list)
    """In a workflow, the nodes with an edge to this one."""
    joins: list[str] = field(default_factory=list)
    """Those of them that it waited for together."""
    input: dict[str, Any] | None = field(default=None, repr=False)
    """In a workflow, a preview of the state that it was given."""
    changes: dict[str, Any] | None = field(default=None, repr=False)
    """In a workflow, what it returned for each key, as plain data. Very long values are shortened."""
    graph: dict[str, Any] | None = field(default=None, repr=False)
    """On a run's first visit, the whole graph's `nodes` and `edges`, for pictures."""


@dataclass(kw_only=True)
class ModelCall(Record):
    """A model replied."""

    kind: Literal["model"] = "model"
    role: str
    usage: Usage
    reasoning: str = ""
    """What a thinking model wrote apart from its reply."""
    model: str = ""
    request: KeptRequest | None = field(default=None, repr=False)
    """What it was sent, in a compact form. `wayline.events.request_of` gives it whole."""
    reply: dict[str, Any] | None = field(default=None, repr=False)
    """Its `content` and `tool_calls`, as they came."""
    rejected: str = ""
    """Why the reply could not be used."""
    refused: bool = False
    """Whether the model or its provider refused to reply."""
    weak: bool = False
    """Whether the model is too weak to be trusted with a write."""


@dataclass(kw_only=True)
class Thought(Record):
    """What the model wrote before it acted or answered."""

    kind: Literal["thought"] = "thought"
    text: str


@dataclass(kw_only=True)
class Call(Record):
    """A tool call starts. If a person edited it, these are the edited arguments."""

    kind: Literal["call"] = "call"
    id: str
    tool: str
    args: dict[str, Any]
    line: int | None = None
    """In a program, the line that made it."""


@dataclass(kw_only=True)
class Observation(Record):
    """How a tool call ended. `value` is the whole result, or else what went wrong."""

    kind: Literal["observation"] = "observation"
    id: str
    tool: str
    args: dict[str, Any]
    value: Any
    status: CallStatus = "done"
    """`invalid`: there is no such tool, or it does not take these arguments. `stopped`: no budget was left.
    `held`: not run, since an earlier plan or attempt made the same write."""
    decision: str | None = None
    """What a person decided, for a call that needed approval."""
    read_only: bool = False
    artifact: Any = None
    """What a LangChain tool gave beside its content. No model sees it."""
    failure: Failure | None = None
    """Why it gave no result, unless it is `done`."""
    shortened: bool = False
    """Whether a built-in tool left out part of the result, which only a model may then be given."""
    writes_seen: int = 0
    """How many of the ledger's writes had begun when it began."""
    writes_beside: list[int] = field(default_factory=list)
    """The numbers of those among them, of other tools, that had not ended."""
    types: Note = field(default=None, repr=False)
    """The note by which a program gets `value` with the types that the tool gave it."""

    @property
    def has_expired(self) -> bool:
        """Whether it did not run because nobody approved it in time."""
        return self.status == "rejected" and self.failure is not None and self.failure.is_a(ApprovalExpired)


@dataclass(kw_only=True)
class Waited(Record):
    """A `sleep`, a `wait_for` or an `ask_user` ended."""

    kind: Literal["wait"] = "wait"
    type: Literal["sleep", "event", "question"]
    name: str = ""
    """The event's name, or the question."""
    until: float | None = None
    """Its deadline, in seconds since the epoch."""
    ending: Literal["time", "event", "answer", "timeout"] = "time"
    value: Any = None
    """The event's payload, or the answer."""
    types: Note = field(default=None, repr=False)
    event: str = ""
    """The event's id."""
    waited: float = 0.0
    """For how many seconds. They are no work, so they are not in `seconds`."""
    line: int | None = None
    """In a program, the line that waited."""
    writes_seen: int = 0
    """How many of the ledger's writes had begun when it ended."""


@dataclass(kw_only=True)
class Planned(Record):
    """A plan was accepted."""

    kind: Literal["plan"] = "plan"
    plan: Plan
    reason: str = ""
    """Why the plan before it was replaced."""


@dataclass(kw_only=True)
class StepStarted(Record):
    """A plan's step began."""

    kind: Literal["step_start"] = "step_start"
    step: Step


@dataclass(kw_only=True)
class CodeRun:
    """What a code step left behind."""

    variables: dict[str, Any] = field(default_factory=dict)
    """Those that hold data, once the program has ended. Until then they stay in the sandbox."""
    types: dict[str, Note] = field(default_factory=dict, repr=False)
    """The notes of their types."""
    printed: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    """How often things happened, by line: `"7"` for calls, and `"7:body"` or `"7:else"` for a loop's or a branch's."""
    returned: bool = False
    """Whether the program ended here, so that later steps are skipped."""
    replan: str | None = None
    """The reason, if it called `replan`."""
    error_line: int | None = None
    changed: bool = False
    """Whether one of its calls was edited, or answered in the tool's place."""
    unchecked: bool = False
    """Whether it ignored a call's result, or went on after a write had failed."""


@dataclass(kw_only=True)
class StepResult(Record):
    """How a step ended. `value` is its result, or else why it has none."""

    kind: Literal["step"] = "step"
    step: Step
    status: StepStatus
    value: Any
    calls: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """The (tool, arguments) that gave the value, if an edit or a repair made them differ from the step's."""
    reused: bool = False
    """Whether it was written again after a setback, and given its earlier result instead of a second run."""
    code: CodeRun | None = None
    """For a code step, whose `value` is the program's answer so far."""
    shortened: bool = False
    writes_seen: int = 0
    writes_beside: list[int] = field(default_factory=list)
    types: Note = field(default=None, repr=False)
    """These four are those of its last call's `Observation`."""
    objection: dict[str, str] | None = None
    """The `node`, `outcome` and `reason`, if a node after the step did not accept it, or a call in its code."""
    stops_plan: bool = False
    """Whether the current plan went no further because of that."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.calls = [(tool, args) for tool, args in self.calls]


@dataclass(kw_only=True)
class Repair(Record):
    """Something was wrong, and this is what was done about it."""

    kind: Literal["repair"] = "repair"
    text: str


@dataclass(kw_only=True)
class Compacted(Record):
    """From here on, the model is sent a summary in place of the conversation's first `messages` messages."""

    kind: Literal["compaction"] = "compaction"
    text: str
    messages: int


@dataclass(kw_only=True)
class Routed(Record):
    """The task went to another way of reasoning."""

    kind: Literal["route"] = "route"
    to: str
    reason: str


@dataclass(kw_only=True)
class Judged(Record):
    """A judge's verdict on one attempt. `passed` is None if the verdict could not be read."""

    kind: Literal["verdict"] = "verdict"
    passed: bool | None
    score: float
    feedback: str
    answer: str
    output: Any = None

    @property
    def label(self) -> str:
        return {True: "passed", False: "not passed", None: "unjudged"}[self.passed]


@dataclass(kw_only=True)
class Lesson(Record):
    """What a failed attempt taught."""

    kind: Literal["lesson"] = "lesson"
    text: str


@dataclass(kw_only=True)
class Learned(Record):
    """A plan was learned from this run and earlier ones, or was retired because it failed."""

    kind: Literal["learned"] = "learned"
    name: str
    text: str
    retired: bool = False


@dataclass(kw_only=True)
class Finished(Record):
    """The task ended."""

    kind: Literal["finish"] = "finish"
    answer: str
    stop_reason: StopReason
    stop_detail: str
    tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For `freeze`: the `version`, `parameters` and `read_only` of each tool that was called, or is in the plan."""
    has_answer: bool = True
    """False if `answer` is only Wayline's notice that there is none, perhaps with what the run had found."""


@dataclass(kw_only=True)
class AnswerToken(Record):
    """A piece of the answer as it is written. Only streamed, never in the trace."""

    kind: Literal["token"] = "token"
    text: str
    reset: bool = False
    """Drop the pieces so far: they turned out not to be the answer."""


AnyRecord = (
    Started
    | Visit
    | ModelCall
    | Thought
    | Call
    | Observation
    | Waited
    | Planned
    | StepStarted
    | StepResult
    | Repair
    | Compacted
    | Routed
    | Judged
    | Lesson
    | Learned
    | Finished
)
"""Every class that a trace holds."""
Event = AnyRecord | AnswerToken
"""Every class that Wayline streams. A test of `kind` tells a type checker which one it is."""


def without_details(record: Record) -> Record:
    """Return a record without what `trace_details=False` leaves out, which a server shows only to reviewers."""
    if isinstance(record, ModelCall) and (record.request or record.reply):
        return replace(record, request=None, reply=None)
    if isinstance(record, Visit) and (record.input is not None or record.changes is not None):
        return replace(record, input=None, changes=None)
    return record


def without_answer(record: Record) -> Record:
    """Return an event as it is streamed while the answer is unchecked. The trace keeps it whole."""
    if isinstance(record, Judged):
        return replace(record, answer="", output=None)
    if isinstance(record, Finished):  # of a step or a subagent, whose answer may become the agent's
        return replace(record, answer="")
    if isinstance(record, StepResult) and not record.step.tool and record.status == "done":
        return replace(record, value=None, code=None)
    return without_details(record) if isinstance(record, ModelCall) else record


def identity(record: Record) -> tuple[object, ...]:
    """Return what tells a record from the others of its thread, in any copy of it."""
    step = getattr(record, "step", None)
    return record.kind, record.path, record.at, step.id if step else getattr(record, "id", getattr(record, "node", ""))


def handle(record: Record) -> str:
    """Return a short name for a record, by which journal entries and clients refer to it."""
    return digest(*identity(record))[:16]
