"""A pause that time or an event can end, as its interrupt shows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, Self

from langgraph.types import Interrupt
from typing_extensions import TypedDict

from wayline.state.calls import is_tool_decision

WaitType = Literal["sleep", "event", "question"]
MARK = {"$comment": "wayline:wait"}
"""Part of a wait's response schema, which tells it from a node's own interrupt with a value of the same form."""
NO_ANSWER = {**MARK, "not": {}}
"""The response schema of a sleep and of a wait for an event. Nothing fits it."""


class Waiting(TypedDict):
    """The value of the interrupt of `sleep`, `wait_for` or `ask_user`."""

    type: WaitType
    until: str | None
    """When the wait is over at the latest, in ISO 8601 and UTC."""
    description: str
    name: NotRequired[str]
    """The event's."""
    question: NotRequired[str]
    error: NotRequired[str]
    """Why the last answer to the question was refused."""
    line: NotRequired[int]
    """In a program, the line that waits."""


@dataclass(frozen=True)
class Wait:
    """What an interrupt waits for, if it is a sleep, an event, a question, or an approval that expires."""

    type: WaitType | Literal["tool_approval"]
    until: float | None
    """In seconds since the epoch."""
    name: str = ""
    """The event's."""

    @classmethod
    def of(cls, interrupt: Interrupt | Mapping[str, Any]) -> Self | None:
        """Read an interrupt, or its JSON form. Return None for any that only a decision ends, and for a node's own."""
        if isinstance(interrupt, Interrupt):
            value, schema = interrupt.value, interrupt.response_schema
        else:
            value, schema = interrupt.get("value"), interrupt.get("response_schema")
        if not (is_wait(schema) or (is_tool_decision(schema) and "until" in value)):
            return None
        until = datetime.fromisoformat(value["until"]).timestamp() if value["until"] else None
        return cls(value["type"], until, value["name"] if value["type"] == "event" else "")

    @property
    def needs_person(self) -> bool:
        return self.type in ("question", "tool_approval")


def is_wait(schema: object) -> bool:
    """Whether a response schema is that of `sleep`, `wait_for` or `ask_user`."""
    return isinstance(schema, dict) and schema.get("$comment") == MARK["$comment"]


def as_iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
