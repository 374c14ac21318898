"""The user's program that `nested.sql` came from: threads paused deep inside. Like that file, it must not change."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import END, START

from tests.stored.graphs import _planner, _thinker, calls, refund, total
from wayline import Plan, Step, Workflow, build_agent
from wayline.testing import ScriptedModel


def note(text: str) -> str:
    """Write a note on the ticket."""
    calls.append(f"note {text}")
    return "noted"


class Ticket(TypedDict, total=False):
    task: str
    log: Annotated[list[str], operator.add]
    answer: str


def _open(state):
    calls.append("open")
    return {"log": ["opened"]}


_steps = [Step(id="E1", tool="note", args={"text": "begun"}), Step(id="E2", goal="Refund order A7.", after=["E1"])]
in_step = build_agent(
    ScriptedModel(_thinker), [note, total, refund], plan=Plan(steps=_steps, answer="#E2"), approve=["refund"]
)
_desk = build_agent(ScriptedModel(_planner), [total, refund], strategy="hybrid", approve=["refund"])
in_workflow = Workflow(Ticket).add_node("open", _open).add_agent("desk", _desk, task="{task}", into="answer")
in_workflow = in_workflow.add_edge(START, "open").add_edge("open", "desk").add_edge("desk", END).compile()
NAMES = ("in_step", "in_workflow")
