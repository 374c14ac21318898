"""Code that runs again, after a resume or a setback, does not make its writes again in other words."""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command

from tests.engine.calls.bank import Bank, decided
from tests.kit import THREAD, records, statuses
from wayline import NodeRuntime, Workflow, build_agent
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel


class State(TypedDict, total=False):
    receipt: Any


def flow_of(work, *, approve=(), tools=(), **options):
    flow = Workflow(State).add_node("work", work, **options).add_edge(START, "work").add_edge("work", END)
    return flow.compile(checkpointer=InMemorySaver(), tools=list(tools), approve=list(approve))


@pytest.mark.parametrize("then", ["rewords", "swallows the error", "leaves it out"])
def test_a_node_that_does_not_come_to_its_write_is_refused_and_can_be_resumed_later(then):
    bank, has_changed = Bank(), False

    def work(state, runtime: NodeRuntime):
        try:
            if not (has_changed and then == "leaves it out"):
                runtime.call(bank.pay, {"to": "a", "memo": "new" if has_changed else "old"})
        except Exception:
            if then != "swallows the error":
                raise
        return {"receipt": runtime.call(bank.notify)}

    graph = flow_of(work, tools=bank.tools, approve=["notify"])
    paused = graph.invoke({}, THREAD)
    has_changed = True
    with pytest.raises(ResumeError, match=r'pay\(to="a", memo="old"\)'):
        decided(graph, paused)
    has_changed = False
    assert (graph.invoke(None, THREAD)["receipt"], bank.paid) == ("told", ["a"])


@pytest.mark.parametrize("by", ["threads", "tasks"])
def test_a_new_write_waits_for_a_slower_sibling_to_be_replayed(by):
    bank, is_resumed = Bank(), False

    def in_threads(state, runtime: NodeRuntime):
        def pay(to):
            time.sleep(0.4 if (to == "a") == is_resumed else 0)
            return runtime.call(bank.notify if to == "b" else bank.pay, {} if to == "b" else {"to": to})

        with ThreadPoolExecutor(2) as pool:
            return {"receipt": list(pool.map(pay, "ab"))}

    async def in_tasks(state, runtime: NodeRuntime):
        async def pay(to):
            await asyncio.sleep(0.4 if (to == "a") == is_resumed else 0)
            return await runtime.acall(bank.notify if to == "b" else bank.pay, {} if to == "b" else {"to": to})

        return {"receipt": await asyncio.gather(pay("a"), pay("b"))}

    graph = flow_of(in_threads if by == "threads" else in_tasks, tools=bank.tools, approve=["notify"])
    [question] = asyncio.run(graph.ainvoke({}, THREAD))["__interrupt__"]
    is_resumed = True
    result = asyncio.run(graph.ainvoke(Command(resume={question.id: {"type": "approve"}}), THREAD))
    assert (result["receipt"], bank.paid) == (["R-a", "told"], ["a"])


def test_a_program_is_refused_after_a_parameter_was_renamed():
    bank, saver = Bank(), InMemorySaver()
    program = "for to in 'a':\n    pay(to)\n    notify()\nanswer = 'ok'"
    first = bank.agent(program=program, approve=["notify"], checkpointer=saver)
    paused = first.invoke("Pay.", THREAD)

    def pay(payee: str) -> str:
        """Pay someone."""
        bank.paid.append(payee)

    bank.tools[0] = pay
    with pytest.raises(ResumeError, match=r'pay\(to="a"'):
        decided(bank.agent(program=program, approve=["notify"], checkpointer=saver), paused)
    assert (first.invoke(None, THREAD)["answer"], bank.paid) == ("ok", ["a"])


def test_a_program_keeps_the_time_zone_that_its_run_began_in(monkeypatch):
    bank = Bank()
    program = (
        "from datetime import datetime\nfor to in 'a':\n    pay(to, f'{datetime.now():%H}')\n    answer = notify()"
    )
    agent = bank.agent(program=program, approve=["notify"])
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "AAA-5")
            time.tzset()
            paused = agent.invoke("Pay.", THREAD)
            patch.setenv("TZ", "BBB+3")
            time.tzset()
            assert (decided(agent, paused)["stop_reason"], bank.paid) == ("done", ["a"])
    finally:
        time.tzset()


@pytest.mark.parametrize("memo", ["llm('Word it')", "datetime.now().isoformat()", "str(random.random())"])
@pytest.mark.parametrize(
    "lines",
    ["for to in 'ab':\n    pay(to, {0})", "x = {0}\npay('a', x)\ny = {0}\npay('b', y)"],
    ids=["loop", "plain calls"],
)
def test_a_restated_program_sees_what_the_first_one_saw(run, memo, lines):
    bank, words = Bank(), itertools.count()
    head = f"import random\nfrom datetime import datetime\n{lines.format(memo)}\n"
    programs = iter([head + "int('x')", head + "pay('c')\nint('y')", head + "answer = pay('c')"])
    agent = bank.agent(
        lambda messages: next(programs) if "Python program" in messages[0].text else f"Words {next(words)}",
        strategy="hybrid",
    )
    assert (run(agent, "Pay.", THREAD)["stop_reason"], bank.paid) == ("done", ["a", "b", "c"])


def test_a_reply_that_went_into_no_write_is_asked_for_afresh():
    program = "for to in 'a':\n    pay(to)\nanswer = int(llm('A number'))"
    agent = Bank().agent([program, "seven", f"{program} + 1", "7", "8"], strategy="hybrid")
    assert records(agent.invoke("Pay.", THREAD), "step")[-1].value == 8


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("shell('test')", "shell('edit')\nanswer = shell('test')"),
        ("shell('test')\nshell('edit')", "shell('edit')\nanswer = shell('test')"),
        ("shell('test')\nshell('edit')", "answer = shell('test')"),
    ],
    ids=["after a new write", "in another order", "without the write that followed"],
)
def test_no_result_is_reused_across_a_newer_write_of_the_same_tool(first, second):
    ran = []

    def shell(command: str) -> str:
        """Run a command."""
        ran.append(command)
        return "fails" if "edit" in ran else "passes"

    model = ScriptedModel([f"{first}\nreplan('go on')", second, "answer = shell('test', again=True)"])
    result = build_agent(model, [shell], strategy="hybrid").invoke("Edit, and test.")
    assert (result["answer"], ran) == ("fails", ["test", "edit", "test"])


@pytest.mark.parametrize(("policy", "line"), [({}, "pay(to)"), ({"identity": ["to"]}, "log.append(pay(to))")])
def test_a_batch_is_restated_around_a_new_write_if_its_results_stand_alone(policy, line):
    bank = Bank(**policy)
    loop = "log = []\nfor to in {!r}:\n    " + line + "\n"
    script = [loop.format("ac") + "replan('b too')", loop.format("abc") + "answer = len(log)", "Done."]
    result = bank.agent(script, strategy="hybrid").invoke("Pay.", THREAD)
    assert bank.paid == ["a", "c", "b"] and "held" not in statuses(result).values()
