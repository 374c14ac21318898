"""`sleep`, `wait_for`, `ask_user`, events and approvals that expire, in programs and in nodes."""

import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel, field_validator

from tests.kit import THREAD, records, said
from wayline import Budget, NodeRuntime, Plan, ToolPolicy, Workflow, build_agent, build_team, freeze, node
from wayline.errors import AuthorError, PlanError, ResumeError, ToolError
from wayline.testing import Clock, ScriptedModel, call

DAY = timedelta(days=1)


@pytest.fixture(autouse=True)
def clock():
    with Clock() as clock:
        yield clock


class Desk:
    """Tools that keep a log of their calls."""

    def __init__(self):
        self.log, self.is_down = [], False

        def note(text: str) -> str:
            """Write a note."""
            if self.is_down:
                raise ToolException("down")
            self.log.append(text)
            return text

        @ToolPolicy(read_only=True)
        def look() -> int:
            """Count the notes."""
            self.log.append("look")
            return len(self.log)

        @ToolPolicy(needs_approval=True, approval_timeout=DAY)
        def refund(order: str) -> str:
            """Refund an order."""
            self.log.append(f"refund {order}")
            return "refunded"

        self.tools = [note, look, refund]

    def agent(self, program, saver=None, **options):
        plan = Plan.parse(f"from datetime import datetime, timedelta\n{program}")
        return build_agent(ScriptedModel(), self.tools, plan=plan, checkpointer=saver or InMemorySaver(), **options)

    def planner(self, *replies, **options):
        self.model = ScriptedModel([f"```python\n{each}\n```" for each in replies])
        options = {"checkpointer": InMemorySaver(), **options}
        return build_agent(self.model, self.tools[:2], strategy="hybrid", **options)


@pytest.fixture
def desk():
    return Desk()


def waits(result):
    return [each.value for each in result.get("__interrupt__", ())]


def answer(result, value):
    (question,) = result["__interrupt__"]
    return Command(resume={question.id: value})


class State(TypedDict, total=False):
    got: Annotated[list, operator.add]


def flow_of(*functions):
    flow = Workflow(State).add_sequence(functions).add_edge(START, functions[0].__name__)
    return flow.add_edge(functions[-1].__name__, END).compile(checkpointer=InMemorySaver())


# Sleep


def test_a_sleep_pauses_until_its_time_and_no_call_moves_past_it(run, desk, clock):
    agent = desk.agent("note('a')\nsleep(timedelta(days=2))\nseen = look()\nanswer = note('b')")
    first = run(agent, "go", THREAD)
    (wait,) = waits(first)
    assert wait["type"] == "sleep"
    assert abs(datetime.fromisoformat(wait["until"]) - clock.now() - 2 * DAY) < timedelta(seconds=30)
    clock.advance(DAY)
    assert run(agent, None, THREAD)["__interrupt__"] == first["__interrupt__"]
    assert desk.log == ["a"]
    clock.advance(5 * DAY)
    result = run(agent, None, THREAD)
    assert (result["answer"], desk.log) == ("b", ["a", "look", "b"])
    (slept,) = records(result, "wait")
    assert (slept.type, slept.ending, slept.line, round(slept.waited / 86_400)) == ("sleep", "time", 3, 6)


@pytest.mark.parametrize("time", ["0", "-5", "datetime(2001, 1, 1)", "datetime.now()"])
def test_a_sleep_whose_time_has_passed_does_not_pause(desk, time):
    assert desk.agent(f"sleep({time})\nanswer = 'up'").invoke({"task": "go"}, THREAD)["answer"] == "up"


def test_the_programs_clock_moves_on_with_a_wait_and_a_wait_spends_no_budget(run, desk, clock):
    program = (
        "began = datetime.now()\nsleep(began + timedelta(days=3))\nnote('x')\nanswer = (datetime.now() - began).days"
    )
    agent = desk.agent(program, budget=Budget(seconds=60))
    run(agent, "go", THREAD)
    clock.advance(4 * DAY)
    result = run(agent, None, THREAD)
    assert (result["stop_reason"], result["answer"]) == ("done", "4")


def test_a_wait_outlives_its_process(desk, clock, tmp_path):
    def in_new_process(act):
        with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            return act(desk.agent("p = wait_for('paid')\nsleep(60)\nanswer = note(repr(p['sum'] * 2))", saver))

    in_new_process(lambda agent: agent.invoke({"task": "go"}, THREAD))
    in_new_process(lambda agent: agent.send_event(THREAD, "paid", {"sum": Decimal("0.10")}))
    assert waits(in_new_process(lambda agent: agent.invoke(None, THREAD)))[0]["type"] == "sleep"
    clock.advance(60)
    assert in_new_process(lambda agent: agent.invoke(None, THREAD))["answer"] == "Decimal('0.20')"


# Events

ROUNDS = """
got = []
for _ in range(3):
    try:
        got.append(wait_for("paid", timeout=timedelta(days=1)))
    except TimeoutError:
        got.append("none")
answer = " ".join(got)
"""


def test_events_that_come_before_their_wait_are_taken_in_order_and_one_id_counts_once(run, desk):
    agent = desk.agent(ROUNDS)
    for id, payload in ("z", "1"), ("z", "double"), ("a", "2"):
        assert agent.send_event(THREAD, "paid", payload, id=id) == id
    agent.send_event(THREAD, "other", "no")
    agent.send_event({"configurable": {"thread_id": "other"}}, "paid", "no")
    assert waits(run(agent, "go", THREAD))[0]["name"] == "paid"
    agent.send_event(THREAD, "paid", "double", id="a")
    assert waits(run(agent, None, THREAD))
    asyncio.run(agent.asend_event(THREAD, "paid", "3"))
    result = run(agent, None, THREAD)
    assert result["answer"] == "1 2 3"
    assert [each.event for each in records(result, "wait")][:2] == ["z", "a"]


def test_an_event_in_time_wins_after_downtime_and_a_late_one_goes_to_the_next_wait(run, desk, clock):
    agent = desk.agent(ROUNDS)
    run(agent, "go", THREAD)
    agent.send_event(THREAD, "paid", "early")
    clock.advance(9 * DAY)
    run(agent, None, THREAD)
    clock.advance(2 * DAY)
    agent.send_event(THREAD, "paid", "late")
    assert run(agent, None, THREAD)["answer"] == "early none late"


def test_an_event_from_after_a_fixed_deadline_is_late_for_a_wait_that_begins_later_still(desk, clock):
    program = """
end, bids = datetime.now() + timedelta(days=3), []
try:
    while True:
        bids.append(wait_for("bid", timeout=end))
except TimeoutError:
    answer = max(bids)
"""
    agent = desk.agent(program)
    agent.invoke({"task": "go"}, THREAD)
    for bid in 10, 20, 30:
        clock.advance(1.2 * DAY)
        agent.send_event(THREAD, "bid", bid)
    assert agent.invoke(None, THREAD)["answer"] == "20"


def test_an_event_is_taken_by_one_task_and_one_that_is_left_waits_for_the_next(run, desk):
    agent = desk.agent("answer = wait_for('paid')")
    agent.send_event(THREAD, "paid", "1")
    agent.send_event(THREAD, "paid", "2")
    assert [run(agent, "go", THREAD)["answer"] for _ in range(2)] == ["1", "2"]
    assert waits(run(agent, "go", THREAD))


def test_a_fork_from_before_a_wait_gets_its_event_again_and_one_from_after_does_not(desk):
    def first(state, runtime: NodeRuntime):
        return {"got": [runtime.wait_for("paid", 0)]}

    def second(state, runtime: NodeRuntime):
        return first(state, runtime)

    flow = flow_of(first, second)
    for payload in 1, 2:
        flow.send_event(THREAD, "paid", payload)
    assert flow.invoke({}, THREAD)["got"] == [1, 2]
    for old in [each for each in flow.get_state_history(THREAD) if each.next in (("first",), ("second",))]:
        assert flow.invoke(None, old.config)["got"] == [1, 2]
    with pytest.raises(TimeoutError):
        flow.invoke({}, THREAD)


def test_a_fork_does_not_get_the_event_of_a_task_that_an_earlier_input_ended(desk):
    agent = desk.agent("answer = wait_for('paid')\nsleep(60)")
    agent.send_event(THREAD, "paid", "1")
    agent.invoke({"task": "first"}, THREAD)
    agent.invoke({"task": "second"}, THREAD)
    old = next(each for each in agent.get_state_history(THREAD) if each.next not in ((), ("execute",)))
    assert waits(agent.invoke(None, old.config))[0]["type"] == "event"


def test_an_event_of_a_task_that_a_new_one_cut_short_stays_taken_in_a_thread_that_has_forked(desk):
    def collect(state, runtime: NodeRuntime):
        paid = runtime.wait_for("paid")
        runtime.call(desk.tools[0], {"text": paid})
        runtime.sleep(DAY)

    flow = flow_of(collect)
    flow.send_event(THREAD, "paid", "40")
    flow.invoke({}, THREAD)
    *_, first = flow.get_state_history(THREAD)
    assert waits(flow.invoke(None, first.config))[0]["args"] == {"text": "40"}
    assert waits(flow.invoke({}, THREAD))[0]["type"] == "event"


def test_two_agents_of_a_plain_graph_never_take_one_event(run, desk):
    agent = build_agent(ScriptedModel(), [], plan=Plan.parse("answer = wait_for('paid')"))
    graph = StateGraph(State)
    for name in "ab":
        graph.add_node(name, lambda state: {"got": [agent.invoke({"task": "go"})["answer"]]}).add_edge(START, name)
    graph = graph.compile(saver := InMemorySaver())
    sender = desk.agent("answer = 1", saver)
    assert len(waits(run(graph, {}, THREAD))) == 2
    sender.send_event(THREAD, "paid", "1")
    assert len(waits(run(graph, None, THREAD))) == 1
    sender.send_event(THREAD, "paid", "2")
    assert sorted(run(graph, None, THREAD)["got"]) == ["1", "2"]


@pytest.mark.parametrize("resume", [lambda id: {id: {"type": "approve"}}, lambda id: "paid"])
@pytest.mark.parametrize("wait", ["sleep(60)", "wait_for('paid')"])
def test_no_resume_stands_in_for_a_time_or_an_event(desk, wait, resume):
    agent = desk.agent(f"{wait}\nnote('x')")
    (paused,) = agent.invoke({"task": "go"}, THREAD)["__interrupt__"]
    with pytest.raises(ResumeError, match="takes no answer"):
        agent.invoke(Command(resume=resume(paused.id)), THREAD)
    assert (agent.get_state(THREAD).interrupts, desk.log) == ((paused,), [])


def test_an_event_never_approves(desk):
    agent = desk.agent("refund('A')")
    (asked,) = agent.invoke({"task": "go"}, THREAD)["__interrupt__"]
    for name in asked.id, "refund", "tool_approval":
        agent.send_event(THREAD, name, {"type": "approve"}, id=asked.id)
    assert (agent.invoke(None, THREAD)["__interrupt__"], desk.log) == ([asked], [])


@pytest.mark.parametrize(
    "options", [{"name": ""}, {"name": 3}, {"name": "a\0"}, {"name": "a" * 300}, {"id": 7}, {"payload": [b"\xff"]}]
)
def test_a_bad_event_is_refused(desk, options):
    with pytest.raises(AuthorError, match=r"An event's (name must|id must|payload cannot)"):
        desk.agent("answer = 1").send_event(THREAD, **{"name": "paid", **options})


# Questions


def test_a_question_takes_only_an_answer_of_its_type_by_its_id(run, desk):
    agent = desk.agent("answer = 'yes' if ask_user('Ship?', bool) else 'no'")
    paused = run(agent, "go", THREAD)
    assert waits(paused) == [
        {"type": "question", "until": None, "description": "Ship?", "question": "Ship?", "line": 2}
    ]
    for wrong, problem in (answer(paused, "maybe"), "not valid"), (Command(resume=True), "must name its interrupt"):
        with pytest.raises(ResumeError, match=problem):
            run(agent, wrong, THREAD)
    assert run(agent, answer(paused, False), THREAD)["answer"] == "no"


def test_a_program_gets_an_answer_as_its_type(desk):
    agent = desk.agent(
        "from datetime import date\nday = ask_user('When?', date)\nanswer = f\"{day.year} {ask_user('How?', [1, 2])}\""
    )
    paused = agent.invoke(answer(agent.invoke({"task": "go"}, THREAD), "soon"), THREAD)
    assert "valid date" in waits(paused)[0]["error"]
    paused = agent.invoke(answer(paused, date(2031, 5, 1)), THREAD)
    assert agent.invoke(answer(paused, 2), THREAD)["answer"] == "2031 2"


def test_a_late_answer_is_refused_and_the_question_times_out(run, desk, clock):
    agent = desk.agent(
        "try:\n    answer = ask_user('Ship?', timeout=60)\nexcept TimeoutError as e:\n    answer = str(e)"
    )
    paused = run(agent, "go", THREAD)
    clock.advance(61)
    with pytest.raises(ResumeError, match="expired"):
        run(agent, answer(paused, "yes"), THREAD)
    assert run(agent, None, THREAD)["answer"].startswith("Nobody answered 'Ship?' by 20")


# Approvals that expire


def test_an_expired_approval_does_not_run_and_a_program_gets_a_timeout(run, desk, clock):
    agent = desk.agent("try:\n    answer = refund('A')\nexcept TimeoutError:\n    answer = note('expired')")
    paused = run(agent, "go", THREAD)
    clock.advance(DAY / 2)
    assert waits(run(agent, None, THREAD))[0]["until"] == waits(paused)[0]["until"]
    clock.advance(DAY)
    with pytest.raises(ResumeError, match="expired"):
        run(agent, answer(paused, {"type": "approve"}), THREAD)
    assert (run(agent, None, THREAD)["answer"], desk.log) == ("expired", ["expired"])


def test_an_approval_that_came_in_time_stands_after_its_deadline(desk, clock):
    agent = desk.agent("r = refund('A')\nsleep(timedelta(days=2))\nanswer = r")
    agent.invoke(answer(agent.invoke({"task": "go"}, THREAD), {"type": "approve"}), THREAD)
    clock.advance(3 * DAY)
    assert (agent.invoke(None, THREAD)["answer"], desk.log) == ("refunded", ["refund A"])


def test_react_is_told_of_an_expired_approval_and_cannot_slip_under_the_rule_afterwards(run, clock):
    paid = []

    @ToolPolicy(needs_approval=lambda call: call.args["amount"] > 100, approval_timeout=60)
    def pay(amount: int) -> None:
        """Pay."""
        paid.append(amount)

    model = ScriptedModel([call("pay", amount=150), call("pay", amount=75)])
    agent = build_agent(model, [pay], strategy="react", checkpointer=InMemorySaver())
    run(agent, "go", THREAD)
    clock.advance(61)
    (asked,) = waits(run(agent, None, THREAD))
    assert "nobody approved it in time" in said(model.requests[1])
    assert (asked["args"], paid) == ({"amount": 75}, [])


@pytest.mark.parametrize("timeout", [0, -1, "1h", True, float("inf"), float("nan"), timedelta()])
def test_a_bad_approval_timeout_is_refused(timeout):
    with pytest.raises(AuthorError, match="approval_timeout"):
        ToolPolicy(approval_timeout=timeout)


# Retries and replans


def test_a_retry_waits_anew_after_a_timeout_that_ended_the_program(run, desk, clock):
    agent = desk.agent("note('a')\nanswer = wait_for('paid', 60)")
    run(agent, "go", THREAD)
    with pytest.raises(ResumeError, match="waits for a time or an event"):
        agent.retry_failed(THREAD)
    clock.advance(61)
    assert "TimeoutError: No event 'paid' came" in run(agent, None, THREAD)["stop_detail"]
    assert waits(agent.retry_failed(THREAD))
    agent.send_event(THREAD, "paid", "40")
    assert (run(agent, None, THREAD)["answer"], desk.log) == ("40", ["a"])


def test_a_retry_keeps_a_timeout_that_the_program_acted_on(desk, clock):
    agent = desk.agent("try:\n    answer = wait_for('paid', 60)\nexcept TimeoutError:\n    answer = note('cancel')")
    agent.invoke({"task": "go"}, THREAD)
    clock.advance(61)
    desk.is_down = True
    assert agent.invoke(None, THREAD)["stop_reason"] == "failed"
    desk.is_down = False
    assert agent.retry_failed(THREAD)["answer"] == "cancel"


def test_a_retry_asks_again_for_an_approval_that_expired(desk, clock):
    agent = desk.agent("answer = refund('A')")
    agent.invoke({"task": "go"}, THREAD)
    clock.advance(2 * DAY)
    assert agent.invoke(None, THREAD)["stop_reason"] == "failed"
    assert agent.invoke(answer(agent.retry_failed(THREAD), {"type": "approve"}), THREAD)["answer"] == "refunded"


def test_a_program_that_starts_over_keeps_its_event_and_sleeps_no_second_time(run, desk, clock):
    start = "p = wait_for('paid')\nsleep(3600)\n"
    agent = desk.planner(
        start + "answer = p['missing']", start + "answer = note(p['id']) + wait_for('paid', again=True)"
    )
    agent.send_event(THREAD, "paid", {"id": "7"})
    run(agent, "go", THREAD)
    clock.advance(3600)
    assert waits(run(agent, None, THREAD))[0]["line"] == 3
    assert """wait_for('paid') -> {"id": "7"}""" in said(desk.model.requests[1])
    agent.send_event(THREAD, "paid", "!")
    assert run(agent, None, THREAD)["answer"] == "7!"


def test_each_branch_of_a_program_that_starts_over_keeps_its_own_event(run, desk):
    start = """
def fulfil(order):
    wait_for(f"packed {order}")
    return note(f"{order} {wait_for('slot')}")
done = parallel(fulfil(order) for order in "ab")
"""
    agent = desk.planner(start + "answer = int(task)", start + "answer = ', '.join(done)")
    run(agent, "go", THREAD)
    for order, slot in ("b", "Monday"), ("a", "Friday"):
        agent.send_event(THREAD, f"packed {order}")
        agent.send_event(THREAD, "slot", slot)
        result = run(agent, None, THREAD)
    assert (result["answer"], desk.log) == ("a Friday, b Monday", ["b Monday", "a Friday"])


def test_a_branch_that_a_retry_gets_further_takes_no_event_of_its_sibling(desk):
    program = """
def fulfil(order):
    look() if order == "a" else note(order)
    look() if order == "a" else None
    return order + wait_for("slot")
answer = " ".join(parallel(fulfil(order) for order in "ab"))
"""
    agent, desk.is_down = desk.agent(program), True
    agent.send_event(THREAD, "slot", "1")
    assert agent.invoke({"task": "go"}, THREAD)["stop_reason"] == "failed"
    agent.send_event(THREAD, "slot", "2")
    desk.is_down = False
    assert agent.retry_failed(THREAD)["answer"] == "a1 b2"


def test_a_program_that_starts_over_after_a_retry_keeps_the_event_that_the_retry_waited_for(desk, clock):
    start = "p = wait_for('paid', 60)\n"
    failing = start + "answer = p['missing']"
    agent = desk.planner(failing, failing, failing, start + "answer = p['id']")
    agent.invoke({"task": "go"}, THREAD)
    clock.advance(61)
    assert agent.invoke(None, THREAD)["stop_reason"] == "failed"
    agent.send_event(THREAD, "paid", {"id": "7"})
    assert agent.retry_failed(THREAD)["answer"] == "7"


def test_a_sleep_after_a_new_write_is_a_new_sleep(desk, clock):
    agent = desk.planner("note('first')\nsleep(60)\n1 / 0", "a = note('second')\nsleep(60)\nanswer = a + note('pay')")
    agent.invoke({"task": "go"}, THREAD)
    for last in "second", "pay":
        clock.advance(60)
        agent.invoke(None, THREAD)
        assert desk.log[-1] == last


@pytest.mark.parametrize("unclear", ["note('second ' + wait_for('paid'))", "note('ask')\nnote(wait_for('paid'))"])
def test_a_program_that_may_mean_the_next_event_is_held_and_not_given_the_last_one(desk, unclear):
    meant = "answer = note('second ' + wait_for('paid', again=True))"
    agent = desk.planner("note('first ' + wait_for('paid'))\n1 / 0", unclear, meant)
    for payload in "70", "30":
        agent.send_event(THREAD, "paid", payload)
    agent.invoke({"task": "go"}, THREAD)
    assert "To wait once more, add again=True" in said(desk.model.requests[2])
    assert [each for each in desk.log if each != "ask"] == ["first 70", "second 30"]


def test_each_call_of_a_subagent_has_waits_of_its_own(run, desk):
    inner = build_agent(
        ScriptedModel(), [], plan=Plan.parse("answer = wait_for('paid')"), name="inner", description="W"
    )
    plan = Plan.parse("answer = [inner('wait') for _ in range(1)][0]\nanswer += inner('wait')")
    agent = build_agent(ScriptedModel(), [inner], plan=plan, checkpointer=InMemorySaver())
    agent.send_event(THREAD, "paid", "1")
    assert waits(run(agent, "go", THREAD))
    agent.send_event(THREAD, "paid", "2")
    assert run(agent, None, THREAD)["answer"] == "12"


def test_freezing_keeps_a_programs_waits_and_refuses_runs_whose_calls_would_lose_them(desk):
    def done(order, *first):
        agent = desk.planner(*first, f"wait_for('paid {order}', timeout=60)\nanswer = note('ship {order}')")
        agent.send_event(THREAD, f"paid {order}")
        return agent.invoke({"task": f"Ship {order} once it is paid."}, THREAD)

    assert "wait_for(f'paid {" in freeze([done("A7"), done("B2")]).to_python()
    with pytest.raises(AuthorError, match="would leave that out"):
        freeze([done("A7"), done("B2", "answer = 1 / 0")])


# Where a graph can wait


@pytest.mark.parametrize("saver", [InMemorySaver(), None])
def test_the_planner_is_told_of_waits_only_where_the_graph_can_wait(desk, saver):
    agent = desk.planner("sleep(0)\nanswer = note('slept')", "answer = note('no sleep')", checkpointer=saver)
    assert agent.invoke({"task": "go"}, THREAD)["answer"] == ("slept" if saver else "no sleep")
    assert all((verb in said(desk.model.requests[0])) == bool(saver) for verb in ("sleep(", "wait_for(", "ask_user("))


def test_a_plan_that_waits_is_refused_without_a_checkpointer_before_it_writes(desk):
    agent = build_agent(ScriptedModel(), desk.tools[:1], plan=Plan.parse("note('a')\nsleep(1)"))
    with pytest.raises(AuthorError, match="needs a checkpointer"):
        agent.invoke({"task": "go"})
    assert desk.log == []


def test_a_tool_keeps_a_verbs_name():
    def ask_user(question: str) -> str:
        """Ask."""
        return "the tool"

    agent = build_agent(ScriptedModel(), [ask_user], plan=Plan.parse("answer = ask_user('x') + '!'"))
    assert agent.invoke({"task": "go"})["answer"] == "the tool!"


@pytest.mark.parametrize(
    ("program", "problem"),
    [
        ("sleep('3 days')", "a number of seconds, a timedelta or a datetime"),
        ("sleep(1e300)", "within 1,000 years"),
        ("sleep()", r"write it as sleep\(duration\)"),
        ("wait_for('')", "An event's name"),
        ("wait_for('paid', timeout=True)", "A timeout is"),
        ("ask_user(' ')", "not empty"),
        ("ask_user('Ship?', 'bool or not')", "the type of ask_user"),
        ("seen = []\nparallel(seen.append(wait_for(n)) for n in 'ab')", "side by side. Line 3 does more"),
        ("parallel(lambda n: note(n), ['a', 'b'])", "takes calls, and not a function"),
        ("parallel(map(wait_for, 'ab'))", "side by side. Write the calls inside it"),
        ("jobs = [wait_for(n) for n in 'ab']\nparallel(jobs)", "side by side. Write the calls inside it"),
    ],
)
def test_a_wrong_wait_is_refused_before_the_program_runs(desk, program, problem):
    with pytest.raises(PlanError, match=problem):
        desk.agent(program)


# Nodes


class Address(BaseModel):
    zip_code: str

    @field_validator("zip_code")
    @classmethod
    def is_known(cls, code):
        assert code.isdigit(), "digits only"
        return code


@dataclass
class Payment:
    amount: Decimal
    on: date


def test_a_node_waits_and_runs_only_when_something_is_due(run, clock):
    visits = []

    def fulfil(state, runtime: NodeRuntime):
        visits.append(1)
        runtime.sleep(clock.now() + DAY)
        return {"got": [runtime.wait_for("paid", DAY), runtime.ask_user("Where to?", Address)]}

    flow, payment = flow_of(fulfil), Payment(Decimal("9.90"), date(2030, 1, 2))
    for _ in range(3):
        assert waits(run(flow, None if visits else {}, THREAD))[0]["type"] == "sleep"
    assert len(visits) == 1
    clock.advance(DAY)
    assert waits(run(flow, None, THREAD))[0]["type"] == "event"
    flow.send_event(THREAD, "paid", payment)
    paused = run(flow, answer(run(flow, None, THREAD), {"zip_code": "x"}), THREAD)
    assert "digits only" in waits(paused)[0]["error"]
    result = run(flow, answer(paused, Address(zip_code="123")), THREAD)
    assert (result["got"], len(visits)) == ([payment, Address(zip_code="123")], 5)
    assert [each.ending for each in records(result, "wait")] == ["time", "event", "answer"]


def test_an_async_nodes_waits_run_side_by_side(clock):
    async def both(state, runtime: NodeRuntime):
        waiting = runtime.await_for("a"), runtime.asleep(60), runtime.aask_user("Which?", ["x", "y"])
        return {"got": await asyncio.gather(*waiting)}

    flow = flow_of(both)
    paused = asyncio.run(flow.ainvoke({}, THREAD))
    assert sorted(each["type"] for each in waits(paused)) == ["event", "question", "sleep"]
    question = next(each for each in paused["__interrupt__"] if each.value["type"] == "question")
    flow.send_event(THREAD, "a", 1)
    clock.advance(60)
    assert asyncio.run(flow.ainvoke(Command(resume={question.id: "y"}), THREAD))["got"] == [1, None, "y"]


@pytest.mark.parametrize("how", ["tasks", "threads"])
def test_a_nodes_waits_all_stay_pending_and_each_goes_on_by_itself(desk, how):
    async def tasks(state, runtime: NodeRuntime):
        async def one(name):
            return await runtime.acall(desk.tools[0], {"text": await runtime.await_for(name)})

        return {"got": await asyncio.gather(*map(one, "abc"))}

    def threads(state, runtime: NodeRuntime):
        with ThreadPoolExecutor() as pool:
            return {"got": list(pool.map(lambda n: runtime.call(desk.tools[0], {"text": runtime.wait_for(n)}), "abc"))}

    flow = flow_of(tasks if how == "tasks" else threads)
    asyncio.run(flow.ainvoke({}, THREAD))
    for name, left in ("b", ["a", "c"]), ("c", ["a"]), ("a", []):
        flow.send_event(THREAD, name, name.upper())
        result = asyncio.run(flow.ainvoke(None, THREAD))
        assert (sorted(each["name"] for each in waits(result)), desk.log[-1]) == (left, name.upper())
    assert result["got"] == sorted(desk.log) == ["A", "B", "C"]


def test_a_sleep_that_a_node_skips_when_it_runs_again_does_not_stand_for_its_next_one(clock):
    opens = clock.now() + DAY

    def later(state, runtime: NodeRuntime):
        if clock.now() < opens:
            runtime.sleep(opens)
        runtime.sleep(clock.now() + 14 * DAY)
        return {"got": ["paid"]}

    flow = flow_of(later)
    flow.invoke({}, THREAD)
    for days in 1, 13:
        clock.advance(days * DAY)
        assert waits(flow.invoke(None, THREAD))
    clock.advance(DAY)
    assert flow.invoke(None, THREAD)["got"] == ["paid"]


def test_a_node_that_failed_after_its_wait_can_be_retried(desk):
    def collect(state, runtime: NodeRuntime):
        return {"got": [runtime.call(desk.tools[0], {"text": runtime.wait_for("paid")})]}

    flow, desk.is_down = flow_of(collect), True
    flow.invoke({}, THREAD)
    flow.send_event(THREAD, "paid", "40")
    with pytest.raises(ToolError):
        flow.invoke(None, THREAD)
    desk.is_down = False
    assert flow.retry_failed(THREAD)["got"] == ["40"]


def test_a_node_cannot_swallow_its_pause_and_tells_an_expired_approval_by_its_class(run, desk, clock):
    def careless(state, runtime: NodeRuntime):
        try:
            return {"got": [runtime.call(desk.tools[2], {"order": "A"})]}
        except Exception as error:
            return {"got": [isinstance(error, TimeoutError) and isinstance(error, ToolError) and error.status]}

    flow = flow_of(careless)
    assert waits(run(flow, {}, THREAD))
    clock.advance(2 * DAY)
    assert (run(flow, None, THREAD)["got"], desk.log) == (["rejected"], [])


def test_only_the_send_branch_that_is_due_runs_again(run):
    visits = []

    def each(name, runtime: NodeRuntime):
        visits.append(name)
        return {"got": [runtime.wait_for(name)]}

    builder = Workflow(State).add_node(each).add_edge("each", END)
    builder.add_conditional_edges(START, lambda state: [Send("each", name) for name in "abc"], ["each"])
    flow = builder.compile(checkpointer=InMemorySaver())
    run(flow, {}, THREAD)
    for name in "cab":
        flow.send_event(THREAD, name, name.upper())
        result = run(flow, None, THREAD)
    assert (result["got"], visits[3:]) == (["A", "B", "C"], ["c", "a", "b"])


@pytest.mark.parametrize("program", ["got = wait_for('paid')\nsleep(86400)", "sleep(86400)\ngot = wait_for('paid')"])
def test_an_update_to_a_plain_parent_loses_no_event_and_moves_no_deadline(run, clock, program):
    agent = build_agent(ScriptedModel(), [], plan=Plan.parse(f"{program}\nanswer = got"))
    graph = StateGraph(State).add_node("order", lambda state: {"got": [agent.invoke({"task": "go"})["answer"]]})
    graph = graph.add_edge(START, "order").compile(saver := InMemorySaver())
    agent.copy({"checkpointer": saver}).send_event(THREAD, "paid", "40")
    run(graph, {}, THREAD)
    graph.update_state(THREAD, {"got": ["note"]})
    clock.advance(DAY)
    assert run(graph, None, THREAD)["got"] == ["note", "40"]


def test_a_retried_node_does_not_start_a_graph_afresh_that_has_taken_an_event(desk):
    def collect(state, runtime: NodeRuntime):
        return {"got": [runtime.wait_for("paid")]}

    def confirm(state, runtime: NodeRuntime):
        return {"got": [runtime.call(desk.tools[0], {"text": "paid"})]}

    inner = flow_of(collect, confirm).copy({"checkpointer": None})
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ToolError)
    flow = Workflow(State).add_node("order", lambda state: inner.invoke({}), retry_policy=retry)
    flow = flow.add_edge(START, "order").add_edge("order", END).compile(checkpointer=InMemorySaver())
    flow.send_event(THREAD, "paid", 40)
    desk.is_down = True
    with pytest.raises(ToolError):
        flow.invoke({}, THREAD)
    desk.is_down = False
    assert flow.retry_failed(THREAD)["got"] == [40, "paid"]


def test_an_update_after_sends_that_took_events_does_not_send_them_again():
    def each(name, runtime: NodeRuntime):
        return {"got": [runtime.wait_for(name)]}

    builder = Workflow(State).add_node(each).add_edge("each", END)
    builder.add_conditional_edges(START, lambda state: [Send("each", "paid")], ["each"])
    flow = builder.compile(checkpointer=InMemorySaver())
    flow.send_event(THREAD, "paid", 40)
    flow.invoke({}, THREAD)
    flow.update_state(THREAD, {"got": ["note"]})
    assert flow.invoke(None, THREAD)["got"] == [40, "note"] and not flow.get_state(THREAD).next


def test_a_nodes_own_interrupt_is_no_wait_whatever_its_value(clock):
    def own(state):
        return {"got": [interrupt({"type": "sleep", "until": datetime(2001, 1, 1, tzinfo=UTC).isoformat()})]}

    flow = flow_of(own)
    flow.invoke({}, THREAD)
    assert flow.invoke(Command(resume="mine"), THREAD)["got"] == ["mine"]


def test_a_node_in_an_agent_can_wait(run):
    @node(before="think")
    def confirm(state, runtime: NodeRuntime):
        return None if runtime.ask_user("Go on?", bool) else {"outcome": "stop", "reason": "The user said no."}

    agent = build_agent(ScriptedModel(), [], nodes=[confirm], checkpointer=InMemorySaver())
    assert run(agent, answer(run(agent, "go", THREAD), False), THREAD)["stop_detail"] == "The user said no."


# Where waits meet other features


def as_team(waiter):
    front = build_agent(ScriptedModel([call("transfer_to_waiter")]), name="front", description="Greets.")
    return build_team([front, waiter], checkpointer=InMemorySaver())


def as_subagent(waiter):
    model = ScriptedModel([call("waiter", task="go"), lambda messages: messages[-1].text])
    return build_agent(model, [waiter], checkpointer=InMemorySaver())


def as_workflow(waiter):
    flow = Workflow(TypedDict("Job", {"task": str, "answer": str})).add_agent("w", waiter, task="go", into="answer")
    return flow.add_edge(START, "w").add_edge("w", END).compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize("outer", [as_team, as_subagent, as_workflow])
def test_an_agent_waits_inside_another_graph(run, desk, clock, outer):
    plan = Plan.parse("note('a')\np = wait_for('paid')\nsleep(60)\nanswer = note(p + ask_user('And?'))")
    graph = outer(build_agent(ScriptedModel(), desk.tools[:1], plan=plan, name="waiter", description="Waits."))
    run(graph, "go", THREAD)
    graph.send_event(THREAD, "paid", "1")
    for _ in range(2):
        assert [each["type"] for each in waits(run(graph, None, THREAD))] == ["sleep"]
    clock.advance(60)
    result = run(graph, answer(run(graph, None, THREAD), "2"), THREAD)
    assert (result["answer"], desk.log, len(records(result, "wait"))) == ("12", ["a", "12"], 3)


def test_an_update_of_the_state_neither_restarts_a_sleep_nor_frees_an_event(clock):
    def both(state, runtime: NodeRuntime):
        return {"got": [runtime.wait_for("paid"), runtime.sleep(60)]}

    flow = flow_of(both)
    for payload in 1, 2:
        flow.send_event(THREAD, "paid", payload)
    paused = flow.invoke({}, THREAD)
    clock.advance(50)
    flow.update_state(THREAD, {"got": ["new"]})
    assert waits(flow.invoke(None, THREAD)) == waits(paused)
    clock.advance(10)
    assert flow.invoke(None, THREAD)["got"] == ["new", 1, None]


def test_a_sleeping_run_outlives_a_deploy_that_changes_its_plan_and_drops_its_middleware(desk, clock):
    before = desk.agent("sleep(60)\nanswer = note('old')", saver := InMemorySaver(), middleware=[ToolRetryMiddleware()])
    before.invoke({"task": "go"}, THREAD)
    clock.advance(60)
    assert desk.agent("answer = note('new')", saver).invoke(None, THREAD)["answer"] == "old"


def test_a_run_that_goes_on_under_a_larger_budget_keeps_its_event(desk):
    program, saver = "p = wait_for('paid')\nnote('a')\nanswer = note(p)", InMemorySaver()
    tight = desk.agent(program, saver, budget=Budget(tool_calls=1, model_calls=0))
    tight.send_event(THREAD, "paid", "40")
    assert tight.invoke({"task": "go"}, THREAD)["stop_reason"] == "budget"
    assert desk.agent(program, saver).invoke(None, THREAD)["answer"] == "40"


def test_a_wait_is_streamed_once_and_a_resume_with_nothing_due_streams_only_its_interrupt(desk, clock):
    agent = desk.agent("sleep(60)\nsleep(60)\nanswer = 'up'")
    first = list(agent.stream({"task": "go"}, THREAD, stream_mode="updates"))
    assert list(agent.stream(None, THREAD, stream_mode=["updates", "custom"])) == [("updates", first[-1])]
    for _ in range(2):
        clock.advance(60)
        assert [each.kind for each in agent.stream(None, THREAD, stream_mode="custom")].count("wait") == 1
