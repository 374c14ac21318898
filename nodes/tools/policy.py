"""How a tool is run, and how several policies for one tool combine."""

from dataclasses import dataclass
from typing import TypeVar

from langchain_core.tools import BaseTool

from wayline.state.errors import AuthorError

POLICY = "wayline_policy"
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class ToolPolicy:
    """How a tool is run. Use it as a decorator, or give it to `build_agent(tool_policy=...)`."""

    timeout: float | None = 120.0
    """Seconds for one try. An agent that is used as a tool is bounded by the budget instead."""
    safe_to_repeat: bool = False
    """Whether a call that raised or timed out may be tried again."""
    read_only: bool = False
    """The tool changes nothing, so the order of its calls does not matter."""
    retries: int = 2
    backoff: float = 0.5
    """Seconds before the first retry. Each later wait is twice as long."""
    needs_approval: bool = False
    max_result: int = 8000
    """How many characters of a result the model is shown at once."""

    def __post_init__(self) -> None:
        if (self.timeout is not None and self.timeout <= 0) or min(self.retries, self.backoff, self.max_result - 1) < 0:
            raise AuthorError("ToolPolicy: timeout and max_result must be above 0, retries and backoff 0 or more.")

    def __call__(self, tool: T) -> T:
        if isinstance(tool, BaseTool):
            tool.metadata = {**(tool.metadata or {}), POLICY: self}
        else:
            setattr(tool, POLICY, self)
        return tool


def layered(*policies: ToolPolicy | None) -> ToolPolicy:
    """Each policy changes only what it sets, so a timeout cannot switch a tool's approval off."""
    default = vars(ToolPolicy())
    return ToolPolicy(**{k: v for policy in policies if policy for k, v in vars(policy).items() if v != default[k]})
