"""Graphs that charge an order and ship it. Files such as `slow-ORDER` make one of the two go wrong."""

import asyncio
import os
from pathlib import Path
from typing import TypedDict

from langchain_core.tools import ToolException
from langgraph.graph import END, START, StateGraph

from wayline import Budget, NodeRuntime, Plan, Workflow, build_agent
from wayline.testing import ScriptedModel, call

FOLDER = Path(os.environ["SERVED_FOLDER"])


def note(text: str) -> str:
    with (FOLDER / "log").open("a") as log:
        log.write(f"{text}\n")
    return text


def charge(order: str) -> str:
    note(f"charged {order}")
    if (FOLDER / f"slow-{order}").exists():
        raise TimeoutError("bank7.internal gave no reply")
    return "R1"


async def ship(order: str, receipt: str) -> str:
    if (FOLDER / f"closed-{order}").exists():
        raise ToolException("The depot is closed.")
    note(f"shipped {order}")
    while (FOLDER / f"busy-{order}").exists():
        await asyncio.sleep(0.02)
    return f"Sent under {receipt}."


PLAN = Plan.from_python("def plan(order: str):\n    receipt = charge(order)\n    return ship(order, receipt)")
program = build_agent(ScriptedModel(), [charge, ship], plan=PLAN)
careful = build_agent(ScriptedModel(), [charge, ship], plan=PLAN, approve=["ship"])
BUDGET = Budget(tool_calls=int(os.environ.get("TOOL_CALLS", 1)))
thrifty = build_agent(ScriptedModel(lambda messages: "Not sent yet."), [charge, ship], plan=PLAN, budget=BUDGET)
react = build_agent(
    ScriptedModel(lambda messages: "Done." if messages[-1].type == "tool" else call("charge", order=messages[-1].text)),
    [charge],
)


class Sale(TypedDict, total=False):
    task: str
    answer: str


def sell(state, runtime: NodeRuntime):
    receipt = runtime.call(charge, {"order": state["task"]})
    return {"answer": runtime.call(ship, {"order": state["task"], "receipt": receipt})}


flow = Workflow(Sale).add_node("sell", sell).add_edge(START, "sell").add_edge("sell", END)
parent = StateGraph(Sale).add_node("sell", react).add_edge(START, "sell")
