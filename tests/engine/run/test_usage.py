"""A run's usage is what it has spent: at a pause, after an error and after a death."""

import asyncio
import itertools
from typing import TypedDict

import pytest
from langchain.agents.middleware import wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, interrupt

from tests.kit import THREAD, Shop
from wayline import Plan, Workflow, build_agent
from wayline.engine.run.snapshots import read_state
from wayline.engine.run.sync_async import run_async
from wayline.errors import ProviderError
from wayline.state.budget import Usage
from wayline.testing import ScriptedModel, call

PROGRAM = Plan.from_python('who = llm(f"Who gets {stock(\'K7\')}?")\nmail(who)\nanswer = llm("Say so.")')


class Note(TypedDict, total=False):
    note: str


def flow_around(agent, state=Note):
    return (
        Workflow(state)
        .add_agent("a", agent, task="Go.", into="note", on_stop=END)
        .add_edge(START, "a")
        .add_edge("a", END)
    )


def counts(values):
    return values["usage"].model_calls, values["usage"].tool_calls


def clerk(messages):
    """Look at the stock, mail, and answer. It also answers the questions of the program."""
    made = sum(message.type == "tool" for message in messages)
    return [call("stock", sku="K7"), call("mail", to="ann"), "Sent."][made] if "Go." in str(messages[:2]) else "ann"


def graph_of(kind, model, shop, saver, **settings):
    if kind == "program":
        return build_agent(model, shop.tools, plan=PROGRAM, checkpointer=saver, **settings), "Run."
    if kind == "workflow":
        return flow_around(build_agent(model, shop.tools, **settings)).compile(saver), {}
    sub = build_agent(model, shop.tools, name="sub", description="Mails.", **settings)
    boss = ScriptedModel(lambda messages: "Done." if messages[-1].type == "tool" else call("sub", task="Go."))
    return build_agent(boss, [sub], checkpointer=saver), "Run."


@pytest.mark.parametrize(
    ("kind", "paused", "whole"), [("program", (1, 1), (2, 2)), ("workflow", (2, 1), (3, 2)), ("sub", (3, 1), (5, 3))]
)
def test_a_paused_run_counts_its_unfinished_node(run, kind, paused, whole):
    graph, task = graph_of(kind, ScriptedModel(clerk), Shop(), saver := InMemorySaver(), approve=["mail"])
    result = run(graph, task, THREAD)
    without_graph = asyncio.run(run_async(read_state(saver, "t")))
    assert counts(result) == counts(graph.get_state(THREAD).values) == counts(without_graph.values) == paused
    assert counts(run(graph, Command(resume={result["__interrupt__"][0].id: {"type": "approve"}}), THREAD)) == whole


@pytest.mark.parametrize(("kind", "spent"), [("program", (1, 2)), ("workflow", (2, 2)), ("sub", (3, 2))])
def test_a_failed_run_counts_its_unfinished_node(run, kind, spent):
    def down_after_the_mail(messages):
        if ("mail", "ann") in shop.log:
            raise ProviderError("down")
        return clerk(messages)

    graph, task = graph_of(kind, ScriptedModel(down_after_the_mail), shop := Shop(), InMemorySaver())
    with pytest.raises(ProviderError):
        run(graph, task, THREAD)
    assert counts(graph.get_state(THREAD).values) == spent


def test_a_call_that_middleware_pauses_after_counts_at_once_and_once():
    @wrap_tool_call
    def review(request, handler):
        result = handler(request)
        interrupt("First look.")
        interrupt("Second look.")
        return result

    model = ScriptedModel([call("mail", to="ann"), "Sent."])
    agent = build_agent(model, Shop().tools, middleware=[review], checkpointer=InMemorySaver())
    inputs = ["Go.", Command(resume="ok"), Command(resume="ok")]
    assert [counts(agent.invoke(each, THREAD)) for each in inputs] == [(1, 1), (1, 1), (2, 1)]


def test_a_workflows_own_usage_key_is_left_alone():
    class Own(Note, total=False):
        usage: Usage

    agent = build_agent(ScriptedModel(clerk), Shop().tools, approve=["mail"])
    graph = flow_around(agent, Own).compile(InMemorySaver())
    result = graph.invoke({"usage": Usage(model_calls=70)}, THREAD)
    assert counts(result) == counts(graph.get_state(THREAD).values) == (70, 0)


@pytest.mark.parametrize("start", [START, "begin", "think"])
def test_a_fork_does_not_count_the_task_before(start):
    agent = build_agent(ScriptedModel(lambda messages: "Hello."), checkpointer=InMemorySaver())
    for task in ("One.", "Two."):
        agent.invoke(task, THREAD)
    old = next(state for state in agent.get_state_history(THREAD) if state.next == (start,))
    assert counts(agent.invoke(None, old.config)) == (1, 0)


class Death(BaseException):
    pass


class DyingSaver(InMemorySaver):
    """Stores so many writes and then nothing more, as if its process had been killed."""

    left = 0

    def put(self, *args, **kwargs):
        self._take()
        return super().put(*args, **kwargs)

    def put_writes(self, *args, **kwargs):
        self._take()
        return super().put_writes(*args, **kwargs)

    def _take(self):
        self.left -= 1
        if self.left < 0:
            raise Death


@pytest.mark.parametrize("kind", ["program", "workflow"])
def test_no_call_counts_twice_wherever_the_process_dies(kind):
    for writes in itertools.count(3):
        model, shop, saver = ScriptedModel(clerk), Shop(), DyingSaver()
        graph, task = graph_of(kind, model, shop, saver)
        saver.left = writes
        try:
            graph.invoke(task, THREAD)
            break
        except Death:
            saver.left = 10_000
        model_calls, tool_calls = counts(graph_of(kind, model, shop, saver)[0].invoke(None, THREAD))
        assert 0 <= len(model.requests) - model_calls + len(shop.log) - tool_calls <= 1  # the last may be unrecorded
    assert writes > 10
