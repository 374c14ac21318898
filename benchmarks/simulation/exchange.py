"""What a user sends and gets back, in a form that is the same for every route."""

from dataclasses import dataclass, field
from typing import Any

TASK = "Pay what is due."


@dataclass(frozen=True)
class Request:
    """With nothing set, it goes on with the thread's run."""

    task: str | None = None
    decisions: dict[str, Any] | None = None
    checkpoint: str | None = None
    """The older checkpoint to fork from."""
    retries_failed: bool = False
    is_sent_twice: bool = False
    """Whether two callers send it at the same moment."""
    may_be_refused: bool = False


@dataclass(frozen=True)
class Line:
    """A payment's line in a ledger."""

    order: str
    status: str
    key: str
    is_own_error: bool = False
    """Whether it says that the tool's own code failed, perhaps after acting."""

    def __repr__(self) -> str:
        return f"{self.order} {self.status} {self.key[:4]}"


@dataclass
class Outcome:
    """How a call ended, and what the thread then showed."""

    errors: list[tuple[str, str]] = field(default_factory=list)
    """The class and message of what each caller got raised."""
    is_cut_short: bool = False
    has_begun: bool = True
    """False if a kill or a stop came before anything was stored."""
    questions: dict[str, Any] = field(default_factory=dict)
    stop_reason: str | None = None
    detail: str | None = None
    ledger: list[Line] = field(default_factory=list)

    @property
    def ending(self) -> str:
        """`cut short`, `error`, `paused` or the stop reason. A graph of nodes has none, and `ended` stands for it."""
        if self.is_unfinished:
            return "cut short" if self.is_cut_short else "error" if self.errors else "paused"
        return self.stop_reason or "ended"

    @property
    def is_unfinished(self) -> bool:
        return bool(self.is_cut_short or self.questions or self.errors)


@dataclass(frozen=True)
class Deploy:
    """The version of the graph that is running."""

    changes: frozenset[str] = frozenset()
    budget: dict[str, int] | None = None


def payment_lines(writes: list[dict[str, Any]]) -> list[Line]:
    """Return the lines of payments. The others are for graphs, and tools that invoke them."""
    return [
        Line(each["args"]["order"], each["status"], each["key"], each.get("is_own_error", False))
        for each in writes
        if "order" in each["args"]
    ]
