"""The kinds of entry that a journal holds. `docs/architecture.md` describes how they are stored.

A kind's name, its fields' names and their defaults are all part of the stored format.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

from langgraph.types import Interrupt

from wayline.engine.run.graph_shape import GraphShape
from wayline.state.budget import Usage
from wayline.state.errors import ResumeError
from wayline.state.trace import Observation, Record
from wayline.state.typed import Note
from wayline.state.values import Compact
from wayline.state.writes import Write

_KINDS: dict[str, type["Entry"]] = {}
"""Each class of entry, by the name that it is stored under."""


@dataclass(kw_only=True)
class Entry(Compact):
    """Something that a run has done or been told. The journal finds it by its class and its `key`."""

    kind: ClassVar[str]
    key: str = ""
    seq: int = 0
    """Its place in the journal, from 1. The journal assigns it."""
    usage: Usage | None = None
    """What the work cost. It is in the same entry as the result, so a crash keeps both or neither."""
    meters: dict[str, float] = field(default_factory=dict)
    """The meters that `usage` counts on, each with the seconds that it had been running."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def as_row(self) -> list[Any]:
        """Return the stored form: what every entry has, then the fields of its kind that differ from their defaults."""
        own = {name: value for name, value in self._asdict().items() if name not in ("seq", "key", "usage", "meters")}
        return [self.seq, self.kind, self.key, self.usage, self.meters, own]

    @staticmethod
    def of_row(row: list[Any]) -> "Entry":
        seq, kind, key, usage, meters, own = row
        if kind not in _KINDS:
            raise ResumeError(f"The thread has a journal entry of the unknown kind {kind!r}. Upgrade Wayline.")
        return _KINDS[kind](seq=seq, key=key, usage=usage, meters=meters, **own)


class Spent(Entry):
    """The cost of work that has no entry of its own, such as a model call."""

    kind = "spent"


@dataclass(kw_only=True)
class Result(Entry):
    """What a branch's work gave, if that was no tool call. The key is the branch."""

    kind = "result"
    value: Any
    records: list[Record] = field(default_factory=list)


@dataclass(kw_only=True)
class Replied(Entry):
    """Where a later program finds the reply to an `llm()` call. The key says what was asked, and for which time."""

    kind = "replied"
    branch: str
    writes: int
    """How many writes had been made by then."""
    limit: str = ""
    """If it is a wait's ending, a digest of the wait's timeout."""
    lane: str = ""
    """And the wait's place in each `parallel` around it."""


@dataclass(kw_only=True)
class CallEntry(Entry):
    """News of a tool call. The key is the call's branch. The ledger is made from these entries."""

    write: Write | None = None
    owner: str = ""
    """Whose ledger the write is in. Each agent of a workflow has its own, and a lone agent's name is empty."""
    checkpoint: str = ""
    """The id of the thread's newest checkpoint when the write began. A fork from a later one keeps the write."""


class WriteBegan(CallEntry):
    """A write is about to start. If nothing follows for its branch, the write's outcome is unknown."""

    kind = "began"


class WriteWithdrawn(CallEntry):
    """A write's tool has paused for a person. The write leaves the ledger, and starts afresh after the answer."""

    kind = "withdrawn"


@dataclass(kw_only=True)
class CallEnded(CallEntry):
    """How a call ended. Its `write` has no `result` if the observation has that."""

    kind = "ended"
    records: list[Record]

    @property
    def observation(self) -> Observation:
        return cast("Observation", self.records[-1])


@dataclass(kw_only=True)
class TryEnded(CallEnded):
    """How one of middleware's tries at a call ended, where the middleware paused before the call itself had ended."""

    kind = "tried"
    command: Any = None
    has_raised: bool = False


@dataclass(kw_only=True)
class Resolved(Entry):
    """A person has checked a write that gave no result. The key is its branch."""

    kind = "resolved"
    write: Write
    """The write as `done` or `failed`."""
    value: Any = None
    """The result that the person gave for it."""
    types: Note = None
    reopens: bool = False
    """Whether a resume takes the call up again. If later work rests on its failure, that failure stands."""


class Blocked(Entry):
    """An agent was held from repeating an unknown write, so it cannot be `done`. The key is `owner:write's key`."""

    kind = "blocked"


@dataclass(kw_only=True)
class Question(Entry):
    """A branch has paused for a person, an event or a time. The key is the interrupt's id."""

    kind = "question"
    schema: Any = None
    since: float | None = None
    """When it began, if it is a `Wait`."""
    until: float | None = None
    branch: str = ""
    """Where it waits, if it is a sleep, a wait for an event, or `ask_user`."""


@dataclass(kw_only=True)
class Answer(Entry):
    """What ended the pause with the same key: a person's answer, an event, or else its deadline."""

    kind = "answer"
    value: Any
    is_timeout: bool = False


@dataclass(kw_only=True)
class Parked(Entry):
    """A program has gone on past a call that paused, or has come back to it. The key is the call's branch."""

    kind = "parked"
    turn: int = 0
    """Once the call has ended, a number that orders it among the parked calls. Those of one turn went on together."""


@dataclass(kw_only=True)
class Declined(Entry):
    """A person rejected a call, or answered in its place. The key is the call's identity."""

    kind = "declined"
    decision: dict[str, Any]


@dataclass(kw_only=True)
class StateChange(Entry):
    """A tool or a hook updated the state while a node was running. The key is that node's place."""

    kind = "change"
    name: str
    """Which of the node's updates it is. After a resume, an update replaces the earlier one of its name."""
    update: dict[str, Any]


@dataclass(kw_only=True)
class Traced(Entry):
    """Records of a node that paused or failed, which LangGraph does not store. The key is where they were made."""

    kind = "traced"
    records: list[Record | str]
    """A record that an earlier entry holds is given by its handle."""


@dataclass(kw_only=True)
class Setback(Entry):
    """A subagent stopped short. The key is its place in the trace."""

    kind = "setback"
    writes: int
    """How many writes had been made. If the subagent is asked again, it repeats none of them by accident."""
    tool: str = ""
    """In a fork, a tool that had failed with writes inside it. The key is then its ledger's owner."""


@dataclass(kw_only=True)
class EarlyReads(Entry):
    """The reads that began while a plan was being written. The key is the plan's handle."""

    kind = "early"
    reads: dict[str, tuple[str, float]]
    """By step, the read's branch and when it began."""


@dataclass(kw_only=True)
class SkippedJoin(Entry):
    """A branch of a workflow has left a join waiting. The key is the workflow's namespace and the join's name."""

    kind = "skipped"
    reason: str = ""
    """Empty once the join has run after all."""
    checkpoint: str = ""
    """The outermost graph's at the time. A fork from a later one inherits the entry."""


class WeakModel(Entry):
    """A model that is too weak to be trusted with a write has replied."""

    kind = "weak"


class Attachment(Entry):
    """A tool made an image or a file. The key is the name that it is stored under."""

    kind = "attachment"


@dataclass(kw_only=True)
class Withheld(Entry):
    """An error's text that a server's clients may not see. The key is the mark that stands for it."""

    kind = "withheld"
    text: str


@dataclass(kw_only=True)
class Shaped(Entry):
    """A graph runs in the namespace that is the key, with a shape that the header does not have."""

    kind = "shaped"
    shape: GraphShape
    since: str
    """An id that is above those of the checkpoints which were stored before."""


@dataclass(kw_only=True)
class Moved(Entry):
    """`update_state` or a re-entry gave a task a new place, which is the key."""

    kind = "moved"
    origin: str
    """The place where the task began, under which its branches go on."""


@dataclass(kw_only=True)
class Refused(Entry):
    """A budget stopped a tool call. The key is the call's branch."""

    kind = "refused"
    budgets: list[str]
    """The budgets that were in force, innermost first."""
    ran_out: list[bool]
    """For each of those, whether it had refused a call."""


@dataclass(kw_only=True)
class Halted(Refused):
    """A budget stopped a graph. The key is the graph's namespace."""

    kind = "halted"
    place: str
    """That of the node in which the budget ran out."""


@dataclass(kw_only=True)
class CleanedUp(Entry):
    """A budget stopped a program, and its `finally` is about to write, so it is over. The key is its node's place."""

    kind = "cleaned"
    reason: str


@dataclass(kw_only=True)
class Reentered(Entry):
    """A run goes back to a node, whose place is the key. Calls that a budget stopped there are made afresh.

    With a call's branch as the key, that call is made afresh, as when a retried node's call had failed.
    """

    kind = "reentered"
    dropped: list[str] = field(default_factory=list)
    """The ids of the tasks that had run after it."""


class Retried(Entry):
    """A person called `retry_failed`. Reads and failed calls from before this entry are made afresh."""

    kind = "retried"


@dataclass(kw_only=True)
class Forked(Entry):
    """This run is a fork, and other branches of its thread have made writes that it does not know of."""

    kind = "forked"
    writes: list[Write] = field(default_factory=list)
    checkpoint: str = ""
    """The id of the fork's first checkpoint, if an update stored that before the journal began."""
    is_settled: bool = False
    """Whether a task has run to its end since the thread forked. From then on only the same write asks."""

    def __post_init__(self) -> None:
        self.by_tool: dict[str, list[Write]] = defaultdict(list)
        for write in self.writes:
            self.by_tool[write.tool].append(write)
        self._by_call: dict[str, dict[str, list[Write]]] = {}

    def same_call(self, tool: str, identity: Callable[[dict[str, Any]], str], args: dict[str, Any]) -> list[Write]:
        """Return the writes of a tool that ran with these arguments, or were asked for with them."""
        if tool not in self._by_call:
            index = defaultdict(list)
            for write in self.by_tool[tool]:
                for name in {identity(each) for each in (write.args, write.asked) if each is not None}:
                    index[name].append(write)
            self._by_call[tool] = index
        return self._by_call[tool].get(identity(args), [])


@dataclass(kw_only=True)
class Forking(Entry):
    """An update is about to fork the thread. It stores its checkpoint first, and then begins a journal of its own."""

    kind = "forking"
    newest: str = ""
    """The id of the newest checkpoint until then. A later entry without one says that nothing came of it."""


@dataclass(kw_only=True)
class Restarted(Entry):
    """A person started this fork from one record of an earlier run. The key is the name that they gave the fork."""

    kind = "restarted"
    task: str
    """The place of the node that the record belongs to."""
    edits: dict[str, dict[str, Any]]
    """New arguments for the call that the person chose, under each name by which the fork may know that call."""
    edited_call: str = ""
    """The call as it was, if they changed it."""


class Edited(Entry):
    """A fork has come to the call that a person edited. The key is that call's branch."""

    kind = "edited"


@dataclass(kw_only=True)
class Resumed(Entry):
    """A server's run goes on with this journal, and found the thread so. The key is that run's number."""

    kind = "resumed"
    checkpoint: str
    finished: list[str] = field(default_factory=list)
    """The ids of the checkpoint's tasks that had finished."""
    errors: dict[str, Any] = field(default_factory=dict)
    """By task, what it had raised."""
    waiting: dict[str, list[str]] = field(default_factory=dict)
    """By task, the ids of its pending questions."""
    questions: list[Interrupt] = field(default_factory=list)
    """Those of the questions that no earlier entry of this kind has."""
