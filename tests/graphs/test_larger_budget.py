"""A workflow or a team that a budget stopped goes on under a larger one, and repeats nothing."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.graph import END, START
from langgraph.runtime import RunControl
from langgraph.types import Send

from tests.kit import THREAD
from wayline import Budget, NodeRuntime, Plan, ToolPolicy, Workflow, build_agent, build_team
from wayline.errors import AgentStopped
from wayline.testing import ScriptedModel, call

BUDGETS = [lambda n: Budget(tool_calls=n, model_calls=None), lambda n: Budget(model_calls=n)]


class Batch(TypedDict, total=False):
    items: list[str]
    item: str
    results: Annotated[list[str], operator.add]


class Bank:
    def __init__(self):
        self.paid = []

    def pay(self, bill: str) -> str:
        """Pay a bill."""
        self.paid.append(bill)
        return "paid"

    def model(self):
        """Return a model that pays three bills of the item that it is given, one in each turn."""

        def reply(seen):
            if not (items := [each.text for each in seen if each.type == "human" and len(each.text) == 1]):
                return "Not all of it."
            done = sum(each.type == "tool" and each.text == "paid" for each in seen)
            return call("pay", bill=f"{items[0]}{done}") if done < 3 else items[0]

        return ScriptedModel(reply)

    def react(self, **options):
        return build_agent(self.model(), [self.pay], **options)

    def program(self):
        loop = "    for n in range(3):\n        llm(f'{n}?')\n        pay(f'{item}{n}')\n"
        text = f"def pay_three(item: str):\n{loop}    return item"
        return build_agent(ScriptedModel(lambda seen: "yes"), [self.pay], plan=Plan.from_python(text))

    def team(self, **options):
        desk = build_agent(ScriptedModel(lambda seen: call("transfer_to_payer")), name="desk", description="Greets.")
        return build_team([desk, self.react(name="payer", description="Pays.")], **options)

    def node(self, state, runtime: NodeRuntime):
        for number in range(3):
            runtime.ask(f"{number}?", model=ScriptedModel(["yes"]))
            runtime.call(self.pay, {"bill": f"{state['item']}{number}"})
        return {"results": [state["item"]]}

    def flow(self, kind):
        flow = Workflow(Batch).add_edge("work", END)
        if kind == "node":
            return flow.add_node("work", self.node)
        if kind == "program":
            return flow.add_agent("work", self.program(), inputs={"item": "item"}, into="results")
        if kind.startswith("inner "):
            inner = self.flow(kind.removeprefix("inner ")).add_edge(START, "work").compile()
            return flow.add_agent("work", inner, inputs={"item": "item"}, into={"results": "results"})
        if kind == "invoked":
            agent = self.react()

            def invoke_agent(state):
                if (result := agent.invoke(state["item"]))["stop_reason"] != "done":
                    raise AgentStopped(result["stop_detail"], result)
                return {"results": [result["answer"]]}

            return flow.add_node("work", invoke_agent)
        return flow.add_agent("work", getattr(self, kind)(), task="{item}", into="results")


def sends(state):
    return [Send("work", {"item": item}) for item in state["items"]]


@pytest.mark.parametrize("budget", BUDGETS, ids=["tools", "models"])
@pytest.mark.parametrize("items", ["a", "abc"])
@pytest.mark.parametrize("kind", ["node", "react", "program", "team", "inner react", "inner node", "invoked"])
def test_a_workflow_goes_on_under_a_larger_budget(run, kind, items, budget):
    bank, saver = Bank(), InMemorySaver()
    flow = bank.flow(kind).add_conditional_edges(START, sends, ["work"])
    for given, limit in [({"items": list(items)}, 1), (None, 1), (None, 2)]:
        with pytest.raises(AgentStopped, match="ran out") as stopped:
            run(flow.compile(saver, budget=budget(limit)), given, THREAD)
        assert len(stopped.value.ledger) <= len(bank.paid) <= limit
    result = run(flow.compile(saver, budget=budget(50)), None, THREAD)
    assert sorted(bank.paid) == [f"{item}{number}" for item in items for number in range(3)]
    assert result["results"] == list(items)
    assert {write.status for write in result["ledger"]} == {"done"}
    assert sorted(write.args["bill"] for write in result["ledger"] if write.tool == "pay") == sorted(bank.paid)


@pytest.mark.parametrize("budget", BUDGETS, ids=["tools", "models"])
def test_a_team_goes_on_under_a_larger_budget(run, budget):
    bank, saver = Bank(), InMemorySaver()
    for given, limit in [("a", 1), (None, 1), (None, 2), (None, 3)]:
        assert run(bank.team(checkpointer=saver, budget=budget(limit)), given, THREAD)["stop_reason"] == "budget"
    result = run(bank.team(checkpointer=saver, budget=budget(50)), None, THREAD)
    assert (result["stop_reason"], result["answer"], bank.paid) == ("done", "a", ["a0", "a1", "a2"])


def test_a_workflow_goes_on_once_its_agent_has_a_larger_budget(run):
    bank, saver = Bank(), InMemorySaver()

    def graph(limit):
        agent = bank.react(budget=Budget(model_calls=limit))
        flow = Workflow(Batch).add_agent("work", agent, task="{item}", into="results")
        return flow.add_edge(START, "work").add_edge("work", END).compile(saver)

    with pytest.raises(AgentStopped, match="larger budget"):
        run(graph(2), {"item": "a"}, THREAD)
    assert run(graph(9), None, THREAD)["results"] == ["a"] and bank.paid == ["a0", "a1", "a2"]


@pytest.mark.parametrize("read_only", [True, False])
def test_anothers_graph_goes_on_only_if_it_changes_nothing(run, read_only):
    bank, saver = Bank(), InMemorySaver()
    guest = ToolPolicy(read_only=read_only)(create_agent(bank.model(), [bank.pay]))
    flow = Workflow(Batch).add_agent("work", guest, task="{item}", into="results")
    flow.add_edge(START, "work").add_edge("work", END)
    with pytest.raises(AgentStopped, match="ran out"):
        run(flow.compile(saver, budget=Budget(tool_calls=1)), {"item": "a"}, THREAD)
    if read_only:
        assert run(flow.compile(saver), None, THREAD)["results"] == ["a"] and bank.paid == ["a0", "a1", "a2"]
    else:
        with pytest.raises(AgentStopped) as stopped:
            run(flow.compile(saver), None, THREAD)
        assert [write.status for write in stopped.value.ledger] == ["unknown"] and bank.paid == ["a0"]


def test_a_branch_that_stops_cuts_no_write_of_another_short():
    paid, saver = [], InMemorySaver()

    async def pay(bill: str) -> str:
        """Pay a bill."""
        await asyncio.sleep(0.1)
        paid.append(bill)
        return "paid"

    async def work(state, runtime: NodeRuntime):
        await asyncio.sleep(0.03 * (state["item"] == "b"))
        return {"results": [await runtime.acall(pay, {"bill": state["item"]})]}

    flow = Workflow(Batch).add_node(work).add_edge("work", END).add_conditional_edges(START, sends, ["work"])

    async def both():
        with pytest.raises(AgentStopped):
            await flow.compile(saver, budget=Budget(tool_calls=1)).ainvoke({"items": ["a", "b"]}, THREAD)
        return await flow.compile(saver).ainvoke(None, THREAD)

    assert asyncio.run(both())["results"] == ["paid", "paid"] and sorted(paid) == ["a", "b"]


@pytest.mark.parametrize("is_raised_at_once", [False, True])
def test_a_subagent_that_was_drained_just_after_the_budget_ran_out_goes_on_too(is_raised_at_once):
    bank, saver, control = Bank(), InMemorySaver(), RunControl()

    def pay(bill: str) -> str:
        """Pay a bill."""
        control.request_drain()
        return bank.pay(bill)

    def desk(tool_calls):
        bills = Plan.from_python("answer = [pay(f'a{n}') for n in range(3)]")
        payer = build_agent(bank.model(), [pay], plan=bills, name="payer", description="Pays.")
        plan = Plan.from_python("answer = payer('a')")
        return build_agent(bank.model(), [payer], plan=plan, budget=Budget(tool_calls=tool_calls), checkpointer=saver)

    with pytest.raises(GraphDrained):
        desk(2).invoke("Pay.", THREAD, control=control)
    if not is_raised_at_once:
        assert desk(2).invoke(None, THREAD)["stop_reason"] == "budget"
    assert desk(9).invoke(None, THREAD)["stop_reason"] == "done"
    assert bank.paid == ["a0", "a1", "a2"]


@pytest.mark.parametrize("is_raised_at_once", [False, True])
def test_a_subagent_that_was_cancelled_just_after_a_refused_call_goes_on_too(is_raised_at_once):
    bank, saver, tasks = Bank(), InMemorySaver(), []

    @ToolPolicy(read_only=True)
    async def look() -> str:
        """Look something up."""
        if tasks:
            await asyncio.sleep(0.1)  # until the payment beside it has been refused
            tasks.pop().cancel()
            await asyncio.sleep(5)
        return "seen"

    def desk(tool_calls):
        steps = [{"id": "L", "tool": "look"}]
        steps += [{"id": "A", "tool": "pay", "args": {"bill": "a"}}]
        steps += [{"id": "B", "tool": "pay", "args": {"bill": "b"}, "after": ["A"]}]
        bills = Plan.from_data({"steps": steps, "answer": "#L #B"})
        payer = build_agent(bank.model(), [look, bank.pay], plan=bills, name="payer", description="Pays.")
        plan = Plan.from_python("answer = payer('a')")
        return build_agent(bank.model(), [payer], plan=plan, budget=Budget(tool_calls=tool_calls), checkpointer=saver)

    async def main():
        tasks.append(asyncio.create_task(desk(3).ainvoke("Pay.", THREAD)))
        with pytest.raises(asyncio.CancelledError):
            await tasks[0]
        if not is_raised_at_once:
            assert (await desk(3).ainvoke(None, THREAD))["stop_reason"] == "budget"
        assert (await desk(9).ainvoke(None, THREAD))["stop_reason"] == "done"

    asyncio.run(main())
    assert bank.paid == ["a", "b"]
