"""What a paused thread waits for, as its row has it, so that listing and waking threads need not read their state."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from langgraph.types import Interrupt

from wayline.serve.database import Row
from wayline.state.waits import MARK, Wait, as_iso

WaitingFor = Literal["decision", "question", "event", "sleep"]
"""A thread that waits for several of these counts under the first. Only a decision is a reviewer's business."""


@dataclass(frozen=True)
class Waiting:
    needs_decision: bool = False
    """Whether an approval is pending, or any other pause that is no sleep, event or question."""
    waits: dict[str, Wait] = field(default_factory=dict)
    """The pending sleeps, events, questions and approvals that expire, by their interrupts' ids."""
    asked: tuple[str, ...] = ()
    """The ids of all the interrupts that need a person. They are stored only beside waits."""

    @classmethod
    def at(cls, pending: Sequence[Interrupt]) -> Self:
        """Return what a thread waits for that has paused at these interrupts. With none, it is at a breakpoint."""
        waits = {each.id: wait for each in pending if (wait := Wait.of(each))}
        asked = tuple(each.id for each in pending if each.id not in waits or waits[each.id].needs_person)
        return cls(not pending or any(map(is_decision, pending)), waits, asked)

    @classmethod
    def of(cls, thread: Row) -> Self:
        stored = json.loads(thread["waits"] or "{}")
        waits = {id: Wait(**wait) for id, wait in stored.get("waits", {}).items()}
        return cls(thread["waiting"] == "decision", waits, tuple(stored.get("asked", ())))

    @property
    def kind(self) -> str | None:
        kinds = {"decision" if self.needs_decision else None, *(wait.type for wait in self.waits.values())}
        return next((kind for kind in get_args(WaitingFor) if kind in kinds), None)

    def listed(self) -> list[dict[str, Any]]:
        """Return the waits as clients see them."""
        return [
            {"id": id, "type": wait.type, "name": wait.name or None, "until": wait.until and as_iso(wait.until)}
            for id, wait in self.waits.items()
        ]

    def interrupts(self) -> list[Interrupt]:
        """Return the waits' interrupts, with as much of each as tells when it ends."""
        return [Interrupt(each, each["id"], response_schema=MARK) for each in self.listed()]

    def columns(self) -> tuple[str | None, str | None]:
        """Return the values of a thread's `waiting` and `waits`."""
        stored = {"waits": {id: vars(wait) for id, wait in self.waits.items()}, "asked": self.asked}
        return self.kind, json.dumps(stored) if self.waits else None

    def without_waits(self) -> "Waiting":
        """Return what is left once the task has failed or been cancelled, and so no longer goes on by itself."""
        return Waiting(self.needs_decision)


def is_decision(pending: Interrupt) -> bool:
    return (wait := Wait.of(pending)) is None or wait.type == "tool_approval"
