"""Graphs that wait. A task is a list of steps such as `sleep:60 note:done`, made one after another."""

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from langgraph.config import get_config
from langgraph.graph import END, START

from wayline import NodeRuntime, ToolPolicy, Workflow

noted = []


@dataclass
class Context:
    language: str = "en"
    account: str = ""


class Errand(TypedDict, total=False):
    task: str
    aside: str
    results: list


def note(text: str) -> str:
    noted.append(text)
    if folder := os.environ.get("SERVED_FOLDER"):
        with Path(folder, "log").open("a") as log:
            log.write(f"{text} {time.time()}\n")
    return text


def mail(text: str) -> str:
    return note(f"mailed {text}")


@ToolPolicy(approval_timeout=3600)
def pay(text: str) -> str:
    return note(f"paid {text}")


@ToolPolicy(safe_to_repeat=True)
async def gate(text: str) -> str:
    """Waits until the text has been noted."""
    note(f"at {text}")
    while text not in noted:
        await asyncio.sleep(0.01)
    return "through"


async def _step(runtime, verb, text="", timeout=None):
    timeout = timeout and float(timeout)
    match verb:
        case "sleep":
            return await runtime.asleep(float(text))
        case "wait":
            return await runtime.await_for(text, timeout)
        case "ask":
            return await runtime.aask_user(text, int, timeout)
        case "who":
            config = get_config()
            return [config["configurable"].get("user_id"), vars(runtime.context), config["metadata"]["client"]]
        case "fail":
            raise RuntimeError("It broke.")
    return await runtime.acall(verb, {"text": text})


async def _steps(text, runtime):
    results = []
    for step in text.split():
        try:
            results.append(await _step(runtime, *step.split(":")))
        except TimeoutError:
            results.append("late")
    return results


async def work(state: Errand, runtime: NodeRuntime) -> Errand:
    return {"results": await _steps(state["task"], runtime)}


async def beside(state: Errand, runtime: NodeRuntime) -> None:
    await _steps(state.get("aside", ""), runtime)


def build(name="work"):
    flow = Workflow(Errand, context_schema=Context).add_node(name, work).add_node(beside)
    flow.add_edge(START, name).add_edge(START, "beside").add_edge(name, END).add_edge("beside", END)
    return flow.compile(tools=[note, mail, pay, gate], approve=["mail", "pay"])


errand = build()
