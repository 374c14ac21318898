"""A user's nodes and middleware's hooks, in pictures of graphs and of runs."""

import xml.etree.ElementTree as ET

import pytest
from langchain.agents.middleware import AgentMiddleware, PIIMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage

from tests.kit import Shop, plan, step
from wayline import Strategy, build_agent, draw, node
from wayline.testing import ScriptedModel, call
from wayline.view.diagram import of_graph
from wayline.view.run import RunView


@node(after="answer", outcomes={"wrong": "plan"})
def verify(state, runtime):
    runtime.call("add", {"a": int(state["answer"]), "b": 1})
    return None if runtime.ask("Right?") == "OK" else {"outcome": "wrong"}


def passing(name, **place):
    return node(name=name, **place)(lambda state: None)


def replans(diagram):
    return {(edge.start.label, edge.end.label) for edge in diagram.edges if edge.style == "replan"}


def test_a_nodes_replan_edge_and_its_calls_are_drawn():
    script = [plan(step("E1", "stock", sku="K7")), "40", "No", plan(step("E2", "stock", sku="M2")), "2", "OK"]
    strategy, nodes = Strategy.named("rewoo", replan="on_failure"), [verify, passing("note", before="plan")]
    agent = build_agent(ScriptedModel(script), Shop().tools, strategy=strategy, nodes=nodes)
    assert replans(of_graph(agent, True)) == {("review", "note"), ("solve", "note"), ("verify", "note")}

    run = RunView(agent.invoke({"task": "Count"}))
    assert replans(run.path()) == {("verify ×2", "note ×2")}
    assert {("verify ×2", "model"), ("note ×2", "fixed")} <= {(each.label, each.kind) for each in run.path().shapes}
    calls = [(row.label, inner.name) for row in run.rows for inner in row.inside if inner.kind == "call"]
    assert calls == [("execute", "stock"), ("verify", "add")] * 2


@pytest.mark.parametrize(("strategy", "hooks"), [("react", 2), ("auto", 1)])
def test_what_a_turn_passes_is_inside_the_react_box_in_order(strategy, hooks):
    nodes = [passing("guard", before="act"), passing("note", after="act")]
    agent = build_agent(ScriptedModel(), strategy=strategy, nodes=nodes, middleware=[PIIMiddleware("email")])
    box = next(shape for shape in of_graph(agent, True).shapes if shape.label == "ReAct")
    hook = ["PIIMiddleware[email]"]
    assert [shape.label for shape in box.inside] == [*hook, "think", *hook * (hooks - 1), "guard", "act", "note"]
    assert {"guard", "note", *hook} <= {shape.label for shape in of_graph(agent, False).shapes}


def test_a_hooks_name_stays_text():
    class Odd(AgentMiddleware):
        name = '<b>"a.b"</b>[x]'

        def before_model(self, state, runtime):
            return None

    agent = build_agent(ScriptedModel(["2"]), middleware=[Odd()])
    for picture in (draw(agent), draw(agent.invoke({"task": "Count"}))):
        words = [each.text for each in ET.fromstring(picture.svg).iter("{http://www.w3.org/2000/svg}text")]
        assert "before_model" in words
        assert any(each.startswith(Odd.name) for each in words)
        assert Odd.name not in picture.mermaid + picture.html


def test_a_call_that_middleware_answered_is_no_persons_decision_and_no_tool_call():
    @wrap_tool_call
    def cached(request, handler):
        return ToolMessage("40", tool_call_id=request.tool_call["id"])

    agent = build_agent(ScriptedModel([call("stock", sku="K7"), "40"]), Shop().tools, middleware=[cached])
    result = agent.invoke({"task": "Count"})
    assert "middleware answered" in draw(result).html
    assert "person" not in draw(result).html
    assert RunView({"trace": result["trace"]}).usage.tool_calls == result["usage"].tool_calls == 0
