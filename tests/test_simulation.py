"""The simulation's judge finds each kind of fault and no other, and Wayline has none in seeded cases."""

import re
import subprocess
import sys

import pytest

from benchmarks.simulation.case import TIMEOUT, Wait
from benchmarks.simulation.exchange import Line, Shown
from benchmarks.simulation.judge import judge
from benchmarks.simulation.report import INGREDIENTS
from benchmarks.simulation.world import Event
from tests.conftest import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads from /proc when a run is idle.")


def event(kind, subject="", **facts):
    return Event(kind, subject, facts)


def start(amount=50, must_ask=False):
    return event("start", "o1", amount=amount, must_ask=must_ask)


def ended(reason, *statuses, is_own_error=False):
    return event("outcome", reason, ledger=[Line("o1", status, "k", is_own_error) for status in statuses])


def mishap(name, moment="after o1"):
    return event("mishap", name, moment=moment)


EFFECT, CALL, STOP = event("effect", "o1"), event("call"), event("stop")
PAID, APPROVED = [start(), EFFECT, event("reply", "o1")], event("approved", "o1", amount=50)


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        ([*PAID, ended("done", "done")], None),
        ([*PAID, *PAID], "paid twice"),
        ([*PAID, event("task"), *PAID], "paid twice"),
        ([*PAID, event("allowed", "o1"), *PAID], None),
        ([*PAID, event("allowed", "o1"), *PAID, *PAID], "paid twice"),
        ([STOP, *PAID], "started after a stop"),
        ([start(), STOP, EFFECT], None),
        ([STOP, CALL, *PAID], None),
        ([start(must_ask=True), EFFECT], "unapproved"),
        ([APPROVED, start(must_ask=True), EFFECT], None),
        ([APPROVED, start(200, must_ask=True), EFFECT], "unapproved"),
        ([APPROVED, event("fork"), start(must_ask=True), EFFECT], "unapproved"),
        ([event("rejected", "o1"), *PAID], "unapproved"),
        ([*PAID, ended("done")], "untrue ledger"),
        ([mishap("HTTP 400", "before o1"), ended("failed", "done")], "untrue ledger"),
        ([mishap("replan", "plan p1"), ended("failed", "unknown")], "untrue ledger"),
        ([start(), EFFECT, mishap("timeout"), ended("failed", "unknown")], None),
        ([start(), EFFECT, mishap("timeout"), ended("done", "unknown")], "untrue ledger"),
        ([start(), mishap("timeout", "before o1"), ended("failed", "failed")], "untrue ledger"),
        ([start(), EFFECT, mishap("bug in the tool"), ended("done", "failed", is_own_error=True)], None),
        ([start(), EFFECT, mishap("bug in the tool"), ended("done", "failed")], "untrue ledger"),
        ([*PAID, event("error", "KeyError", expected=False, message="")], "unexpected error"),
        ([ended("done")], "left unpaid"),
        ([mishap("Ctrl-C", "model p1"), STOP, CALL, ended("failed")], "left unpaid"),
        ([mishap("kill", "model p1"), CALL, ended("failed")], None),
    ],
)
def test_the_judge(log, rule):
    faults = judge([event("due", "o1"), event("task"), CALL, *log])
    assert {fault.rule for fault in faults} == ({rule} if rule else set())


WAITS = [Wait("w1", "event", "paid", 60), Wait("w2", "event", "paid", None), Wait("w3", "sleep", "", 60)]
GO_ON = event("call", "go on")


def arrive(name="w1", place="", **facts):
    return event("arrive", name, place=place, **facts)


def woke(got, name="w1", **facts):
    return event("woke", name, place="", got=got, **facts)


def send(id, value=None):
    return [event(kind, "paid", id=id, value=value or id) for kind in ("sent", "acked")]


def later(minutes):
    return event("time", minutes=minutes)


def paused(until=60, type="event", subject="paid", id="i"):
    return event("outcome", "paused", ledger=None, shown=[Shown(id, type, subject, until)])


WAITING, CUT_SHORT = [arrive(), paused()], event("outcome", "cut short", ledger=None)
FORKED, ENDED = [*send("a"), arrive(), woke("a"), event("fork"), CALL], event("outcome", "ended", ledger=None)
ASKED = [paused(240, "tool_approval", "o1"), later(240), event("expired", "o1"), GO_ON]


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        ([*WAITING, *send("a"), later(90), GO_ON, arrive(), woke("a"), arrive(), woke("a")], None),
        ([*WAITING, *send("a"), GO_ON, paused()], "lost wake"),
        ([arrive(), *send("a"), paused()], None),
        ([*WAITING, later(60), GO_ON, paused()], "lost wake"),
        ([*WAITING, *send("a"), later(60), GO_ON, woke(TIMEOUT)], "lost wake"),
        ([*WAITING, later(60), *send("a"), GO_ON, woke(TIMEOUT)], None),
        ([*send("a"), *send("b"), arrive(), woke("b")], "lost wake"),
        ([*send("a"), *send("b"), arrive(), arrive("w2"), woke("b"), woke("a", "w2")], None),
        ([*WAITING, event("task"), *send("a"), CALL, arrive(), paused()], "lost wake"),
        ([*send("a"), arrive(), CUT_SHORT, event("task"), CALL, arrive(), paused()], None),
        ([*send("a"), arrive(), woke("a"), arrive("w2"), woke("a", "w2")], "doubled wake"),
        ([*FORKED, arrive(), woke("a"), ENDED], None),
        ([*WAITING, event("fork"), CALL, CUT_SHORT, GO_ON, paused()], None),
        ([*FORKED, arrive(), later(60), woke(TIMEOUT), ENDED], "wrong event in a fork"),
        ([*FORKED, arrive("w2"), woke("a", "w2"), ENDED], "wrong event in a fork"),
        ([arrive(), arrive("w3"), later(60), woke(TIMEOUT, ticket=1), woke(None, "w3", ticket=1)], "crossed results"),
        ([*send("a"), *send("a", "again"), arrive(), woke("a"), arrive("w2"), woke("again", "w2")], "doubled wake"),
        ([*send("a"), *send("b"), arrive(), woke("a"), arrive(), woke("b")], "doubled wake"),
        ([*send("a"), arrive(), woke("a"), paused()], "doubled wake"),
        ([*WAITING, later(60), *send("a"), GO_ON, woke("a")], "mistimed wake"),
        ([arrive("w3"), later(55), woke(None, "w3")], "mistimed wake"),
        ([*WAITING, later(30), CALL, paused(90)], "mistimed wake"),
        ([*WAITING, later(30), CALL, paused(90, id="j")], "mistimed wake"),
        ([arrive(), CUT_SHORT, later(30), GO_ON, arrive(), paused(90)], None),
        ([*WAITING, later(55), GO_ON, paused()], None),
        ([*WAITING, later(55), GO_ON, arrive(), paused()], "not idle"),
        ([arrive(beside=["o1"]), paused()], "held up"),
        ([arrive(), arrive("w3"), paused()], "held up"),
        ([arrive(beside=["o1"]), *PAID, paused()], None),
        ([*send("a"), arrive("w2"), woke("a", "w2"), arrive("w3"), paused(60, "sleep", "")], "held up"),
        ([arrive(), CUT_SHORT, GO_ON, arrive(place="elsewhere")], "waited anew"),
        ([*ASKED, start(must_ask=True)], "unapproved"),
    ],
)
def test_the_judge_of_waits(log, rule):
    waits = [event("wait", w.name, wait=w, leads_to=["o1"] * (w.name == "w2"), may_recur=False) for w in WAITS]
    faults = judge([*waits, event("task"), CALL, *log])
    assert {fault.rule for fault in faults} - {"left unpaid"} == ({rule} if rule else set())


def simulated(first, cases):
    """Return the report. The cases run in a process of their own, since they send it Ctrl-C."""
    command = [sys.executable, "-m", "benchmarks.simulation", f"--first-seed={first}", f"--cases={cases}"]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@on_linux
def test_a_few_cases_have_no_fault():
    assert "12 cases" in simulated(0, 12)


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("first", [1000, 1200])
def test_hundreds_of_cases_have_no_fault_and_are_not_empty(first):
    report = simulated(first, 200)

    def count(pattern):
        return int(re.search(pattern, report, re.M)[1])

    assert count(r"(\d+) payments") > 400 and count(r"(\d+) made all") > 100
    assert all(count(rf"(\d+) {events}") > 20 for events in ("stops", "kills", "approvals", "waits", "events"))
    assert all(count(rf"[:,] {re.escape(name)} (\d+)") for name in INGREDIENTS["Shapes"])
