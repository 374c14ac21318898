"""What a user's node calls: under the budget, the approvals and the journal."""

import asyncio
from contextlib import suppress

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.kit import THREAD, Shop, plan, records, roles, said, step
from wayline import Budget, build_agent, node
from wayline.errors import AuthorError, ToolError
from wayline.testing import ScriptedModel, call


def decided(paused, decision):
    (question,) = paused["__interrupt__"]
    return Command(resume={question.id: {"type": decision}})


def checking(function, **outcomes):
    return [node(after="answer", name="check", outcomes=outcomes)(function)]


@pytest.mark.parametrize("is_async", [False, True], ids=["def", "async def"])
def test_a_model_that_is_called_directly_is_counted(run, is_async):
    other = ScriptedModel(["a", "b"])

    def sync(state):
        other.invoke("one"), list(other.stream("two"))

    async def async_(state):
        await asyncio.gather(other.ainvoke("one"), other.ainvoke("two"))

    result = run(build_agent(ScriptedModel(["2"]), nodes=checking(async_ if is_async else sync)), "Count")
    assert (roles(result), result["usage"].model_calls) == (["executor", "check", "check"], 3)
    assert result["usage"].tokens == sum(record.usage.tokens for record in records(result, "model"))


@pytest.mark.parametrize("is_direct", [False, True], ids=["ask", "invoke"])
def test_the_budget_holds_even_if_the_node_catches_the_error(run, is_direct):
    model = ScriptedModel(lambda messages: "2")

    def check(state, runtime):
        for _ in range(9):
            with suppress(Exception):
                (model.invoke if is_direct else runtime.ask)("Is it right?")

    result = run(build_agent(model, nodes=checking(check), budget=Budget(model_calls=4)), "Count")
    assert result["stop_reason"] == "budget"
    assert result["usage"].model_calls == len(model.requests) <= 4


def test_running_out_before_the_answer_leaves_a_call_for_the_best_answer(run):
    @node(after="act")
    def ponder(state, runtime):
        while True:
            runtime.ask("More?")

    with ScriptedModel([call("stock", sku="K7"), "Yes", "About 40"]) as model:
        result = run(build_agent(model, Shop().tools, nodes=[ponder], budget=Budget(model_calls=3)), "Count")
    assert (result["answer"], result["stop_reason"]) == ("About 40", "budget")


def test_the_budget_of_tool_calls_holds(run):
    def check(state, runtime):
        for to in "abc":
            runtime.call("mail", {"to": to})

    shop = Shop()
    result = run(build_agent(ScriptedModel(["2"]), shop.tools, nodes=checking(check), budget=Budget(tool_calls=2)), "?")
    assert (result["stop_reason"], len(shop.log), len(result["ledger"])) == ("budget", 2, 2)


class Verdict(BaseModel):
    right: bool


def test_a_typed_reply_is_repaired_and_comes_from_the_roles_model(run):
    def check(state, runtime):
        return None if runtime.ask(runtime.findings, Verdict, model="judge").right else {"outcome": "stop"}

    model, judge = ScriptedModel([call("stock", sku="K7"), "2"]), ScriptedModel([{"right": "eh"}, {"right": False}])
    result = run(build_agent(model, Shop().tools, nodes=checking(check), models={"judge": judge}), "Count")
    assert (result["stop_reason"], result["usage"].model_calls) == ("failed", 4)
    assert 'stock(sku="K7") -> 40' in said(judge.requests[0])


def test_a_verdict_that_cannot_be_read_is_not_done():
    nodes = checking(lambda state, runtime: runtime.ask("Right?", Verdict) and None)
    assert (
        build_agent(ScriptedModel(lambda messages: "2"), nodes=nodes).invoke({"task": "?"})["stop_reason"] == "failed"
    )


@pytest.mark.parametrize("args", [{"sku": "??"}, {"size": 1}], ids=["raises", "bad arguments"])
def test_a_tool_that_fails_ends_the_run_unless_the_node_catches_that(run, args):
    def careless(state, runtime):
        runtime.call("stock", args)

    def careful(state, runtime):
        try:
            careless(state, runtime)
        except ToolError as error:
            return {"answer": error.status}

    failed, done = (
        run(build_agent(ScriptedModel(["2"]), Shop().tools, nodes=checking(each)), "?") for each in (careless, careful)
    )
    assert (failed["stop_reason"], done["stop_reason"]) == ("failed", "done")
    assert "stock(" in failed["stop_detail"]
    assert done["answer"] == ("failed" if "sku" in args else "invalid")


def test_a_write_that_may_have_happened_is_not_done_even_if_the_node_catches_that(run):
    def pay(amount: int) -> str:
        """Pay."""
        raise TimeoutError

    def check(state, runtime):
        with suppress(ToolError):
            runtime.call("pay", {"amount": 5})

    result = run(build_agent(ScriptedModel(["Paid"]), [pay], nodes=checking(check)), "Pay")
    assert (result["stop_reason"], result["ledger"][0].status) == ("failed", "unknown")


@pytest.mark.parametrize(("again", "mails", "reason"), [(False, 1, "failed"), (True, 2, "done")])
def test_after_a_replan_a_node_repeats_a_write_only_if_it_says_so(again, mails, reason):
    def check(state, runtime):
        runtime.call("mail", {"to": "ann"}, again=again)
        return None if state["answer"] == "2" else {"outcome": "back"}

    shop = Shop()
    result = build_agent(ScriptedModel(["40", "2"]), shop.tools, nodes=checking(check, back="think")).invoke(
        {"task": "Count"}
    )
    assert (len(shop.log), result["stop_reason"]) == (mails, reason)


@pytest.mark.parametrize("is_async", [False, True], ids=["def", "async def"])
def test_a_resume_repeats_no_model_call_and_no_write(run, is_async):
    def sync(state, runtime):
        text = runtime.ask(runtime.findings)
        runtime.call("add", {"a": 1, "b": 2}), runtime.call("add", {"a": 1, "b": 2})
        with suppress(Exception):  # a pause holds all the same
            runtime.call("mail", {"to": text})
        return {"answer": runtime.call("mail", {"to": "bob"})}

    async def async_(state, runtime):
        text, adding = await runtime.aask(runtime.findings), {"a": 1, "b": 2}
        await asyncio.gather(*(runtime.acall(*c) for c in [("mail", {"to": text}), ("add", adding), ("add", adding)]))
        return {"answer": await runtime.acall("mail", {"to": "bob"})}

    shop, saver = Shop(), InMemorySaver()
    with ScriptedModel([plan(step("E1", "stock", sku="K7")), "40", "ann"]) as model:

        def agent():
            nodes = checking(async_ if is_async else sync)
            return build_agent(model, shop.tools, strategy="rewoo", nodes=nodes, approve=["mail"], checkpointer=saver)

        result = run(agent(), "Count", THREAD)
        for to in ("ann", "bob"):
            assert to in str(result["__interrupt__"][0].value)
            assert ("mail", to) not in shop.log
            result = run(agent(), decided(result, "approve"), THREAD)
    assert (result["answer"], result["stop_reason"]) == ("sent to bob", "done")
    assert sorted(shop.log) == [("add", 1, 2), ("add", 1, 2), ("mail", "ann"), ("mail", "bob"), ("stock", "K7")]
    assert (result["usage"].model_calls, result["usage"].tool_calls) == (3, 5)
    assert (roles(result), len(result["ledger"])) == (["planner", "solver", "check"], 5)


def test_a_call_that_a_person_rejects_is_not_done(run):
    shop, nodes = Shop(), checking(lambda state, runtime: {"answer": runtime.call("mail", {"to": "ann"})})
    agent = build_agent(ScriptedModel(["2"]), shop.tools, nodes=nodes, approve=["mail"], checkpointer=InMemorySaver())
    result = run(agent, decided(run(agent, "Mail", THREAD), "reject"), THREAD)
    assert (result["stop_reason"], shop.log) == ("failed", [])


@pytest.mark.parametrize("is_async", [False, True], ids=["def", "async def"])
def test_a_node_can_ask_a_person_and_a_direct_call_is_not_made_again(run, is_async):
    other = ScriptedModel(lambda messages: "fine")

    def sync(state, runtime):
        other.invoke("Right?")
        return {"answer": interrupt(runtime.ask("Draft"))}

    async def async_(state, runtime):
        await other.ainvoke("Right?")
        return {"answer": interrupt(await runtime.aask("Draft"))}

    with ScriptedModel(["2", "A draft"]) as model:
        agent = build_agent(model, nodes=checking(async_ if is_async else sync), checkpointer=InMemorySaver())
        assert run(agent, "Count", THREAD)["__interrupt__"][0].value == "A draft"
        result = run(agent, Command(resume="Edited"), THREAD)
    assert (result["answer"], len(other.requests), result["usage"].model_calls) == ("Edited", 1, 3)


def test_after_an_error_in_the_node_the_run_goes_on_from_its_journal(run):
    shop, errors = Shop(), [RuntimeError("mine")]

    def check(state, runtime):
        sent = runtime.call("mail", {"to": runtime.ask("Who?")})
        if errors:
            raise errors.pop()
        return {"answer": sent}

    with ScriptedModel(["2", "ann"]) as model:
        agent = build_agent(model, shop.tools, nodes=checking(check), checkpointer=InMemorySaver())
        with pytest.raises(RuntimeError, match="mine"):
            run(agent, "Mail", THREAD)
        result = run(agent, None, THREAD)
    assert (result["answer"], shop.log, result["usage"].model_calls) == ("sent to ann", [("mail", "ann")], 2)


def test_each_visit_and_each_task_asks_afresh(run):
    def check(state, runtime):
        return None if runtime.ask("Right?") == "OK" else {"outcome": "back"}

    with ScriptedModel(["40", "No", "2", "OK", "3", "OK"]) as model:
        agent = build_agent(model, nodes=checking(check, back="think"), checkpointer=InMemorySaver())
        assert [run(agent, task, THREAD)["answer"] for task in ("One", "Two")] == ["2", "3"]


def test_middleware_can_refuse_a_nodes_call(run):
    @wrap_tool_call
    def refuse(request, handler):
        return ToolMessage("No mail.", tool_call_id=request.tool_call["id"], status="error")

    shop, nodes = Shop(), checking(lambda state, runtime: {"answer": runtime.call("mail", {"to": "ann"})})
    result = run(build_agent(ScriptedModel(["2"]), shop.tools, nodes=nodes, middleware=[refuse]), "Mail")
    assert (result["stop_reason"], shop.log) == ("failed", [])


def test_a_node_can_call_a_subagent(run):
    expert = build_agent(ScriptedModel(["Right"]), name="expert", description="Checks.")
    nodes = checking(lambda state, runtime: {"answer": runtime.call("expert", {"task": "Check"})})
    result = run(build_agent(ScriptedModel(["2"]), [expert], nodes=nodes), "Count")
    assert (result["answer"], result["usage"].model_calls) == ("Right", 2)


async def blocking(state, runtime):
    runtime.ask("Right?")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (blocking, "await runtime.aask"),
        (lambda state, runtime: runtime.call("male"), "not the name of one of the agent's tools"),
        (lambda state, runtime: runtime.ask("?", ScriptedModel.bind), "not a type that a model can write"),
        (lambda state, runtime: runtime.ask("?", model="gpt"), "neither a chat model nor a role"),
    ],
)
def test_a_wrong_call_names_its_fix(run, function, message):
    with pytest.raises(AuthorError, match=message):
        run(build_agent(ScriptedModel(["2"]), Shop().tools, nodes=checking(function)), "Count")
