"""`retry_failed` runs a program or a workflow's node again, and repeats no write that was done."""

import asyncio

import pytest
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START

from tests.engine.calls.bank import Bank, decided, ledger
from tests.engine.calls.test_replay import State, flow_of
from tests.kit import THREAD, records
from wayline import NodeRuntime, Strategy, Workflow
from wayline.errors import AgentStopped, ResumeError, ToolError
from wayline.testing import call

ANSWERED = "The task was answered."
LOOP = "answer = ' '.join([pay(to) for to in due()])"
STEPS = "a = pay('a')\nb = pay('b')\nc = pay('c')\nanswer = f'{a} {b} {c}'"
CATCHES = """
log = []
for to in due():
    try:
        log.append(pay(to))
    except Exception:
        log.append("no")
answer = " ".join(log)
"""


@pytest.fixture(params=["sync", "async"])
def retry(request):
    def retry(graph):
        return graph.retry_failed(THREAD) if request.param == "sync" else asyncio.run(graph.aretry_failed(THREAD))

    return retry


@pytest.mark.parametrize("program", [LOOP, STEPS, CATCHES], ids=["loop", "steps", "catches"])
@pytest.mark.parametrize("error", [ToolException("declined"), ValueError("declined")], ids=repr)
def test_done_writes_give_their_results_and_failed_ones_get_a_new_key(retry, program, error):
    bank = Bank(keyed=True)
    agent = bank.agent(program=program)
    bank.before["b"] = error
    agent.invoke("Pay.", THREAD)
    bank.before["b"] = error
    assert "R-b" not in retry(agent)["answer"]
    result = retry(agent)
    assert (result["answer"], result["stop_reason"], result["stop_detail"]) == ("R-a R-b R-c", "done", ANSWERED)
    assert (sorted(bank.paid), len(bank.keys), len(set(bank.keys))) == (["a", "b", "c"], 5, 5)
    assert sorted(ledger(result)) == ["done a", "done b", "done c", "failed b", "failed b"]
    assert [message.type for message in result["messages"]] == ["human", "ai"]
    assert (retry(agent)["answer"], len(bank.keys)) == ("R-a R-b R-c", 5)


def test_reads_are_fresh_and_a_done_write_that_is_not_reached_is_reported():
    bank = Bank()
    agent = bank.agent(program=LOOP)
    bank.before["b"] = ToolException("declined")
    agent.invoke("Pay.", THREAD)
    bank.due = ["b", "c"]
    result = agent.retry_failed(THREAD)
    assert (result["answer"], result["stop_reason"], bank.paid) == ("R-b R-c", "done", ["a", "b", "c"])
    assert 'which stand: pay(to="a"' in result["stop_detail"]


def test_a_failed_write_may_come_back_with_mended_arguments():
    bank = Bank()
    agent = bank.agent(program=CATCHES)
    bank.before["b"] = ToolException("no such payee")
    agent.invoke("Pay.", THREAD)
    bank.due = ["a", "bb", "c"]
    assert (agent.retry_failed(THREAD)["answer"], bank.paid) == ("R-a R-bb R-c", ["a", "c", "bb"])


@pytest.mark.parametrize("identity", [None, ["to"]])
def test_a_done_write_in_other_words_is_not_made_unasked(identity):
    bank = Bank(identity=identity)
    agent = bank.agent(program="memo = due()[0]\nanswer = ' '.join([pay(to, memo) for to in 'ab'])")
    bank.before["b"] = ToolException("declined")
    agent.invoke("Pay.", THREAD)
    bank.due = ["other"]
    result = agent.retry_failed(THREAD)
    if identity:
        assert (result["answer"], result["stop_detail"], bank.paid) == ("R-a R-b", ANSWERED, ["a", "b"])
    else:
        assert 'pay(to="a", memo="a")' in result["__interrupt__"][0].value["description"] and bank.paid == ["a"]


def test_a_write_that_a_further_try_made_is_not_retried():
    bank = Bank()
    agent = bank.agent(program="try:\n    pay('a')\nexcept Exception:\n    pay('a')\nanswer = pay('b')")
    bank.before = {"a": ToolException("busy"), "b": ToolException("declined")}
    agent.invoke("Pay.", THREAD)
    assert (agent.retry_failed(THREAD)["answer"], bank.paid) == ("R-b", ["a", "b"])


def test_a_retried_write_needs_an_approval_of_its_own_and_the_model_is_not_asked_again():
    bank = Bank()
    agent = bank.agent(["One.", "Two."], "for to in 'ab':\n    answer = pay(to, llm('Word it'))", approve=["pay"])
    bank.before["b"] = ToolException("declined")
    assert decided(agent, decided(agent, agent.invoke("Pay.", THREAD)))["stop_reason"] == "failed"
    paused = agent.retry_failed(THREAD)
    assert (paused["__interrupt__"][0].value["args"], bank.paid) == ({"to": "b", "memo": "Two."}, ["a"])
    assert (decided(agent, paused)["answer"], bank.paid) == ("R-b", ["a", "b"])


def test_the_last_of_a_models_programs_is_retried():
    bank = Bank()
    script = [LOOP, f"due()\n{LOOP}", "It failed.", "All paid."]
    agent = bank.agent(script, strategy=Strategy.named("hybrid", max_replans=1))
    bank.before["b"] = ValueError("declined")
    assert agent.invoke("Pay.", THREAD)["stop_reason"] == "failed"
    assert (agent.retry_failed(THREAD)["answer"], bank.paid) == ("All paid.", ["a", "b", "c"])


@pytest.mark.parametrize("happened", [True, False])
@pytest.mark.parametrize("program", [LOOP, STEPS, CATCHES], ids=["loop", "steps", "catches"])
def test_it_is_refused_until_an_unknown_write_is_resolved(program, happened):
    bank = Bank()
    agent = bank.agent(program=program)
    (bank.after if happened else bank.before)["b"] = TimeoutError()
    agent.invoke("Pay.", THREAD)
    [write] = agent.unknown_writes(THREAD)
    with pytest.raises(ResumeError, match=write.key):
        agent.retry_failed(THREAD)
    agent.resolve_write(THREAD, write.key, happened=happened, result="R-b" if happened else None)
    result = agent.retry_failed(THREAD)
    assert (result["answer"], result["stop_reason"], sorted(bank.paid)) == ("R-a R-b R-c", "done", ["a", "b", "c"])


def test_it_is_refused_under_react_on_a_paused_run_and_on_no_run():
    agent = Bank().agent([call("pay", to="a"), "Done."], approve=["pay"])
    with pytest.raises(ResumeError, match="no run of this graph"):
        agent.retry_failed(THREAD)
    paused = agent.invoke("Pay.", THREAD)
    with pytest.raises(ResumeError, match="waits for a decision"):
        agent.retry_failed(THREAD)
    decided(agent, paused)
    with pytest.raises(ResumeError, match="under ReAct"):
        agent.retry_failed(THREAD)


def test_a_workflows_failed_node_is_retried(retry):
    bank = Bank(keyed=True)

    def work(state, runtime: NodeRuntime):
        return {"receipt": [runtime.call("pay", {"to": to}) for to in runtime.call("due")]}

    graph = flow_of(work, tools=bank.tools)
    bank.before["c"] = ValueError("declined")
    with pytest.raises(ToolError):
        graph.invoke({}, THREAD)
    bank.due = ["b", "c"]
    result = retry(graph)
    assert (result["receipt"], bank.paid, len(set(bank.keys))) == (["R-b", "R-c"], ["a", "b", "c"], 4)
    assert 'which stand: pay(to="a"' in records(result, "repair")[-1].text


@pytest.mark.parametrize("how", ["add_agent", "invoked by a node"])
def test_a_workflows_failed_agent_is_retried(retry, how):
    bank = Bank()
    agent, flow = bank.agent(program=LOOP, checkpointer=None), Workflow(State)

    def work(state):
        result = agent.invoke("Pay.")
        if result["stop_reason"] != "done":
            raise AgentStopped("It failed.", result)
        return {"receipt": result["answer"]}

    if how == "add_agent":
        flow.add_agent("work", agent, task="Pay.", into="receipt")
    else:
        flow.add_node("work", work)
    graph = flow.add_edge(START, "work").add_edge("work", END).compile(checkpointer=InMemorySaver())
    bank.before["b"] = ToolException("declined")
    with pytest.raises(AgentStopped):
        graph.invoke({}, THREAD)
    assert (retry(graph)["receipt"], bank.paid) == ("R-a R-b R-c", ["a", "b", "c"])


def failed_and_forked(bank, node):
    agent = bank.agent(program=STEPS)
    bank.before["b"] = ToolException("declined")
    agent.invoke("Pay.", THREAD)
    before_node = next(state for state in agent.get_state_history(THREAD) if state.next == (node,))
    bank.before["b"] = ToolException("declined")
    return agent, agent.invoke(None, before_node.config)


def test_a_fork_that_began_after_the_program_is_not_retried(retry):
    bank = Bank()
    agent, _ = failed_and_forked(bank, "review")
    with pytest.raises(ResumeError, match="a fork that began after"):
        retry(agent)
    assert bank.paid == ["a"]


def test_a_fork_that_ran_the_program_is_retried(retry):
    bank = Bank()
    agent, result = failed_and_forked(bank, "execute")
    assert decided(agent, decided(agent, result))["stop_reason"] == "failed"
    result = retry(agent)
    while "__interrupt__" in result:
        result = decided(agent, result)
    assert (result["answer"], bank.paid) == ("R-a R-b R-c", ["a", "a", "b", "c"])
