"""What reaches the caller from an agent inside it: custom events, and updates to the state."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from tests.kit import THREAD, assert_sendable
from wayline import Budget, Workflow, build_agent, build_team, node
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call


def named(name, script, tools=(), **settings):
    return build_agent(ScriptedModel(script), tools, name=name, description="Helps.", **settings)


def dig(runtime: ToolRuntime) -> str:
    """Dig."""
    get_stream_writer()({"from": "context"})
    runtime.stream_writer({"from": "runtime"})
    return "gold"


@before_model
def announce(state, runtime):
    if len(state["messages"]) == 1:
        runtime.stream_writer({"from": "hook"})


def nested(place, kind):
    script = [call("dig"), "Found."]
    if kind == "ours":
        inner = named("miner", script, [dig], middleware=[announce])
    else:
        inner = create_agent(ScriptedModel(script), [dig], middleware=[announce], name="miner")
        inner.description = "Digs."
    if place == "workflow":
        flow = Workflow(MessagesState).add_agent("miner", inner, task="Dig", into="messages")
        return flow.add_edge(START, "miner").add_edge("miner", END).compile()
    lead = named("lead", [call("miner", task="Dig"), "Done."], [inner])
    return build_team([lead, named("other", [])]) if place == "team" else lead


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("kind", ["ours", "create_agent"])
@pytest.mark.parametrize("place", ["tool", "workflow", "team"])
def test_custom_events_come_once_from_any_depth(place, kind, subgraphs):
    given, options = {"messages": ["Go"]}, {"stream_mode": "custom", "subgraphs": subgraphs}

    async def collected():
        return [chunk async for chunk in nested(place, kind).astream(given, **options)]

    for chunks in (list(nested(place, kind).stream(given, **options)), asyncio.run(collected())):
        events = [chunk[1] if subgraphs else chunk for chunk in chunks]
        assert [event["from"] for event in events if isinstance(event, dict)] == ["hook", "context", "runtime"]


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


def test_a_subagents_node_updates_its_callers_keys(run):
    @node(before="finish")
    def keep(state):
        return {"notes": [state["answer"]]}

    reader = named("reader", lambda messages: f"On {messages[-1].text}", nodes=[keep])
    script = [[call("reader", task="cats"), call("reader", task="dogs")], "Done."]
    lead = named("lead", script, [reader], state_schema=Notes, checkpointer=InMemorySaver())
    assert sorted(run(lead, {"task": "Read", "notes": ["Old"]}, THREAD)["notes"]) == ["Old", "On cats", "On dogs"]


def test_a_spent_budget_is_named_once():
    @node(before="finish")
    def tidy(state, runtime):
        return {"answer": runtime.ask("Tidy up.")}

    agent = named("miner", [call("dig"), "So far, gold."], [dig], nodes=[tidy], budget=Budget(model_calls=2))
    assert agent.invoke({"task": "Dig"})["stop_detail"].count("ran out") == 1


def test_a_tool_of_your_own_hands_over_within_a_team(run):
    class Case(TypedDict):
        wishes: Annotated[list[str] | None, lambda old, new: [*old, *new]]

    def to_hotels(wish: str) -> Command:
        return Command(update={"holder": "hotels", "wishes": [wish]})

    def note(wish: str) -> Command:
        return Command(update={"wishes": [wish]})

    desk = named("desk", [call("to_hotels", wish="quiet")], [to_hotels], state_schema=Case)
    hotels = named("hotels", ["When?", call("note", wish="May"), "Booked."], [note], state_schema=Case)
    team = build_team([desk, hotels], checkpointer=InMemorySaver())
    assert run(team, "A room", THREAD)["wishes"] == ["quiet"]
    result = run(team, "In May", THREAD)
    assert (result["holder"], result["answer"], result["wishes"]) == ("hotels", "Booked.", ["quiet", "May"])
    assert_sendable(result["messages"])


def test_a_goto_within_a_team_names_the_fix():
    def to_hotels() -> Command:
        return Command(goto="hotels", graph=Command.PARENT)

    with pytest.raises(AuthorError, match="holder"):
        build_team([named("desk", [call("to_hotels")], [to_hotels]), named("hotels", [])]).invoke({"task": "A room"})
