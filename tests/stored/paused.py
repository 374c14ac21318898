"""The user's program that `paused.sql` came from: runs that stopped halfway. Like that file, it must not change."""

import operator
from typing import Annotated, TypedDict

from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.stored.graphs import calls, refund, total
from wayline import Plan, Step, Workflow, build_agent, build_team
from wayline.testing import ScriptedModel, call

TASK = {"task": "Refund the orders."}
APPROVE = {"type": "approve"}


def _results(messages):
    return [message.text for message in messages if message.type == "tool"]


def check(order: str) -> str:
    """Check an order."""
    calls.append(f"check {order}")
    raise KeyError(order)


def _note(messages):
    calls.append("llm")
    return "a note"


_LOOP = """\
done = []
for order in ["A7", "B2", "C3", "D4"]:
    try:
        check(order)
    except KeyError as error:
        note = llm(f"A note on {error}")
    try:
        done.append(refund(order, 40))
    except PermissionError:
        pass
answer = f"{len(done)} refunds, {note}"
"""
loop = build_agent(ScriptedModel(_note), [check, refund], plan=Plan.parse(_LOOP), approve=["refund"])


def _desk(messages):
    return [call("total", order="A7"), call("transfer_to_billing")][len(_results(messages))]


def _billing(messages):
    return "Refunded 40." if "refunded 40" in _results(messages) else call("refund", order="A7", amount=40)


team = build_team(
    [
        build_agent(ScriptedModel(_desk), [total], name="desk", description="Takes questions."),
        build_agent(ScriptedModel(_billing), [refund], name="billing", description="Refunds.", approve=["refund"]),
    ]
)


class Batch(TypedDict, total=False):
    task: str
    order: str
    answers: Annotated[list[str], operator.add]


def _clerk(messages):
    order = next(message.text for message in messages if message.type == "human")
    replies = [call("total", order=order), call("refund", order=order, amount=40), f"{order} done"]
    return replies[len(_results(messages))]


_one = build_agent(ScriptedModel(_clerk), [total, refund], approve={"refund": lambda c: c.args["order"] != "A7"})
sent = Workflow(Batch).add_agent("clerk", _one, task="{order}", into="answers").add_edge("clerk", END)
sent.add_conditional_edges(START, lambda _: [Send("clerk", {"order": o}) for o in ("A7", "B2", "C3")], ["clerk"])
sent = sent.compile()


def _planner(messages):
    second = 'refund("A7", 40)\nrefund("B2", 40)\nanswer = "Both."'
    return second if "The last plan" in messages[-1].text else 'refund("A7", 40)\nanswer = 1 / 0'


replanned = build_agent(
    ScriptedModel(lambda messages: "Both." if "```python" not in messages[0].text else _planner(messages)),
    [refund],
    strategy="hybrid",
    approve={"refund": lambda c: c.args["order"] == "B2"},
)


class Notes(TypedDict, total=False):
    notes: Annotated[list[str], operator.add]


def jot(text: str, runtime: ToolRuntime) -> Command:
    """Keep a note."""
    calls.append(f"jot {text}")
    return Command(update={"notes": [text], "messages": [ToolMessage("kept", tool_call_id=runtime.tool_call_id)]})


@wrap_tool_call
def _confirm(request, handler):
    result = handler(request)
    if request.tool_call["name"] == "refund":
        interrupt("Was that right?")
    return result


_steps = [
    Step(id="E1", tool="jot", args={"text": "one"}),
    Step(id="E2", tool="jot", args={"text": "two"}, after=["E1"]),
    Step(id="E3", tool="refund", args={"order": "A7", "amount": 40}, after=["E2"]),
]
wrapped = build_agent(
    ScriptedModel(), [jot, refund], plan=Plan(steps=_steps, answer="#E3"), state_schema=Notes, middleware=[_confirm]
)


def _think(state):
    return {"messages": [ScriptedModel(_note).invoke("A note.")]}


def _ask(state):
    interrupt("Go on?")
    return {"messages": [("ai", refund("A7", 40))]}


_plain = StateGraph(MessagesState).add_sequence([("think", _think), ("ask", _ask)]).add_edge(START, "think").compile()
guest = Workflow(Batch).add_agent("first", _plain, task="{task}", into="answers")
guest = guest.add_edge(START, "first").add_edge("first", END).compile()


def pay(order: str) -> str:
    """Pay an order."""
    calls.append(f"pay {order}")
    if order == "B2":
        raise KeyboardInterrupt
    return "paid"


killed = build_agent(
    ScriptedModel(lambda messages: "Stopped."),
    [pay],
    plan=Plan.parse('answer = [pay(order) for order in ["A7", "B2", "C3"]]'),
    strategy="rewoo",
)

DECISIONS = {
    "loop": [APPROVE, {"type": "reject", "message": "Not that one."}],
    "team": [],
    "sent": [],
    "replanned": [],
    "wrapped": [],
    "guest": [],
    "killed": [],
}
"""For each graph, what a person had decided before its thread was stored."""
