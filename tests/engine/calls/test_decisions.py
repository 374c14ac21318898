"""What a person's edit, rejection or response means for the rest of a task.

Each decision goes to an agent that is built afresh on a database file, as after a restart.
"""

import asyncio
import threading

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from tests.kit import THREAD, plan, roles, said, step
from wayline import Plan, Step, Strategy, build_agent
from wayline.engine.run.waits import pause
from wayline.errors import PlanError, ResumeError
from wayline.testing import ScriptedModel, call

APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "Fraud."}
RESPOND = {"type": "respond", "message": "Paid by cheque."}
EDIT = {"type": "edit", "edited_action": {"name": "refund", "args": {"invoice": "A", "amount": 300}}}
LARGE, BROKEN = call("refund", invoice="A", amount=700), step("E2", "refund", ["E1"], invoice="B", amount=30)
FIRST, SMALL = step("E1", "refund", invoice="A", amount=700), step("E3", "refund", invoice="C", amount=20)
FAILS = 'for i, a in [("A", 700), ("B", 30)]:\n    refund(i, a)'
STARTS_OVER = """
log = []
for i, a in [("A", 700), ("B", 30)]:
    try:
        log.append(refund(i, a))
    except Exception:
        pass
answer = f"Got {log}"
"""
REPLANS = Strategy.named("hybrid", repair=False)


class Desk:
    """Refunds of over 500 wait for a person, and those of invoice B fail."""

    def __init__(self, path, is_async):
        self.path, self.is_async = str(path), is_async
        self.paid, self.questions, self.errors = [], [], {"B": ValueError("card expired")}

    def refund(self, invoice: str, amount: int, idempotency_key: str) -> str:
        """Refund an invoice."""
        if invoice in self.errors:
            raise self.errors[invoice]
        self.paid.append((invoice, amount))
        return "ok"

    def run(self, script, *decisions, **settings):
        self.model = ScriptedModel(script)
        self.settings = {"strategy": REPLANS, "approve": {"refund": lambda call: call.args["amount"] > 500}, **settings}
        result = self._invoke({"task": "Refund them."})
        for decision in decisions:
            self.questions.append((question := result["__interrupt__"][0]).value)
            result = self._invoke(Command(resume={question.id: decision}))
        assert "__interrupt__" not in result
        return result

    def _agent(self, saver):
        return build_agent(self.model, [self.refund], checkpointer=saver, **self.settings)

    def _invoke(self, input):
        if self.is_async:
            return asyncio.run(self._ainvoke(input))
        with SqliteSaver.from_conn_string(self.path) as saver:
            return self._agent(saver).invoke(input, THREAD)

    async def _ainvoke(self, input):
        async with AsyncSqliteSaver.from_conn_string(self.path) as saver:
            return await self._agent(saver).ainvoke(input, THREAD)


@pytest.fixture(params=[False, True], ids=["invoke", "ainvoke"])
def desk(request, tmp_path):
    return Desk(tmp_path / "threads.db", request.param)


def second_attempt(answer):
    return answer == "yes"


@pytest.mark.parametrize("second", [STARTS_OVER, plan(FIRST, SMALL)], ids=["program", "steps"])
def test_a_plan_that_starts_over_does_not_make_an_edited_call_again(desk, second):
    result = desk.run([FAILS, second, "Solved."], EDIT)
    assert ([amount for invoice, amount in desk.paid if invoice == "A"], result["stop_reason"]) == ([300], "done")
    assert [write.asked for write in result["ledger"]][:2] == [{"invoice": "A", "amount": 700}, None]


def test_nor_does_it_after_an_edit_through_middleware(desk):
    when = {"allowed_decisions": ["edit"], "when": lambda request: request.tool_call["args"]["amount"] > 500}
    middleware = [HumanInTheLoopMiddleware({"refund": when})]
    desk.run([FAILS, STARTS_OVER, "Solved."], {"decisions": [EDIT]}, approve=(), middleware=middleware)
    assert desk.paid == [("A", 300)]


def test_a_new_attempt_is_held_at_an_edited_call_and_a_person_is_told_if_it_insists(desk):
    script = [LARGE, "no", "Lesson.", LARGE, LARGE, "yes"]
    desk.run(script, EDIT, REJECT, strategy="react", judge=second_attempt)
    changed = 'refund(invoice="A", amount=300)'
    assert f"changed this call to {changed}, which was already made. It gave: ok" in desk.model.requests[4][-1].text
    assert f"a person changed it to {changed}" in desk.questions[1]["description"]
    assert desk.paid == [("A", 300)]


def test_an_edited_call_with_an_unknown_outcome_is_not_tried_again_as_it_was_asked_for(desk):
    desk.errors["A"] = TimeoutError("gateway")
    result = desk.run([FAILS, STARTS_OVER, "Solved."], EDIT)
    assert [write.args["amount"] for write in result["ledger"]] == [300, 30] and result["stop_reason"] == "failed"


def test_a_program_that_starts_over_gets_the_earlier_response(desk):
    result = desk.run([FAILS, STARTS_OVER, "Solved."], RESPOND)
    assert (desk.paid, result["ledger"][0].args["invoice"]) == ([], "B")
    assert "Got ['Paid by cheque.']" in said(desk.model.requests[-1])


def test_a_person_who_is_asked_again_is_told_of_the_response(desk):
    desk.run([LARGE, "no", "Lesson.", LARGE, "yes"], RESPOND, RESPOND, strategy="react", judge=second_attempt)
    assert "a person answered in its place. Paid by cheque." in desk.questions[1]["description"]


def test_that_holds_for_the_same_call_in_another_spelling(desk):
    desk.run([LARGE, call("refund", invoice="A", amount=700.0), "ok"], RESPOND, REJECT, strategy="react")
    assert "This call was asked for before" in desk.questions[1]["description"]


def test_a_rejection_stands_although_the_rule_would_no_longer_ask(desk):
    desk.run([FAILS, STARTS_OVER, "Solved."], REJECT, REJECT, approve={"refund": lambda call: not desk.questions})
    assert desk.paid == []
    assert [question["args"]["invoice"] for question in desk.questions] == ["A", "B"]


@pytest.mark.parametrize("decision", [EDIT, RESPOND], ids=["edit", "respond"])
@pytest.mark.parametrize("second", ["answer = f'Refunded {700 + 20}: ' + refund('C', 20)", "answer = refund('C', 20)"])
def test_the_solver_answers_after_a_change_in_an_earlier_plan(desk, decision, second):
    assert desk.run([FAILS, second, "Solved."], decision)["answer"] == "Solved."


@pytest.mark.parametrize("decision", [EDIT, RESPOND], ids=["edit", "respond"])
@pytest.mark.parametrize(
    ("fixed", "is_solved"),
    [
        (Plan.from_python('for i in ["A"]:\n    refund(i, 700)\nanswer = "All refunded"'), True),
        (plan(FIRST, answer="Refunded 700: #E1"), True),
        (plan(FIRST, answer="#E1"), False),
        (Plan.from_python('answer = refund("A", 700)'), False),
    ],
)
def test_a_fixed_plan_keeps_its_answer_only_if_that_says_nothing_of_its_own(desk, decision, fixed, is_solved):
    assert roles(desk.run(["Solved."], decision, plan=fixed)) == (["solver"] if is_solved else [])


@pytest.mark.parametrize(
    ("decision", "told"),
    [
        (EDIT, 'amount=300) (a person changed it from refund(invoice="A", amount=700)'),
        (RESPOND, 'refund(invoice="A", amount=700) -> NOT RUN: A person answered in its place: Paid by cheque.'),
        (REJECT, 'refund(invoice="A", amount=700) -> NOT RUN: A person rejected this call.'),
    ],
    ids=["edit", "respond", "reject"],
)
@pytest.mark.parametrize(
    "plans",
    [
        [FAILS, 'refund("C", 20)\nanswer = "Done"'],
        [plan(FIRST, BROKEN), plan(SMALL)],
    ],
    ids=["programs", "steps"],
)
def test_the_planner_and_the_solver_are_told_what_a_person_decided(desk, plans, decision, told):
    desk.run([*plans, "Solved."], decision, *[{"type": "approve"}] * (decision == REJECT))
    assert [said(request).count(told) for request in desk.model.requests] == [0, 1, 1]


def test_the_solver_is_shown_a_rejection_that_a_program_caught(desk):
    desk.run([STARTS_OVER, "Solved."], REJECT, REJECT)
    assert "amount=700) -> NOT RUN: A person rejected this call." in said(desk.model.requests[-1])


def test_a_long_ledger_still_shows_an_edit(desk):
    desk.run(['for n in [*range(30), 700]:\n    refund("A", n)\nanswer = "Done"', "Solved."], EDIT)
    assert 'a person changed it from refund(invoice="A", amount=700)' in said(desk.model.requests[-1])


def test_a_question_does_not_call_the_outcome_of_a_running_sibling_unknown(desk, monkeypatch):
    started, asked = threading.Event(), threading.Event()

    def refund(invoice: str, amount: int) -> str:
        """Refund an invoice."""
        started.set()
        assert asked.wait(10)
        return "ok"

    def ask_and_tell(*args):
        asked.set()
        return pause(*args)

    monkeypatch.setattr("wayline.engine.calls.approval.pause", ask_and_tell)
    desk.refund = refund
    both = Plan.from_python('answer = parallel(refund(i, a) for i, a in [("C", 40), ("A", 700)])')
    desk.run([], APPROVE, plan=both, approve={"refund": lambda call: call.args["amount"] > 500 and started.wait(10)})
    assert desk.questions[0]["description"].splitlines()[1:] == [
        "Calls that had started, and not yet ended, when this one came up:",
        'refund(invoice="C", amount=40)',
    ]


def test_false_asks_for_no_approval(desk):
    desk.run([LARGE, "ok"], strategy="react", approve={"refund": False})
    assert desk.paid == [("A", 700)]


def test_a_step_that_is_meant_again_stays_so_as_python(desk):
    again = plan(Step(id="E1", tool="refund", args={"invoice": "A", "amount": 700}, again=True), answer="#E1")
    desk.run([FAILS, again.to_python()], approve=())
    assert desk.paid == [("A", 700), ("A", 700)]
    with pytest.raises(PlanError, match="cannot be written as Python"):
        plan(Step(id="E1", tool="play", args={"again": False}, again=True)).to_python()


def test_a_rejection_that_comes_after_an_approval_is_refused_and_not_ignored():
    paid, stops = [], [KeyboardInterrupt]

    def refund(invoice: str, amount: int, idempotency_key: str) -> None:
        if stops:
            raise stops.pop()
        paid.append(amount)

    agent = build_agent(ScriptedModel([LARGE, "Done."]), [refund], approve=["refund"], checkpointer=InMemorySaver())
    (question,) = agent.invoke("Refund.", THREAD)["__interrupt__"]
    with pytest.raises(KeyboardInterrupt):
        agent.invoke(Command(resume={question.id: APPROVE}), THREAD)
    with pytest.raises(ResumeError, match="decided already, and the run may have acted"):
        agent.invoke(Command(resume={question.id: REJECT}), THREAD)
    assert paid == []
    agent.invoke(Command(resume={question.id: APPROVE}), THREAD)
    assert paid == [700]
