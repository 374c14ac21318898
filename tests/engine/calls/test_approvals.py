import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from tests.graphs.test_workflow import flow_of
from tests.kit import THREAD, Shop, plan, said, statuses, step
from wayline import Step, build_agent
from wayline.errors import AuthorError, ProviderError, ResumeError
from wayline.testing import ScriptedModel, call

APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "Not Ann."}
MAIL = call("mail", to="ann")


def guarded(script, shop, **settings):
    return build_agent(ScriptedModel(script), shop.tools, approve=["mail"], checkpointer=InMemorySaver(), **settings)


def decide(result, *decisions):
    return Command(resume=dict(zip(waiting(result).values(), decisions, strict=False)))


def waiting(result):
    found = {str(i.value.get("args", {}).get("to")): i.id for i in result.get("__interrupt__", [])}
    return dict(sorted(found.items()))


@pytest.mark.parametrize(
    ("decision", "log", "seen"),
    [
        (APPROVE, [("mail", "ann")], "sent to ann"),
        (
            {"type": "edit", "edited_action": {"name": "mail", "args": {"to": "bo"}}},
            [("mail", "bo")],
            "changed the call",
        ),
        (REJECT, [], "rejected this call. Do not try it again. Not Ann."),
        ({"type": "respond", "message": "I phoned her."}, [], "I phoned her."),
    ],
)
def test_each_decision(run, decision, log, seen):
    agent = guarded([MAIL, "ok"], shop := Shop())
    result = run(agent, "go", THREAD)
    question = result["__interrupt__"][0].value
    assert question.keys() == {"type", "tool_call_id", "name", "args", "description"}
    assert (question["type"], question["args"], result["stop_reason"], shop.log) == (
        "tool_approval",
        {"to": "ann"},
        None,
        [],
    )
    result = run(agent, decide(result, decision), THREAD)
    assert shop.log == log and seen in result["messages"][2].text


def nested(kind, shop):
    model, saver = ScriptedModel(lambda m: "ok" if m[-1].type == "tool" else MAIL), InMemorySaver()
    settings = {"approve": ["mail"], "checkpointer": saver}
    if kind == "subagent":
        helper = build_agent(model, shop.tools, name="helper", description="Mails.")
        return build_agent(ScriptedModel([call("helper", task="mail"), "ok"]), [helper], **settings)
    if kind == "plan_execute":
        planner = ScriptedModel([{"steps": [{"goal": "mail"}]}, "ok"])
        return build_agent(planner, shop.tools, strategy=kind, models={"executor": model}, **settings)
    if kind == "repair":
        failing = plan(step("E1", "stock", sku="?"), answer="#E1")
        return build_agent(model, shop.tools, plan=failing, strategy="hybrid", **settings)
    agent = build_agent(model, shop.tools, approve=["mail"])
    if kind == "workflow":
        return flow_of((START, "x"), ("x", END), x={"agent": agent, "task": "go", "into": "a"}).compile(saver)
    return StateGraph(MessagesState).add_node("x", agent).add_edge(START, "x").compile(saver)


@pytest.mark.parametrize("kind", ["subagent", "plan_execute", "repair", "workflow", "plain graph"])
def test_approval_at_any_depth(run, kind):
    graph = nested(kind, shop := Shop())
    result = run(graph, {"messages": [("user", "go")]}, THREAD)
    assert ("mail", "ann") not in shop.log
    assert not waiting(run(graph, decide(result, APPROVE), THREAD))
    assert shop.log.count(("mail", "ann")) == 1


def test_other_branches_go_on_and_all_approvals_show_at_once(run):
    steps = [step("E1", "mail", to="ann"), step("E2", "mail", to="bo"), step("E3", "stock", sku="K7")]
    fixed = plan(*steps, step("E4", "add", a="#E3", b=1), step("E5", "mail", to="cy", text="#E2"), answer="#E5")
    agent = guarded([], shop := Shop(), plan=fixed)
    first = run(agent, "go", THREAD)
    assert list(waiting(first)) == ["ann", "bo"] and len(agent.get_state(THREAD).interrupts) == 2
    assert shop.log == [("stock", "K7"), ("add", 40, 1)]
    second = run(agent, Command(resume={waiting(first)["bo"]: APPROVE}), THREAD)
    assert list(waiting(second)) == ["ann", "cy"] and waiting(second)["ann"] == waiting(first)["ann"]
    result = run(agent, decide(second, APPROVE, APPROVE), THREAD)
    assert (result["answer"], len(shop.log), result["usage"].tool_calls) == ("sent to cy", 5, 5)


@pytest.mark.parametrize(
    "fixed", [None, plan(step("E1", "mail", to="ann"), step("E2", "mail", to="ann", after=["E1"]))]
)
def test_an_old_repeated_or_bare_decision_approves_nothing(run, fixed):
    agent = guarded([MAIL, MAIL], shop := Shop(), plan=fixed)
    old = decide(run(agent, "go", THREAD), APPROVE)
    run(agent, old, THREAD)
    for again, message in [(old, "not pending"), (Command(resume=APPROVE), "must name its interrupt")]:
        with pytest.raises(ResumeError, match=message):
            run(agent, again, THREAD)
    assert waiting(run(agent, None, THREAD)) and len(shop.log) == 1


def test_under_a_plain_graph_too_a_bare_decision_approves_nothing(run):
    graph = nested("plain graph", shop := Shop())
    run(graph, {"messages": [("user", "go")]}, THREAD)
    assert waiting(run(graph, Command(resume=APPROVE), THREAD)) and shop.log == []


def test_an_approval_outlasts_a_failure_and_its_retry_grants_no_more(run):
    fixed = plan(step("E1", "mail", to="ann"), Step(id="E2", prompt="#E1"), step("E3", "mail", to="#E2"), answer="#E3")
    agent = guarded([ProviderError("down"), "bo"], shop := Shop(), plan=fixed)
    decision = decide(run(agent, "go", THREAD), APPROVE)
    with pytest.raises(ProviderError):
        run(agent, decision, THREAD)
    assert list(waiting(run(agent, decision, THREAD))) == ["bo"] and shop.log == [("mail", "ann")]


@pytest.mark.parametrize(
    "bad",
    [
        "yes",
        True,
        {},
        {"type": "aprove"},
        {"type": "respond"},
        {"type": "edit", "edited_action": {"name": "mail", "args": {"to": 1}}},
    ],
)
def test_a_bad_decision_leaves_the_call_pending(run, bad):
    agent = guarded([MAIL, "ok"], shop := Shop())
    result = run(agent, "go", THREAD)
    with pytest.raises(ResumeError, match="still pending"):
        run(agent, decide(result, bad), THREAD)
    assert shop.log == []
    assert run(agent, decide(result, APPROVE), THREAD)["stop_reason"] == "done"


def test_a_rejected_call_is_not_repaired_or_slipped_through_a_replan(run):
    script = [
        plan(step("E1", "mail", to="ann")),
        {"steps": [{"id": "E2", "goal": "mail Ann"}]},
        MAIL,
        "Refused.",
        "Not sent.",
    ]
    agent = guarded(script, shop := Shop(), strategy="hybrid")
    result = run(agent, decide(run(agent, "go", THREAD), REJECT), THREAD)
    assert (shop.log, waiting(result), statuses(result)["E1"], result["answer"]) == ([], {}, "rejected", "Not sent.")
    assert "Not Ann." in said(agent.setup.model.requests[1])


def test_a_tools_own_interrupts_do_not_repeat_its_siblings(run):
    def ask(about: str) -> str:
        return f"{interrupt(about)} and {interrupt('sure?')}"

    shop = Shop()
    agent = build_agent(
        ScriptedModel([[MAIL, call("ask", about="x")], "ok"]), [ask, *shop.tools], checkpointer=InMemorySaver()
    )
    run(agent, "go", THREAD)
    assert run(agent, Command(resume="one"), THREAD)["__interrupt__"][0].value == "sure?"
    assert run(agent, Command(resume="two"), THREAD)["messages"][3].text == "one and two"
    assert shop.log == [("mail", "ann")]


def test_a_person_reviews_the_plan(run):
    shop, script = Shop(), [plan(step("E1", "mail", to="ann")), plan(step("E1", "mail", to="bo")), "ok"]
    agent = build_agent(
        ScriptedModel(script), shop.tools, strategy="hybrid", approve_plan=True, checkpointer=InMemorySaver()
    )
    result = run(agent, decide(run(agent, "go", THREAD), REJECT), THREAD)
    assert result["__interrupt__"][0].value["plan"]["steps"][0]["args"] == {"to": "bo"}
    result = run(agent, decide(result, {"type": "edit", "plan": "#E1 = male[cy]"}), THREAD)
    assert "Did you mean 'mail'" in result["__interrupt__"][0].value["error"] and shop.log == []
    result = run(agent, decide(result, {"type": "edit", "plan": "#E1 = mail[cy]"}), THREAD)
    assert (result["stop_reason"], shop.log) == ("done", [("mail", "cy")])


def test_approval_without_a_checkpointer_is_refused_at_once():
    with pytest.raises(AuthorError, match="approval of mail needs a checkpointer"):
        build_agent(ScriptedModel(), Shop().tools, approve=["mail"]).invoke({"task": "go"})
