"""How a write ended decides whether it may be made again, in this task and in the next."""

import asyncio
import concurrent.futures
import json
import urllib.error
from datetime import timedelta

import httpx
import pytest
import requests
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.engine.calls.bank import Bank, decided, ledger
from tests.kit import THREAD, records, said
from wayline import ToolPolicy, build_agent
from wayline.errors import AuthorError, ResumeError
from wayline.testing import Clock, ScriptedModel, call

PAY = call("pay", to="a")


class Declined(Exception):
    pass


def status(code):
    request = httpx.Request("POST", "http://bank.test")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(code, request=request))


def caused_by(error, cause):
    error.__cause__ = cause
    return error


REFUSED = [
    ToolException("no"),
    Declined(),
    ConnectionRefusedError(),
    httpx.ConnectError("no"),
    caused_by(httpx.ConnectTimeout("no"), TimeoutError()),
    urllib.error.URLError(ConnectionRefusedError()),
    status(402),
    status(429),
    caused_by(RuntimeError("wrapped"), status(400)),
]
RAISED = [KeyError("id"), ValueError("connection refused"), RuntimeError("400 Bad Request")]
UNKNOWN = [
    TimeoutError(),
    ConnectionResetError(),
    concurrent.futures.CancelledError(),
    httpx.ReadTimeout("late"),
    httpx.RemoteProtocolError("cut"),
    requests.ConnectionError("aborted"),
    json.JSONDecodeError("bad", "<html>", 0),
    urllib.error.HTTPError("http://bank.test", 502, "", {}, None),
    *map(status, (408, 409, 500, 504)),
    caused_by(ToolException("wrapped"), httpx.ReadTimeout("late")),
    ExceptionGroup("both", [status(400), TimeoutError()]),
]


@pytest.mark.parametrize(
    ("error", "lines", "reason"),
    [
        *((error, ["failed a", "done a"], "done") for error in REFUSED),
        *((error, ["failed a"], "done") for error in RAISED),
        *((error, ["unknown a"], "failed") for error in UNKNOWN),
    ],
    ids=repr,
)
def test_only_a_write_that_cannot_have_acted_runs_again(error, lines, reason):
    bank = Bank(fails_with=[Declined])
    bank.before["a"] = error
    result = bank.agent([PAY, PAY, call("pay", to="b"), "Done."]).invoke("Pay.", THREAD)
    assert (ledger(result), result["stop_reason"]) == ([*lines, "done b"], reason)


@pytest.mark.parametrize("error", [KeyError("id"), TimeoutError()], ids=repr)
def test_a_held_write_runs_under_its_first_key(run, error):
    bank = Bank(keyed=True)
    bank.after["a"] = error
    result = run(bank.agent([PAY, PAY, "Done."]), "Pay.", THREAD)
    assert (bank.paid, len(set(bank.keys)), len(bank.keys), result["stop_reason"]) == (["a"], 1, 2, "done")


@pytest.mark.parametrize(("policy", "hours", "tries"), [({}, 22, 2), ({}, 24, 1), ({"key_lifetime": 3 * 86400}, 24, 2)])
def test_a_key_is_trusted_only_while_the_service_remembers_it(policy, hours, tries):
    bank = Bank(keyed=True, **policy)
    bank.after["a"] = TimeoutError()
    agent = bank.agent([PAY, "Unsure.", PAY, "Done."])
    with Clock() as clock:
        agent.invoke("Pay.", THREAD)
        clock.advance(timedelta(hours=hours))
        result = agent.invoke("Try again.", THREAD)
    assert (len(bank.keys), len(set(bank.keys))) == (tries, 1)
    assert (result["stop_reason"] == "done") == (tries == 2) == (agent.unknown_writes(THREAD) == [])


def test_a_further_try_does_not_make_a_key_younger():
    bank = Bank(keyed=True)
    agent = bank.agent([PAY, "Unsure."] * 3)
    with Clock() as clock:
        for _ in range(3):
            bank.before["a"] = TimeoutError()
            agent.invoke("Pay.", THREAD)
            clock.advance(timedelta(hours=15))
    assert len(bank.keys) == 2


def test_an_identity_makes_a_reworded_write_the_same(run):
    bank = Bank(identity=["to"])
    bank.after["b"] = TimeoutError()
    calls = [call("pay", to=to, memo=memo) for to in "ab" for memo in ("rent", "the rent", "rent!")]
    run(bank.agent([*calls, "Done."]), "Pay.", THREAD)
    assert bank.paid == ["a", "b"]


def test_react_cannot_insist_on_a_keyed_write_but_a_new_task_can_ask_for_it():
    bank = Bank(keyed=True)
    agent = bank.agent([PAY, PAY, "Done.", PAY, "Done."])
    agent.invoke("Pay.", THREAD)
    assert bank.paid == ["a"]
    agent.invoke("Pay once more.", THREAD)
    assert bank.paid == ["a", "a"]


@pytest.mark.parametrize(
    ("policy", "advice"),
    [
        ({"identity": "to"}, "a list of argument names"),
        ({"identity": ["too"]}, "Did you mean 'to'"),
        ({"fails_with": [Declined()]}, "a list of exception classes"),
        ({"key_lifetime": -1}, "a timedelta or a number"),
    ],
)
def test_a_bad_policy_is_named(policy, advice):
    with pytest.raises(AuthorError, match=advice):
        Bank(**policy).agent()


def test_after_a_rejection_every_call_of_that_tool_asks():
    bank = Bank()
    agent = bank.agent([PAY, call("pay", to="b"), "Done."], approve={"pay": lambda call: call.args["to"] == "a"})
    [question] = decided(agent, agent.invoke("Pay.", THREAD), "reject")["__interrupt__"]
    assert "has rejected an earlier call of pay" in question.value["description"] and not bank.paid


def in_plain_graph(bank, script):
    agent = bank.agent(script, checkpointer=None)
    graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(InMemorySaver())
    return graph, bank.agent(checkpointer=graph.checkpointer)


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_unknown_write_is_held_from_task_to_task_until_a_person_checks_it(run, is_nested):
    bank, script = Bank(), [PAY, "Unsure.", "Hello.", PAY, "Held.", PAY, "Paid."]
    bank.before["a"] = TimeoutError()
    graph, agent = in_plain_graph(bank, script) if is_nested else [bank.agent(script)] * 2
    for task in ("Pay.", "Hello.", "Pay."):
        run(graph, {"messages": [task]}, THREAD)
    [write] = agent.unknown_writes(THREAD)
    assert (write.args["to"], bank.paid) == ("a", [])

    assert asyncio.run(agent.aresolve_write(THREAD, write.key, happened=False)).status == "failed"
    run(graph, {"messages": ["Pay."]}, THREAD)
    assert (bank.paid, asyncio.run(agent.aunknown_writes(THREAD))) == (["a"], [])


def test_the_next_task_is_told_and_has_a_ledger_of_its_own():
    bank = Bank()
    bank.after["a"] = TimeoutError()
    agent = bank.agent([PAY, "Unsure.", call("pay", to="b"), "Done.", PAY, "Done."])
    agent.invoke("Pay a.", THREAD)
    other = agent.invoke("Pay b.", THREAD)
    assert (ledger(other), other["stop_reason"]) == (["done b"], "done")
    assert "OUTCOME IS UNKNOWN" in said(bank.model.requests[2])
    again = agent.invoke("Pay a.", THREAD)
    assert (bank.paid, again["stop_reason"]) == (["a", "b"], "failed") and 'pay(to="a"' in again["stop_detail"]


@pytest.mark.parametrize("program", [None, "answer = pay('a')"])
def test_the_task_after_a_write_was_found_made_does_not_repeat_it_unasked(program):
    bank = Bank()
    bank.after["a"] = TimeoutError()
    agent = bank.agent([PAY, "Unsure.", PAY, PAY], program)
    [write] = agent.invoke("Pay.", THREAD)["ledger"]
    agent.resolve_write(THREAD, write.key, happened=True, result="R1")
    [question] = agent.invoke("Pay.", THREAD)["__interrupt__"]
    assert "checked that it took effect" in question.value["description"] and bank.paid == ["a"]
    assert program or "It gave: R1" in said(bank.model.requests[-1])


def test_a_plan_that_repeats_an_earlier_tasks_unknown_write_is_not_replanned():
    bank = Bank()
    bank.after["a"] = TimeoutError()
    saver, program = InMemorySaver(), "answer = [pay(to) for to in 'ab']"
    bank.agent(program=program, checkpointer=saver).invoke("Pay.", THREAD)
    result = bank.agent([program, "Check a."], strategy="hybrid", checkpointer=saver).invoke("Go on.", THREAD)
    assert (bank.paid, result["stop_reason"]) == (["a"], "failed")


class Crash(BaseException):
    pass


@pytest.mark.parametrize("happened", [True, False])
def test_a_resume_goes_on_from_a_checked_write(happened):
    bank = Bank()
    (bank.after if happened else bank.before)["b"] = Crash()
    agent = bank.agent(program="answer = ' '.join([pay(to) for to in 'abc'])")
    with pytest.raises(Crash):
        agent.invoke("Pay.", THREAD)
    [write] = agent.unknown_writes(THREAD)
    agent.resolve_write(THREAD, write.key, happened=happened, result="R-b" if happened else None)
    result = agent.invoke(None, THREAD)
    assert (result["answer"], bank.paid, result["stop_reason"]) == ("R-a R-b R-c", ["a", "b", "c"], "done")
    assert ledger(result) == ["done a", "done b", "done c"]


def test_only_a_write_in_doubt_can_be_resolved():
    bank = Bank()
    bank.after["b"] = TimeoutError()
    agent = bank.agent(program="pay('a')\npay('b')")
    done, unknown = agent.invoke("Pay.", THREAD)["ledger"]
    with pytest.raises(ResumeError, match=f"Its unknown writes are: {unknown.key}"):
        agent.resolve_write(THREAD, done.key, happened=False)
    with pytest.raises(AuthorError, match="True or False"):
        agent.resolve_write(THREAD, unknown.key, happened="no")
    agent.resolve_write(THREAD, unknown.key, happened=True, result="R1")
    assert ledger(agent.get_state(THREAD).values) == ["done a", "done b"]
    with pytest.raises(ResumeError, match="has no unknown write"):
        agent.resolve_write(THREAD, unknown.key, happened=False)


def test_the_operations_need_a_thread():
    agent = build_agent(ScriptedModel(), [ToolPolicy(read_only=True)(Bank().notify)])
    for operation in (agent.unknown_writes, agent.retry_failed):
        with pytest.raises(AuthorError, match="works on a stored thread"):
            operation(THREAD)


@pytest.mark.parametrize("marks", [{"identity": ["to"]}, {"keyed": True}])
@pytest.mark.parametrize("is_one_reply", [False, True])
def test_react_cannot_repeat_a_marked_write_by_asking_a_subagent_again(run, marks, is_one_reply):
    bank = Bank(**marks)
    clerk = bank.agent(program="answer = pay('a')", name="clerk", description="Pays.", checkpointer=None)
    asks = [call("clerk", task="Pay."), call("clerk", task="Do pay.")]
    run(build_agent(ScriptedModel([*([asks] if is_one_reply else asks), "Done."]), [clerk]), "Pay.")
    assert bank.paid == ["a"]


def test_a_program_inside_one_call_by_react_may_repeat_its_own_write(run):
    bank = Bank(keyed=True)
    clerk = bank.agent(program="answer = pay('a') + pay('a')", name="clerk", description="Pays.", checkpointer=None)
    run(build_agent(ScriptedModel([call("clerk", task="Pay."), "Done."]), [clerk]), "Pay.")
    assert bank.paid == ["a", "a"]


def test_one_write_does_not_overlap_itself_in_other_words(run):
    paid = []

    @ToolPolicy(identity=["to"], max_concurrency=4)
    async def pay(to: str, memo: str) -> None:
        await asyncio.sleep(0.03)
        paid.append(to)

    reply = [call("pay", to=to, memo=memo) for to in "ab" for memo in ("rent", "the rent")]
    run(build_agent(ScriptedModel([reply, "Done."]), [pay]), "Pay.")
    assert sorted(paid) == ["a", "b"]


def test_react_does_not_repeat_a_write_that_a_person_found_made_while_the_run_was_paused():
    bank = Bank()
    bank.after["a"] = TimeoutError()
    agent = bank.agent([PAY, call("notify"), PAY, "Done."], approve=["notify"])
    paused = agent.invoke("Pay.", THREAD)
    agent.resolve_write(THREAD, paused["ledger"][0].key, happened=True, result="R-a")
    assert decided(agent, paused)["stop_reason"] == "done" and bank.paid == ["a"]


@pytest.mark.parametrize("error", [KeyError("id"), TimeoutError()], ids=repr)
def test_an_edit_does_not_make_a_further_try_into_a_second_write(error):
    bank = Bank(keyed=True, needs_approval=True)
    bank.after["a"] = error
    agent = bank.agent([PAY, PAY, "I am not sure."])
    [question] = decided(agent, agent.invoke("Pay a.", THREAD))["__interrupt__"]
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "a", "memo": "May"}}}
    result = agent.invoke(Command(resume={question.id: edit}), THREAD)
    assert bank.paid == ["a"]
    assert "may have taken effect" in records(result, "observation")[-1].value
