"""Sleeps, events, questions and approvals that expire, in pictures."""

import json
import re
import time
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command

from tests.browser import NASTY, watched_page
from tests.engine.run.test_waits import DAY, Desk
from tests.kit import THREAD
from tests.view.test_programs import texts
from wayline import NodeRuntime, Plan, Workflow, build_agent, draw
from wayline.events import to_json
from wayline.testing import Clock, ScriptedModel
from wayline.view.flow import Flow
from wayline.view.picture import run_in
from wayline.view.rows import walk
from wayline.view.run import RunView
from wayline.view.timeline import running_time

ORDERS = """\
def chase(order):
    try:
        wait_for(order, 3 * 86400)
    except TimeoutError:
        return "unpaid"
    sleep(7200)
answer = parallel(chase(order) for order in "ABC")"""


@pytest.fixture(autouse=True)
def clock():
    with Clock() as clock:
        yield clock


def view(graph):
    return RunView(run_in(graph.get_state(THREAD)))


def undated(text):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [^\s,.]+", "THEN", text).replace(", the first until", " until")


def boxes(run, kind="wait", number=-1):
    shapes = list(run.plans())[number].diagram.walk()
    return [(undated(shape.label), shape.status) for shape in shapes if shape.kind == kind]


def waits(rows):
    return [(row.label, row.status, undated(row.note)) for row in walk(rows) if row.kind == "wait"]


def started(program):
    (agent := Desk().agent(program)).invoke({"task": "go"}, THREAD)
    return agent


def test_a_plans_waits_have_boxes_of_their_own_kind():
    picture = draw(plan := Plan.parse("sleep(5)\nif ask_user('Go?', bool):\n    mail(wait_for('paid'))"))
    assert [shape.kind for shape in Flow(plan).diagram.walk()] == ["end", "wait", "wait", "wait", "tools", "end"]
    assert '[/"line 1 · sleep<br/>sleep(5)"/]' in picture.mermaid and "wait" in texts(picture.svg)


def test_each_branch_shows_its_wait_and_later_how_that_ended(clock):
    agent = started(ORDERS)
    clock.advance(DAY)
    agent.send_event(THREAD, "A", {"sum": 4})
    result = agent.invoke(None, THREAD)
    run = view(agent)
    assert boxes(run) == [
        ("line 4 · wait_for ×3\n1 came\n2 waiting until THEN", "paused"),
        ("line 7 · sleep\nwaiting until THEN", "paused"),
    ]
    assert waits(run.rows[-1].inside[-1].inside) == [
        ("wait_for('A')", "done", "came after 1 day"),
        ("sleep", "paused", "until THEN"),
        ("wait_for('B')", "paused", "until THEN"),
        ("wait_for('C')", "paused", "until THEN"),
    ]
    for paused in (result, to_json(result), agent.get_state(THREAD)):
        assert "Waiting for the event 'B' until THEN." in map(undated, texts(draw(paused).svg))
        assert "line 7 · sleep<br/>waiting until" in draw(paused).mermaid
    clock.advance(2 * DAY)
    run = RunView(result := agent.invoke(None, THREAD))
    assert boxes(run) == [
        ("line 4 · wait_for ×3\n1 came\n2 timed out", "done"),
        ("line 7 · sleep\nwoke after 2 days", "done"),
    ]
    assert '<b class="done">1 came, 2 timed out</b>' in draw(result).html
    assert "timed out after 3 days" in texts(draw(result).svg)
    assert "not taken" not in draw(result).mermaid  # the sandbox does not count what a branch of `parallel` catches


def test_calls_and_waits_on_one_line_are_told_apart():
    agent = started("answer = parallel(wait_for('a'), wait_for('b'), note(wait_for('c')), sleep(900))")
    agent.send_event(THREAD, "b")
    agent.invoke(None, THREAD)
    assert [status for _, status in boxes(view(agent))] == ["paused", "done", "paused", "paused"]
    assert boxes(view(agent), "tools") == [("line 2 · note", "")]


def test_days_of_waiting_do_not_flatten_the_timeline(clock):
    agent = started("note('a')\nsleep(timedelta(days=3))\nanswer = note('b')")
    paused_at = time.time()
    clock.advance(3 * DAY)
    result = to_json(agent.invoke(None, THREAD))
    for record in result["trace"]:  # a `Clock` does not move the records' times
        record["at"] += 3 * 86_400 * (record["at"] > paused_at)
    run = RunView(run_in(result))
    (run_time, _), last = running_time(run), run.rows[-1].end
    assert last > time.time() + 2 * 86_400 and run_time(last) < 600
    assert waits(run.rows) == [("sleep", "done", "woke after 3 days")]


@pytest.mark.parametrize("program", ["answer = refund('7')", "for order in '7':\n    answer = refund(order)"])
@pytest.mark.parametrize("ending", ["expired", "rejected"])
def test_an_expired_approval_is_told_from_a_rejection(clock, program, ending):
    run = view(agent := started(program))
    assert undated(run.questions[0]).endswith("\nExpires at THEN.")
    assert waits(run.rows) == [('approval of refund(order="7")', "paused", "until THEN")]
    (asked,) = agent.get_state(THREAD).interrupts
    clock.advance(2 * DAY * (ending == "expired"))
    run = RunView(agent.invoke(None if ending == "expired" else Command(resume={asked.id: {"type": "reject"}}), THREAD))
    ((label, status),) = boxes(run, "tools")
    assert label.endswith(f" · {ending}") and label.count(" · ") == 2 and status == ending
    assert {row.status for row in walk(run.rows) if row.kind in ("call", "step")} - {"done"} == {ending}


@pytest.mark.parametrize("name", ["sleep", "wait_for", "ask_user"])
@pytest.mark.parametrize(
    "program",
    ["answer = {0}('a')", "for x in 'ab':\n    answer = {0}(x) + llm(x)", "if not task:\n    {0}('a')\nanswer = 1"],
)
def test_a_tool_with_a_verbs_name_is_drawn_as_a_tool(name, program):
    def tool(text: str) -> str:
        """Do as the user's tool does."""
        return text

    tool.__name__ = name
    agent = build_agent(ScriptedModel(lambda messages: "ok"), [tool], plan=Plan.parse(program.format(name)))
    run = RunView(agent.invoke({"task": "go"}))
    ((label, _),) = boxes(run, "tools")
    assert boxes(run) == [] and label.endswith(f"{name} ×2" if "for x" in program else name)


class State(TypedDict, total=False):
    task: str


def test_a_workflows_nodes_each_show_their_own_waits():
    def collect(state: State, runtime: NodeRuntime) -> None:
        runtime.sleep(0)
        runtime.wait_for("paid", DAY)

    flow = Workflow(State).add_node(collect).add_edge(START, "collect").add_edge("collect", END)
    for name in ("ann", "bo"):
        agent = build_agent(ScriptedModel(), plan=Plan.parse("answer = ask_user(task)"))
        flow.add_node(name, lambda state, name=name, agent=agent: agent.invoke({"task": f"{name}?"}) and None)
        flow.add_edge(START, name).add_edge(name, END)
    (graph := flow.compile(checkpointer=InMemorySaver())).invoke({}, THREAD)
    run = view(graph)
    assert {shape.label: undated(shape.note) for shape in run.graph().shapes if shape.status == "paused"} == {
        "collect · paused": "wait_for('paid') until THEN",
        "ann · paused": "ask_user('ann?') with no deadline",
        "bo · paused": "ask_user('bo?') with no deadline",
    }
    assert {row.label: [label for label, *_ in waits(row.inside)] for row in run.rows} == {
        "collect": ["sleep", "wait_for('paid')"],
        "ann": ["ask_user('ann?')"],
        "bo": ["ask_user('bo?')"],
    }
    assert boxes(run, number=0) == boxes(run, number=1) == [("line 1 · ask_user\nwaiting with no deadline", "paused")]


def test_a_step_that_has_only_begun_to_wait_is_not_drawn_as_never_run():
    agent = build_agent(
        ScriptedModel(),
        Desk().tools,
        plan=Plan.parse("note('a')\nif task:\n    sleep(900)\nnote('b')"),
        checkpointer=InMemorySaver(),
    )
    agent.invoke({"task": "go"}, THREAD)
    (plan,) = (run := view(agent)).plans()
    assert plan.not_run == {4}
    assert (run.rows[-1].inside[-1].kind, len(waits(run.rows[-1].inside[-1].inside))) == ("step", 1)


def test_many_waits_fold_into_one_row_and_a_short_heading():
    run = view(started("answer = parallel(wait_for(f'e{n}') for n in range(60))"))
    (loop,) = [row for row in walk(run.rows) if row.kind == "loop"]
    assert (loop.label, loop.status, run.questions[-1]) == ("line 2: wait_for ×60", "paused", "… and 20 more.")


@pytest.fixture
def hostile():
    """A state in which a name, a payload and a question try to be markup."""
    agent = started(f"got = wait_for({NASTY!r})\nanswer = parallel(ask_user(got), wait_for({NASTY!r}))")
    agent.send_event(THREAD, NASTY, f'{NASTY}"/]\x1b[2J\x00')
    agent.invoke(None, THREAD)
    return agent.get_state(THREAD)


def test_names_questions_and_payloads_stay_text(hostile):
    picture = draw(hostile)
    assert any("<img" in text for text in texts(picture.svg))
    for shown in (picture.svg, picture.html, picture.mermaid):
        assert "<img src=x" not in shown and "\x1b" not in shown
    data = json.loads(re.search('id="data">(.*?)</script>', picture.html)[1])
    assert [row["key"] for row in data["rows"] if row["kind"] == "wait"] == ["line:2", "line:3", "line:3"]


@pytest.mark.outside
def test_a_waits_box_shows_its_payload_in_the_inspector(hostile, tmp_path):
    with watched_page(draw(hostile).save(tmp_path / "run.html").as_uri()) as page:
        assert f"Waiting for the event {NASTY!r}." in page.locator(".problem").inner_text()
        page.locator('.canvas [data-key="line:2"]').click()
        assert f"Payload\n{NASTY}" in page.locator(".details").inner_text()
        assert page.locator(".waited").all_inner_texts()[1:] == ["with no deadline"] * 2
