"""The writes of one ReAct reply run in the order given."""

import threading

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.kit import THREAD
from wayline import ToolPolicy, build_agent
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
BOTH = [call("back_up", table="t"), call("clear", table="t")]


class Database:
    def __init__(self, before_backup=lambda: None):
        self.log, self.cleared = [], threading.Event()

        def back_up(table: str) -> str:
            """Copy a table."""
            before_backup()
            self.cleared.wait(0.05)  # gives a write that does not wait the time to overtake
            self.log.append("back_up")
            return "copied"

        def clear(table: str) -> str:
            """Empty a table."""
            self.log.append("clear")
            self.cleared.set()
            return "emptied"

        self.tools = [back_up, clear]

    def agent(self, *replies, **settings):
        return build_agent(ScriptedModel([*replies, "Done."]), self.tools, checkpointer=InMemorySaver(), **settings)


def waiting(result):
    return {question.value["name"]: question.id for question in result.get("__interrupt__", [])}


def decide(result, **decisions):
    return Command(resume={waiting(result)[name]: decision for name, decision in decisions.items()})


def told(result):
    return [message.text for message in result["messages"] if message.type == "tool"]


def fail(error):
    raise error


def test_writes_run_in_the_order_given(run):
    db = Database()
    result = run(db.agent(BOTH), "go", THREAD)
    assert db.log == [write.tool for write in result["ledger"]] == ["back_up", "clear"]


def test_and_so_they_do_in_a_subagent(run):
    db = Database()
    helper = build_agent(ScriptedModel([BOTH, "Done."]), db.tools, name="helper", description="Tidies.")
    run(build_agent(ScriptedModel([call("helper", task="tidy"), "Done."]), [helper]), "go")
    assert db.log == ["back_up", "clear"]


def test_reads_and_subagents_overlap_with_writes(run):
    meeting = threading.Barrier(4, timeout=20)

    def write(n: int) -> int:
        return meeting.wait()

    @ToolPolicy(read_only=True)
    def read(n: int) -> int:
        return meeting.wait()

    model = ScriptedModel(lambda messages: "ok" if messages[-1].type == "tool" else call("write", n=2))
    helper = build_agent(model, [write], name="helper", description="Helps.")
    reply = [call("write", n=1), call("read", n=1), call("helper", task="a"), call("helper", task="b")]
    result = run(build_agent(ScriptedModel([reply, "Done."]), [write, read, helper]), "go")
    assert [write.status for write in result["ledger"]] == ["done"] * 3 and not meeting.broken


def test_a_tool_with_max_concurrency_overlaps_up_to_that_and_between_the_other_writes(run):
    db, meeting = Database(), threading.Barrier(2, timeout=20)

    @ToolPolicy(max_concurrency=2)
    def upload(n: int) -> int:
        db.log.append(1)
        meeting.wait()
        db.log.append(-1)
        return n

    db.tools.append(upload)
    run(db.agent([BOTH[0], *(call("upload", n=n) for n in range(6)), BOTH[1]]), "go", THREAD)
    first, *uploads, last = db.log
    assert (first, last, len(uploads)) == ("back_up", "clear", 12)
    assert max(sum(uploads[:end]) for end in range(12)) == 2


@pytest.mark.parametrize("bad", [0, -1, 1.5, True, "2"])
def test_max_concurrency_is_a_whole_number_above_zero(bad):
    with pytest.raises(AuthorError, match="max_concurrency"):
        ToolPolicy(max_concurrency=bad)


@pytest.mark.parametrize("error", [ToolException("disk full"), KeyError("t"), TimeoutError()])
def test_a_write_is_skipped_unasked_after_one_that_failed(run, error):
    db = Database(lambda: fail(error))
    result = run(db.agent(BOTH, approve=["clear"]), "go", THREAD)
    assert (db.log, waiting(result), [write.tool for write in result["ledger"]]) == ([], {}, ["back_up"])
    assert "Not run, since an earlier call of back_up did not succeed" in told(result)[1]


@pytest.mark.parametrize("mistake", [call("back_up", tabel="t"), call("backup", table="t")])
def test_or_after_one_that_is_invalid_and_the_model_may_send_both_again(run, mistake):
    db = Database()
    result = run(db.agent([mistake, BOTH[1]], BOTH), "go", THREAD)
    assert (db.log, result["stop_reason"]) == (["back_up", "clear"], "done")


def test_a_read_that_fails_holds_up_nothing(run):
    db = Database(lambda: fail(KeyError("t")))
    run(db.agent(BOTH, tool_policy={"back_up": ToolPolicy(read_only=True)}), "go", THREAD)
    assert db.log == ["clear"]


@pytest.mark.parametrize(
    ("decision", "log"),
    [(APPROVE, ["back_up", "clear"]), (REJECT, []), ({"type": "respond", "message": "I did it."}, ["clear"])],
)
def test_a_write_waits_for_the_decision_on_an_earlier_one(run, decision, log):
    agent = (db := Database()).agent(BOTH, approve=["back_up"])
    paused = run(agent, "go", THREAD)
    assert (list(waiting(paused)), db.log, paused["ledger"]) == (["back_up"], [], [])
    run(agent, decide(paused, back_up=decision), THREAD)
    assert db.log == log


def test_and_for_an_earlier_tools_own_question(run):
    agent = (db := Database(lambda: interrupt("Where to?"))).agent(BOTH)
    run(agent, "go", THREAD)
    assert db.log == []
    run(agent, Command(resume="tape"), THREAD)
    assert db.log == ["back_up", "clear"]


PER_CALL = HumanInTheLoopMiddleware({"back_up": True, "clear": True}, interrupt_mode="per_call")


@pytest.mark.parametrize("gate", [{"approve": ["back_up", "clear"]}, {"middleware": [PER_CALL]}])
@pytest.mark.parametrize(("first", "log"), [(APPROVE, ["back_up", "clear"]), (REJECT, ["clear"])])
def test_approvals_are_asked_together_and_decided_in_any_order(run, gate, first, log):
    agent = (db := Database()).agent(BOTH, **gate)
    paused = run(agent, "go", THREAD)
    assert list(waiting(paused)) == ["back_up", "clear"]
    paused = run(agent, decide(paused, clear=APPROVE), THREAD)
    assert (list(waiting(paused)), len(agent.get_state(THREAD).interrupts), db.log) == (["back_up"], 1, [])
    result = run(agent, decide(paused, back_up=first), THREAD)
    assert (db.log, result["usage"].tool_calls, result["stop_reason"]) == (log, len(log), "done")


def test_an_approved_write_is_skipped_if_the_one_before_it_then_fails(run):
    agent = (db := Database(lambda: fail(ToolException("disk full")))).agent(BOTH, approve=["back_up", "clear"])
    result = run(agent, decide(run(agent, "go", THREAD), back_up=APPROVE, clear=APPROVE), THREAD)
    assert db.log == [] and "Not run" in told(result)[1]
