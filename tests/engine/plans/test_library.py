"""`plans=`."""

import pytest
from langchain.agents.middleware import wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.engine.plans.books import CHASE, NONE, REFUND, SEND, picks
from tests.kit import THREAD, records, roles, said, step, visits
from wayline import Plan, Strategy, ToolPolicy, build_agent, draw, node
from wayline.errors import AuthorError, PlanError
from wayline.testing import ScriptedModel, call

PLANS = [REFUND, SEND, CHASE]


@pytest.mark.parametrize("strategy", ["hybrid", "rewoo", "react", "auto", "plan_execute"])
def test_one_call_that_sees_no_tools_picks_a_plan(run, books, strategy):
    model = ScriptedModel([picks("chase", least=500)])
    agent = build_agent(model, books.tools, plans=PLANS, strategy=strategy)
    result = run(agent, "Chase the invoices over 500.")
    assert (result["answer"], roles(result), len(books.writes)) == ("Reminded 2.", ["chooser"], 2)
    asked = said(model.requests[0])
    assert "chase(least: int): Remind the customers" in asked and "The open invoices" not in asked
    assert "choose" in draw(agent).svg


def test_with_no_plan_chosen_the_strategy_works_as_ever(run, books):
    model = ScriptedModel([NONE, call("remind", invoice="I2"), "Sent."])
    result = run(build_agent(model, books.tools, plans=PLANS, strategy="react"), "Remind I2.")
    assert visits(result) == ["begin", "choose", "think", "act", "think", "finish"]


def test_an_empty_library_costs_no_call(books, tmp_path):
    assert roles(build_agent(ScriptedModel(["answer = 'hi'"]), books.tools, plans=tmp_path).invoke("Hi")) == ["planner"]


def test_a_planners_program_calls_saved_plans(run, books):
    steps = Plan(steps=[step("E1", "remind", invoice="#id")], inputs={"id": "text"}, name="remind", answer="#E1")
    program = (
        "math = 1\nsaid = [refund_order(order) for order in ['A', 'B']]\nanswer = [said, chase(700), remind_plan('I9')]"
    )
    model = ScriptedModel([NONE, program, "All done."])
    result = run(build_agent(model, books.tools, plans=[*PLANS, steps]), "Refund A and B, and chase.")
    assert books.writes == [("refund", "A"), ("refund", "B"), ("remind", "I1"), ("remind", "I9")]
    assert '[["refunded A", "refunded B"], "Reminded 1.", "sent"]' in said(model.requests[2]), result["answer"]
    assert "- refund_order(order: str): Refund one order" in said(model.requests[1])


def test_a_saved_plan_that_fails_is_replanned(books):
    books.is_down = True
    model = ScriptedModel([picks("refund_order", order="C3"), "answer = 'It needs a reason.'"])
    strategy = Strategy.named("hybrid", repair=False)
    result = build_agent(model, books.tools, plans=PLANS, strategy=strategy).invoke("Refund order C3.")
    assert roles(result) == ["chooser", "planner"] and result["answer"] == "It needs a reason."


def test_approvals_and_own_nodes_hold_for_a_chosen_plan(run, books):
    seen = []

    @node(after="plan")
    def audit(state):
        seen.append(state["plan"].name)

    careful = REFUND.model_copy(update={"approve": ["refund"]})
    model = ScriptedModel([picks("refund_order", order="C3")])
    agent = build_agent(
        model, books.tools, plans=[careful], nodes=[audit], approve_plan=True, checkpointer=InMemorySaver()
    )
    result = run(agent, "Refund order C3.", THREAD)
    for kind in ("plan_approval", "tool_approval"):
        [asked] = result["__interrupt__"]
        assert (asked.value["type"], books.writes) == (kind, [])
        result = run(agent, Command(resume={asked.id: {"type": "approve"}}), THREAD)
    assert (result["answer"], seen) == ("refunded C3", ["refund_order"])


def test_a_plan_whose_tool_middleware_withholds_is_not_offered_or_callable(books):
    @wrap_model_call
    def no_refunds(request, handler):
        return handler(request.override(tools=[tool for tool in request.tools if tool.name != "refund"]))

    model = ScriptedModel([picks("refund_order", order="C3"), NONE, "refund_order('C3')", "answer = 'I cannot.'"])
    result = build_agent(model, books.tools, plans=PLANS, middleware=[no_refunds]).invoke("Refund order C3.")
    assert (result["answer"], books.writes) == ("I cannot.", [])
    assert "refund_order(" not in said(model.requests[0]) + said(model.requests[2])


def test_of_many_plans_a_search_picks_those_to_show(books):
    others = [Plan.from_python(f"def job_{n}():\n    'Tidy shelf number {n}.'\n    return {n}") for n in range(60)]
    model = ScriptedModel([picks("refund_order", order="C3")])
    build_agent(model, books.tools, plans=[*others, *PLANS]).invoke("Refund order C3.")
    assert books.writes == [("refund", "C3")] and said(model.requests[0]).count("\n- ") <= 10


def test_a_folder_holds_programs_and_plan_files(books, tmp_path):
    (tmp_path / "refund.py").write_text(REFUND.to_python())
    (tmp_path / "nudge.yaml").write_text("description: Remind I2.\nsteps:\n- {tool: remind, args: {invoice: I2}}\n")
    (tmp_path / "__init__.py").touch()
    (tmp_path / "README.md").write_text("Our plans.")
    model = ScriptedModel([picks("nudge"), "Sent."])
    agent = build_agent(model, books.tools, plans=str(tmp_path))
    agent.invoke("Remind I2.")
    assert books.writes == [("remind", "I2")] and "refund_order(" in said(model.requests[0])
    (tmp_path / "two.py").write_text("def one():\n    return 1\n\ndef two():\n    return 2\n")
    with pytest.raises(PlanError, match=r"two\.py: a file holds one plan"):
        build_agent(model, books.tools, plans=[tmp_path])


def test_a_plan_whose_tools_have_changed_is_set_aside(books):
    version = build_agent(ScriptedModel(), books.tools).setup.tools["transfer"].version
    saved = Plan.from_python(SEND.model_copy(update={"tools": {"transfer": version}}).to_python())
    assert build_agent(ScriptedModel(), books.tools, plans=[saved]).setup.library.plans

    def transfer(to: str, amount: float) -> str:
        """Send cents."""

    with pytest.warns(UserWarning) as warned:
        agent = build_agent(ScriptedModel(["answer = 'afresh'"]), [transfer], plans=[saved, REFUND])
    assert "'send_money' is set aside. It was made with another version of transfer" in str(warned[0].message)
    assert "'refund_order' is set aside" in str(warned[1].message)
    assert not records(agent.invoke("Transfer 5 dollars to Ann."), "call")
    with pytest.raises(PlanError, match="It was made with another version of transfer"):
        build_agent(ScriptedModel(), [transfer], plan=saved)
    with pytest.warns(UserWarning, match="may be out of date"):
        build_agent(ScriptedModel(), [ToolPolicy(read_only=True)(transfer)], plan=saved)


def test_a_changed_read_refuses_a_plan_that_writes_what_it_read():
    @ToolPolicy(read_only=True)
    def owed(to: str) -> int:
        """The debt, now in cents."""

    def pay(to: str, dollars: int) -> str:
        """Pay."""

    plan = Plan.from_python("# wayline tools: owed=00000000\ndef settle(to: str):\n    return pay(to, owed(to))")
    with pytest.raises(PlanError, match="another version of owed"):
        build_agent(ScriptedModel(), [owed, pay], plan=plan, strategy="hybrid")


def test_the_callers_inputs_must_name_one_plan(books):
    twin = REFUND.model_copy(update={"name": "cancel_order"})
    agent = build_agent(ScriptedModel(), books.tools, plans=[*PLANS, twin])
    assert agent.invoke({"inputs": {"least": 700}})["answer"] == "Reminded 1."
    with pytest.raises(AuthorError, match="more than one of the saved plans: refund_order"):
        agent.invoke({"inputs": {"order": "C3"}})
    with pytest.raises(AuthorError, match="none of the saved plans"):
        agent.invoke({"inputs": {"city": "Oslo"}})


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"plans": [REFUND, REFUND]}, "2 saved plans are named"),
        ({"plans": [REFUND], "plan": SEND}, "put it among the plans"),
        ({"plans": [REFUND], "strategy": "direct"}, "calls no tools"),
        ({"plans": "no/such/folder"}, "cannot be read"),
        ({"plans": {"a": REFUND}}, "takes a list"),
        ({"plans": ["def f():\n    return 1"]}, "Plan.parse"),
        ({"learn": True}, "needs a store"),
        ({"learn": True, "strategy": "react"}, "writes no programs"),
    ],
)
def test_wrong_settings_are_refused(books, settings, error):
    with pytest.raises(AuthorError, match=error):
        build_agent(ScriptedModel(), books.tools, **settings)
