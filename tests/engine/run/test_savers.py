"""Async code uses a checkpointer that has no async methods, and leaves none in the middle of a write."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START

from tests.engine.calls.bank import Bank, decided
from tests.engine.calls.test_replay import State
from tests.kit import THREAD
from wayline import Workflow, build_agent
from wayline.testing import ScriptedModel, call


def test_an_async_tool_awaits_an_agent_under_invoke_on_sqlite(tmp_path):
    bank = Bank(needs_approval=True)
    clerk = bank.agent(program="answer = pay('a', 'long ' * 20_000)", checkpointer=None)

    async def delegate() -> str:
        return (await clerk.ainvoke({"inputs": {}}))["answer"]

    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        agent = build_agent(ScriptedModel([call("delegate"), "Done."]), [delegate], checkpointer=saver)
        result = decided(agent, agent.invoke("Pay.", THREAD))
    assert (result["stop_reason"], bank.paid) == ("done", ["a"])


class Slow(InMemorySaver):
    under_way = 0

    async def aput_writes(self, *args):
        self.under_way += 1
        await asyncio.sleep(0.02)
        self.put_writes(*args)
        self.under_way -= 1


@pytest.mark.parametrize("delay", [0, 0.01, 0.03, 0.05])
def test_no_write_to_the_checkpointer_is_cut_short_or_outlasts_a_failed_run(delay):
    async def fail(state):
        await asyncio.sleep(delay)
        raise KeyError

    bank, saver = Bank(), Slow()
    clerk = bank.agent([call("pay", to="a"), call("pay", to="b"), "Done."], checkpointer=None)
    flow = Workflow(State).add_node(fail).add_agent("clerk", clerk, task="Pay.", into={})
    for name in ("fail", "clerk"):
        flow.add_edge(START, name).add_edge(name, END)

    async def left_under_way():
        with pytest.raises(KeyError):
            await flow.compile(saver).ainvoke({}, THREAD)
        return saver.under_way

    assert asyncio.run(left_under_way()) == 0


def test_an_agent_on_another_loop_uses_the_callers_async_checkpointer(tmp_path):
    bank = Bank()
    clerk = bank.agent(program="answer = parallel(pay('a'), pay('b'), pay('c'))", checkpointer=None)

    def delegate() -> str:
        return asyncio.run(clerk.ainvoke({"inputs": {}}))["stop_reason"]

    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            model = ScriptedModel([[call("delegate")], lambda seen: seen[-1].text])
            return await build_agent(model, [delegate], checkpointer=saver).ainvoke("Pay.", THREAD)

    assert (asyncio.run(main())["answer"], sorted(bank.paid)) == ("done", ["a", "b", "c"])
