"""With `plan=` and no `strategy=`, no model repairs or replaces the plan."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from tests.engine.programs.office import Office
from wayline import Plan, Step, build_agent
from wayline.testing import ScriptedModel

STEPS = Plan(steps=[Step(id="E1", tool="mail", args={"to": "a"})], answer="#E1")
THREAD = {"configurable": {"thread_id": "1"}}


@pytest.mark.parametrize(
    "plan", [STEPS, Plan.from_python('answer = mail("a")'), Plan.from_python('answer = [mail(to) for to in "ab"]')]
)
@pytest.mark.parametrize("options", [{}, {"judge": "It is right.", "store": InMemoryStore()}])
def test_a_failed_plan_ends_with_no_model_call(plan, options):
    office, model = Office(), ScriptedModel([])
    office.broken.add("a")
    result = build_agent(model, office.tools, plan=plan, **options).invoke("Mail them.")
    assert (result["stop_reason"], model.requests, office.sent) == ("failed", [], [])
    assert "a bounced" in result["stop_detail"] and "a bounced" in result["answer"]


def test_a_named_strategy_takes_the_plan_over():
    office = Office()
    office.broken.add("a")
    result = office.agent('answer = [mail(to) for to in "ab"]', ['answer = mail("b")'], strategy="hybrid").invoke("Go.")
    assert (result["stop_reason"], office.sent) == ("done", ["b"])


def test_a_plan_that_calls_replan_hands_the_task_to_the_planner_for_good():
    office = Office()
    result = office.agent('replan("Over to you.")', ["answer = 1 / 0", 'answer = mail("b")']).invoke("Go.")
    assert (result["stop_reason"], office.sent) == ("done", ["b"])


def test_a_task_that_does_not_fit_frees_no_model():
    office = Office()
    program = "# wayline task: Mail #to.\ndef one(to: str):\n    return mail(to)"
    result = office.agent(program, [{"plan": None}]).invoke("Mail everyone.")
    assert (result["stop_reason"], len(office.model.requests), office.sent) == ("failed", 1, [])
    assert "does not fit the task" in result["stop_detail"]


def test_results_that_fall_short_are_not_replanned():
    office = Office()
    result = office.agent("rows = invoices()", ["CANNOT: no dates"]).invoke("When are they due?")
    assert (result["stop_reason"], len(office.model.requests)) == ("failed", 1)


def test_an_answer_that_the_judge_fails_gets_no_second_attempt():
    office = Office()
    result = office.agent('answer = mail("a")', judge=lambda answer: "Too short.").invoke("Go.")
    assert (result["stop_reason"], result["passed"], result["answer"]) == ("failed", False, "sent to a")
    assert "Too short." in result["stop_detail"] and office.model.requests == []


@pytest.mark.parametrize("options", [{"approve": ["mail"]}, {"approve_plan": True}])
def test_a_rejection_is_not_worked_around(options):
    office = Office()
    agent = office.agent('answer = mail("a")', checkpointer=InMemorySaver(), **options)
    (asked,) = agent.invoke("Go.", THREAD)["__interrupt__"]
    result = agent.invoke(Command(resume={asked.id: {"type": "reject", "message": "Mail b."}}), THREAD)
    assert (result["stop_reason"], office.model.requests, office.sent) == ("failed", [], [])


@pytest.mark.parametrize("fails", ['mail("a")', '{}["a"]'])
@pytest.mark.parametrize(
    "rest",
    [
        'except Exception:\n    mail("b")\n    raise',
        'except Exception as error:\n    mail("b")\n    raise error',
        'except ZeroDivisionError:\n    mail("b")',
        'finally:\n    mail("b")',
        'except Exception:\n    try:\n        int("x")\n    except ValueError:\n        pass\n    raise',
    ],
)
def test_an_error_that_passes_a_try_keeps_its_line(fails, rest):
    office = Office()
    office.broken.add("a")
    program = f"def ship():\n    x = {fails}\n    return x\ntry:\n    ship()\n    y = 1\n{rest}"
    assert office.agent(program).invoke("Go.")["stop_detail"].startswith(f"Line 2, `x = {fails}`")


def test_a_new_error_in_a_handler_has_its_own_line():
    program = 'try:\n    int("x")\nexcept ValueError:\n    raise ValueError("No number.")'
    assert Office().agent(program).invoke("Go.")["stop_detail"].startswith("Line 4,")
