import asyncio
import operator
import sqlite3
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from tests.engine.calls.test_writes import chain, ledger
from tests.kit import THREAD, Shop, assert_sendable, said, step
from wayline import Step, Workflow, build_agent
from wayline.errors import ProviderError, ResumeError
from wayline.testing import ScriptedModel, call

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
BOTH = [call("add", a=1, b=1), call("mail", to="ann")]


class Ticket(TypedDict, total=False):
    task: str
    note: str
    log: Annotated[list[str], operator.add]
    answer: str


def desk(kind, shop, saver=None):
    """It adds, and then waits for approval of a mail, inside one node."""
    model = ScriptedModel(lambda m: "sent" if any(each.type == "tool" for each in m) else BOTH)
    fixed = {
        "plan": chain(step("E1", "add", a=1, b=1), step("E2", "mail", to="ann"), answer="sent"),
        "agent step": chain(Step(id="E1", goal="Do both."), answer="#E1"),
    }.get(kind)
    agent = build_agent(model, shop.tools, plan=fixed, approve=["mail"])
    if kind == "workflow":
        flow = Workflow(Ticket).add_agent("desk", agent, task="{task}", into="answer")
        flow.add_node("side", lambda state: shop.log.append("side") or {"log": ["side"]})
        agent = (
            flow.add_edge(START, "desk").add_edge("desk", END).add_edge(START, "side").add_edge("side", END).compile()
        )
    return agent.copy({"checkpointer": saver or InMemorySaver()})


KINDS = ["react", "plan", "agent step", "workflow"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["sync", "async", "sqlite"])
def test_a_question_survives_updates_and_nothing_is_repeated(kind, way):
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False)) if way == "sqlite" else None
    graph = desk(kind, shop := Shop(), saver)
    (question,) = graph.invoke({"task": "go"}, THREAD)["__interrupt__"]
    before = list(shop.log)
    for text in ("one", "two"):
        values = {"note": text, "log": [text]} if kind == "workflow" else {"messages": [("user", text)]}
        config = (
            asyncio.run(graph.aupdate_state(THREAD, values)) if way == "async" else graph.update_state(THREAD, values)
        )
        assert graph.get_state(THREAD).interrupts == (question,)
    assert graph.invoke(None, THREAD)["__interrupt__"] == [question]
    result = graph.invoke(Command(resume={question.id: APPROVE}), config)
    assert (result["answer"], shop.log, len(result["ledger"])) == ("sent", [*before, ("mail", "ann")], 2)
    stored = graph.get_state(THREAD).values
    if kind == "workflow":
        assert (stored["note"], sorted(stored["log"])) == ("two", ["one", "side", "two"])
    else:
        assert stored["messages"] == result["messages"] and said(result["messages"]).startswith("go\none\ntwo\n")
        assert_sendable(result["messages"])


@pytest.mark.parametrize("kind", KINDS)
def test_going_on_from_the_newest_checkpoint_repeats_nothing(run, kind):
    graph = desk(kind, shop := Shop())
    questions, before = run(graph, "go", THREAD)["__interrupt__"], list(shop.log)
    for config in (graph.get_state(THREAD).config, next(graph.get_state_history(THREAD)).config):
        assert (run(graph, None, config)["__interrupt__"], shop.log) == (questions, before)


@pytest.mark.parametrize("kind", KINDS)
def test_an_older_checkpoint_takes_no_decision_and_asks_again(run, kind):
    graph = desk(kind, shop := Shop())
    (question,) = run(graph, "go", THREAD)["__interrupt__"]
    old = graph.get_state(THREAD).config
    run(graph, Command(resume={question.id: APPROVE}), THREAD)
    stored = list(graph.checkpointer.list(None))
    with pytest.raises(ResumeError, match="older checkpoint"):
        run(graph, Command(resume={question.id: REJECT}), old)
    assert list(graph.checkpointer.list(None)) == stored
    result, asked = run(graph, None, old), []
    while questions := result.get("__interrupt__"):
        asked += questions
        result = run(graph, Command(resume={each.id: REJECT for each in questions}), THREAD)
    assert asked and question.id not in [each.id for each in asked]
    assert (shop.log.count(("add", 1, 1)), shop.log.count(("mail", "ann"))) == (1, 1)


@pytest.mark.parametrize(
    "steer",
    [
        lambda graph: graph.update_state(THREAD, {"pending": None}),
        lambda graph: graph.update_state(THREAD, {"answer": "x"}, as_node="act"),
        lambda graph: graph.update_state(THREAD, {"mesages": []}),
        lambda graph: graph.update_state(THREAD, {"messages": [("nobody", "x")]}),
        lambda graph: graph.invoke(Command(goto="finish"), THREAD),
        lambda graph: graph.invoke(Command(update={"pending": None}), THREAD),
    ],
)
def test_what_cannot_be_supported_raises_and_leaves_the_thread(steer):
    graph = desk("react", Shop())
    graph.invoke({"task": "go"}, THREAD)
    stored = list(graph.checkpointer.list(None))
    with pytest.raises(ValueError):
        steer(graph)
    assert list(graph.checkpointer.list(None)) == stored


def test_an_update_of_an_older_checkpoint_is_a_fork_that_keeps_the_writes_before_it(run):
    model = ScriptedModel([call("mail", to="a"), call("mail", to="b"), "two", "one"])
    agent = build_agent(model, (shop := Shop()).tools, checkpointer=InMemorySaver())
    run(agent, "go", THREAD)
    old = [state for state in agent.get_state_history(THREAD) if state.next == ("think",)][1]
    result = run(agent, None, agent.update_state(old.config, {"messages": [("user", "Stop there.")]}))
    assert (result["answer"], ledger(result), len(shop.log)) == ("one", ['done: mail(to="a")'], 2)
    assert model.requests[-1][-1].text == "Stop there." and result["usage"].model_calls == 2


def test_a_run_that_crashed_goes_on_after_an_update(run):
    fixed = chain(step("E1", "mail", to="a"), Step(id="E2", prompt="Say."), answer="#E2")
    agent = build_agent(
        ScriptedModel([ProviderError("down"), "ok"]), (shop := Shop()).tools, plan=fixed, checkpointer=InMemorySaver()
    )
    with pytest.raises(ProviderError):
        run(agent, "go", THREAD)
    agent.update_state(THREAD, {"messages": [("user", "Hurry.")]})
    assert (run(agent, None, THREAD)["answer"], len(shop.log)) == ("ok", 1)


def test_a_finished_thread_takes_an_update_for_its_next_task(run):
    agent = build_agent(model := ScriptedModel(["a", "b"]), checkpointer=InMemorySaver())
    run(agent, "first", THREAD)
    agent.update_state(THREAD, {"messages": [("user", "My name is Ann."), ("ai", "Noted.")]})
    assert run(agent, "second", THREAD)["answer"] == "b" and "Ann" in said(model.requests[1])


def asking(node):
    return Workflow(Ticket).add_node("ask", node).add_edge(START, "ask").add_edge("ask", END).compile(InMemorySaver())


def test_a_workflows_own_node_keeps_its_question_or_can_be_stood_in_for():
    graph = asking(lambda state: {"answer": f"{interrupt('?')} {state['note']}"})
    graph.invoke({"note": "old"}, THREAD)
    graph.update_state(THREAD, {"note": "new"})
    (question,) = graph.get_state(THREAD).interrupts
    assert graph.invoke(Command(resume={question.id: "yes"}), THREAD)["answer"] == "yes new"
    graph.invoke({"note": "old"}, THREAD)
    graph.update_state(THREAD, {"answer": "mine"}, as_node="ask")
    assert (graph.get_state(THREAD).next, graph.get_state(THREAD).values["answer"]) == ((), "mine")


def test_a_pause_inside_another_librarys_subgraph_refuses_an_update():
    inner = StateGraph(Ticket).add_node("q", lambda state: {"answer": interrupt("?")}).add_edge(START, "q").compile()
    (graph := asking(inner)).invoke({"note": "old"}, THREAD)
    with pytest.raises(ResumeError, match="inside a subgraph"):
        graph.update_state(THREAD, {"note": "new"})
