"""What a user sends and gets back, in a form that is the same for every route."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from benchmarks.simulation.case import TICK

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


@dataclass(frozen=True)
class Shown:
    """An interrupt, as its user reads it."""

    id: str
    type: str
    subject: str
    """The event's name, the question, or the order to approve."""
    until: int | None
    """In the world's minutes."""

    @classmethod
    def of(cls, id: str, value: dict[str, Any]) -> Self:
        subject = value.get("args", {}).get("order") or value.get("name") or value.get("question", "")
        ahead = value.get("until") and datetime.fromisoformat(value["until"]).timestamp() - time.time()
        return cls(id, value.get("type", "tool_approval"), subject, ahead and round(ahead / 60 / TICK) * TICK)

    @property
    def needs_person(self) -> bool:
        return self.type in ("tool_approval", "question")

    def __repr__(self) -> str:
        return " ".join(filter(None, [self.type, self.subject, self.id[:4], self.until and f"until {self.until}"]))


@dataclass
class Outcome:
    """How a call ended, and what the thread then showed."""

    errors: list[tuple[str, str]] = field(default_factory=list)
    """The class and message of what each caller got raised."""
    is_cut_short: bool = False
    has_begun: bool = True
    """False if a kill or a stop came before anything was stored."""
    questions: dict[str, Any] = field(default_factory=dict)
    answered: list[Shown] = field(default_factory=list)
    """The questions that the call brought answers to."""
    stop_reason: str | None = None
    detail: str | None = None
    ledger: list[Line] = field(default_factory=list)

    def shown(self, *types: str) -> list[Shown]:
        """Return the interrupts of these types, or all, in an order that no race changes."""
        every = (Shown.of(id, value) for id, value in self.questions.items())
        wanted = (each for each in every if each.type in types or not types)
        return sorted(wanted, key=lambda each: (each.subject, each.until or 0))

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
