"""The simulation's judge finds each kind of fault and no other, and Wayline has none in seeded cases."""

import re
import subprocess
import sys

import pytest

from benchmarks.simulation.exchange import Line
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
    assert all(count(rf"(\d+) {events}") > 20 for events in ("stops", "kills", "approvals"))
    assert all(count(rf"[:,] {re.escape(name)} (\d+)") for name in INGREDIENTS["Shapes"])
