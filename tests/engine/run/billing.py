"""Graphs of every kind that pay the bill which their task names, and a bank where that can go wrong."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send, interrupt

from wayline import NodeRuntime, Plan, ToolPolicy, Workflow, build_agent, build_team
from wayline.state.schema import Messages
from wayline.testing import ScriptedModel, call

KINDS = ["react", "program", "subagent", "team", "workflow", "remembering", "plain", "sleeping", "sleeping node"]
TROUBLES = ["asks", "lost", "killed", "refused"]
"""A bill whose name ends with one needs an approval, or meets that trouble the first time that it is paid."""


class Killed(BaseException):
    pass


class Bank:
    def __init__(self):
        self.paid, self._troubled = [], set()

        @ToolPolicy(needs_approval=lambda call: call.args["bill"].endswith("asks"))
        def pay(bill: str) -> str:
            """Pay a bill."""
            trouble = "" if bill in self._troubled else bill.rpartition(" ")[2]
            self._troubled.add(bill)
            if trouble == "refused":
                raise ConnectionRefusedError
            self.paid.append(bill)
            if trouble in ("lost", "killed"):
                raise TimeoutError if trouble == "lost" else Killed
            return f"paid {bill}"

        @ToolPolicy(identity=["bill"])
        def book(bill: str) -> str:
            """Enter a bill in the books."""
            self.paid.append(f"booked {bill}")
            return "booked"

        self.pay, self.book = pay, book


def bill_in(messages):
    return next(each.text for each in reversed(messages) if each.type == "human").rpartition("<")[2].partition(">")[0]


def task_of(bill):
    return {"task": f"Pay <{bill}>."}


def calling(*steps):
    """A model that makes these calls, each a function of the bill, one after the other, and then answers."""

    def reply(messages):
        last = max(at for at, each in enumerate(messages) if each.type == "human")
        made = {asked["name"] for each in messages[last:] if each.type == "ai" for asked in each.tool_calls}
        calls = (step(bill_in(messages)) for step in steps)
        return next((each for each in calls if each.tool_calls[0]["name"] not in made), "Done.")

    return ScriptedModel(reply)


def clerk(bank, **options):
    model = calling(lambda bill: call("book", bill=bill), lambda bill: call("pay", bill=bill))
    return build_agent(model, [bank.book, bank.pay], name="clerk", description="Pays bills.", **options)


class Books(TypedDict, total=False):
    task: str
    answer: str
    count: int
    seen: Annotated[list[str], operator.add]


class Diary(TypedDict, total=False):
    task: str
    count: int
    notes: Messages


def workflow(bank, saver):
    def split(state):
        return [Send("enter", {"task": f"{state['task'][:-2]} part {n}>."}) for n in (1, 2)]

    def enter(state, runtime: NodeRuntime):
        runtime.call(bank.book, {"bill": state["task"][5:-2]})

    def settle(state, runtime: NodeRuntime):
        if state.get("count", 0) % 3 == 2:
            interrupt({"description": "Is there money left?"})
        runtime.call(bank.pay, {"bill": f"fee of {state['task'][5:-2]}"})
        return {"count": state.get("count", 0) + 1}

    flow = Workflow(Books).add_node(enter).add_node(settle).add_conditional_edges(START, split, ["enter"])
    flow.add_agent("clerk", clerk(bank), task="{task}", into="answer")
    return (
        flow.add_edge("enter", "clerk")
        .add_edge("clerk", "settle")
        .add_edge("settle", END)
        .compile(saver)
        .with_config(max_concurrency=1)
    )


def remembering(bank, saver):
    """A workflow with a subgraph whose state outlasts a task."""

    def note(state):
        return {"notes": [AIMessage(state["task"], id=str(len(state["notes"])))], "count": len(state["notes"])}

    diary = StateGraph(Diary).add_node(note).add_edge(START, "note").compile(checkpointer=True)
    flow = Workflow(Books).add_node("diary", diary).add_agent("clerk", clerk(bank), task="{task}", into="answer")
    return flow.add_edge(START, "diary").add_edge("diary", "clerk").add_edge("clerk", END).compile(saver)


def plain(bank, saver):
    """A plain LangGraph graph, in which some tasks reach no agent."""
    graph = StateGraph(Books).add_node("clerk", clerk(bank)).add_node("note", lambda state: {"seen": [state["task"]]})
    graph.add_conditional_edges("note", lambda state: END if "quiet" in state["task"] else "clerk")
    return graph.add_edge(START, "note").compile(saver)


SLEEPING = """
bill = task[5:-2]
book(bill)
if "lost" not in bill:
    sleep(86400)
try:
    amount = wait_for("due", timeout=86400)
except TimeoutError:
    amount = "nothing"
answer = f"{pay(bill)}: {amount}"
"""


def sleeping_node(bank, saver):
    def settle(state, runtime: NodeRuntime):
        runtime.call(bank.book, {"bill": (bill := state["task"][5:-2])})
        try:
            amount = runtime.wait_for("due", timeout=86400)
        except TimeoutError:
            amount = "nothing"
        if "lost" not in bill:
            runtime.sleep(86400)
        return {"answer": f"{runtime.call(bank.pay, {'bill': bill})}: {amount}"}

    return Workflow(Books).add_node(settle).add_edge(START, "settle").add_edge("settle", END).compile(saver)


def graph_of(kind, bank, saver):
    if kind == "react":
        return clerk(bank, checkpointer=saver)
    if kind in ("program", "sleeping"):
        plan = Plan.from_python(SLEEPING if kind == "sleeping" else "bill = task[5:-2]\nbook(bill)\nanswer = pay(bill)")
        return build_agent(calling(), [bank.book, bank.pay], plan=plan, checkpointer=saver)
    if kind == "subagent":
        return build_agent(calling(lambda bill: call("clerk", **task_of(bill))), [clerk(bank)], checkpointer=saver)
    if kind == "team":
        desk = build_agent(calling(lambda bill: call("transfer_to_clerk")), name="desk", description="Greets.")
        return build_team([desk, clerk(bank)], checkpointer=saver)
    return {"workflow": workflow, "remembering": remembering, "plain": plain, "sleeping node": sleeping_node}[kind](
        bank, saver
    )
