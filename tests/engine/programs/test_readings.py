"""The clock and UUIDs: fresh when a program first asks, and the same whenever it runs again."""

import time
from datetime import date, timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.engine.programs.test_values import Till, approving
from tests.kit import THREAD, said
from wayline.testing import Clock

IMPORTS = "import time, uuid\nfrom datetime import UTC, date, datetime, timedelta\n"


@pytest.fixture
def till():
    return Till()


def test_the_clock_moves_with_each_call_and_a_resume_sees_the_earlier_readings(till):
    program = (
        f"{IMPORTS}before = [time.time(), time.time()]\nkeep([*before, date.today()])\nkeep([*before, date.today()])"
    )
    agent = till.agent(program, approve=["keep"], checkpointer=InMemorySaver())
    with Clock() as clock:
        first_day, result = clock.now().date(), agent.invoke("go", THREAD)
        for _ in range(2):
            clock.advance(timedelta(days=3))
            result = approving(agent, result)
    (began, same, day), (replayed, _, later_day) = till.got
    assert began == same == replayed
    assert (day, later_day) == (first_day, first_day + timedelta(days=3))


def test_calls_side_by_side_share_one_reading(till):
    till.run(f"{IMPORTS}parallel(keep([n, price('a'), time.time(), uuid.uuid4()]) for n in range(3))")
    assert (len({each[2] for each in till.got}), len({each[3] for each in till.got})) == (1, 3)


def test_local_time_has_daylight_saving_and_stays_in_the_zone_that_the_run_began_in(till, monkeypatch):
    noons = "[datetime(2026, month, 1, 12, tzinfo=UTC).astimezone().hour for month in (1, 7)]"
    agent = till.agent(f"{IMPORTS}keep({noons})", approve=["keep"], checkpointer=InMemorySaver())
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Europe/Berlin")
            time.tzset()
            paused = agent.invoke("go", THREAD)
    finally:
        time.tzset()
    approving(agent, paused)
    assert till.got == [[13, 14]]


def test_two_runs_draw_other_uuids(till):
    agent = till.agent(f"{IMPORTS}keep(uuid.uuid4())")
    agent.batch(["go"] * 4)
    assert len(set(till.got)) == 4 and till.got[0].version == 4


def loop(items, stamp, before=""):
    return f"{IMPORTS}{before}\nfor item in {items!r}:\n    keep([item, {stamp}])\nanswer = 'ok'\n"


@pytest.mark.parametrize("stamp", ["time.time()", "uuid.uuid4()"])
def test_a_program_that_starts_over_repeats_no_write(till, stamp):
    replies = [f"{loop('ab', stamp)}int('x')", loop("abc", stamp)]
    assert till.agent(None, replies=replies, strategy="hybrid").invoke("go")["answer"] == "ok"
    assert [item for item, _ in till.got] == list("abc") and len({own for _, own in till.got}) == 3


@pytest.mark.parametrize(
    ("stamp", "second", "problem"),
    [
        ("time.time()", loop("abc", "now", "now = time.time()"), "with another time"),
        ("uuid.uuid4()", loop("c", "uuid.uuid4()"), "uuid4() gave the value"),
    ],
)
def test_one_that_would_use_the_readings_otherwise_is_held(till, stamp, second, problem):
    replies = [f"{loop('ab', stamp)}int('x')", second, loop("abc", stamp)]
    till.agent(None, replies=replies, strategy="hybrid").invoke("go")
    assert problem in said(till.model.requests[2])
    assert [item for item, _ in till.got] == list("abc") and len({own for _, own in till.got}) == 3


def test_one_reading_is_no_reason_to_hold_a_program_that_goes_on(till):
    today = "today = date.today()"
    replies = [f"{loop('ab', 'today', today)}int('x')", loop("c", "today", today)]
    till.agent(None, replies=replies, strategy="hybrid").invoke("go")
    assert till.got == [[item, till.got[0][1]] for item in "abc"] and isinstance(till.got[0][1], date)
