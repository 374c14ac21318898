"""How a tool call ended, on its way back through the tool chain."""

from dataclasses import dataclass
from typing import Any

from wayline.state.budget import Usage
from wayline.state.trace import CallStatus
from wayline.state.writes import Write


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
