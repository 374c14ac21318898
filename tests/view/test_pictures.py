import re
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from tests.graphs.test_workflow import AGENT, flow_of
from tests.kit import THREAD, Shop, plan, step
from tests.view.scenes import claims, wide_plan
from wayline import Plan, Step, build_agent, draw, extras
from wayline.errors import AuthorError
from wayline.events import ModelCall, Usage
from wayline.state.strategy import STRATEGIES
from wayline.testing import ScriptedModel, call
from wayline.view import live
from wayline.view.canvas import wrap
from wayline.view.rows import Row, walk
from wayline.view.run import RunView
from wayline.view.timeline import critical_path, ticks

NASTY = '"]) <script>alert(1)</script> 规划😀 \\N &amp; \x1b'


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *args: pytest.fail("a picture used the network"))


def texts(svg):
    return [node.text or "" for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def replanned():
    def odd(text: str) -> str:
        return NASTY * 200

    first = plan(step("E1", "odd", text=NASTY), step("E2", "stock", sku="??"), step("E3", "add", a="#E2", b=1))
    script = [first, "CANNOT: no", plan(Step(id="E4", goal=NASTY)), call("stock", sku="K7"), "forty", NASTY]
    return build_agent(ScriptedModel(script), [odd, *Shop().tools], strategy="hybrid").invoke(NASTY)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_agent_displays_its_own_nodes(strategy):
    agent = build_agent(ScriptedModel(), strategy=strategy)
    shown = texts(agent._repr_mimebundle_()["image/svg+xml"])
    assert set(agent.builder.nodes) <= set(shown)
    assert ("replan" in shown) == (strategy in ("plan_execute", "hybrid", "hierarchical", "auto"))


def test_subgraphs_open_and_close():
    flow = flow_of((START, "x"), ("x", END), x=AGENT)
    assert "think" in texts(draw(flow.compile(), open_agents=True).svg)
    closed = texts(draw(claims()).svg)
    assert "think" not in closed and {"react · ScriptedModel", "overdue, customer, remind"} <= set(closed)
    assert "think" not in texts(draw(flow.compile(), expand=False).svg)
    assert {"ReAct", "answer"} <= (
        closed := set(texts(draw(AGENT["agent"], expand=False).svg))
    ) and "think" not in closed


def test_any_langgraph_graph_with_any_names():
    names = ["规划", "查询(订单)", "x[0]", "end", '"<b>']
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([])).add_edge(START, "规划")
    for name in names:
        builder.add_node(name, lambda state: None)
    builder.add_conditional_edges("规划", lambda state: "", {f"to {name}": name for name in names})
    builder.add_conditional_edges("end", lambda state: "")
    picture = draw(builder.compile())
    assert {*names, "to x[0]", "tool calls"} <= set(texts(picture.svg))
    assert all(
        re.fullmatch(r'  n\d+(\W+"[^"<>]+"\W+| \S+(\|"[^"<>|]+"\|)? n\d+)', row)
        for row in picture.mermaid.splitlines()[1:]
    )

    @entrypoint()
    def functional(value):
        return value

    assert "functional" in texts(draw(functional).svg)


def test_a_plan_displays_its_dependencies():
    shown = plan(step("E1", "a"), step("E2", "a"), step("E3", "a", x="#E1", after=["E2"]))
    assert draw(shown).mermaid.splitlines()[-2:] == ["  n0 --> n2", "  n1 -.-> n2"]
    assert "E3" in texts(shown._repr_mimebundle_()["image/svg+xml"])


def test_a_run_shows_visits_statuses_and_what_the_replan_changed():
    picture = draw(replanned())
    shown = texts(picture.svg)
    assert {"plan ×2", "replan", "E2 · failed", "E3 · skipped", "E1 · kept · done", "E4 · new · done"} <= set(shown)
    assert 'Dropped E2 = stock(sku="??")' in shown
    assert "<script>alert" not in picture.html and "\x1b" not in picture.html
    assert "characters</span></summary>" in picture.html


def test_the_critical_path_follows_what_was_waited_for():
    fast_is_done = threading.Event()

    def slow() -> None:
        fast_is_done.wait(10)
        threading.Event().wait(0.1)

    def fast() -> None:
        fast_is_done.set()

    fixed = plan(step("E1", "slow"), step("E2", "fast"), step("E3", "fast", after=["E1", "E2"]))
    rows = RunView(build_agent(ScriptedModel(["ok"]), [slow, fast], plan=fixed).invoke("go")).rows
    assert {row.label.split()[0] for row in critical_path(rows, is_agent=True)} == {"E1", "E3", "solver"}


def test_a_step_that_starts_while_its_plan_is_written_waited_for_the_planner():
    planner = ModelCall(role="planner", usage=Usage(), at=0, seconds=2)
    found = [Row("model", "planner", 0, 2, record=planner), Row("call", "E1", 1, 3, step=step("E1", "a"))]
    assert critical_path(found, is_agent=True) == set(found)


def test_each_call_of_a_subagent_holds_its_own_run_even_if_a_node_has_its_name():
    helper = build_agent(ScriptedModel(["one", "two"]), name="begin", description="Helps.")
    script = [call("begin", task="a"), call("begin", task="b"), "Done."]
    rows = RunView(build_agent(ScriptedModel(script), [helper]).invoke("go")).rows
    told = [[inner.label for inner in row.inside if inner.kind == "note"] for row in walk(rows) if row.kind == "call"]
    assert told == [["task: a", "answer: one"], ["task: b", "answer: two"]]


def test_a_workflows_agent_that_still_runs_is_not_shown_inside_the_node_before():
    records = flow_of((START, "a"), ("a", "x"), ("x", END), x=AGENT).compile().invoke({"q": "hi"})["trace"]
    so_far = [each for each in records if each.kind != "finish" and getattr(each, "node", "") != "x"]
    rows = RunView({"trace": so_far}, running=True).rows
    assert [(row.label, row.status) for row in rows] == [("a", "done"), ("x", "running")]


def test_a_trace_without_its_graph_still_shows_kinds_and_the_replan():
    records = [replace(each, graph=None) if each.kind == "visit" else each for each in replanned()["trace"]]
    assert RunView({"trace": records}).graph().shapes[1].kind == "model"
    assert draw({"trace": records}).mermaid == draw(replanned()).mermaid


def test_a_workflows_path_has_only_the_edges_that_were_taken():
    flow = flow_of(
        (START, "a"), (START, "b"), ("a", "c"), ("b", "d"), ("d", "x"), (["c", "x"], "j"), ("j", END), x=AGENT
    )
    edges = RunView(flow.compile().invoke({"q": "hi"})).path().edges
    assert {edge.start.label[0] + edge.end.label[0] for edge in edges} == {"ac", "bd", "dx", "cj", "xj"}


def test_without_the_extra_display_is_mermaid(monkeypatch):
    monkeypatch.setattr(extras, "has", lambda extra: False)
    assert AGENT["agent"]._repr_mimebundle_()["text/plain"].startswith("flowchart")
    assert "flowchart" in draw(replanned()).html
    with pytest.raises(AuthorError, match=r"wayline\[notebook\]"):
        draw(AGENT["agent"]).svg  # noqa: B018


def test_bad_input_is_named(tmp_path):
    with pytest.raises(AuthorError, match="draw takes a graph"):
        draw({"answer": "x"})
    with pytest.raises(AuthorError, match=r"\.svg, \.html or \.mmd"):
        draw(AGENT["agent"]).save(tmp_path / "a.png")


def test_the_live_view_shows_a_step_while_it_runs(monkeypatch):
    frames = []
    monkeypatch.setattr("IPython.display.DisplayHandle.update", lambda self, picture: frames.append(picture.html))
    result = live(
        build_agent(ScriptedModel(), Shop().tools, plan=plan(step("E1", "stock", sku="K7"), answer="#E1")),
        {"task": "go"},
    )
    assert result["answer"] == "40" and any("E1 · running" in frame for frame in frames)
    assert frames[-1] == draw(result).html


def test_the_live_view_catches_up_while_a_step_is_slow_and_shows_a_failure(monkeypatch):
    has_shown, frames = threading.Event(), []

    def update(self, picture):
        frames.append(picture.html)
        if "E1 · done" in frames[-1] and "E2 · running" in frames[-1]:
            has_shown.set()

    def slow() -> bool:
        return has_shown.wait(30)

    monkeypatch.setattr("IPython.display.DisplayHandle.update", update)
    fixed = plan(step("E1", "stock", sku="K7"), step("E2", "slow"))
    with pytest.raises(RuntimeError):
        live(build_agent(ScriptedModel([RuntimeError("no model")]), [slow, *Shop().tools], plan=fixed), {"inputs": {}})
    assert has_shown.is_set() and "solve · failed" in frames[-1] and "RuntimeError: no model" in frames[-1]


def test_the_live_view_shows_which_node_of_a_workflow_failed(monkeypatch):
    frames = []
    monkeypatch.setattr("IPython.display.DisplayHandle.update", lambda self, picture: frames.append(picture.html))
    with pytest.raises(ValueError, match="negative"):
        live(claims(), {"claim": "Hail", "amount": -40})
    assert "pay · failed" in frames[-1]


@pytest.mark.parametrize("as_program", [False, True])
def test_a_wide_plan_fits_a_page(as_program):
    wide = wide_plan().invoke("Remind six.")["plan"]
    svg = draw(Plan.from_python(wide.to_python()) if as_program else wide).svg
    assert int(ElementTree.fromstring(svg).get("width")) < 1050


def test_labels_break_between_words_and_ticks_are_round():
    assert wrap('send_reminder(customer_email="ann@example.com")', 28, 3) == [
        "send_reminder(customer_",
        'email="ann@example.com")',
    ]
    assert wrap("one two three four five six", 13, 1) == ["one two…"]
    assert (ticks(0.73), ticks(47)) == (pytest.approx([0, 0.2, 0.4, 0.6]), [0, 10, 20, 30, 40])


def test_an_answers_markdown_is_rendered_and_its_html_links_and_images_stay_text():
    answer = "**Paid** <b>x</b> ![a](http://a.invalid/i) [b](javascript:x)\n\n- one\n- two"
    picture = draw(build_agent(ScriptedModel([answer])).invoke("Pay."))
    assert "<strong>Paid</strong> &lt;b&gt;x&lt;/b&gt; ![a](http://a.invalid/i) [b](javascript:x)" in picture.html
    assert "- one" in texts(picture.svg)


def test_a_failed_or_paused_thread_shows_where_and_why():
    flow = claims(checkpointer=InMemorySaver())
    with pytest.raises(ValueError, match="negative"):
        flow.invoke({"claim": "C-7", "amount": -5}, THREAD)
    page = draw(flow.get_state(THREAD)).html
    assert "pay · failed" in page and "cannot be negative" in page and "unfinished</b>" not in page

    fixed = plan(step("E1", "stock", sku="K7"), step("E2", "mail", to="ann", after=["E1"]))
    agent = build_agent(ScriptedModel(), Shop().tools, plan=fixed, approve=["mail"], checkpointer=InMemorySaver())
    agent.invoke({"inputs": {}}, THREAD)
    page = draw(agent.get_state(THREAD)).html
    assert "execute · paused" in page and "E1 · done" in page


def test_a_notebook_gets_an_image_that_needs_no_script_style_or_svg():
    for subject in (claims(), replanned()):
        shown = draw(subject)._repr_mimebundle_()["text/html"].rpartition("</iframe>")[2]
        assert '<img alt="diagram" src="data:image/svg+xml' in shown and "<script" not in shown


@pytest.mark.parametrize(
    "subject",
    ["Plan.from_python('answer = 1')", "build_agent(ScriptedModel())", "Workflow(TypedDict('State', {'n': int}))"],
)
def test_a_notebook_gets_the_picture_without_importing_the_view(subject):
    program = f"""
import sys, wayline
assert "pydantic" not in sys.modules
from typing import TypedDict
from wayline import {subject.partition("(")[0].partition(".")[0]}
from wayline.testing import ScriptedModel
subject = {subject}
assert "wayline.view" not in sys.modules
print(subject._repr_mimebundle_(include=None, exclude=None)["image/svg+xml"])
"""
    assert subprocess.check_output([sys.executable, "-c", program]).startswith(b"<svg")
