"""Graphs that charge an order and then ship it. The charge is made at once, and returns when a file names the order."""

import asyncio
import os
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

from wayline import Budget, build_agent
from wayline.testing import ScriptedModel, call

FOLDER = Path(os.environ["SERVED_FOLDER"])


def note(text: str) -> str:
    with (FOLDER / "log").open("a") as log:
        log.write(f"{text}\n")
    return text


async def charge(order: str) -> str:
    note(f"charged {order}")
    while not (FOLDER / order).exists():
        await asyncio.sleep(0.02)
    return "charged"


def ship(order: str) -> str:
    note(f"shipped {order}")
    return f"Sent {order}."


def reply(messages):
    start = max(n for n, message in enumerate(messages) if message.type == "human")
    order, made = messages[start].text, sum(message.type == "tool" for message in messages[start:])
    return [call("charge", order=order), call("ship", order=order), f"Sent {order}."][made]


def program(messages):
    order = messages[-1].text.partition("order-")[2][:8]
    if "Sent order-" in messages[-1].text:  # the solver's turn
        return f"Sent order-{order}."
    return f"charge('order-{order}')\nreturn ship('order-{order}')"


agent = build_agent(ScriptedModel(reply), [charge, ship])
careful = build_agent(ScriptedModel(reply), [charge, ship], approve=["charge"])
thrifty = build_agent(ScriptedModel(reply), [charge, ship], budget=Budget(tool_calls=1))
planner = build_agent(ScriptedModel(program), [charge, ship], strategy="rewoo")


class Order(TypedDict, total=False):
    task: str
    answer: str


async def charge_node(state):
    await charge(state["task"])


def ship_node(state):
    return {"answer": ship(state["task"])}


plain = StateGraph(Order).add_sequence([charge_node, ship_node]).add_edge(START, "charge_node")
