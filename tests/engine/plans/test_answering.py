"""When the solver has the last word after a program, and what it is shown."""

import pytest

from tests.kit import Shop, roles, said
from wayline import ToolPolicy, build_agent
from wayline.testing import ScriptedModel


@ToolPolicy(read_only=True)
def hours() -> str:
    """Opening hours."""
    return "nine to five"


def ping(user: str) -> None:
    """Ping a user."""


WRITES = ["{0}('Ann')", "for user in ['Ann', 'Bo']:\n    {0}(user)"]


def run(write):
    model = ScriptedModel([f"open = hours()\n{write}\nanswer = open.upper()", "Solved."])
    return build_agent(model, [hours, ping, *Shop().tools], strategy="hybrid").invoke("Go."), model


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_returns_none_costs_no_solver_call(write):
    result, _ = run(write.format("ping"))
    assert (result["answer"], roles(result)) == ("NINE TO FIVE", ["planner"])


@pytest.mark.parametrize("write", WRITES)
def test_the_solver_is_shown_the_reads_and_the_writes_behind_a_draft(write):
    result, model = run(write.format("mail"))
    shown = said(model.requests[-1])
    assert result["answer"] == "Solved."
    assert "hours() -> nine to five" in shown and shown.count("sent to Ann") == 1 and "NINE TO FIVE" in shown
