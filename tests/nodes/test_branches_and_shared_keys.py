"""The paths of a workflow's own nodes, and the keys that a team or a hook shares with the graph around it."""

import operator
from typing import Annotated, TypedDict

from langchain.agents.middleware import before_model
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command

from tests.graphs.test_agent_nodes import approved, echo, fan_out, mailed
from tests.kit import THREAD, Shop, records
from wayline import NodeRuntime, Workflow, build_agent, build_team
from wayline.testing import ScriptedModel, call
from wayline.view.rows import walk
from wayline.view.run import RunView


def test_all_the_work_of_a_sent_node_has_its_branchs_path():
    shop = Shop()

    def work(state, runtime: NodeRuntime):
        runtime.ask(state["topic"], model=echo())
        echo().invoke(state["topic"])
        runtime.call("mail", {"to": state["topic"]})
        return build_agent(echo()).invoke(state["topic"])

    graph = fan_out(lambda flow: flow.add_node(work)).compile(InMemorySaver(), tools=shop.tools, approve=["mail"])
    before, after = approved(graph, {})
    assert mailed(after) == {"Ann": ("work[0]",), "Bob": ("work[1]",)}
    assert {event.path for event in [*before, *after] if event.kind != "visit"} == {("work[0]",), ("work[1]",)}
    values = graph.get_state(THREAD).values
    assert len(records(values, "model")) == 6
    calls = [[each.label for each in walk([row]) if each.kind == "call"] for row in RunView(values).rows]
    assert calls == [['mail(to="Ann")'], ['mail(to="Bob")']]


class Cart(TypedDict):
    items: Annotated[list[str], operator.add]
    last: str


def put(item: str) -> Command:
    """Put an item in the cart."""
    return Command(update={"items": [item], "last": item})


def team(item):
    def member(name, script):
        return build_agent(ScriptedModel(script), [put], name=name, description="Shops.", state_schema=Cart)

    desk = member("desk", [call("put", item="bag"), call("transfer_to_till")])
    return build_team([desk, member("till", [call("put", item=item), "Done."])], description="Shops.")


def test_teams_side_by_side_each_add_their_own_items(run):
    flow = Workflow(Cart)
    for item in ("jam", "oil"):
        flow.add_agent(item, team(item), task="Shop", inputs={"items": "items"}, into={"items": "items"})
        flow.add_edge(START, item).add_edge(item, END)
    assert run(flow.compile(), {"items": ["tea"]})["items"] == ["tea", "bag", "jam", "bag", "oil"]


def test_a_team_as_a_subagent_works_on_its_callers_values(run):
    lead = build_agent(ScriptedModel([call("team", task="Shop"), "Done."]), [team("jam")], state_schema=Cart)
    result = run(lead, {"task": "Shop", "items": ["tea"]})
    assert (result["items"], result["last"]) == (["tea", "bag", "jam"], "jam")


def test_a_subagents_hook_sees_its_callers_values(run):
    seen = []
    look = before_model(lambda state, runtime: seen.append(state["items"]), name="look")
    helper = build_agent(echo(), name="helper", description="Helps.", state_schema=Cart, middleware=[look])
    lead = build_agent(ScriptedModel([call("helper", task="Look"), "Done."]), [helper], state_schema=Cart)
    run(lead, {"task": "Look", "items": ["tea"]})
    assert seen == [["tea"]]
