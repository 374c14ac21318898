import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from examples import by_hand
from tests.engine.run.test_budget import tireless
from tests.graphs.test_strategies import goals
from tests.kit import THREAD, Shop, assert_sendable, plan, records, said, step, visits
from wayline import Budget, Step, Strategy, build_agent
from wayline.errors import AuthorError
from wayline.state.strategy import STRATEGIES
from wayline.testing import ScriptedModel, call


def planners(result):
    return [record.path for record in records(result, "model") if record.role == "planner"]


def test_hierarchical_expands_to_the_depth_limit_and_replans_at_its_own_level_first(run):
    script = [goals("big"), goals("small"), "CANNOT: no", goals("other"), "found", "big is done", "all done"]
    with ScriptedModel(script) as model:
        result = run(build_agent(model, Shop().tools, strategy="hierarchical"), "go")
    assert planners(result) == [(), ("E1",), ("E1",)]
    assert {r.path for r in records(result, "model") if r.role == "executor"} == {("E1", "E1")}
    assert (result["answer"], result["stop_reason"]) == ("all done", "done")


def test_hierarchical_then_replans_above(run):
    script = [goals("big"), goals("small"), "CANNOT: no", goals("small"), goals("other"), goals(), "easy", "all done"]
    with ScriptedModel(script) as model:
        result = run(build_agent(model, strategy="hierarchical"), "go")
    assert (planners(result), result["stop_reason"]) == ([(), ("E1",), ("E1",), (), ("E1",)], "done")


def test_as_needed_expansion_splits_only_the_goal_that_failed(run):
    script = [goals("easy", "hard"), "ok", "CANNOT: too big", goals("half"), "ok", "hard is done", "all done"]
    with ScriptedModel(script) as model:
        result = run(build_agent(model, strategy=Strategy.named("hierarchical", split_on_failure=True)), "go")
    assert (planners(result), result["answer"]) == ([(), ("E2",)], "all done")
    assert "too big" in said(model.requests[3])


def test_a_fixed_plan_can_hold_a_sub_plan(run):
    fixed = plan(Step(id="E1", goal="count", expand=True), answer="#E1")
    with ScriptedModel([plan(step("E1", "stock", sku="K7")), "40"]) as model:
        assert run(build_agent(model, Shop().tools, plan=fixed), "go")["answer"] == "40"


@pytest.mark.parametrize("strategy", ["plan_execute", "hybrid", "hierarchical"])
def test_specialists_have_their_own_models_and_results_flow_by_reference(run, strategy):
    counter = build_agent(
        ScriptedModel([call("stock", sku="K7"), "40"]), Shop().tools, name="counter", description="Counts."
    )
    poet = build_agent(ScriptedModel(lambda messages: f"<{messages[-1].text}>"), name="poet", description="Rhymes.")
    assigned = plan(Step(id="E1", agent="counter", goal="count"), Step(id="E2", agent="poet", goal="rhyme #E1"))
    with ScriptedModel([assigned]) as planner, ScriptedModel(["end"]) as solver:
        models = {"planner": planner, "solver": solver}
        result = run(build_agent(ScriptedModel(), [counter, poet], strategy=strategy, models=models), "go")
    assert "Rhymes." in said(planner.requests[0]) and "<rhyme 40>" in said(solver.requests[0])
    assert result["usage"].model_calls == 5


def test_subagents_run_at_once_each_with_its_own_context(run):
    barrier = threading.Barrier(3)

    def answer(messages):
        barrier.wait(10)
        return "+".join(message.text for message in messages[1:])

    helper = build_agent(ScriptedModel(answer), name="helper", description="Helps.")
    result = run(build_agent(ScriptedModel([[call("helper", task=task) for task in "abc"], "ok"]), [helper]), "secret")
    assert [message.text for message in result["messages"] if message.type == "tool"] == ["a", "b", "c"]
    assert len({record.path for record in records(result, "model") if record.path}) == 3


@pytest.mark.parametrize(("own", "parents", "reason", "calls"), [(30, 6, "budget", 6), (3, 30, "done", 5)])
def test_a_subagent_is_held_to_its_own_budget_and_its_parents(run, own, parents, reason, calls):
    helper = build_agent(tireless(), Shop().tools, name="helper", description="Helps.", budget=Budget(model_calls=own))
    with ScriptedModel([call("helper", task="go"), "end"]) as model:
        result = run(build_agent(model, [helper], budget=Budget(model_calls=parents)), "go")
    assert (result["stop_reason"], result["usage"].model_calls, result["answer"]) == (reason, calls, "end")


def test_an_agent_without_a_description_is_no_tool():
    with pytest.raises(AuthorError, match="description="):
        build_agent(ScriptedModel(), [build_agent(ScriptedModel())])


def test_reflexion_starts_clean_with_the_lesson(run):
    def check(answer):
        assert answer == "2", "Wrong item."
        return True

    with ScriptedModel([call("stock", sku="K7"), "40", "Use M2.", call("stock", sku="M2"), "2"]) as model:
        result = run(build_agent(model, Shop().tools, judge=check, checkpointer=InMemorySaver()), "go", THREAD)
    assert "Wrong item." in said(model.requests[2])
    assert "Use M2." in model.requests[3][0].text and len(model.requests[3]) == 2
    assert (result["answer"], result["passed"], result["stop_reason"], len(result["messages"])) == (
        "2",
        True,
        "done",
        4,
    )
    assert_sendable(result["messages"])


def test_at_the_cap_the_best_attempt_comes_back_not_passed(run):
    async def score(task, answer):
        return {"a": 0.2, "b": 0.7, "c": 0.1}[answer], f"for {task}"

    with ScriptedModel(["a", "lesson", "b", "lesson", "c"]) as model:
        result = run(build_agent(model, strategy="direct", judge=score), "go")
    assert (result["answer"], result["passed"], result["stop_reason"]) == ("b", False, "failed")


def test_a_judge_that_returns_an_awaitable_is_awaited(run):
    class Judge:
        async def __call__(self, answer):
            assert answer == "b", "not b"
            return True

    for judge in (Judge(), lambda answer: Judge()(answer)):
        with ScriptedModel(["a", "lesson", "b"]) as model:
            result = run(build_agent(model, strategy="direct", judge=judge), "go")
        assert (result["answer"], result["passed"]) == ("b", True)


@pytest.mark.parametrize(
    ("verdicts", "passed", "reason"),
    [
        (["**评分**：九分", {"passed": True, "score": 9}], True, "done"),
        (["**评分**：九分", {"passed": "yes"}, {"score": 9}], None, "failed"),
    ],
)
def test_an_unreadable_verdict_is_asked_again_and_never_a_default(run, verdicts, passed, reason):
    with ScriptedModel(verdicts) as critic:
        result = run(build_agent(ScriptedModel(["a"]), judge="It rhymes.", models={"judge": critic}), "go")
    assert "It rhymes." in critic.requests[0][0].text
    assert (result["answer"], result["passed"], result["stop_reason"]) == ("a", passed, reason)


def test_lessons_carry_over_through_a_store_and_stay_with_their_user(run):
    model = ScriptedModel(["bad", "Say good.", "good", "good", "good"])
    agent = build_agent(model, judge=lambda answer: answer == "good", store=InMemoryStore())
    for user in ("ann", "ann", "ann.b"):
        run(agent, "go", {"configurable": {"user_id": user}})
    assert ["Say good." in request[0].text for request in model.requests[2:]] == [True, True, False]


@pytest.mark.parametrize(
    ("route", "script", "node"),
    [
        ("direct", ["a"], "respond"),
        ("react", ["a"], "think"),
        ("hybrid", [plan(step("E1", "stock", sku="K7")), "a"], "plan"),
    ],
)
def test_auto_routes_with_one_call(run, route, script, node):
    with ScriptedModel([{"reason": "because", "route": route}, *script]) as model:
        result = run(build_agent(model, Shop().tools, strategy="auto"), "go")
    assert (visits(result)[2], result["answer"], records(result, "route")[0].reason) == (node, "a", "because")


@pytest.mark.parametrize(
    ("turns", "last", "why"),
    [([call("add", a=0, b=1)] * 3, 0, "repeating"), ([call("add", a=n, b=1) for n in range(7)], 5, "after 6 rounds")],
)
def test_auto_escalates_and_keeps_its_observations(run, turns, last, why):
    then = plan(step("E20", "add", a=last, b=1), step("E21", "mail", to="#E1"))
    with ScriptedModel([{"route": "react"}, *turns, then, "a"]) as model:
        result = run(build_agent(model, (shop := Shop()).tools, strategy="auto"), "go")
    assert why in records(result, "route")[1].reason and "E1 = add(a=0, b=1) -> 1" in said(model.requests[-2])
    assert (result["stop_reason"], shop.log[min(len(turns), 6) :]) == ("done", [("mail", "1")])


@pytest.mark.parametrize(
    ("strategy", "reply", "asks", "thoughts"),
    [
        ("direct", "4", "language", []),
        ("cot", "2+2.\nFinal Answer: 4", "step by step", ["2+2."]),
        ("plan_solve", "Add.\n**答案**：4", "write a plan", ["Add."]),
    ],
)
def test_the_one_call_baselines(run, strategy, reply, asks, thoughts):
    with ScriptedModel([reply]) as model:
        result = run(build_agent(model, Shop().tools, strategy=strategy), "go")
    assert (result["answer"], [t.text for t in records(result, "thought")]) == ("4", thoughts)
    assert asks in model.requests[0][0].text and "stock" not in said(model.requests[0])


def test_act_has_no_thoughts(run):
    with ScriptedModel(["Action: stock[K7]", "Final Answer: 40"]) as model:
        result = run(build_agent(model, Shop().tools, strategy="act", protocol="text"), "go")
    assert result["answer"] == "40" and "Thought" not in said(model.requests[1])


class Count(BaseModel):
    count: int


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "junk",
    ["", "<think>hm", call("nope"), '{"action": "nope", "action_input": {}}'],
    ids=["empty", "thinking", "call", "json"],
)
@pytest.mark.parametrize(
    "extras", [{}, {"protocol": "text", "judge": "Good.", "output": Count}], ids=["plain", "extras"]
)
def test_a_useless_model_ends_inside_the_budget_and_is_never_done(strategy, junk, extras):
    model = ScriptedModel(lambda messages: junk)
    result = build_agent(model, Shop().tools, strategy=strategy, budget=Budget(model_calls=8), **extras).invoke("go")
    assert result["stop_reason"] in ("failed", "loop", "budget") and result["answer"]
    assert len(model.requests) == result["usage"].model_calls <= 8
    assert_sendable(result["messages"])


def test_nodes_work_in_a_plain_state_graph_and_keep_the_budget(run):
    result = run(by_hand.build(ScriptedModel(["7", call("calculator", expression="2*4"), "8"])), "go")
    assert (result["answer"], result["usage"].model_calls, result["stop_reason"]) == ("8", 3, "done")
    result = run(by_hand.build(ScriptedModel(lambda messages: "7")), "go")
    assert (result["stop_reason"], result["usage"].model_calls) == ("budget", 30)


def test_auto_does_not_go_direct_when_its_reason_names_a_tool():
    model = ScriptedModel([{"reason": "one call of stock", "route": "direct"}, "a"])
    assert "think" in visits(build_agent(model, Shop().tools, strategy="auto").invoke("go"))
