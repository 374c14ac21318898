"""The paths of a workflow's own nodes, and the keys that a team or a hook shares with the graph around it."""

import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import before_model
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send

from tests.graphs.test_agent_nodes import approved, echo, fan_out, mailed
from tests.kit import THREAD, Shop, records
from wayline import NodeRuntime, Workflow, build_agent, build_team
from wayline.engine.run.journal import FORMAT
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


@pytest.mark.parametrize("is_sent", [False, True])
def test_the_agents_that_one_node_invokes_have_different_paths(is_sent):
    shop = Shop()
    mailer = ScriptedModel(lambda seen: "Sent." if seen[-1].type == "tool" else call("mail", to=seen[-1].text))
    agent = build_agent(mailer, shop.tools, approve=["mail"])

    def work(state):
        agent.batch([state.get("topic", "") + each for each in "12"])

    flow = Workflow(Cart).add_node(work).add_edge(START, "work").add_edge("work", END)
    graph = (fan_out(lambda flow: flow.add_node(work)) if is_sent else flow).compile(InMemorySaver())
    result = graph.invoke({}, THREAD)
    while asked := result.get("__interrupt__"):
        result = graph.invoke(Command(resume={each.id: {"type": "approve"} for each in asked}), THREAD)
    paths = ["work[0.1]", "work[0]", "work[1.1]", "work[1]"] if is_sent else ["work", "work[1]"]
    assert (sorted(write.path[0] for write in result["ledger"]), len(set(shop.log))) == (paths, len(paths))
    assert len(RunView(graph.get_state(THREAD).values).rows) == len(paths) / 2


@pytest.mark.parametrize(
    ("targets", "paths"),
    [
        (["one"], {()}),
        (["one", "two"], {("one",), ("two",)}),
        ([Send("one", {"messages": [each]}) for each in "AB"], {("one[0]",), ("one[1]",)}),
    ],
)
def test_agents_side_by_side_in_a_plain_graph_stream_under_different_paths(targets, paths):
    def tell(runtime: ToolRuntime) -> None:
        """Say how it goes."""
        runtime.stream_writer("Halfway")

    agent = build_agent(ScriptedModel(lambda seen: "Done." if seen[-1].type == "tool" else call("tell")), [tell])
    flow = StateGraph(MessagesState).add_node("one", agent).add_node("two", agent)
    graph = flow.add_conditional_edges(START, lambda state: targets).compile()
    events = [event for _, event in graph.stream({"messages": ["Hi"]}, stream_mode="custom", subgraphs=True)]
    assert ({event.path for event in events if event != "Halfway"}, events.count("Halfway")) == (paths, len(paths))


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (list[str], ["mine"]),
        (Annotated[list[str], operator.add], ["mine"]),
        (list[str] | str, "Hi"),
        (Annotated[list[str], lambda old, new: [*old, *([new] if isinstance(new, str) else new)]], ["mine", "Hi"]),
    ],
)
def test_a_parents_list_of_texts_is_not_the_agents_answer(hint, expected):
    flow = StateGraph(TypedDict("Quiz", {"messages": list, "answer": hint})).add_node("ask", build_agent(echo()))
    assert flow.add_edge(START, "ask").compile().invoke({"messages": ["Hi"], "answer": ["mine"]})["answer"] == expected


@pytest.mark.parametrize("kind", [StateGraph, Workflow])
def test_a_node_may_hand_only_its_configurable_to_another_thread(kind):
    def work(state, config):
        with ThreadPoolExecutor() as pool:
            job = pool.submit(build_agent(echo()).invoke, "Hi", {"configurable": config["configurable"]})
        return {"last": job.result()["answer"]}

    graph = kind(Cart).add_node(work).add_edge(START, "work").add_edge("work", END).compile(InMemorySaver())
    assert graph.invoke({}, THREAD)["last"] == "Hi"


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


def test_a_subagent_in_a_run_of_an_older_format_keeps_its_own_state(monkeypatch):
    monkeypatch.setattr("wayline.engine.run.child.FORMAT", FORMAT + 1)
    script = [call("put", item="jam"), "Done."]
    helper = build_agent(ScriptedModel(script), [put], name="helper", description="Shops.", state_schema=Cart)
    lead = build_agent(ScriptedModel([call("helper", task="Shop"), "Done."]), [helper], state_schema=Cart)
    assert lead.invoke({"task": "Shop", "items": ["tea"]}, THREAD)["items"] == ["tea"]


@pytest.mark.parametrize(
    ("callers", "own", "given"),
    [
        (list[str], Annotated[list[str], operator.add], ["tea"]),
        (Annotated[list[str], operator.add], list[str], ["tea"]),
        (int, list[str], 3),
    ],
)
def test_a_key_that_a_subagent_declares_otherwise_is_its_own(callers, own, given):
    script, schema = [call("put", item="jam"), "Done."], TypedDict("Own", {"items": own, "last": str})
    helper = build_agent(ScriptedModel(script), [put], name="helper", description="Shops.", state_schema=schema)
    script, schema = [call("helper", task="Shop"), "Done."], TypedDict("Callers", {"items": callers, "last": str})
    result = build_agent(ScriptedModel(script), [helper], state_schema=schema).invoke({"task": "Shop", "items": given})
    assert (result["items"], result["last"]) == (given, "jam")


def test_a_subagents_hook_sees_its_callers_values(run):
    seen = []
    look = before_model(lambda state, runtime: seen.append(state["items"]), name="look")
    helper = build_agent(echo(), name="helper", description="Helps.", state_schema=Cart, middleware=[look])
    lead = build_agent(ScriptedModel([call("helper", task="Look"), "Done."]), [helper], state_schema=Cart)
    run(lead, {"task": "Look", "items": ["tea"]})
    assert seen == [["tea"]]
