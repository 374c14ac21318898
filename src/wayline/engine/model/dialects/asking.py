"""What a node asks of a dialect, and what it gets back."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from wayline.engine.model.reply import ToolRequest
from wayline.engine.model.request import ReplyWatcher, Request
from wayline.engine.tools.tool import Toolbox
from wayline.state.plan import Plan
from wayline.state.schema import AgentState
from wayline.state.trace import StepResult


@dataclass(frozen=True)
class TurnRequest:
    request: Request
    """The conversation as native messages, which a dialect may render another way."""
    tools: Toolbox
    state: AgentState
    tool_choice: Any = None
    """From middleware. Only native calls can be forced."""


@dataclass
class Turn:
    """What a reply amounts to: calls, or else an answer."""

    thought: str = ""
    calls: list[ToolRequest] = field(default_factory=list)
    answer: str = ""
    repairs: list[str] = field(default_factory=list)


Accepted = tuple[Plan, dict[str, StepResult]]
"""A checked plan, and the results of its steps that need not run."""


@dataclass(frozen=True)
class PlanRequest:
    state: AgentState
    results: dict[str, StepResult]
    """The steps that have ended, if this is a replan."""
    writes: str
    """The part of the ledger that they do not show."""
    has_written: bool
    values: dict[str, Any]
    """The variables that a program would start with."""
    verbs: dict[str, str]
    """The verbs that a program may use, each with its line for the prompt."""
    accept: Callable[[dict[str, Any]], Accepted]
    """Checks what the model wrote, given as a plan file would hold it. Raises `PlanError`."""
    watcher: ReplyWatcher | None = None
    saved_plans: Callable[[], str] = lambda: ""
    """The listing of those that a program may call. It is asked for late, once middleware has chosen the tools."""


@dataclass(frozen=True)
class ChoiceRequest:
    state: AgentState
    plans: Sequence[Plan]
    needs: Callable[[Plan], Collection[str]]
    """The tools that a plan calls. It is not offered if middleware withholds one."""
    is_fixed: bool = False
    """Whether this is the agent's one fixed plan, and no library."""

    @property
    def model_role(self) -> str:
        return "planner" if self.is_fixed else "router"


Choice = tuple[Plan, dict[str, Any]] | None
"""The plan that does what the task asks, with its inputs as a model gave them."""
