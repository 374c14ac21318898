"""The branches of `parallel` go on past each other's waits and approvals."""

import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.kit import THREAD
from wayline import Budget, Plan, ToolPolicy, build_agent
from wayline.testing import Clock, ScriptedModel


def agent_for(program, log, **options):
    numbers = itertools.count(1)

    def note(text: str) -> str:
        """Write a note."""
        log.append(text)
        return text

    def ticket() -> int:
        """Draw the next number."""
        return next(numbers)

    @ToolPolicy(needs_approval=lambda call: call.args["order"] != "small")
    def refund(order: str) -> str:
        """Refund an order."""
        return note(f"refund {order}")

    plan = Plan.parse(program)
    return build_agent(
        ScriptedModel(["Stopped."]), [note, ticket, refund], plan=plan, checkpointer=InMemorySaver(), **options
    )


def pending(result):
    return [each.value["name"] for each in result.get("__interrupt__", ())]


def test_one_items_wait_holds_up_no_other(run):
    program = """
def fulfil(order):
    note(f"reserve {order}")
    paid = wait_for(order)
    note(f"pack {order}")
    return note(f"ship {order} {paid}")
answer = "; ".join(parallel(fulfil(order) for order in "abc"))
"""
    agent = agent_for(program, log := [])
    assert pending(run(agent, "go", THREAD)) == ["a", "b", "c"]
    for order, left in ("c", ["a", "b"]), ("a", ["b"]), ("b", []):
        log.clear()
        agent.send_event(THREAD, order, order.upper())
        result = run(agent, None, THREAD)
        assert (pending(result), log) == (left, [f"pack {order}", f"ship {order} {order.upper()}"])
    assert result["answer"] == "ship a A; ship b B; ship c C"


def test_one_items_approval_holds_up_no_other(run):
    agent = agent_for("answer = parallel(note(refund(o) + '!') for o in ['big', 'small', 'huge'])", log := [])
    big, huge = run(agent, "go", THREAD)["__interrupt__"]
    assert log == ["refund small", "refund small!"]
    (left,) = run(agent, Command(resume={huge.id: {"type": "approve"}}), THREAD)["__interrupt__"]
    assert (left.id, log[2:]) == (big.id, ["refund huge", "refund huge!"])
    assert run(agent, Command(resume={big.id: {"type": "approve"}}), THREAD)["stop_reason"] == "done"
    assert len(log) == len(set(log)) == 6


def test_waits_inside_an_item_overlap_too_and_its_clock_moves():
    program = """
from datetime import datetime
def both(order):
    began = datetime.now()
    parallel(sleep(86400), note(wait_for(order)))
    return note(f"{order} {(datetime.now() - began).days}")
answer = parallel(both(order) for order in "ab")
"""
    agent = agent_for(program, log := [])
    with Clock() as clock:
        assert len(agent.invoke({"task": "go"}, THREAD)["__interrupt__"]) == 4
        for order in "ba":
            agent.send_event(THREAD, order, "paid")
            agent.invoke(None, THREAD)
            clock.advance(2 * 86_400)
            result = agent.invoke(None, THREAD)
    assert (result["stop_reason"], log) == ("done", ["paid", "b 2", "paid", "a 2"])


def test_an_error_ends_the_later_branches_waits_and_lets_the_earlier_ones_finish(run):
    program = """
try:
    parallel(note(str(1 / wait_for(name))) for name in "abc")
except ZeroDivisionError:
    answer = wait_for("c")
"""
    agent = agent_for(program, log := [])
    run(agent, "go", THREAD)
    agent.send_event(THREAD, "b", 0)
    assert pending(run(agent, None, THREAD)) == ["a"]
    agent.send_event(THREAD, "c", "kept")
    agent.send_event(THREAD, "a", 2)
    assert (run(agent, None, THREAD)["answer"], log) == ("kept", ["0.5"])


def test_a_branch_wakes_at_once_for_an_event_that_its_sibling_causes(run):
    def order() -> None:
        """Order, from a shop that calls back at once."""
        agent.send_event(THREAD, "confirmed", "yes")

    plan = Plan.parse("answer = parallel(wait_for('confirmed'), order())[0]")
    agent = build_agent(ScriptedModel(), [order], plan=plan, checkpointer=InMemorySaver())
    assert run(agent, "go", THREAD)["answer"] == "yes"


def test_a_budgets_stop_ends_the_parked_waits_and_cleanup_still_runs():
    program = "try:\n    parallel(wait_for('a'), note(note('x')))\nfinally:\n    note('clean')"
    result = agent_for(program, log := [], budget=Budget(tool_calls=1)).invoke({"task": "go"}, THREAD)
    assert (result["stop_reason"], log) == ("budget", ["x", "clean"])


@settings(max_examples=25)
@given(st.lists(st.text("wt", max_size=4), min_size=2, max_size=4), st.randoms(use_true_random=False))
def test_in_any_order_of_events_each_branch_keeps_its_own_results_and_nothing_runs_twice(branches, random):
    """Every `ticket()` is the same call, so only the order of the replay tells whose result is whose."""
    program = f"""
def work(name, steps):
    return [note(f"{{name}} {{ticket()}}") if step == "t" else wait_for(name) for step in steps]
answer = "|".join(each for done in parallel(work(str(n), steps) for n, steps in enumerate({branches})) for each in done)
answer = answer or "nothing"
"""
    agent, sent = agent_for(program, log := []), Counter()
    result = agent.invoke({"task": "go"}, THREAD)
    while names := pending(result):
        for name in random.sample(names, random.randint(1, len(names))):
            agent.send_event(THREAD, name, "w")
            sent[name] += 1
        result = agent.invoke(None, THREAD)
        for name, steps in enumerate(branches):
            reached = "".join(steps.split("w")[: sent[str(name)] + 1])
            assert sum(each.startswith(f"{name} ") for each in log) == len(reached)
    assert sorted(each for each in result["answer"].split("|") if " " in each) == sorted(log)
    assert sorted(int(each.split()[1]) for each in log) == list(range(1, "".join(branches).count("t") + 1))
