import asyncio
import threading

import pytest
from langgraph.errors import GraphRecursionError
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from tests.kit import Shop, assert_sendable, plan, records, roles, said, statuses, step, visits
from wayline import Plan, Step, Strategy, build_agent
from wayline.errors import AuthorError, PlanError
from wayline.events import request_of
from wayline.testing import ScriptedModel, call

TOTAL = plan(step("E1", "stock", sku="K7"), step("E2", "stock", sku="M2"), step("E3", "add", a="#E1", b="#E2"))


def goals(*texts, start=1):
    return {"steps": [{"id": f"E{n}", "goal": text} for n, text in enumerate(texts, start)]}


def test_react_gives_every_result_key(run):
    shop = Shop()
    with ScriptedModel([[call("stock", sku="K7"), call("stock", sku="M2")], call("add", a=40, b=2), "42"]) as model:
        agent = build_agent(model, shop.tools, instructions="Be terse.")
        result = run(agent, "Total stock?")
    assert isinstance(agent, CompiledStateGraph)
    assert (result["answer"], result["stop_reason"], result["plan"]) == ("42", "done", None)
    assert (result["usage"].model_calls, result["usage"].tool_calls) == (3, 3)
    assert result["usage"].input_tokens > 0 and result["usage"].usd is None and result["stop_detail"]
    assert [m.type for m in result["messages"]] == ["human", "ai", "tool", "tool", "ai", "tool", "ai"]
    assert [m.text for m in result["messages"] if m.type == "tool"] == ["40", "2", "42"]
    assert model.requests[0][0].text.startswith("Be terse.")
    assert_sendable(result["messages"])


@pytest.mark.parametrize(
    ("protocol", "script"),
    [
        (
            "json",
            [{"thought": "look", "action": {"tool": "stock", "args": {"sku": "K7"}}}, {"action": {"answer": "40"}}],
        ),
        ("text", ['Thought: look\nAction: stock\nAction Input: {"sku": "K7"}', "Final Answer: 40"]),
    ],
)
def test_other_protocols_leave_a_native_history(run, protocol, script):
    with ScriptedModel(script) as model:
        result = run(build_agent(model, Shop().tools, protocol=protocol), "K7?")
    assert result["answer"] == "40"
    assert [thought.text for thought in records(result, "thought")] == ["look"]
    assert model.requests[1][-1].text == "Observation: 40"
    assert result["messages"][1].tool_calls[0]["args"] == {"sku": "K7"}


@pytest.mark.parametrize("strategy", ["rewoo", "hybrid"])
def test_a_plan_of_tools_takes_two_model_calls(run, strategy):
    with ScriptedModel([TOTAL, "42 in all"]) as model:
        result = run(build_agent(model, Shop().tools, strategy=strategy), "Total stock?")
    assert roles(result) == ["planner", "solver"]
    assert (result["answer"], result["stop_reason"], result["plan"]) == ("42 in all", "done", TOTAL)
    assert "-> 42" in said(model.requests[1])


@pytest.mark.parametrize("strategy", [None, "rewoo", "hybrid", "plan_execute"])
def test_a_fixed_plan_with_an_answer_takes_no_model_call(run, strategy):
    fixed = plan(*TOTAL.steps, answer="There are #E3.")
    result = run(build_agent(ScriptedModel(), Shop().tools, strategy=strategy, plan=fixed), "Total?")
    assert (result["answer"], result["usage"].model_calls, result["usage"].tool_calls) == ("There are 42.", 0, 3)


def test_independent_steps_run_at_the_same_time(run):
    barrier = threading.Barrier(20)

    def meet(n: int) -> int:
        barrier.wait(10)
        return n

    fixed = plan(*(step(f"E{n}", "meet", n=n) for n in range(20)), answer="#E19")
    assert run(build_agent(ScriptedModel(), [meet], plan=fixed), "go")["answer"] == "19"


def test_rewoo_tells_the_solver_of_a_failure_and_is_not_done(run):
    broken = plan(step("E1", "stock", sku="??"), step("E2", "add", a="#E1", b=1), step("E3", "stock", sku="K7"))
    with ScriptedModel([broken, "Only K7 is known."]) as model:
        result = run(build_agent(model, Shop().tools, strategy="rewoo"), "Total?")
    assert statuses(result) == {"E1": "failed", "E2": "skipped", "E3": "done"}
    assert "FAILED: KeyError" in said(model.requests[1])
    assert (result["stop_reason"], result["answer"]) == ("failed", "Only K7 is known.")


def test_hybrid_repairs_a_step_and_its_users_get_the_raw_value(run):
    broken = plan(step("E1", "stock", sku="k-7"), step("E2", "add", a="#E1", b=2))
    with ScriptedModel([broken, call("stock", sku="K7"), "There are forty.", "42"]) as model:
        result = run(build_agent(model, (shop := Shop()).tools, strategy="hybrid"), "Total?")
    assert roles(result) == ["planner", "executor", "executor", "solver"]
    assert shop.log[-1] == ("add", 40, 2)
    assert result["stop_reason"] == "done"


def test_hybrid_goes_through_repair_and_replan(run):
    first = plan(step("E1", "mail", to="ann"), step("E2", "stock", sku="??"))
    second = plan(step("E1", "mail", to="ann"), step("E2", "stock", sku="M2"))
    with ScriptedModel([first, "CANNOT: no such item", second, "2"]) as model:
        result = run(build_agent(model, (shop := Shop()).tools, strategy="hybrid"), "Mail Ann, and count.")
    assert roles(result) == ["planner", "executor", "planner", "solver"]
    assert visits(result) == ["begin", *["plan", "execute", "review"] * 2, "solve", "finish"]
    assert shop.log.count(("mail", "ann")) == 1
    assert "sent to ann" in said(model.requests[2])
    assert (result["answer"], result["stop_reason"]) == ("2", "done")


def test_hybrid_replans_when_the_evidence_falls_short(run):
    again = plan(step("E1", "stock", sku="M2"), step("E2", "add", a="#E1", b=40))  # reuses the id E1
    with ScriptedModel([plan(step("E1", "stock", sku="K7")), "CANNOT: M2 is missing", again, "42"]) as model:
        result = run(build_agent(model, (shop := Shop()).tools, strategy="hybrid"), "Total?")
    assert shop.log == [("stock", "K7"), ("stock", "M2"), ("add", 2, 40)]
    assert (result["answer"], len(result["plan"].steps)) == ("42", 3)


def test_a_replan_does_not_repeat_a_call_written_another_way(run):
    first = plan(step("E1", "stock", sku="K7"), step("E2", "mail", to="#E1"))
    second = plan(step("E7", "mail", to="40"), step("E8", "stock", sku="M2"))
    with ScriptedModel([first, "CANNOT: more", second, "ok"]) as model:
        run(build_agent(model, (shop := Shop()).tools, strategy="hybrid"), "go")
    assert shop.log.count(("mail", "40")) == 1


def test_plan_execute_gives_each_goal_the_earlier_results(run):
    script = [goals("Count K7", "Double it"), call("stock", sku="K7"), "forty", "eighty", "80"]
    with ScriptedModel(script) as model:
        result = run(build_agent(model, Shop().tools, strategy="plan_execute"), "Twice the secret stock?")
    assert roles(result) == ["planner", "executor", "executor", "executor", "solver"]
    assert "stock(sku: string)" in said(model.requests[0])
    assert model.requests[3][-1].type == "human"
    assert "forty" in said(model.requests[3]) and "secret" not in said(model.requests[3])


@pytest.mark.parametrize(
    ("replan", "script", "expected", "reason"),
    [
        ("always", [goals("a", "b"), "A", goals("c", start=2), "C", "end"], "pepes", "done"),
        ("always", [goals("a", "b"), "A", goals(), "end"], "peps", "done"),
        ("on_failure", [goals("a", "b"), "A", "B", "end"], "pees", "done"),
        ("on_failure", [goals("a", "b"), "CANNOT: no", goals("c"), "C", "end"], "pepes", "done"),
        ("never", [goals("a", "b"), "CANNOT: no", "end"], "pes", "failed"),
    ],
)
def test_replan_policies(run, replan, script, expected, reason):
    with ScriptedModel(script) as model:
        result = run(build_agent(model, Shop().tools, strategy=Strategy.named("plan_execute", replan=replan)), "go")
    assert "".join(role[0] for role in roles(result)) == expected
    assert result["stop_reason"] == reason


def test_steps_get_their_own_inputs_only(run):
    steps = [step("E1", "stock", sku="K7"), step("E2", "mail", to="private"), Step(id="E3", prompt="Spell #E1")]
    fixed = plan(*steps, Step(id="E4", goal="Shout #E3"), answer="#E4")
    with ScriptedModel(["forty", "FORTY"]) as model:
        assert run(build_agent(model, Shop().tools, plan=fixed), "the whole task")["answer"] == "FORTY"
    assert [[m.text for m in request[1:]] for request in model.requests] == [["Spell 40"], ["Shout forty"]]


def test_a_tools_exception_is_an_observation(run):
    with ScriptedModel([call("stock", sku="??"), "No such item."]) as model:
        result = run(build_agent(model, Shop().tools), "go")
    assert model.requests[1][-1].text == "Error: KeyError: '??'"
    assert result["stop_reason"] == "done"


def test_prompts_can_be_replaced():
    with ScriptedModel([TOTAL, "42"]) as model:
        prompts = {"planner": "PLAN IT", "solver": "SOLVE IT", "plan_examples": ()}
        build_agent(model, Shop().tools, strategy="rewoo", prompts=prompts).invoke({"task": "go"})
    assert [request[0].text[:8] for request in model.requests] == ["PLAN IT ", "SOLVE IT"]
    assert len(model.requests[0]) == 2


@pytest.mark.parametrize(
    ("strategy", "is_json"),
    [("rewoo", False), (Strategy.named("rewoo", plan_format="json"), True), ("plan_execute", True)],
)
def test_a_replaced_planner_prompt_is_used_and_leaves_the_format_alone(strategy, is_json):
    prompts = {"planner": "PLAN IT", "plan_examples": [("An example", "Its plan")]}
    model = ScriptedModel(lambda messages: {"steps": []})
    result = build_agent(model, Shop().tools, strategy=strategy, prompts=prompts).invoke("go")
    sent = request_of(result, next(record for record in result["trace"] if record.kind == "model"))
    assert [message["content"][:7] for message in sent["messages"][:3]] == ["PLAN IT", "An exam", "Its pla"]
    assert (sent["schema"] is not None) == is_json


@pytest.mark.parametrize(("name", "format"), [("planner_llm_step", "program"), ("program_llm", "json")])
def test_a_prompt_for_the_other_format_is_refused(name, format):
    with pytest.raises(AuthorError, match=f"The prompt '{name}' is for"):
        build_agent(ScriptedModel(), strategy=Strategy.named("hybrid", plan_format=format), prompts={name: "Mine."})


def test_a_graph_holds_only_the_parts_in_use():
    def edges(strategy):
        return {(e.source, e.target) for e in build_agent(ScriptedModel(), strategy=strategy).get_graph().edges}

    assert edges("hybrid") - edges("rewoo") == {("review", "plan"), ("solve", "plan")}
    assert not any("plan" in edge for edge in edges("react"))
    assert edges("direct") == {
        ("__start__", "begin"),
        ("begin", "respond"),
        ("respond", "finish"),
        ("finish", "__end__"),
    }


BAD_PLANS = [
    (plan(step("E1", "add", a="#E2", b=1), step("E2", "add", a="#E1", b=1)), "cycle: E1 -> E2 -> E1"),
    (plan(step("E1", "stok", sku="K7")), "no tool 'stok'. Did you mean 'stock'"),
    (plan(step("E1", "add", a="many", b=1)), "a: Input should be a valid integer"),
    (plan(step("E1", "add", a=1, c=1)), "no parameter 'c'; b is missing"),
    (plan(step("E1", "add", a="#E9", b=1)), "E1 refers to E9, which is not a step"),
    (plan(step("E1", "stock", sku="K7"), step("E1", "stock", sku="M2")), "2 steps have the id E1"),
]


@pytest.mark.parametrize(("bad", "message"), BAD_PLANS)
def test_a_bad_plan_is_refused_or_sent_back_before_any_tool_runs(bad, message):
    bad = plan(step("E0", "mail", to="ann"), *bad.steps)
    with pytest.raises(PlanError, match=message):
        build_agent(ScriptedModel(), Shop().tools, plan=bad)
    with ScriptedModel([bad, TOTAL, "42"]) as model:
        build_agent(model, (shop := Shop()).tools, strategy="rewoo").invoke({"task": "go"})
    assert message in model.requests[1][-1].text
    assert ("mail", "ann") not in shop.log


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "rewo"}, "Did you mean 'rewoo'"),
        ({"tools": Shop().tools * 2}, "Two tools are named 'stock'"),
        ({"tools": [lambda x: x]}, "Give a named function"),
        ({"protocol": "xml"}, "no protocol 'xml'"),
        ({"approve": ["male"]}, "Did you mean 'mail'"),
        ({"prompts": {"solve": "x"}}, "Did you mean 'solver'"),
        ({"strategy": "react", "plan": Plan(steps=[])}, "does not start with a plan"),
        ({"model": 4}, "not a chat model"),
    ],
)
def test_an_authors_mistake_raises_at_build_time(settings, message):
    with pytest.raises(AuthorError, match=message):
        build_agent(**{"model": ScriptedModel(), "tools": Shop().tools, **settings})


@pytest.mark.parametrize("input", [{"task": " "}, {}, {"messages": []}, {"tsk": "x"}, {"messages": [("user", "")]}])
def test_an_empty_task_is_refused(run, input):
    with pytest.raises(AuthorError, match="task is empty"):
        run(build_agent(ScriptedModel()), input)


def test_batch_keeps_runs_apart():
    agent = build_agent(ScriptedModel(lambda messages: messages[-1].text.upper()))
    results = agent.batch([{"task": task} for task in "abc"])
    assert [(r["answer"], r["usage"].model_calls) for r in results] == [("A", 1), ("B", 1), ("C", 1)]


def test_a_batch_has_the_recursion_limit_of_invoke():
    def count(messages):
        return call("add", a=len(messages), b=1) if len(messages) < 40 else "Counted."

    agent, tasks = build_agent(ScriptedModel(count), Shop().tools), [{"task": "Count."}] * 2
    results = [*agent.batch(tasks), *asyncio.run(agent.abatch(tasks)), *dict(agent.batch_as_completed(tasks)).values()]
    assert [result["answer"] for result in results] == ["Counted."] * 6
    with pytest.raises(GraphRecursionError):
        agent.batch(tasks, {"recursion_limit": 25})


def test_return_types_check_field_references_before_any_tool_runs():
    class Item(BaseModel):
        sku: str

    def find() -> Item:
        return Item(sku="K7")

    tools = [find, *Shop().tools]
    with pytest.raises(PlanError, match=r"#E1.skew does not exist. Choose from: sku"):
        build_agent(ScriptedModel(), tools, plan=plan(step("E1", "find"), answer="#E1.skew"))
    first = [step("E1", "find"), step("E2", "stock", sku="#E1.sku")]
    guesses = [plan(*first, step("E3", "add", a=reference, b=2)) for reference in ("#E2.price", "#E2")]
    with ScriptedModel([*guesses, "42"]) as model:
        result = build_agent(model, tools, strategy="rewoo").invoke({"task": "go"})
    assert "find() -> Item(sku: str)" in said(model.requests[0])
    assert "#E2 is one integer, so write #E2" in model.requests[1][-1].text
    assert records(result, "step")[-1].value == 42
