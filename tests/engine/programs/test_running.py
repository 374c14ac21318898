"""A program's calls: what overlaps, what is approved, and what a planner is told after a setback."""

import asyncio
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.engine.programs.office import Office, fenced
from tests.kit import records, roles, said
from wayline import Budget, Plan, ToolPolicy, build_agent
from wayline.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
EACH = "for invoice in invoices():\n    mail(invoice['id'])"


def agent_of(program, *tools, **options):
    return build_agent(ScriptedModel(["CANNOT: it failed"]), tools, plan=Plan.from_python(program), **options)


@pytest.mark.parametrize(
    ("program", "read_only"),
    [
        ("a = meet(1)\nb = meet(2)\nanswer = [a, b]", True),
        ("answer = [meet(n) for n in (1, 2)]", True),
        ("if True:\n    a = meet(1)\n    b = meet(2)\n    answer = [a, b]", True),
        ("answer = parallel(meet(n) for n in (1, 2))", False),
        ("a, b = parallel(meet(1), meet(2))\nanswer = [a, b]", False),
    ],
)
def test_reads_and_parallel_calls_overlap(run, program, read_only):
    both = threading.Barrier(2)

    @ToolPolicy(read_only=read_only)
    def meet(n: int) -> int:
        both.wait(20)
        return n

    assert run(agent_of(program, meet), "go")["answer"] == "[1, 2]"


@pytest.mark.parametrize("program", ["act(1)\nact(2)\nanswer = 'ok'", "[act(n) for n in (1, 2)]\nanswer = 'ok'"])
def test_unmarked_calls_keep_their_order(run, program):
    log, second = [], threading.Event()

    def act(n: int) -> None:
        second.set() if n == 2 else second.wait(0.05)
        log.append(n)

    assert (run(agent_of(program, act), "go")["answer"], log) == ("ok", [1, 2])


def test_each_call_of_a_loop_has_its_own_key_record_and_timeout(run):
    keys, never = [], threading.Event()

    @ToolPolicy(timeout=1)
    def pay(n: int, idempotency_key: str) -> int:
        keys.append(idempotency_key)
        return never.wait(20) if n else 0

    result = run(agent_of("for n in (0, 0, 1):\n    pay(n)", pay, strategy="rewoo"), "go")
    never.set()
    assert len(set(keys)) == 3 and result["stop_reason"] == "failed"
    assert [write.status for write in result["ledger"]] == ["done", "done", "unknown"]
    assert {record.line for record in records(result, "call")} == {2}


def test_each_call_of_a_loop_is_approved_by_itself(run):
    office = Office()
    program = "for i in invoices():\n    try:\n        mail(i['id'])\n    except PermissionError:\n        pass"
    agent = office.agent(program, ["Two were sent."], approve=["mail"], checkpointer=InMemorySaver())
    edit = {"type": "edit", "edited_action": {"name": "mail", "args": {"to": "other"}}}
    result, asked = run(agent, "go", CONFIG), []
    for decision in ({"type": "approve"}, {"type": "reject"}, edit):
        (question,) = result["__interrupt__"]
        asked.append(question.value["args"]["to"])
        result = run(agent, Command(resume={question.id: decision}), CONFIG)
    assert (asked, office.sent, result["answer"]) == (["I1", "I2", "I3"], ["I1", "other"], "Two were sent.")


def test_no_except_gets_round_the_budget(run):
    office = Office()
    program = "for n in range(9):\n    try:\n        mail(str(n))\n    except BaseException:\n        pass"
    result = run(office.agent(program, budget=Budget(tool_calls=2)), "go")
    assert (result["stop_reason"], office.sent) == ("budget", ["0", "1"])


def test_runs_that_wait_for_tools_starve_no_other():
    async def all_at_once():
        everyone = asyncio.Barrier(20)

        async def meet() -> int:
            await asyncio.wait_for(everyone.wait(), 60)
            return 1

        agent = agent_of("answer = sum(meet() for _ in range(2))", meet)
        return await asyncio.gather(*(agent.ainvoke("go") for _ in range(20)))

    assert {result["answer"] for result in asyncio.run(all_at_once())} == {"2"}


def test_react_is_an_agent_with_the_same_tools(run):
    office = Office()
    program = "for p in people():\n    if p['age'] > 18:\n        answer = react(f\"Greet {p['name']}\")"
    result = run(office.agent(program, [call("mail", to="Ada"), "Greeted."]), "go")
    assert (result["answer"], office.sent) == ("Greeted.", ["Ada"]) and "Greet Ada" in said(office.model.requests[0])


def test_a_models_program_that_uses_its_results_answers_in_one_model_call(run):
    result = run(Office().planning(fenced("answer = sum(i['amount'] for i in invoices())")), "go")
    assert (result["answer"], roles(result)) == ("600", ["planner"])


@pytest.mark.parametrize("program", [EACH, "mail('I1')", "unused = mail('I1')"])
def test_the_solver_has_the_last_word_over_a_program_that_ignored_a_result(run, program):
    office = Office()
    result = run(office.planning(fenced(f"{program}\nanswer = 'All sent.'"), "It was sent."), "go")
    assert result["answer"] == "It was sent." and "sent to I1" in said(office.model.requests[1])


def test_the_solver_sees_a_long_result_whole(run):
    def rows() -> list[str]:
        return [f"row {n} of the yearly report on shipments to the northern depots" for n in range(300)]

    model = ScriptedModel([fenced("rows()"), "300"])
    run(build_agent(model, [rows], strategy="rewoo"), "go")
    assert "row 299 " in said(model.requests[1])


def test_a_refused_program_goes_back_with_its_line(run):
    office = Office()
    result = run(office.planning(fenced("mail('a')\nmial('b')"), fenced("answer = mail('b')")), "go")
    assert (result["answer"], office.sent) == ("sent to b", ["b"])
    assert "line 2" in office.model.requests[1][-1].text.lower()


def test_an_error_goes_back_with_its_line_the_values_and_the_ledger_and_nothing_is_sent_twice(run):
    office = Office()
    office.broken = {"I3"}
    result = run(office.planning(fenced(EACH), fenced(EACH), "Sent."), "go")
    told = said(office.model.requests[1])
    assert all(part in told.lower() for part in ("line 2", "i3 bounced", '"amount": 300', "sent to i1"))
    assert (result["stop_reason"], office.sent) == ("done", ["I1", "I2", "I3"])


def test_a_call_is_made_again_when_the_program_says_so(run):
    office = Office()
    first, second = "sent = mail('a')\nreplan(sent)", "answer = mail('a', again=True)"
    assert run(office.planning(fenced(first), fenced(second)), "go")["stop_reason"] == "done"
    assert office.sent == ["a", "a"]


def test_the_next_program_starts_with_the_variables_of_the_last(run):
    office = Office()
    first = "names = [p['name'] for p in people()]\nreplan('Who is there?')\nmail('never')"
    result = run(office.planning(fenced(first), fenced("answer = mail(names[1])")), "go")
    assert (result["answer"], office.sent) == ("sent to Bo", ["Bo"]) and "Ada" in said(office.model.requests[1])


def test_the_planner_sees_return_types_and_nothing_of_another_runs_results(run):
    office = Office()
    agent = office.planning(fenced("answer = len(people())"), fenced("answer = 1"))
    run(agent, "one")
    run(agent, "two")
    before, after = map(said, office.model.requests)
    assert "amount: int" in before and "age" not in before.partition("Tools:")[2]
    assert after == before.replace("Task: one", "Task: two")
