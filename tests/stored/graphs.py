"""The user's program that the stored files came from. Like them, it must not change."""

from typing import TypedDict

from langgraph.graph import END, START

from wayline import Plan, Step, Workflow, build_agent
from wayline.testing import ScriptedModel, call

calls = []


def total(order: str) -> int:
    """An order's total."""
    calls.append(f"total {order}")
    return 40


def refund(order: str, amount: int) -> str:
    """Refund an order."""
    calls.append(f"refund {order} {amount}")
    return f"refunded {amount}"


def _planner(messages):
    if "-> refunded" in messages[-1].text:
        return "Refunded 40."
    first = Step(id="E1", tool="total", args={"order": "A7"})
    return Plan(steps=[first, Step(id="E2", tool="refund", args={"order": "A7", "amount": "#E1"})])


def _thinker(messages):
    seen = sum(message.type == "tool" for message in messages)
    return [call("total", order="A7"), call("refund", order="A7", amount=40), "Refunded 40."][seen]


class Ticket(TypedDict, total=False):
    task: str
    answer: str


hybrid = build_agent(ScriptedModel(_planner), [total, refund], strategy="hybrid", approve=["refund"])
react = build_agent(ScriptedModel(_thinker), [total, refund], approve=["refund"])
unchecked = build_agent(ScriptedModel(_thinker), [total, refund])
flow = Workflow(Ticket).add_agent("desk", react, task="{task}", into="answer")
flow = flow.add_edge(START, "desk").add_edge("desk", END).compile()
