"""A tool call as a rule sees it, and how one ended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.types import Command

from wayline.state.budget import Usage
from wayline.state.trace import CallStatus
from wayline.state.writes import Write

BY_MIDDLEWARE = "middleware"
"""The `decision` on a call that middleware answered, and that never ran."""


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
    status: CallStatus
    value: Any
    """The result as plain data, or else what went wrong."""
    artifact: Any = None
    decision: str | None = None
    """What a person decided, for a call that needed approval."""
    usage: Usage | None = None
    """What the call cost, to be stored with its result."""
    may_have_acted: bool = False
    """It did not end well, but may have taken effect."""
    write: Write | None = None
    """Its line in the ledger, to be stored with its result."""
    ended: float | None = None
    """When it ended, if that was before its result was asked for."""
    command: Command[Any] | None = None
    """What the tool wants changed in the state, beside its result."""
    error: BaseException | None = None
    """What the tool raised, for middleware that acts on it."""
