"""An agent's input, working state and result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.graph.message import add_messages
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from wayline.state.budget import Usage
from wayline.state.plan import Plan
from wayline.state.trace import AnyRecord, Record, StepResult, StopReason
from wayline.state.values import Compact
from wayline.state.writes import Write


def _add_records(records: list[Record], writes: Sequence[list[Record]]) -> list[Record]:
    return [*records, *(record for write in writes for record in write)]


def _add_messages(messages: list[AnyMessage], writes: Sequence[Any]) -> list[AnyMessage]:
    """Do what LangGraph's `add_messages` does, without its pass over the whole history if a write only appends."""
    merged, ids = list(messages), {message.id for message in messages}
    for write in writes:
        if isinstance(write, list) and all(
            type(new) in (AIMessage, HumanMessage, ToolMessage) and new.id and new.id not in ids for new in write
        ):
            merged += write
            ids.update(new.id for new in write)
        else:
            merged = cast("list[AnyMessage]", add_messages(cast("Any", merged), write))
            ids = {message.id for message in merged}
    return merged


# Delta channels store each item once. A snapshot is a second copy, so they are rare.
Messages = Annotated[list[AnyMessage], DeltaChannel(_add_messages, snapshot_frequency=2000)]
# In strict mode, LangGraph loads only the classes that a schema names, and not their subclasses.
Trace = Annotated[list[Record | AnyRecord], DeltaChannel(_add_records, snapshot_frequency=5000)]


@dataclass(frozen=True, kw_only=True)
class Progress(Compact):
    """The counters of one attempt at a task."""

    attempt: int = 1
    first_message: int = 0
    """Where the task stands in `messages`. What follows it is this attempt's work."""
    turns: int = 0
    repeats: int = 0
    """Rounds in a row that brought nothing new."""
    mistakes: int = 0
    """Rounds in a row in which no call was valid."""
    replans: int = 0
    writes_before: int = 0
    """How many writes the run had made at its last setback. Those are not made again unless that is meant."""
    gave_up: bool = False
    """Whether the state's `answer` is only the solver's notice that there is none."""

    def but(self, **changes: Any) -> "Progress":
        return replace(self, **changes)


INPUT_TYPES = "their types"
"""On the way to the first node, the key of `inputs` that has the note of the inputs' types."""


class AgentInput(TypedDict, total=False):
    """A task, or a conversation that ends with one."""

    task: str | None
    inputs: dict[str, Any] | None
    """Values for a fixed plan's inputs. With them, the task may be left out."""
    messages: Messages


class AgentResult(TypedDict, total=False):
    """What `invoke` returns."""

    answer: str
    output: Any
    """The answer as the type given in `output=`."""
    stop_reason: StopReason | None
    """`None` while the run is paused."""
    stop_detail: str
    passed: bool | None
    """The judge's verdict on the answer. `None` if it was not judged."""
    usage: Usage
    plan: Plan | None
    trace: Trace
    ledger: list[Write]
    """Every call that may have changed something, and how it ended."""
    messages: Messages


class AgentState(AgentInput, AgentResult, total=False):
    """What the nodes share. Extend it to wire a pattern of your own."""

    goal: str
    """The task under way. `task` is cleared once read, so that it does not outlive its turn on a thread."""
    outcome: str
    """How the last node ended. Edges route on it."""
    progress: Progress
    pending: AIMessage | None
    """The model's last reply. Its calls join `messages` only with their results, so that is always valid."""
    results: dict[str, StepResult]
    setback: str
    """Why the plan needs another look."""
    lessons: list[str]
    unchecked_answer: str
    """Where a user's node checks answers, the name under which the answer is stored until it has passed."""
    refused_answer: str
    """The last answer that such a node sent back. It is a part of the draft."""


ACCOUNTS = ("usage", "trace", "ledger")
"""The keys that Wayline adds to a workflow's state."""


def without_accounts(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in ACCOUNTS}
