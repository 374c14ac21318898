"""A tool call on its way down the chain."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from wayline.engine.calls.history import History
from wayline.engine.run.scope import Handler, Scope
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.state.calls import ToolResult
from wayline.state.trace import Call
from wayline.state.typed import Note


@dataclass(frozen=True)
class Blocker:
    """An earlier write of the same ReAct reply that has not succeeded."""

    kind: Literal["waits", "rejected", "failed"]
    tool: str
    is_budget: bool = False
    """Whether a budget stopped it. The writes after it are then stopped too, and go on with it."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    args: dict[str, Any]
    tools: Toolbox
    again: bool = False
    """Its plan says that it is meant, even if the run has made it before."""
    line: int | None = None
    """In a program, the line that makes it."""
    feeds_code: bool = False
    """Another tool or a user's node takes its result."""
    times_held: int = 0
    """How often its caller has been told that the run has made it before."""
    is_by_react: bool = False
    """Whether a model chose it turn by turn, as opposed to a plan or a node that spells its calls out."""
    history: History | None = None
    """For a program after a setback: the earlier calls that it may restate."""
    is_ignored: bool = False
    """In such a program, whether nothing looks at its result."""
    must_ask: str = ""
    """Why a person must approve it, whatever the rules say."""
    asked: dict[str, Any] | None = None
    """The arguments that were asked for, if a person has changed them."""
    key: str | None = None
    """Its idempotency key, once the ledger has given it one."""
    supplied: dict[str, Any] = field(default_factory=dict)
    """What middleware gives for `InjectedToolArg` parameters. It is neither shown nor stored."""
    blocker: Blocker | None = None
    types: dict[str, Note] | None = None
    """For a program's call: the notes of its arguments' types, by name."""

    @property
    def is_for_code(self) -> bool:
        """Whether its result may be computed on, and not only read by a model."""
        return self.feeds_code or self.line is not None

    @property
    def may_write(self) -> bool:
        return self.tool.may_write

    @property
    def tool(self) -> Tool:
        """The tool that is called. Only the links after `check` may count on there being one."""
        return self.tools[self.name]

    def resolved(self) -> "ToolCall":
        """Return this call under its tool's own name, with arguments as the tool takes them, if the tool exists."""
        tool = self.tools.find(self.name)
        return replace(self, name=tool.name, args=tool.bind(self.args, is_by_model=self.is_by_react)) if tool else self

    def edited(self, args: dict[str, Any]) -> "ToolCall":
        """Return this call with the arguments that a person gave."""
        asked = self.args if self.asked is None else self.asked
        return replace(self, args=args, asked=None if args == asked else asked)


CallTool = Handler[ToolCall, ToolResult]


def log_call(scope: Scope, call: ToolCall, began: float | None = None) -> None:
    """Log the call as it finally stands. The link that starts it or ends it does this, once."""
    scope.log(Call(id=call.id, tool=call.name, args=call.args, line=call.line, at=began or time.time()))
