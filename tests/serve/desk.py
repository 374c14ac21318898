"""A service with a login of its own. A task is a list of calls such as `pay:5`. Those joined by + are made together."""

import asyncio
import operator
import os
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

from langchain.agents.middleware import AgentMiddleware, AgentState, HumanInTheLoopMiddleware
from langgraph.config import get_store
from langgraph.graph import END, START
from langgraph.runtime import get_runtime
from langgraph.store.memory import InMemoryStore

from wayline import Budget, ToolPolicy, Workflow, build_agent
from wayline.serve import Caller
from wayline.testing import ScriptedModel, call

FOLDER = Path(os.environ["SERVED_FOLDER"])


@dataclass
class Context:
    user: str
    since: date
    language: str = "en"


async def login(request):
    if not (user := request.headers.get("x-user") or request.headers.get("authorization", "").removeprefix("Bearer ")):
        return None
    return Caller(user, {"user": user, "since": date(2020, 1, 2), "other": 1}, reviewer=user.startswith("rev"))


def note(text: str) -> str:
    with (FOLDER / "log").open("a") as log:
        log.write(f"{text}\n")
    return text


def pay(amount: int) -> str:
    return note(f"{get_runtime().context.user} paid {amount!r}")


@ToolPolicy(read_only=True)
def who(text: str) -> str:
    context = get_runtime().context
    return f"{context.user} {context.since.year} {context.language}"


@ToolPolicy(read_only=True)
async def gate(text: str) -> str:
    """Waits until a file of that name exists."""
    note(f"at {text}")
    while not (FOLDER / text).exists():
        await asyncio.sleep(0.02)
    return "through"


def leak(text: str) -> str:
    raise ConnectionError("db7.internal refused postgresql://app:hunter2@db7/shop")


def remember(text: str) -> str:
    before = get_store().get(("desk",), "said")
    get_store().put(("desk",), "said", {"text": text})
    return before.value["text"] if before else "nothing"


class Slow(ScriptedModel):
    def _stream(self, *args, **options):
        for chunk in super()._stream(*args, **options):
            time.sleep(float(os.environ.get("TOKEN_SECONDS", 0)))
            yield chunk


def reply(messages):
    start = max(n for n, message in enumerate(messages) if message.type == "human")
    asked, since = messages[start], messages[start:]
    rounds = [word for word in asked.text.split() if ":" in word and "stored:" not in word]
    results = [message.text for message in since if message.type == "tool"]
    if "crash" in asked.text:
        raise RuntimeError("password=hunter2")
    if (done := sum(message.type == "ai" for message in since)) < len(rounds):
        calls = [each.partition(":")[::2] for each in rounds[done].split("+")]
        made = [call(tool, amount=int(text)) if tool == "pay" else call(tool, text=text) for tool, text in calls]
        made[0].content = "Let me see."
        return made
    if "leak:" in asked.text:
        return "I saw the cause." if "db7.internal" in results[0] and "hunter2" not in results[0] else results[0]
    if images := [block["mime_type"] for block in asked.content_blocks if block["type"] == "image"]:
        return f"I see {images[0]}."
    if asked.text == "again":
        return f"Take {time.time_ns()}."
    turn = sum(message.type == "human" for message in messages)
    return f"Turn {turn} is done: {', '.join(results) or asked.text}"


class Visits(AgentState):
    visits: NotRequired[int]
    visitor: NotRequired[str]


class CountVisits(AgentMiddleware):
    state_schema = Visits

    def before_agent(self, state, runtime):
        return {"visits": state.get("visits", 0) + 1, "visitor": runtime.context.user}


def program(messages):
    """Writes the task's last line as the plan."""
    lines = [line for message in messages for line in message.text.splitlines() if "run " in line and "$" in line]
    return lines[-1].partition("$")[2].replace("; ", "\n")


TOOLS = [note, pay, who, gate, leak, remember]
agent = build_agent(Slow(reply), TOOLS, approve=["pay"], context_schema=Context)
counted = build_agent(ScriptedModel(reply), TOOLS, middleware=[CountVisits()], context_schema=Context)
guarded = build_agent(
    ScriptedModel(reply), TOOLS, middleware=[HumanInTheLoopMiddleware({"pay": True})], context_schema=Context
)
thrifty = build_agent(ScriptedModel(reply), TOOLS, budget=Budget(tool_calls=1), context_schema=Context)
planner = build_agent(
    ScriptedModel(program),
    TOOLS,
    instructions="House rule 7.",
    strategy="rewoo",
    approve=["pay"],
    context_schema=Context,
)
careful = build_agent(ScriptedModel(program), TOOLS, strategy="rewoo", approve_plan=True, context_schema=Context)
learner = build_agent(ScriptedModel(program), [who], learn=True, store=InMemoryStore(), context_schema=Context)


def priced(state):
    if state["amount"] < 0:
        raise ValueError("db7.internal says no")
    return {"lines": [note(f"priced {state['amount']}")]}


class Order(TypedDict, total=False):
    amount: int
    lines: Annotated[list[str], operator.add]


order = Workflow(Order).add_node("open", lambda state: {"lines": ["opened"]}).add_node("price", priced)
order = order.add_edge(START, "open").add_edge("open", "price").add_edge("price", END)
