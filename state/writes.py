"""A line of a run's ledger. Checkpoints store the class by module and name, so neither may change."""

from dataclasses import dataclass
from typing import Any, Literal

from wayline.state.values import Compact, call_text

WriteStatus = Literal["done", "failed", "unknown"]


@dataclass(kw_only=True)
class Write(Compact):
    """A call of a tool that is not marked `read_only`, with the arguments that really ran."""

    number: int
    """Its place in the order in which the run's writes began, from 0."""
    tool: str
    args: dict[str, Any]
    status: WriteStatus
    """`unknown`: it timed out or was cut short, so it may have taken effect."""
    result: str = ""
    """The start of its result or error. The trace has the whole."""
    key: str = ""
    """Its idempotency key. Writes with the same key are tries at one intent."""
    path: tuple[str, ...] = ()
    at: float = 0.0
    seconds: float = 0.0
    asked: dict[str, Any] | None = None
    """The arguments that were asked for, if a person changed them."""
    is_own_error: bool = False
    """Whether it failed in the tool's own code, perhaps after it had acted."""
    key_since: float | None = None
    """When its key was first sent, if an earlier try sent it."""

    def __post_init__(self) -> None:
        self.path = tuple(self.path)  # checkpoints give back a list

    @property
    def may_have_acted(self) -> bool:
        """Whether it gave no result, and yet may have taken effect."""
        return self.status == "unknown" or (self.status == "failed" and self.is_own_error)

    @property
    def counts(self) -> bool:
        """Whether it took effect, or may have."""
        return self.status == "done" or self.may_have_acted

    def __str__(self) -> str:
        return f"{self.status}: {call_text(self.tool, self.args)}"
