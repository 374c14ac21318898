"""A function of the call decides whether a person is asked."""

import pytest
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, field_validator
from typing_extensions import TypedDict

from tests.kit import THREAD, plan, records, step
from tests.nodes.middleware.kit import program
from wayline import Plan, Step, ToolPolicy, build_agent
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
BOTH = [call("refund", amount=5), call("refund", amount=500)]


def is_large(call):
    return call.name == "refund" and call.args["amount"] > 100


async def is_large_async(call):
    return is_large(call)


def till():
    paid = []

    def refund(amount: int = 1000) -> str:
        """Send money back."""
        paid.append(amount)
        return f"refunded {amount}"

    return paid, refund


def agent_of(replies, tools, **settings):
    return build_agent(ScriptedModel(replies), tools, checkpointer=InMemorySaver(), **settings)


def asked(result):
    return [question.value["args"] for question in result.get("__interrupt__", [])]


def deciding(result, decision):
    return Command(resume={question.id: decision for question in result["__interrupt__"]})


def under(where, refund, **settings):
    """An agent that refunds 5 and 500."""
    if where == "react":
        return agent_of([BOTH, "Ok."], [refund], **settings)
    if where == "program":
        code = "answer = [refund(amount) for amount in (5, 500)]"
        return agent_of([program(code), "Ok."], [refund], strategy="rewoo", **settings)
    if where == "steps":
        fixed = plan(step("E1", "refund", amount=5), step("E2", "refund", amount=500))
        return agent_of(["Ok."], [refund], plan=fixed, strategy="rewoo", **settings)
    if where == "agent step":
        fixed = Plan(steps=[Step(id="E1", goal="Refund.")], answer="#E1")
        return agent_of([BOTH, "Ok."], [refund], plan=fixed, **settings)
    clerk = build_agent(ScriptedModel([BOTH, "Ok."]), [refund], name="clerk", description="Refunds.")
    return agent_of([call("clerk", task="Refund."), "Ok."], [clerk], **settings)


PLACES = ["react", "program", "steps", "agent step", "subagent"]
FORMS = {
    "function": {"approve": is_large},
    "async mapping": {"approve": {"refund": is_large_async}},
    "default policy": {"tool_policy": ToolPolicy(needs_approval=is_large)},
    "own policy": {},
}


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("form", FORMS)
def test_only_the_call_that_the_rule_picks_waits(form, where, run):
    paid, refund = till()
    agent = under(where, refund if FORMS[form] else ToolPolicy(needs_approval=is_large)(refund), **FORMS[form])
    paused = run(agent, "Refund.", THREAD)
    assert (asked(paused), paid) == ([{"amount": 500}], [5])
    assert run(agent, deciding(paused, APPROVE), THREAD)["stop_reason"] == "done"
    assert paid == [5, 500]


@pytest.mark.parametrize("where", PLACES)
def test_a_rejection_holds_although_the_rule_would_no_longer_ask(where, run):
    paid, refund = till()
    limits = [100]
    agent = under(where, refund, approve={"refund": lambda call: call.args["amount"] > limits[-1]})
    paused = run(agent, "Refund.", THREAD)
    limits.append(9999)
    run(agent, deciding(paused, REJECT), THREAD)
    assert paid == [5]


@pytest.mark.parametrize("where", PLACES)
def test_a_rule_reads_the_context_and_the_state(where, run):
    class Account(TypedDict):
        limit: int

    def rule(call):
        return call["args"]["amount"] > call.state["limit"] * call.context["factor"]

    agent = under(where, till()[1], approve={"refund": rule}, state_schema=Account)
    paused = run(agent, {"task": "Refund.", "limit": 10}, THREAD, context={"factor": 2})
    assert asked(paused) == [{"amount": 500}]
    assert "raised" not in paused["__interrupt__"][0].value["description"]


@pytest.mark.parametrize("args", [{"amount": "500"}, {}], ids=["as text", "default"])
def test_a_rule_sees_the_arguments_as_the_function_would(args):
    paid, refund = till()
    [question] = agent_of([call("refund", **args)], [refund], approve=is_large).invoke("Go.", THREAD)["__interrupt__"]
    assert "raised" not in question.value["description"]
    assert paid == []


def test_a_rule_sees_what_the_schemas_validators_make_of_an_argument():
    class Payment(BaseModel):
        to: str

        @field_validator("to")
        @classmethod
        def tidy(cls, to):
            return to.strip().lower()

    pay = StructuredTool.from_function(lambda to: to, name="pay", description="Pay.", args_schema=Payment)
    agent = agent_of([call("pay", to=" Eve"), "Ok."], [pay], approve=lambda call: call.args["to"] == "eve")
    assert asked(agent.invoke("Pay.", THREAD)) == [{"to": " Eve"}]


def test_a_rule_that_raises_asks_and_says_why(run):
    paid, refund = till()
    paused = run(agent_of([call("refund", amount=5)], [refund], approve=lambda call: call.args["sum"]), "Go.", THREAD)
    assert "The rule for approval raised KeyError" in paused["__interrupt__"][0].value["description"]
    assert paid == []


def test_a_function_that_returns_a_coroutine_is_awaited(run):
    paid, refund = till()
    agent = under("react", refund, approve=lambda call: is_large_async(call))
    assert (asked(run(agent, "Refund.", THREAD)), paid) == ([{"amount": 500}], [5])


@pytest.mark.parametrize(
    ("settings", "waiting"),
    [
        ({"approve": lambda call: False}, [500]),
        ({"approve": ["refund"]}, [5, 500]),
        ({"tool_policy": ToolPolicy(needs_approval=lambda call: call.args["amount"] < 10)}, [5, 500]),
        ({"tool_policy": {"refund": ToolPolicy(timeout=5)}}, [500]),
        ({"tool_policy": {"refund": ToolPolicy(needs_approval=False)}}, []),
    ],
)
def test_a_call_waits_if_any_rule_says_so(settings, waiting):
    agent = under("react", ToolPolicy(needs_approval=is_large)(till()[1]), **settings)
    assert sorted(args["amount"] for args in asked(agent.invoke("Refund.", THREAD))) == waiting


def test_a_read_with_a_rule_does_not_start_early(run):
    paid, refund = till()
    reads = ToolPolicy(read_only=True, needs_approval=is_large)(refund)
    agent = agent_of([program("a = refund(500)\nb = refund(600)\nanswer = a + b")], [reads], strategy="rewoo")
    assert (len(asked(run(agent, "Go.", THREAD))), paid) == (2, [])


def test_an_invalid_call_is_not_shown_to_a_rule():
    seen = []
    result = agent_of([call("refund", amount="much"), "No."], [till()[1]], approve=seen.append).invoke("Go.", THREAD)
    assert (records(result, "observation")[0].status, seen) == ("invalid", [])


def test_a_rule_needs_a_checkpointer():
    with pytest.raises(AuthorError, match="needs a checkpointer"):
        build_agent(ScriptedModel(), [till()[1]], approve=is_large).invoke("Refund.")


@pytest.mark.parametrize("approve", [{"refnud": is_large}, {"refund": 100}, [is_large]])
def test_a_rule_that_could_not_hold_is_refused(approve):
    with pytest.raises(AuthorError, match="approve"):
        build_agent(ScriptedModel(), [till()[1]], approve=approve)


def test_a_star_in_a_mapping_stands_for_every_tool():
    assert asked(under("react", till()[1], approve={"*": is_large}).invoke("Refund.", THREAD)) == [{"amount": 500}]
