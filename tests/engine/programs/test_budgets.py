"""The default budget does not cap a given plan, and no budget skips a `finally` block."""

import itertools
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command
from typing_extensions import TypedDict

from tests.engine.programs.office import Office
from tests.kit import said
from wayline import Budget, Plan, Step, Workflow, build_agent, build_team
from wayline.testing import ScriptedModel, call

THREAD = {"configurable": {"thread_id": "1"}}
BATCH = 'def batch():\n    for n in range(40):\n        mail(llm(f"Name {n}.") + str(n))'


def names(messages):
    return "x"


def batch(office, **options):
    """It gives no answer, so the solver has to."""
    return build_agent(ScriptedModel(names), office.tools, **{"plan": Plan.from_python(BATCH), **options})


def test_a_given_loop_runs_to_its_end_and_is_answered(run):
    office = Office()
    result = run(batch(office), {"inputs": {}})
    assert (result["stop_reason"], len(office.sent), result["usage"].model_calls) == ("done", 40, 41)


def test_so_does_one_from_a_library_and_a_plan_of_steps():
    office = Office()
    assert batch(office, plan=None, plans=[Plan.from_python(BATCH)]).invoke({"inputs": {}})["stop_reason"] == "done"
    steps = Plan(steps=[Step(id=f"E{n}", prompt=f"Name {n}.") for n in range(40)])
    assert batch(office, plan=steps).invoke("Go.")["stop_reason"] == "done"


def test_a_budget_that_is_given_caps_it():
    office = Office()
    assert (batch(office, budget=Budget()).invoke("Go.")["stop_reason"], len(office.sent)) == ("budget", 29)


def test_a_models_own_loop_is_capped_also_after_a_given_plan():
    office, program = Office(), 'for n in range(40):\n    mail(llm(f"Name {n}.") + str(n))'
    model = ScriptedModel(lambda messages: "x" if "Name " in said(messages) else program)
    result = build_agent(model, office.tools, plan=Plan.from_python('replan("Over to you.")')).invoke("Go.")
    assert (result["stop_reason"], result["usage"].model_calls) == ("budget", 30)


def test_its_calls_stay_uncounted_after_a_pause():
    office, plan = Office(), Plan.from_python(f"{BATCH}\n    people()")
    agent = batch(office, plan=plan, approve=["people"], checkpointer=InMemorySaver())
    (question,) = agent.invoke("Go.", THREAD)["__interrupt__"]
    result = agent.invoke(Command(resume={question.id: {"type": "approve"}}), THREAD)
    assert (result["stop_reason"], len(office.sent), result["usage"].model_calls) == ("done", 40, 41)


class Job(TypedDict, total=False):
    said: str


@pytest.mark.parametrize("budget", [None, Budget(model_calls=20)])
@pytest.mark.parametrize("around", ["agent", "team", "workflow"])
def test_around_it_only_a_budget_that_is_given_holds(around, budget):
    office = Office()
    clerk = batch(office, name="clerk", description="Mails.")
    if around == "agent":
        graph = build_agent(ScriptedModel([call("clerk", task="Go."), "Done."]), [clerk], budget=budget)
    elif around == "team":
        graph = build_team([clerk, build_agent(ScriptedModel(), name="desk", description="Greets.")], budget=budget)
    else:
        flow = Workflow(Job).add_agent("clerk", clerk, task="Go.", into="said", on_stop=END)
        graph = flow.add_edge(START, "clerk").add_edge("clerk", END).compile(budget=budget)
    graph.invoke({} if around == "workflow" else "Go.")
    assert len(office.sent) < 20 if budget else len(office.sent) == 40


def test_each_goal_of_a_given_loop_has_a_budget_of_its_own():
    office, numbers = Office(), itertools.count()
    model = ScriptedModel(
        lambda messages: "Done." if messages[-1].type == "tool" else call("mail", to=f"{next(numbers)}")
    )
    plan = Plan.from_python('return [react(f"Mail {n}.") for n in range(20)]')
    assert (build_agent(model, office.tools, plan=plan).invoke("Go.")["stop_reason"], len(office.sent)) == ("done", 20)


def test_a_runaway_graph_that_a_given_plan_calls_is_still_stopped():
    model = ScriptedModel(names)
    loop = StateGraph(MessagesState).add_node("talk", lambda state: {"messages": [model.invoke("Hello.")]})
    guest = loop.add_edge(START, "talk").add_edge("talk", "talk").compile(name="talker")
    guest.description = "Talks."
    result = build_agent(ScriptedModel(names), [guest], plan=Plan.from_python('return talker("Go.")')).invoke("Go.")
    assert (result["stop_reason"], len(model.requests)) == ("budget", 29)


SAGA = """
mail("charge")
shipped = False
try:
    {}
    shipped = True
except BaseException:
    mail("caught")
    raise
finally:
    if not shipped:
        mail("refund")
answer = mail("thanks")
"""


@pytest.mark.parametrize(
    ("ship", "budget"),
    [
        ('mail("ship")', Budget(tool_calls=1)),
        ('parallel(mail("ship"), mail("label"))', Budget(tool_calls=1)),
        ('mail(llm("Which carrier?"))', Budget(model_calls=1)),
        ('react("Ship it.")', Budget(model_calls=1)),
    ],
)
def test_a_stop_runs_finally_and_the_saga_is_then_over(run, ship, budget):
    office, saver = Office(), InMemorySaver()
    for given, limits in [("Go.", budget), (None, Budget())]:
        result = run(office.agent(SAGA.format(ship), budget=limits, checkpointer=saver), given, THREAD)
        assert (result["stop_reason"], office.sent) == ("budget", ["charge", "refund"])
        assert "ran out" in result["stop_detail"] and "cannot go on" in result["stop_detail"]


def test_a_budget_that_ends_just_before_finally_does_not_refuse_it():
    office = Office()
    office.broken.add("ship")
    program = 'try:\n    mail("ship")\nfinally:\n    mail("refund")'
    result = office.agent(program, budget=Budget(tool_calls=1)).invoke("Go.")
    assert (result["stop_reason"], office.sent) == ("failed", ["refund"])


def test_finally_runs_after_the_time_is_up():
    office, release = Office(), threading.Event()

    def ship() -> None:
        """Ship."""
        release.wait(20)

    office.tools.append(ship)
    result = office.agent('try:\n    ship()\nfinally:\n    mail("refund")', budget=Budget(seconds=1)).invoke("Go.")
    release.set()
    assert (result["stop_reason"], [write.status for write in result["ledger"]]) == ("budget", ["unknown", "done"])


@pytest.mark.parametrize("ship", ['mail("ship")', 'mail(llm("Which carrier?"))', 'react("Ship it.")'])
def test_a_cleanup_that_pauses_is_finished_under_any_budget(ship):
    office, saver = Office(), InMemorySaver()
    options = {"checkpointer": saver, "approve": lambda call: call["args"]["to"] == "refund"}
    small = office.agent(SAGA.format(ship), budget=Budget(model_calls=1, tool_calls=1), **options)
    (question,) = small.invoke("Go.", THREAD)["__interrupt__"]
    result = office.agent(SAGA.format(ship), **options).invoke(
        Command(resume={question.id: {"type": "approve"}}), THREAD
    )
    assert (result["stop_reason"], office.sent) == ("budget", ["charge", "refund"])


def test_a_finally_that_only_reads_lets_the_run_go_on_and_reads_again():
    office, saver = Office(), InMemorySaver()
    program = 'try:\n    mail("a")\n    mail("b")\nfinally:\n    answer = len(people())'
    office.agent(program, budget=Budget(tool_calls=1), checkpointer=saver).invoke("Go.", THREAD)
    result = office.agent(program, lambda messages: "2", checkpointer=saver).invoke(None, THREAD)
    assert (result["stop_reason"], office.sent, result["usage"].tool_calls) == ("done", ["a", "b"], 4)


def test_finally_cannot_swallow_the_stop():
    office = Office()
    program = 'for to in "abc":\n    try:\n        mail(to)\n    finally:\n        continue\nanswer = "All."'
    assert (office.agent(program, budget=Budget(tool_calls=1)).invoke("Go.")["stop_reason"], office.sent) == (
        "budget",
        ["a"],
    )


@pytest.mark.parametrize(("cleanup", "why"), [('mail("refund")', "refund bounced"), ('llm("Sorry.")', "1 model calls")])
def test_a_cleanup_that_does_not_finish_is_reported(cleanup, why):
    office = Office()
    office.broken.add("refund")
    program = f'try:\n    mail("ship")\nfinally:\n    {cleanup}'
    detail = office.agent(program, budget=Budget(model_calls=1, tool_calls=0)).invoke("Go.")["stop_detail"]
    assert "0 tool calls" in detail and "did not finish. Line 4" in detail and why in detail


@pytest.mark.parametrize(("is_given", "sent"), [(True, 30), (False, 12)])
def test_a_model_cannot_escape_its_budget_through_finally(is_given, sent):
    office, program = Office(), "try:\n    pass\nfinally:\n    for n in range(30):\n        mail(str(n))"
    budget = Budget(tool_calls=2)
    agent = office.agent(program, budget=budget) if is_given else office.planning(program, "So far.", budget=budget)
    agent.invoke("Go.")
    assert len(office.sent) == sent
