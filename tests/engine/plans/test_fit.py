"""Whether a task fits a plan that may write."""

from typing import Literal

import pytest

from tests.engine.plans.books import CHASE, NONE, REFUND, SEND, picks
from tests.kit import records, roles, said
from wayline import Plan, build_agent
from wayline.engine.plans.fixed import matched
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel

NOTHING = "answer = 'planned afresh'"


@pytest.fixture(params=["plan", "plans"])
def agent_with(request, books):
    def build(plan, *replies, **settings):
        given = {"plan": plan, "strategy": "hybrid"} if request.param == "plan" else {"plans": [plan]}
        return build_agent(ScriptedModel(replies), books.tools, **given, **settings)

    return build


def test_the_same_wording_is_not_enough(run, books, agent_with):
    result = run(agent_with(REFUND, NONE, NOTHING), "Refund order C3.")
    assert (result["answer"], books.writes) == ("planned afresh", [])


def test_a_task_that_fits_takes_one_call(run, books, agent_with):
    result = run(agent_with(REFUND, picks("refund_order", order="C3")), "Refund order C3.")
    assert (result["answer"], result["plan"].name, len(roles(result))) == ("refunded C3", "refund_order", 1)


def test_the_callers_inputs_take_none(run, books, agent_with):
    assert run(agent_with(REFUND), {"inputs": {"order": "C3"}})["answer"] == "refunded C3"


@pytest.mark.parametrize(
    ("plan", "task", "inputs"),
    [
        (REFUND, "Refund order C3 and C4.", {"order": "C3"}),
        (REFUND, "Refund 20 of order C3.", {"order": "C3"}),
        (REFUND, "Refund my order.", {"order": "C3"}),
        (REFUND, "Refund order C3.", {"order": "C3", "share": 0.5}),
        (SEND, "Transfer 5 dollars to Ann.", {"amount": 500, "to": "Ann"}),
        (CHASE, "Chase invoices over 500 and under 800.", {"least": 500}),
        (CHASE, "Chase invoices over 500.5.", {"least": 500.5}),
    ],
)
def test_values_that_do_not_match_the_task_write_nothing(books, agent_with, plan, task, inputs):
    result = agent_with(plan, picks(plan.name, **inputs), NOTHING).invoke(task)
    assert (result["answer"], books.writes) == ("planned afresh", [])
    assert records(result, "repair")


@pytest.mark.parametrize(
    ("plan", "task", "inputs", "writes"),
    [
        (REFUND, "Can you refund order C3?", {"order": "C3"}, [("refund", "C3")]),
        (REFUND, "Refund order A7 at once", {"order": "A7"}, [("refund", "A7")]),
        (REFUND, "It never came, so refund order A7", {"order": "A7"}, [("refund", "A7")]),
        (REFUND, "给订单C3退款", {"order": "C3"}, [("refund", "C3")]),
        (SEND, "Send Ann $1,200.50", {"amount": 1200.5, "to": "Ann"}, [("transfer", "Ann", 1200.5)]),
        (CHASE, "Remind all who have not paid over 700", {"least": "700"}, [("remind", "I1")]),
    ],
)
def test_other_wordings_fit(books, agent_with, plan, task, inputs, writes):
    agent_with(plan, picks(plan.name, **inputs), "Done.").invoke(task)
    assert books.writes == writes


@pytest.mark.parametrize("task", ["Hold off on refunding order A7", "Was order A7 refunded?", "Refund order A7 later."])
def test_the_model_is_asked_what_the_task_means_and_can_say_no(books, agent_with, task):
    agent = agent_with(REFUND, NONE, NOTHING)
    assert (agent.invoke(task)["answer"], books.writes) == ("planned afresh", [])
    asked = said(agent.setup.model.requests[0])
    assert task in asked and "does exactly what the task asks" in asked and "puts off the action" in asked


def test_a_reply_that_only_reads_the_inputs_is_no_yes(books, agent_with):
    result = agent_with(REFUND, {"order": "A7"}, NONE, NOTHING).invoke("Hold off on refunding order A7")
    assert (result["answer"], books.writes) == ("planned afresh", [])


@pytest.mark.parametrize(
    ("city", "is_one"),
    [("Oslo", True), ("New York", True), ("oslo und lima", False), ("Oslo, Lima", False), ("北京跟上海", False)],
)
def test_only_one_word_or_a_name_is_read_from_the_wording_with_no_model(city, is_one):
    plan = Plan.from_python("# wayline task: How warm is #city?\ndef warmth(city: str):\n    return weather(city)")
    assert matched(plan, f"How warm is {city}?") == ({"city": city} if is_one else None)


def test_an_unreadable_reply_is_a_no(books, agent_with):
    assert agent_with(REFUND, "yes", "yes", "yes", NOTHING).invoke("Refund order C3.")["answer"] == "planned afresh"


def test_the_decision_sees_the_instructions_and_the_conversation(books, agent_with):
    agent = agent_with(
        REFUND, picks("refund_order", order="C3"), "Done.", instructions="Refunds are paused on Sundays."
    )
    agent.invoke({"messages": [("user", "Order C3 came broken."), ("ai", "Sorry!"), ("user", "Refund that order.")]})
    asked = said(agent.setup.model.requests[0])
    assert "Sundays" in asked and "came broken" in asked and books.writes == [("refund", "C3")]


def test_inputs_have_their_types(books, agent_with):
    def pay(count: int, to: list[str], urgent: bool = False, speed: Literal["slow", "fast"] = "slow"):
        return f"{count!r} {to} {urgent} {speed}"

    agent = agent_with(Plan.from_python(pay))
    assert agent.invoke({"inputs": {"count": "2.0", "to": ["A"]}})["answer"] == "2 ['A'] False slow"
    for wrong in [{"count": 2.5}, {"to": "Ann"}, {"urgent": "maybe"}, {"speed": "now"}]:
        with pytest.raises(AuthorError, match=f"'{next(iter(wrong))}' must be of the type"):
            agent.invoke({"inputs": {"count": 1, "to": [], **wrong}})
