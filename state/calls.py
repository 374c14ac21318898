"""A tool call as a rule sees it, and how a call or a step ended."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.types import Command

from wayline.state.budget import Usage
from wayline.state.errors import AuthorError, Failure
from wayline.state.trace import CallStatus, CodeRun, Observation, StepStatus
from wayline.state.typed import Note
from wayline.state.values import as_text
from wayline.state.writes import Write

BY_MIDDLEWARE = "middleware"
"""The `decision` on a call that middleware answered, and that never ran."""
ERROR_BY_STATUS: Mapping[str, type[Exception]] = defaultdict(
    lambda: RuntimeError, rejected=PermissionError, invalid=TypeError
)
"""The class of a failure in which the tool raised nothing."""


@dataclass(frozen=True)
class ProposedCall:
    """A call that has not run. `call["args"]` works too, as on LangChain's `ToolCall`."""

    id: str
    name: str
    args: dict[str, Any]
    """As the function would get them: of their declared types, and with their defaults."""
    context: Any
    """The `context=` that the agent was invoked with."""
    state: Mapping[str, Any]

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


Rule = Callable[[ProposedCall], Any]
"""Whether a call needs approval. It may be async."""


@dataclass(frozen=True)
class ToolResult:
    """How a call ended, on its way back up the tool chain."""

    status: CallStatus
    value: Any
    """The result as plain data, or else what went wrong, in the words that a model is told."""
    artifact: Any = None
    decision: str | None = None
    """What a person decided, for a call that needed approval."""
    usage: Usage | None = None
    """What the call cost, to be stored with its result."""
    failure: Failure | None = None
    """Needed only if the status and the value do not say it all. Read it through `why`."""
    shortened: bool = False
    restated: bool = False
    """Whether this is an earlier call's result, which the trace and the journal have already."""
    write: Write | None = None
    """Its line in the ledger, to be stored with its result."""
    command: Command[Any] | None = None
    """What the tool wants changed in the state, beside its result."""
    error: BaseException | None = None
    """What the tool raised, for middleware that acts on it."""
    types: Note = None
    """The note of the types that the result had."""

    def why(self) -> Failure:
        """Return why a call that is not `done` gave no result."""
        return self.failure or Failure.of(ERROR_BY_STATUS[self.status], as_text(self.value))


class Unmade(PermissionError):
    """The class of the failure of a write that middleware answered with no error, and that never ran."""


def unmade(tool: str, answer: ToolResult) -> ToolResult:
    """Return middleware's answer to a write as a refusal, so that nothing goes on as if the write were made."""
    failure = Failure.of(Unmade, f"{tool} was not run. Middleware answered in its place: {as_text(answer.value)}")
    return replace(answer, status="rejected", decision=BY_MIDDLEWARE, failure=failure)


@dataclass(frozen=True)
class Outcome:
    """How a step or a verb ended. Its fields are those of `StepResult`."""

    status: StepStatus
    value: Any
    calls: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    code: CodeRun | None = None
    shortened: bool = False
    writes_seen: int = 0
    writes_beside: list[int] = field(default_factory=list)
    types: Note = None
    objection: dict[str, str] | None = None
    stops_plan: bool = False

    @classmethod
    def of_call(cls, call: Observation, *, is_changed: bool = False) -> "Outcome":
        calls = [(call.tool, call.args)] if is_changed or call.decision == "edit" else []
        status = "failed" if call.status == "invalid" else call.status
        return cls(status, call.value, calls, None, call.shortened, call.writes_seen, call.writes_beside, call.types)

    @classmethod
    def of_agent(cls, result: Mapping[str, Any], writes_now: int) -> "Outcome":
        """Read an agent's result. One that made no call is as fresh as the ledger, which has `writes_now` writes."""
        if result["stop_reason"] != "done":
            return cls("stopped" if result["stop_reason"] == "budget" else "failed", result["stop_detail"])
        last = next((record for record in reversed(result["trace"]) if isinstance(record, Observation)), None)
        if last is None:
            return cls("done", result["answer"], writes_seen=writes_now)
        return cls("done", result["answer"], writes_seen=last.writes_seen, writes_beside=last.writes_beside)


@dataclass(frozen=True)
class Approvals:
    """What an `approve=` says about tools, by their names."""

    always: frozenset[str] = frozenset()
    never: frozenset[str] = frozenset()
    """The tools that it gives as False. Their writes need no approval after a weak model has had a say."""
    rules: tuple[tuple[str, Rule], ...] = ()
    """Each with its tool's name, or `*` for every tool."""

    @classmethod
    def of(cls, approve: Any) -> "Approvals":
        if isinstance(approve, Mapping):
            given = list(approve.items())
        else:
            listed = [approve] if isinstance(approve, str) or callable(approve) else list(approve or ())
            given = [("*", each) if callable(approve) else (each, True) for each in listed]
        is_valid = all(isinstance(name, str) and (isinstance(need, bool) or callable(need)) for name, need in given)
        if isinstance(approve, Runnable) or not is_valid:
            raise AuthorError(
                'approve must be a list of tools\' names, such as approve=["refund"], or say when, as in '
                'approve={"refund": lambda call: call.args["amount"] > 100}.'
            )
        always, never = (frozenset(name for name, need in given if need is flag) for flag in (True, False))
        return cls(always, never, tuple((name, need) for name, need in given if callable(need)))

    @property
    def names(self) -> set[str]:
        """The tools that may wait for a person, with `*` if a rule is asked about every call."""
        return {*self.always, *(name for name, _ in self.rules)}


def needs_checkpointer(approvals: Sequence[str] = ()) -> str:
    """Return the error's text for approvals, or else for waits, in a run that cannot pause."""
    how = f"for approval of {', '.join(approvals)}" if approvals else "with sleep, wait_for or ask_user"
    return (
        f"Waiting {how} needs a checkpointer. "
        "Pass checkpointer=InMemorySaver(), or a durable one, and invoke with a thread_id."
    )


def is_tool_decision(schema: object) -> bool:
    """Whether a question's schema is that of Wayline's approval of a call, and not middleware's or a tool's own."""
    fields = schema.get("properties") if isinstance(schema, dict) else None
    return fields == {"type": {"enum": ["approve", "edit", "reject", "respond"]}, "message": {"type": "string"}}
