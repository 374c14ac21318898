import re
import shutil
import socket
import threading
from xml.etree import ElementTree

import pytest
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from tests.graphs.test_workflow import AGENT, flow_of
from tests.kit import Shop, plan, step
from wayline import Step, build_agent, draw, extras
from wayline.errors import AuthorError
from wayline.state.strategy import STRATEGIES
from wayline.testing import ScriptedModel, call
from wayline.view import live
from wayline.view.run import RunView
from wayline.view.timeline import mark_critical, spans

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
    assert "think" in texts(draw(flow.compile()).svg) and "think" in texts(flow._repr_mimebundle_()["image/svg+xml"])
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
    assert (
        "<script" not in picture.html and "\x1b" not in picture.html and "characters</span></summary>" in picture.html
    )


def test_the_critical_path_follows_what_was_waited_for():
    fast_is_done = threading.Event()

    def slow() -> None:
        fast_is_done.wait(10)
        threading.Event().wait(0.1)

    def fast() -> None:
        fast_is_done.set()

    fixed = plan(step("E1", "slow"), step("E2", "fast"), step("E3", "fast", after=["E1", "E2"]))
    found = spans(RunView(build_agent(ScriptedModel(["ok"]), [slow, fast], plan=fixed).invoke("go")).root)
    mark_critical(found)
    assert [span.label.split()[0] for span in found if span.critical] == ["E1", "E3", "solver"]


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


@pytest.mark.outside
def test_a_report_unfolds_in_a_browser_and_asks_nothing_of_the_network(tmp_path):
    from playwright.sync_api import sync_playwright

    report, requests = draw(replanned()).save(tmp_path / "run.html"), []
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet) as browser,
    ):
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: requests.append("a script ran"))
        page.goto(report.as_uri())
        step_four = page.locator("details", has=page.locator("summary b", has_text="E4"))
        inside = step_four.get_by_text('stock(sku="K7")')
        assert not inside.is_visible()
        step_four.locator("summary").first.click()
        assert inside.is_visible()
        spills = page.evaluate("""() => [...document.querySelectorAll('svg text')].filter(text => {
            const box = text.parentNode.firstChild.tagName === 'title' && text.getAttribute('text-anchor') === 'middle'
            const a = text.getBoundingClientRect()
            const b = (box ? text.parentNode.children[1] : text.closest('svg')).getBoundingClientRect()
            return a.left < b.left || a.right > b.right }).map(text => text.textContent)""")
    assert (requests, spills) == ([report.as_uri()], [])
