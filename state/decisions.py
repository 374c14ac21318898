"""What a paused run asks a person, and what the person may decide."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from langgraph.types import Command
from typing_extensions import TypedDict


class ToolApproval(TypedDict):
    """The value of an interrupt that asks about a call."""

    type: Literal["tool_approval"]
    tool_call_id: str
    name: str
    args: dict[str, Any]
    description: str
    until: NotRequired[str]
    """When it expires, in ISO 8601 and UTC, if the tool has an `approval_timeout`."""


class PlanApproval(TypedDict):
    """The value of an interrupt that asks about a plan."""

    type: Literal["plan_approval"]
    plan: dict[str, Any]
    description: str
    error: NotRequired[str]
    """Why the last edit was refused."""


class Approve(TypedDict):
    type: Literal["approve"]
    message: NotRequired[str]


class Reject(TypedDict):
    type: Literal["reject"]
    message: NotRequired[str]


class Respond(TypedDict):
    """The call does not run, and the message is its result."""

    type: Literal["respond"]
    message: str


class EditedAction(TypedDict):
    name: str
    args: dict[str, Any]


class EditCall(TypedDict):
    type: Literal["edit"]
    edited_action: EditedAction


class EditPlan(TypedDict):
    type: Literal["edit"]
    plan: str | dict[str, Any]


Decision = Approve | Reject | Respond | EditCall | EditPlan


def resume(decisions: Mapping[str, Decision]) -> Command[Any]:
    """Return the input that gives a paused run these decisions, by their interrupts' ids."""
    return Command(resume=dict(decisions))
