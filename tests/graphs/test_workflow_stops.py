"""What a workflow does when an agent stops: its results, its joins, its fan-out and its budget."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from tests.engine.run.test_budget import tireless
from tests.graphs.test_workflow import flow_of
from tests.kit import THREAD, Shop, said
from wayline import Budget, Workflow, build_agent
from wayline.errors import AgentStopped
from wayline.testing import ScriptedModel

FORK = [(START, "x"), (START, "y")]


def stuck():
    return build_agent(tireless(), Shop().tools, budget=Budget(model_calls=2))


def picky(**options):
    """Return an agent that repeats its task, and fails if that has "bad" in it."""
    return build_agent(ScriptedModel(lambda seen: "" if "bad" in said(seen) else seen[-1].text), **options)


@pytest.mark.parametrize(
    ("into", "kept"),
    [
        ("a", {}),
        ("log", {}),
        ({"answer": "log", "stop_reason": "b"}, {"b": "budget"}),
        ({"answer": "a"}, {"a": "so far"}),
    ],
)
def test_a_stopped_agent_gives_no_result_but_to_a_dict(run, into, kept):
    flow = flow_of((START, "x"), ("x", END), x={"agent": stuck(), "task": "go", "into": into, "on_stop": END})
    result = run(flow.compile(), {})
    assert {key: result[key] for key in ("a", "b", "log") if result.get(key)} == kept


def joining(*edges, on_stop="person", **nodes):
    return flow_of(*edges, ("j", END), x={"agent": stuck(), "task": "go", "into": "a", "on_stop": on_stop}, **nodes)


@pytest.mark.parametrize(
    "flow",
    [
        joining(*FORK, (["x", "y"], "j"), ("person", END)),
        joining(*FORK, (["x", "y"], "j"), on_stop=END),
        joining(*FORK, ("x", "later"), (["later", "y"], "j"), ("person", END)),
    ],
)
def test_a_stop_that_skips_a_join_is_warned_of_and_raises_at_the_end(run, flow):
    with pytest.warns(UserWarning, match="If 'x' stops.* the join 'j' never runs.*defer=True"):
        graph = flow.compile(InMemorySaver())
    for given in ({}, None):
        with pytest.raises(AgentStopped, match="before its join 'j' had run, since 'x' stopped") as stopped:
            run(graph, given, THREAD)
        assert "y" in stopped.value.result["log"] and "j" not in stopped.value.result["log"]


@pytest.mark.filterwarnings("error:If .* stops")
def test_a_stop_that_leaves_no_join_waiting_is_not_warned_of(run):
    joining(*FORK, (["x", "y"], "j"), ("person", "x")).compile()
    run(joining((START, "x"), ("x", "y"), ("x", "z"), (["y", "z"], "j"), ("person", END)).compile(), {})
    flow = flow_of(*FORK, ("person", END), x={"agent": stuck(), "task": "go", "into": "a", "on_stop": "person"})
    flow.add_node("j", lambda state: {"log": ["j"]}, defer=True).add_edge("j", END)
    assert run(flow.add_edge("x", "j").add_edge("y", "j").compile(), {})["log"] == ["y", "person", "j"]


def test_a_join_that_runs_after_a_person_has_helped_is_no_error(run):
    agent = {"agent": picky(), "task": "{q}", "into": "a", "on_stop": "person"}
    edges = [*FORK, (["x", "y"], "j"), ("person", "x"), ("j", END)]
    graph = flow_of(*edges, x=agent, person=lambda state: {"q": interrupt("Then what?")}).compile(InMemorySaver())
    assert run(graph, {"q": "bad"}, THREAD)["__interrupt__"]
    assert run(graph, Command(resume="good"), THREAD)["log"] == ["y", "j"]


@pytest.mark.filterwarnings("ignore:If .* stops")
def test_a_join_does_not_count_a_branch_of_an_earlier_run(run):
    x, y = ({"agent": picky(), "task": f"{{{key}}}", "into": "log", "on_stop": END} for key in "ab")
    graph = flow_of(*FORK, (["x", "y"], "j"), ("j", END), x=x, y=y).compile(InMemorySaver())
    for given in ({"a": "one", "b": "bad"}, {"a": "bad", "b": "two"}):
        with pytest.raises(AgentStopped):
            run(graph, given, THREAD)
    assert run(graph, {"a": "3", "b": "4"}, THREAD)["log"] == ["one", "two", "3", "4", "j"]


@pytest.mark.filterwarnings("ignore:If .* stops")
def test_a_fork_knows_of_a_join_that_was_skipped_before_it(run):
    agent = {"agent": picky(), "task": "{q}", "into": "a", "on_stop": "person"}
    graph = flow_of(*FORK, (["x", "y"], "j"), ("j", END), ("person", END), x=agent).compile(InMemorySaver())
    with pytest.raises(AgentStopped):
        run(graph, {"q": "bad"}, THREAD)
    before = {state.next: state.config for state in graph.get_state_history(THREAD)}
    with pytest.raises(AgentStopped, match="its join 'j'"):
        run(graph, None, before["person",])
    assert run(graph, None, graph.update_state(before["x", "y"], {"q": "good"}))["log"] == ["y", "j"]


@pytest.mark.filterwarnings("ignore:If .* stops")
def test_a_skipped_join_stops_the_workflow_around_it(run):
    inner = joining(*FORK, (["x", "y"], "j"), on_stop=END).compile()
    step = {"agent": inner, "inputs": {"q": "q"}, "into": "a", "on_stop": "person"}
    result = run(flow_of((START, "x"), ("x", END), ("person", END), x=step).compile(), {"q": ""})
    assert result["log"] == ["person"]


@pytest.mark.parametrize("way", ["listed", "unlisted", "command"])
@pytest.mark.parametrize("starts", [["each", "y"], ["each"]])
def test_an_empty_list_that_skips_a_join_raises(run, way, starts):
    def sends(state):
        return [Send("each", {}) for _ in state["q"]]

    flow = flow_of((START, "y"), ("y", END), (starts, "j"), ("j", END)).add_edge(START, "split")
    if way == "command":
        flow.add_node("split", lambda state: Command(goto=sends(state)), destinations=("each",))
    else:
        flow.add_node("split", lambda state: {}).add_conditional_edges(
            "split", sends, ["each"] if way == "listed" else None
        )
    assert run(flow.compile(), {"q": "ab"})["log"] == ["y", "each", "each", "j"]
    with pytest.raises(AgentStopped, match="'j' had run, since 'split' went on to an empty list"):
        run(flow.compile(), {"q": ""})


class Batch(TypedDict, total=False):
    items: list[str]
    item: str
    results: Annotated[list[str], operator.add]
    notes: Annotated[list[str], operator.add]


class BatchModel(BaseModel):
    items: list[str]
    item: str = ""
    results: Annotated[list[str], operator.add] = []
    notes: Annotated[list[str], operator.add] = []


def fan_out(agent, schema=Batch, **options):
    def sends(state):
        return [Send("check", {"item": item}) for item in dict(state)["items"]]

    flow = Workflow(schema).add_agent("check", agent, task="{item}", into="results", **options)
    return flow.add_conditional_edges(START, sends, ["check"])


@pytest.mark.parametrize("schema", [Batch, BatchModel])
def test_on_stop_runs_for_each_stopped_item_and_sees_the_state(run, schema):
    def record(state):
        assert isinstance(state, BatchModel) == (schema is BatchModel)
        return {"notes": [f"{dict(state)['item']} of {len(dict(state)['items'])}"]}

    flow = fan_out(picky(), schema, on_stop="record").add_node(record).add_edge("check", END).add_edge("record", END)
    result = run(flow.compile(InMemorySaver()), {"items": ["a", "bad 1", "b", "bad 2"]}, THREAD)
    assert (result["results"], result["notes"]) == (["a", "b"], ["bad 1 of 4", "bad 2 of 4"])


def test_a_stopped_item_passes_through_a_second_agent_and_a_pause(run):
    flow = fan_out(picky(), on_stop="again").add_agent("again", picky(), task="{item}", into="results", on_stop="ask")
    flow.add_node("ask", lambda state: {"notes": [interrupt(state["item"])]})
    graph = flow.add_edge("check", END).add_edge("again", END).add_edge("ask", END).compile(InMemorySaver())
    questions = run(graph, {"items": ["bad 1", "a", "bad 2"]}, THREAD)["__interrupt__"]
    result = run(graph, Command(resume={each.id: each.value.upper() for each in questions}), THREAD)
    assert (result["results"], result["notes"]) == (["a"], ["BAD 1", "BAD 2"])


def test_an_on_stop_node_that_gathers_the_results_runs_once(run):
    flow = fan_out(picky(), on_stop="report").add_node("report", lambda state: {"notes": ["+".join(state["results"])]})
    graph = flow.add_edge("check", "report").add_edge("report", END).compile()
    assert run(graph, {"items": ["a", "bad", "b", "bad"]})["notes"] == ["a+b"]


def test_only_a_given_budget_caps_a_fan_out(run):
    flow, items = fan_out(picky()).add_edge("check", END), [str(number) for number in range(35)]
    result = run(flow.compile(), {"items": items})
    assert result["results"] == items and result["usage"].model_calls == 35
    with pytest.raises(AgentStopped, match="10 model calls"):
        run(flow.compile(budget=Budget(model_calls=10)), {"items": items})


def test_the_default_budget_ends_a_loop_of_agents(run):
    flow = flow_of((START, "x"), x={"agent": picky(), "task": "again", "into": "a"})
    with pytest.raises(AgentStopped, match="30 model calls"):
        run(flow.add_conditional_edges("x", lambda state: "x", ["x", END]).compile(), {})
