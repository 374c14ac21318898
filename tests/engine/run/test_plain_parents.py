"""Races and forks of a plain `StateGraph`, which reads its thread and may write to it before that is locked."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.kit import THREAD
from tests.stopping import LONG, Gate, payer
from wayline import Plan, build_agent
from wayline.engine.run import locks
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel

TASK = {"task": "Pay."}
LOSING = {"configurable": {"thread_id": "t", "loses": True}}


class State(TypedDict, total=False):
    task: str
    answer: Any


def in_sequence(*nodes):
    named = [(f"node{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(State).add_sequence(named).add_edge(START, "node0")


def approving(paused):
    return Command(resume={paused["__interrupt__"][0].id: {"type": "approve"}})


def hold_loser(loser, config):
    if config["configurable"].get("loses"):
        loser.pay(0)


def race(graph, resume, loser):
    """Resume twice, holding the loser until the winner has returned. Return that result, and the loser's future."""
    with ThreadPoolExecutor() as pool, loser:
        losing = pool.submit(graph.invoke, resume, LOSING)
        loser.wait()
        return graph.invoke(resume, THREAD), losing


@pytest.mark.parametrize("asks", ["the agent", "the parent"])
@pytest.mark.parametrize("is_late", [False, True])
def test_racing_resumes_of_a_plain_parent_pay_once(asks, is_late, monkeypatch):
    """The loser has read the thread before the winner began, and gets to the agent during or after the winner's run."""
    monkeypatch.setattr(locks, "PATIENCE", 0.02)
    gate, loser = Gate(at=None if is_late else 0), Gate(at=0)
    first = payer(gate, 1, approve=["pay"] if asks == "the agent" else [])

    def ask(state, config):
        if asks == "the parent":
            interrupt("Pay?")
            hold_loser(loser, config)

    def pay(state, config):
        if asks == "the agent":
            hold_loser(loser, config)
        first.invoke(TASK)

    builder = StateGraph(State).add_sequence([ask, pay, ("again", payer(gate, 1, first=1))]).add_edge(START, "ask")
    graph = builder.compile(InMemorySaver())
    approved = approving(graph.invoke(TASK, THREAD))
    with ThreadPoolExecutor() as pool, gate, loser:
        losing = pool.submit(graph.invoke, approved, LOSING)
        loser.wait()
        winning = pool.submit(graph.invoke, approved, THREAD)
        winning.result() if is_late else gate.wait()
        loser.open()
        assert isinstance(losing.exception(), ResumeError)
    assert (winning.result()["answer"], gate.paid) == ("ok", [0, 1])


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("asks", ["the agent", "the parent"])
@pytest.mark.parametrize("steps_between", [0, 1, 12])
def test_a_loser_repeats_nothing_of_a_winner_that_has_paused_again(depth, asks, steps_between):
    def first(state, config):
        if asks == "the parent":
            interrupt("Pay?")
        hold_loser(loser, config)
        if asks == "the agent":
            opener.invoke(TASK)

    def confirm() -> str:
        """Confirm the order."""
        return "confirmed"

    gate, loser = Gate(), Gate(at=0)
    opener = payer(gate, 1, first=-1, approve=["pay"])
    plan = Plan.from_python(f"pay({steps_between})\nanswer = confirm()")
    last = build_agent(ScriptedModel([]), [gate.pay, confirm], plan=plan, approve=["confirm"])
    builder = in_sequence(first, *(payer(gate, 1, first=item) for item in range(steps_between)), last)
    for _ in range(depth):
        builder = in_sequence(builder.compile())
    graph = builder.compile(InMemorySaver())

    won, losing = race(graph, approving(graph.invoke(TASK, THREAD)), loser)
    is_a_tie_in_a_subgraph = depth and asks == "the parent" and not steps_between
    assert losing.result() == won if is_a_tie_in_a_subgraph else isinstance(losing.exception(), ResumeError)

    paused = graph.invoke(None, THREAD)
    if not depth and asks == "the parent":  # the loser's checkpoint has forked the thread
        assert "already made on another branch" in paused["__interrupt__"][0].value["description"]
    else:
        assert graph.invoke(approving(paused), THREAD)["answer"] == "confirmed"
    assert gate.paid == list(range(-1 if asks == "the agent" else 0, steps_between + 1))


def test_a_loser_does_not_finish_a_node_that_the_winner_has_finished_beside_a_paused_one():
    def pay(state, config):
        hold_loser(loser, config)
        agent.invoke(TASK)
        gate.pay("by the node itself")

    gate, loser = Gate(), Gate(at=0)
    agent = payer(gate, 1, approve=["pay"])
    builder = in_sequence(pay).add_node("wait", lambda state: interrupt("More?")).add_edge(START, "wait")
    graph = builder.compile(InMemorySaver())
    [question] = [each for each in graph.invoke(TASK, THREAD)["__interrupt__"] if each.value != "More?"]

    _, losing = race(graph, Command(resume={question.id: {"type": "approve"}}), loser)
    assert isinstance(losing.exception(), ResumeError) and gate.paid == [0, "by the node itself"]


def checkpoint_in_subgraph(graph, before):
    history = graph.get_state_history(graph.get_state(THREAD).tasks[0].state)
    return [state.config for state in history if state.next == (before,)][-1]


def test_a_fork_inside_a_subgraph_is_not_taken_for_a_race():
    def pay(state):
        payer(gate, 1, first=state["answer"]).invoke(TASK)
        return Command(update={"answer": state["answer"] + 1}, goto="node0" if state["answer"] < 2 else "wait")

    gate = Gate()
    inner = in_sequence(pay).add_node("wait", lambda state: interrupt("More?"))
    graph = in_sequence(inner.compile()).compile(InMemorySaver())
    graph.invoke({"answer": 0}, THREAD)
    for _ in range(2):  # the second fork stays in the first one's namespace
        paused = graph.invoke(None, checkpoint_in_subgraph(graph, before="node0"))
        while paused["__interrupt__"][0].value != "More?":
            paused = graph.invoke(approving(paused), THREAD)
    assert gate.paid == [0, 1, 2] * 3


def test_an_update_that_forks_only_a_subgraph_asks_before_a_repeat(run):
    gate = Gate()
    inner = in_sequence(lambda state: None, payer(gate, 1), lambda state: interrupt("More?"))
    graph = in_sequence(inner.compile()).compile(InMemorySaver())
    run(graph, TASK, THREAD)
    graph.update_state(checkpoint_in_subgraph(graph, before="node1"), {"task": "Pay now."}, as_node="node0")

    paused = run(graph, None, THREAD)
    assert gate.paid == [0] and "already made on another branch" in paused["__interrupt__"][0].value["description"]
    run(graph, approving(paused), THREAD)
    assert gate.paid == [0, 0]


def test_sends_to_a_subgraph_that_keeps_one_namespace_are_not_taken_for_a_race():
    def pay(state):
        both_began.wait(LONG)
        with in_turn:
            payer(gate, 1, first=state["answer"]).invoke(TASK)

    gate, both_began, in_turn = Gate(), threading.Barrier(2), threading.Lock()
    inner = in_sequence(pay).compile(checkpointer=True)
    builder = StateGraph(State).add_node("each", lambda state: inner.invoke(state) and None)
    builder.add_conditional_edges(START, lambda state: [Send("each", {"answer": item}) for item in range(2)])
    builder.compile(InMemorySaver()).invoke(TASK, THREAD)
    assert sorted(gate.paid) == [0, 1]
