"""The repeat decision knows a call by its identity, however its arguments are spelled."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.kit import THREAD, records
from wayline import Strategy, ToolPolicy, build_agent
from wayline.testing import ScriptedModel, call


class Till:
    def __init__(self):
        self.paid = []

        def pay(amount: int, currency: str = "usd") -> str:
            self.paid.append(amount)
            return "ok"

        @ToolPolicy(read_only=True)
        def total(currency: str = "usd") -> int:
            return sum(self.paid)

        def check() -> int:
            return sum(self.paid)

        self.tools = [pay, total, check]

    def planning(self, *programs):
        strategy = Strategy.named("hybrid", max_replans=1)
        return build_agent(ScriptedModel([*programs, "Stopped."]), self.tools, strategy=strategy)


def test_a_fork_knows_a_write_of_another_branch_however_it_is_spelled(run):
    model = ScriptedModel([call("pay", amount=50, currency="usd"), "done", call("pay", amount=50.0)])
    run(agent := build_agent(model, (till := Till()).tools, checkpointer=InMemorySaver()), "Pay.", THREAD)
    start = [state for state in agent.get_state_history(THREAD) if state.next == ("think",)][-1]
    (question,) = run(agent, None, start.config)["__interrupt__"]
    assert "already made on another branch" in question.value["description"] and till.paid == [50]


def test_a_write_after_a_read_that_has_changed_is_held(run):
    agent = (till := Till()).planning("total()\npay(50)\nreplan('Again.')", "total('usd')\nanswer = pay(50)")
    assert (records(run(agent, "go"), "observation")[-1].status, till.paid) == ("held", [50])


def test_a_lost_write_is_not_tried_again_after_a_read_that_it_has_changed(run):
    till = Till()

    def pay(amount: int, idempotency_key: str) -> str:
        till.paid.append(amount)
        raise TimeoutError

    till.tools[0], program = pay, "before = total()\nif True:\n    pay(50)\nanswer = before"
    result = run(till.planning(program, program), "go")
    assert (result["stop_reason"], records(result, "observation")[-1].status, till.paid) == ("failed", "held", [50])


def test_a_call_with_bad_arguments_does_not_let_a_stale_result_pass(run):
    second = "seen = check()\ntry:\n    pay(*['many'])\nexcept TypeError:\n    pass\nanswer = seen"
    result = run(Till().planning("check()\npay(50)\nreplan('Again.')", second), "go")
    assert result["stop_reason"] == "failed" and "may be out of date" in result["stop_detail"]


class Crash(BaseException):
    """Nothing catches it, as nothing would a kill."""


def asking_twice(inner, afterwards=lambda: None):
    """Return an agent that calls a tool which invokes `inner`, and then calls it again in other words."""

    def delegate(task: str) -> str:
        answer = inner.invoke(task)["answer"]
        return afterwards() or answer

    model = ScriptedModel([call("delegate", task="Pay."), call("delegate", task="Do pay."), "Done."])
    return build_agent(model, [delegate], checkpointer=InMemorySaver())


def paying(pay):
    return build_agent(ScriptedModel(lambda seen: "Over." if seen[-1].type == "tool" else call("pay", amount=5)), [pay])


def test_a_write_that_a_crash_cut_short_inside_a_tool_keeps_its_key_when_the_tool_is_called_anew():
    keys = []

    def pay(amount: int, idempotency_key: str) -> str:
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise Crash
        return "ok"

    agent = asking_twice(paying(pay))
    with pytest.raises(Crash):
        agent.invoke("go", THREAD)
    agent.invoke(None, THREAD)
    assert (len(keys), len(set(keys))) == (2, 1)


def test_a_tool_that_failed_after_its_agent_had_paid_does_not_pay_again_when_called_anew(run):
    till = Till()
    result = run(asking_twice(paying(till.tools[0]), afterwards=lambda: {}["bug"]), "go", THREAD)
    assert till.paid == [5] and [write.tool for write in result["ledger"]] == ["delegate", "pay", "delegate"]


def test_nor_does_it_if_it_had_paused_in_between(run):
    till = Till()
    agent = asking_twice(paying(till.tools[0]), afterwards=lambda: till.paid == [5] and interrupt("Well?")["bug"])
    (question,) = run(agent, "go", THREAD)["__interrupt__"]
    run(agent, Command(resume={question.id: {"no": "such key"}}), THREAD)
    assert till.paid == [5]


def test_a_program_that_starts_over_in_a_fork_gets_the_words_of_the_writes_before_the_fork(run):
    sent, program = [], "mail(llm('Word it.'))\n"

    def mail(text: str) -> None:
        sent.append(text)

    models = {"planner": ScriptedModel([f"{program}replan('Again.')", f"{program}answer = 'Sent.'"])}
    writer = ScriptedModel(lambda messages: f"Wording {len(sent)}")
    agent = build_agent(writer, [mail], models=models, strategy="hybrid", checkpointer=InMemorySaver())
    run(agent, "go", THREAD)
    second = next(state for state in agent.get_state_history(THREAD) if state.next == ("execute",))
    assert (run(agent, None, second.config)["stop_reason"], sent) == ("done", ["Wording 0"])
