"""The graphs that the server tests serve. A task is a list of calls such as `mail:ann`, made one after another."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from wayline import ToolPolicy, Workflow, build_agent
from wayline.testing import ScriptedModel, call

FOLDER = Path(os.environ["SERVED_FOLDER"])


@dataclass
class Context:
    language: str = "en"
    is_admin: bool = False


def note(text: str) -> str:
    with (FOLDER / "log").open("a") as log:
        log.write(f"{text}\n")
    return text


def mail(text: str) -> str:
    return note(f"mailed {text}")


@ToolPolicy(safe_to_repeat=True)
async def gate(text: str) -> str:
    """Waits until a file of that name exists."""
    note(f"at {text} in {os.getpid()}")
    while not (FOLDER / text).exists():
        await asyncio.sleep(0.02)
    return "through"


def language(text: str) -> str:
    return get_runtime().context.language


@ToolPolicy(safe_to_repeat=True)
def die(text: str) -> None:
    os._exit(1)


def reply(messages):
    start = max(n for n, message in enumerate(messages) if message.type == "human")
    wanted, results = messages[start].text.split(), [m.text for m in messages[start:] if m.type == "tool"]
    if wanted == ["crash"]:
        raise RuntimeError("password=hunter2")
    if len(results) < len(wanted):
        tool, _, text = wanted[len(results)].partition(":")
        return call(tool, text=text)
    return "Done: " + ", ".join(results)


agent = build_agent(
    ScriptedModel(reply),
    [note, mail, gate, language, die],
    approve=["mail"],
    context_schema=Context,
    description="Does chores.",
)


class Chore(TypedDict, total=False):
    chore: str
    done: str


flow = Workflow(Chore).add_agent("do", agent, task="{chore}", into="done").add_edge(START, "do").add_edge("do", END)
plain = (
    StateGraph(Chore)
    .add_node("ask", lambda state: {"done": interrupt("Who?") + interrupt("And?")})
    .add_edge(START, "ask")
)
