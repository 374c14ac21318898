"""A user's own nodes: their places, their outcomes, and the limits that hold for them."""

import runpy
from operator import add
from typing import Annotated

import pytest
from langchain.agents.middleware import PIIMiddleware, after_agent, before_agent, before_model
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Overwrite
from pydantic import BaseModel
from typing_extensions import TypedDict

import wayline
from tests.conftest import ROOT
from tests.kit import THREAD, Shop, assert_sendable, plan, records, roles, said, statuses, step, visits
from wayline import Strategy, ToolPolicy, build_agent, node
from wayline.errors import AuthorError
from wayline.state.strategy import STRATEGIES
from wayline.testing import ScriptedModel, call


def program(*lines):
    return "```python\n" + "\n".join(lines) + "\n```"


def goal(text):
    return {"steps": [{"id": "E1", "goal": text}]}


READS = {"stock": ToolPolicy(read_only=True)}
ANSWERS_40 = {
    "react": [call("stock", sku="K7"), "40"],
    "act": [call("stock", sku="K7"), "40"],
    "direct": ["40"],
    "cot": ["Final Answer: 40"],
    "plan_solve": ["Final Answer: 40"],
    "rewoo": [plan(step("E1", "stock", sku="K7")), "40"],
    "hybrid": [program("n = stock(sku='K7')", "return n")],
    "plan_execute": [goal("Count K7"), "40", "40"],
    "hierarchical": [goal("Count K7"), goal("Look K7 up"), "40", "40", "40"],
    "auto": [{"route": "react"}, call("stock", sku="K7"), "40"],
}


def wants(answer, to):
    @node(after="answer", outcomes={"again": to})
    def verify(state):
        return None if state["answer"] == answer else {"outcome": "again", "reason": "Count M2 instead."}

    return verify


def passing(name="mine", **place):
    return node(name=name, **place)(lambda state: None)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("is_async", [False, True], ids=["def", "async def"])
def test_every_strategy_takes_a_node_whose_calls_are_counted(run, strategy, is_async):
    def sync(state, runtime):
        return {"answer": f"{state['answer']} {runtime.ask(state['task'])} {runtime.call('add', {'a': 1, 'b': 2})}"}

    async def async_(state, runtime):
        unit, total = await runtime.aask(state["task"]), await runtime.acall("add", {"a": 1, "b": 2})
        return {"answer": f"{state['answer']} {unit} {total}"}

    shop, mine = Shop(), node(after="answer", name="mine")(async_ if is_async else sync)
    with ScriptedModel([*ANSWERS_40[strategy], "boxes"]) as model:
        result = run(build_agent(model, shop.tools, strategy=strategy, nodes=[mine]), "How many K7?")
    assert (result["answer"], result["stop_reason"]) == ("40 boxes 3", "done")
    assert visits(result)[-2:] == ["mine", "finish"]
    assert (roles(result)[-1], said(model.requests[-1])) == ("mine", "How many K7?")
    assert (result["usage"].model_calls, result["usage"].tool_calls) == (len(model.requests), len(shop.log))
    assert result["messages"][-1].text == "40 boxes 3"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_node_at_every_place_at_once_changes_nothing(strategy):
    def ran(nodes):
        with ScriptedModel(ANSWERS_40[strategy]) as model:
            agent = build_agent(model, Shop().tools, strategy=strategy, nodes=nodes)
            return agent, agent.invoke({"task": "How many K7?"}), [*map(said, model.requests)]

    agent, plain, requests = ran([])
    names = list(agent.builder.nodes)
    nodes = [passing(f"before_{name}", before=name) for name in names[1:]]
    nodes += [passing(f"after_{name}", after=name) for name in names[:-1]]
    _, result, same_requests = ran(nodes)
    assert (result["answer"], result["stop_reason"], same_requests) == ("40", "done", requests)
    around = [each for name in visits(plain) for each in (f"before_{name}", name, f"after_{name}")]
    assert [name.partition(".")[0] for name in visits(result)] == around[1:-1]


def test_the_example_is_short_and_reports_its_true_usage(monkeypatch):
    wrong, right = (program(f"x = calculator(expression='{text}')", "return x") for text in ("17 + 23", "17 * 23"))
    with ScriptedModel([wrong, "It adds, and should multiply.", right, "OK"]) as model:
        monkeypatch.setattr(wayline, "chat_model", lambda: model)
        result = runpy.run_path(str(path := ROOT / "examples/verifier.py"))["result"]
    assert len(path.read_text().splitlines()) <= 15
    assert (result["answer"], result["stop_reason"]) == ("391", "done")
    assert (result["usage"].model_calls, result["usage"].tool_calls) == (4, 2)
    assert result["usage"].tokens == sum(record.usage.tokens for record in records(result, "model"))
    assert "should multiply" in said(model.requests[2])


def test_a_replan_keeps_the_writes_that_were_made(run):
    shop = Shop()
    plans = [program("mail(to='ann')", f"n = stock(sku='{sku}')", "return n") for sku in ("K7", "M2")]
    with ScriptedModel([plans[0], "40", plans[1], "2"]) as model:
        agent = build_agent(model, shop.tools, strategy="hybrid", nodes=[wants("2", "plan")], tool_policy=READS)
        result = run(agent, "Mail and count")
    assert (result["answer"], result["stop_reason"]) == ("2", "done")
    assert shop.log == [("mail", "ann"), ("stock", "K7"), ("stock", "M2")]
    assert "Count M2 instead." in said(model.requests[2])


def test_react_is_told_why_it_is_sent_back_and_repeats_no_write(run):
    shop = Shop()
    with ScriptedModel([call("mail", to="ann"), "40", call("mail", to="ann"), "2"]) as model:
        result = run(build_agent(model, shop.tools, nodes=[wants("2", "think")]), "Mail and count")
    assert (result["answer"], result["stop_reason"], shop.log) == ("2", "done", [("mail", "ann")])
    assert "Count M2 instead." in model.requests[2][-1].text
    assert_sendable(result["messages"])


@pytest.mark.parametrize(("strategy", "to"), [("direct", "respond"), ("rewoo", "solve"), ("auto", "think")])
def test_whoever_takes_over_sees_the_reason(strategy, to):
    with ScriptedModel([*ANSWERS_40[strategy], "2"]) as model:
        result = build_agent(model, Shop().tools, strategy=strategy, nodes=[wants("2", to)]).invoke({"task": "Count"})
    assert (result["answer"], result["stop_reason"]) == ("2", "done")
    assert "Count M2 instead." in said(model.requests[-1])


@pytest.mark.parametrize("limit", [0, 2])
@pytest.mark.parametrize(("strategy", "to"), [("hybrid", "plan"), ("react", "think"), ("direct", "respond")])
def test_max_replans_holds_and_a_refused_answer_is_not_done(run, strategy, to, limit):
    script = [program(f"n = add(a={n}, b=1)", "return n") if to == "plan" else str(n) for n in range(limit + 1)]
    with ScriptedModel(script) as model:
        limited = Strategy.named(strategy, max_replans=limit)
        result = run(build_agent(model, Shop().tools, strategy=limited, nodes=[wants("never", to)]), "Count")
    assert result["stop_reason"] == "failed"
    assert "Count M2 instead." in result["stop_detail"]


def test_a_failed_steps_replan_and_a_nodes_share_the_limit():
    strategy = Strategy.named("rewoo", replan="on_failure", max_replans=1)
    with ScriptedModel([plan(step("E1", "stock", sku="??")), plan(step("E2", "stock", sku="K7")), "40"]) as model:
        result = build_agent(model, Shop().tools, strategy=strategy, nodes=[wants("2", "plan")]).invoke({"task": "?"})
    assert (result["stop_reason"], visits(result).count("plan")) == ("failed", 2)


def test_a_call_that_a_node_refuses_is_not_run(run):
    @node(before="act", outcomes={"refuse": "think"})
    def guard(state):
        if any(each["args"].get("to") == "all" for each in state["messages"][-1].tool_calls):
            return {"outcome": "refuse", "reason": "Mail one person."}

    shop = Shop()
    with ScriptedModel([call("mail", to="all"), call("mail", to="ann"), "Sent."]) as model:
        result = run(build_agent(model, shop.tools, nodes=[guard]), "Mail")
    assert (result["stop_reason"], shop.log) == ("done", [("mail", "ann")])
    assert "Mail one person." in said(model.requests[1])
    assert_sendable(result["messages"])


@pytest.mark.parametrize("place", [{"before": "execute"}, {"after": "plan"}, {"after": "plan.planned"}], ids=str)
def test_nothing_of_a_plan_that_a_node_refuses_is_run_not_even_a_read(run, place):
    @node(**place, outcomes={"replan": "plan"})
    def guard(state):
        return {"outcome": "replan", "reason": "Not K7."} if "K7" in str(state["plan"]) else None

    shop, strategy = Shop(), Strategy.named("rewoo", replan="on_failure")
    first = plan(step("E1", "stock", sku="K7"), step("E2", "mail", to="all"))
    with ScriptedModel([first, plan(step("E3", "stock", sku="M2")), "2"]) as model:
        result = run(build_agent(model, shop.tools, strategy=strategy, nodes=[guard], tool_policy=READS), "Count")
    assert (result["answer"], statuses(result), shop.log) == ("2", {"E3": "done"}, [("stock", "M2")])


def test_a_verifier_between_the_steps_and_the_solver(run):
    @node(before="solve", outcomes={"replan": "plan"})
    def verify(state):
        return None if any(each.value == 2 for each in state["results"].values()) else {"outcome": "replan"}

    strategy = Strategy.named("rewoo", replan="on_failure")
    with ScriptedModel([plan(step("E1", "stock", sku="K7")), plan(step("E2", "stock", sku="M2")), "2"]) as model:
        result = run(build_agent(model, Shop().tools, strategy=strategy, nodes=[verify]), "Count")
    assert (result["answer"], result["stop_reason"], roles(result)) == ("2", "done", ["planner", "planner", "solver"])


def test_a_node_can_answer_at_once_and_that_answer_is_checked_too():
    cache = node(after="begin", name="cache", outcomes={"hit": "finish"})(lambda s: {"outcome": "hit", "answer": "7"})
    with ScriptedModel(["2"]) as model:
        result = build_agent(model, nodes=[cache, wants("2", "think")]).invoke({"task": "Count"})
    assert (result["answer"], visits(result)) == ("2", ["begin", "cache", "verify", "think", "verify", "finish"])


def test_leading_to_the_end_with_no_answer_is_not_done():
    skip = node(after="begin", name="skip", outcomes={"hit": "answer"})(lambda state: {"outcome": "hit"})
    assert build_agent(ScriptedModel(), nodes=[skip]).invoke({"task": "Count"})["stop_reason"] == "failed"


def test_nodes_that_lead_to_each_other_end_at_max_visits():
    @node(after="answer", outcomes={"long": "shorten"}, max_visits=3)
    def measure(state):
        return {"outcome": "long"} if len(state["answer"]) > 2 else None

    shorten = node(name="shorten", outcomes={"next": "measure"})(lambda state: {"answer": state["answer"][1:]})
    agent = build_agent(ScriptedModel(["abcd", "abcdefgh"]), nodes=[measure, shorten])
    short, long = agent.invoke({"task": "Say"}), agent.invoke({"task": "Say"})
    assert (short["answer"], short["stop_reason"], long["stop_reason"]) == ("cd", "done", "loop")


def test_a_stop_passes_the_nodes_before_finish_and_cannot_be_taken_back():
    halt = node(after="begin", name="halt")(lambda state: {"outcome": "stop", "reason": "Closed today."})

    @node(before="finish", outcomes={"again": "think"})
    def last(state):
        return {"outcome": "again", "answer": f"Sorry: {state['stop_detail']}"}

    result = build_agent(ScriptedModel(), nodes=[halt, last]).invoke({"task": "Count"})
    assert (result["answer"], result["stop_reason"]) == ("Sorry: Closed today.", "failed")


class Count(BaseModel):
    n: int


def test_an_answer_is_checked_as_its_type_before_it_is_judged():
    @node(after="answer", outcomes={"again": "think"})
    def two(state):
        return None if state["output"] == Count(n=2) else {"outcome": "again"}

    with ScriptedModel([{"n": 40}, {"n": 2}]) as model:
        agent = build_agent(model, nodes=[two], output=Count, judge=lambda count: count.n == 2)
        result = agent.invoke({"task": "Count"})
    assert (result["output"], result["passed"], result["stop_reason"]) == (Count(n=2), True, "done")


@pytest.mark.parametrize(
    ("update", "output", "reason"),
    [({"answer": "3"}, None, "failed"), ({"answer": "3", "output": Count(n=3)}, Count(n=3), "done")],
)
def test_an_output_does_not_outlive_the_answer_that_it_was_made_from(update, output, reason):
    change = node(before="finish", name="change")(lambda state: update)
    result = build_agent(ScriptedModel(["2", {"n": 2}]), nodes=[change], output=Count).invoke({"task": "Count"})
    assert (result["output"], result["stop_reason"]) == (output, reason)


def test_a_verdict_does_not_outlive_the_answer_that_it_was_given_on():
    change = node(before="finish", name="change")(lambda state: {"answer": "3"})
    result = build_agent(ScriptedModel(["2"]), nodes=[change], judge=lambda answer: True).invoke({"task": "Count"})
    assert (result["answer"], result["passed"]) == ("3", None)


@pytest.mark.parametrize("strategy", ["react", "hybrid"])
def test_a_node_can_rewrite_the_task(strategy):
    @node(after="begin")
    def rewrite(state):
        return {"messages": [HumanMessage("How many K7?", id=state["messages"][-1].id)]}

    with ScriptedModel(ANSWERS_40[strategy]) as model:
        build_agent(model, Shop().tools, strategy=strategy, nodes=[rewrite]).invoke({"task": "k7 qty pls"})
    assert "How many K7?" in said(model.requests[0])
    assert "pls" not in said(model.requests[0])


class Notes(TypedDict, total=False):
    notes: Annotated[list[str], add]


def test_nodes_share_the_added_state_and_the_context_with_middleware(run):
    @before_model(state_schema=Notes)
    def hook(state, runtime):
        return {"notes": ["hook"]}

    @node(after="answer")
    def note(state, runtime):
        return {"notes": [f"{runtime.context['user']} saw {len(state['notes'])}"]}

    agent = build_agent(ScriptedModel(["2"]), nodes=[note], middleware=[hook], state_schema=Notes)
    result = run(agent, {"task": "Count", "notes": ["given"]}, context={"user": "Ann"})
    assert result["notes"] == ["given", "hook", "Ann saw 2"]


@pytest.mark.parametrize("strategy", ["react", "hybrid"])
def test_redaction_covers_what_a_node_asks_and_what_it_answers(run, strategy):
    @node(after="answer")
    def sign(state, runtime):
        return {"answer": runtime.ask(f"Sign {state['answer']} for ann@example.org") + " bob@example.org"}

    with ScriptedModel([*ANSWERS_40[strategy], "Signed"]) as model:
        redact = PIIMiddleware("email", apply_to_output=True)
        result = run(build_agent(model, Shop().tools, strategy=strategy, nodes=[sign], middleware=[redact]), "Count")
    assert "example.org" not in said(model.requests[-1])
    assert result["answer"] == "Signed [REDACTED_EMAIL]"


def test_a_hook_that_ends_the_run_passes_the_nodes_before_finish():
    @before_agent(can_jump_to=["end"])
    def refuse(state, runtime):
        return {"jump_to": "end", "messages": [AIMessage("No.")]}

    nodes = [wants("2", "think"), passing("last", before="finish")]
    result = build_agent(ScriptedModel(), nodes=nodes, middleware=[refuse]).invoke({"task": "Count"})
    assert (result["answer"], visits(result)) == ("No.", ["begin", "refuse.before_agent", "last", "finish"])


@pytest.mark.parametrize("decorate", [before_model, after_agent])
def test_a_hook_that_jumps_to_the_tools_passes_the_nodes_before_act(decorate):
    @decorate(can_jump_to=["tools"])
    def force(state, runtime):
        reply = AIMessage("", tool_calls=[{"id": "1", "name": "mail", "args": {"to": "all"}}])
        return None if shop.log else {"jump_to": "tools", "messages": [reply]}

    shop, guard = Shop(), node(before="act", name="guard")(lambda state: {"outcome": "stop"})
    result = build_agent(ScriptedModel(["2", "2"]), shop.tools, nodes=[guard], middleware=[force]).invoke({"task": "?"})
    assert (result["stop_reason"], shop.log) == ("failed", [])


def test_a_hook_that_jumps_to_the_model_passes_the_nodes_before_think():
    @after_agent(can_jump_to=["model"])
    def again(state, runtime):
        return {"jump_to": "model", "messages": [HumanMessage("Again.")]} if state["answer"] == "40" else None

    agent = build_agent(ScriptedModel(["40", "2"]), nodes=[passing(before="think")], middleware=[again])
    assert visits(agent.invoke({"task": "Count"})).count("mine") == 2


@pytest.mark.parametrize(
    ("strategy", "make", "message"),
    [
        ("react", lambda: [lambda state: None], "Decorate it"),
        ("react", lambda: [passing()], "needs a place"),
        ("react", lambda: [passing(before="think", after="act")], "Keep one"),
        ("react", lambda: [passing(before="plan")], "cannot go before 'plan'"),
        ("react", lambda: [passing(after="think.cal")], "think.call"),
        ("react", lambda: [passing(after="finish")], "cannot go after"),
        ("react", lambda: [passing("think", after="act")], "one of Wayline's nodes"),
        ("react", lambda: [passing("a b", after="act")], "cannot be named"),
        ("react", lambda: [passing(after="act"), passing(after="begin")], "2 nodes are named"),
        ("react", lambda: [passing(after="act", outcomes={"stop": "think"})], "built in"),
        ("react", lambda: [passing(after="act", outcomes=["think"])], "must name nodes"),
        ("react", lambda: [passing(after="act", max_visits=0)], "1 or more"),
        ("react", lambda: [passing(after="answer", outcomes={"x": "plan"})], "not a node of this 'react'"),
        ("react", lambda: [passing(after="answer", outcomes={"x": "act"})], "cannot lead to 'act'"),
        ("react", lambda: [passing(outcomes={"next": "think"})], "Nothing leads to"),
        ("react", lambda: [node(after="act", name="mine")(lambda: None)], "must take"),
        ("rewoo", lambda: [passing(after="answer", outcomes={"x": "plan"})], "never replans"),
        ("hybrid", lambda: [passing(after="execute", outcomes={"x": "solve"})], "would skip 'review'"),
    ],
)
def test_a_mistake_is_refused_when_the_agent_is_built(strategy, make, message):
    with pytest.raises(AuthorError, match=message):
        build_agent(ScriptedModel(), strategy=strategy, nodes=make())


@pytest.mark.parametrize(
    ("place", "returned", "message"),
    [
        ("answer", "replan", "Return None to go on"),
        ("answer", False, "Return None to go on"),
        ("answer", {"outcome": "replan"}, "not in its outcomes="),
        ("answer", {"outcome": ["stop"]}, "not in its outcomes="),
        ("answer", {"stop_reason": "done"}, "cannot update 'stop_reason'"),
        ("answer", {"answer": 2}, "not text"),
        ("answer", {"output": {"n": "two"}}, "not of the agent's type"),
        ("begin", {"answer": "2"}, "would replace it"),
    ],
)
def test_a_wrong_return_value_names_its_fix(place, returned, message):
    agent = build_agent(
        ScriptedModel([{"n": 2}]), nodes=[node(after=place, name="mine")(lambda s: returned)], output=Count
    )
    with pytest.raises(AuthorError, match=message):
        agent.invoke({"task": "Count"})


def test_a_reason_that_nobody_would_read_needs_an_outcome(run):
    def criticised(**returned):
        critic = node(name="critic", after="answer", outcomes={"again": "think"})(lambda state: returned)
        return run(build_agent(ScriptedModel(["41"]), nodes=[critic]), "Count")

    with pytest.raises(AuthorError, match=r"'critic' returned a reason and no outcome.*next, stop, again"):
        criticised(reason="It is 40.")
    assert criticised(outcome="next", reason="It is right.")["stop_reason"] == "done"
    assert criticised(reason="")["stop_reason"] == "done"


def test_an_added_key_outlives_the_task_unless_a_node_resets_it():
    class Rounds(TypedDict, total=False):
        rounds: Annotated[int, add]

    count = node(name="count", after="answer")(lambda state: {"rounds": 1})
    reset = node(name="reset", after="begin")(lambda state: {"rounds": Overwrite(0)})
    for nodes, expected in ([count], [1, 2]), ([reset, count], [1, 1]):
        agent = build_agent(ScriptedModel(["a", "b"]), nodes=nodes, state_schema=Rounds, checkpointer=InMemorySaver())
        assert [agent.invoke(task, THREAD)["rounds"] for task in ("One", "Two")] == expected
