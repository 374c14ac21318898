"""Nodes that check a plan's steps, and nodes that check the answer."""

import threading
import time
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.kit import THREAD, records
from wayline import Budget, Plan, Strategy, ToolPolicy, Workflow, build_agent, build_team, draw, node
from wayline.errors import AuthorError
from wayline.events import to_json
from wayline.testing import ScriptedModel, call

IN_JSON = Strategy.named("hybrid", plan_format="json")
PROGRAM = "cost = price()\nreceipt = buy(cost)\nanswer = receipt"
STEPS = {
    "steps": [{"id": "E1", "tool": "price"}, {"id": "E2", "tool": "buy", "args": {"cost": "#E1"}}],
    "answer": "#E2",
}


class Market:
    def __init__(self, *prices):
        self.prices, self.log = list(prices), []
        self.tools = [ToolPolicy(read_only=True)(self.price), self.buy]

    def price(self) -> str:
        """Get the price."""
        self.log.append("price")
        return self.prices.pop(0)

    def buy(self, cost: str) -> str:
        """Buy at a price."""
        self.log.append(f"buy {cost}")
        return f"Bought at {cost}."


@node(after="step", outcomes={"replan": "plan"})
def fresh(state, runtime):
    if runtime.step.value == "stale":
        return {"outcome": "replan", "reason": "That price is stale."}


@pytest.mark.parametrize(("strategy", "plan"), [("hybrid", PROGRAM), (IN_JSON, STEPS)], ids=["program", "steps"])
def test_a_node_after_a_step_replans_before_the_write_and_the_read_is_made_afresh(run, strategy, plan):
    market, model = Market("stale", "40"), ScriptedModel([plan, plan])
    result = run(build_agent(model, market.tools, strategy=strategy, nodes=[fresh]), "Buy it.")
    assert (market.log, result["answer"], result["stop_reason"]) == (
        ["price", "price", "buy 40"],
        "Bought at 40.",
        "done",
    )
    assert "That price is stale." in model.requests[1][-1].text
    assert "fresh" in draw(result).html


@pytest.mark.parametrize(
    "program",
    [
        PROGRAM,
        "answer = buy(price().strip())",
        "try:\n    answer = buy(price())\nexcept Exception:\n    answer = buy('any')",
        "costs = [price() for _ in range(2)]\nanswer = buy(costs[0])",
        "for _ in range(1):\n    answer = parallel(price(), buy('any'))",
        "answer = buy(llm('Which price?'))",
        "answer = buy(react('Which price?'))",
    ],
)
def test_every_call_of_a_program_is_checked_before_a_later_write_also_after_a_replan(run, program):
    market = Market(*["stale"] * 9)
    model = ScriptedModel(lambda seen: program if "Python program" in seen[0].text else "stale")
    result = run(build_agent(model, market.tools, strategy="hybrid", nodes=[fresh]), "Buy it.")
    assert (result["stop_reason"], result["ledger"], len(records(result, "plan"))) == ("failed", [], 3)
    assert "That price is stale." in result["stop_detail"] and "fresh" in draw(result).html


@pytest.mark.parametrize("strategy", ["hybrid", IN_JSON])
def test_a_writes_refused_result_feeds_no_later_write(strategy):
    @node(after="step", outcomes={"replan": "plan"})
    def dear(state, runtime):
        return {"outcome": "replan"} if runtime.step.value == "Bought at 99." else None

    steps = [{"id": "E1", "tool": "buy", "args": {"cost": "99"}}, {"id": "E2", "tool": "buy", "args": {"cost": "#E1"}}]
    plan = "first = buy('99')\nanswer = buy(first)" if strategy == "hybrid" else {"steps": steps}
    market = Market()
    result = build_agent(ScriptedModel([plan] * 4), market.tools, strategy=strategy, nodes=[dear]).invoke("Buy it.")
    assert (market.log, result["stop_reason"]) == (["buy 99"], "failed")


def test_a_new_program_is_not_given_the_refused_value():
    market, model = Market("stale", "40"), ScriptedModel([PROGRAM, "answer = buy(cost)", PROGRAM])
    build_agent(model, market.tools, strategy="hybrid", nodes=[fresh]).invoke("Buy it.")
    assert market.log == ["price", "price", "buy 40"]


def test_a_later_write_waits_for_the_check_though_it_does_not_use_the_step(run):
    @node(after="step")
    def slow(state, runtime):
        time.sleep(0.05)
        return {"outcome": "stop", "reason": "No."}

    market = Market("stale")
    plan = Plan.from_data({"steps": [{"id": "a", "tool": "price"}, {"id": "b", "tool": "buy", "args": {"cost": "1"}}]})
    result = run(build_agent(ScriptedModel([]), market.tools, plan=plan, nodes=[slow]), "Buy it.")
    assert (market.log, result["stop_reason"], result["stop_detail"]) == (["price"], "failed", "No.")


def test_steps_in_any_order_are_each_checked_once_and_reads_still_overlap():
    both, seen = threading.Barrier(2, timeout=5), []

    @ToolPolicy(read_only=True)
    def meet(name: str) -> str:
        """Wait for the other read."""
        both.wait()
        return name

    @node(after="step")
    def note(state, runtime):
        seen.append((runtime.step.step.id, list(runtime.results)))

    steps = [{"id": "buy", "tool": "buy", "args": {"cost": "#b"}}]
    steps += [{"id": id, "tool": "meet", "args": {"name": id}} for id in "ab"]
    plan = Plan.from_data({"steps": steps, "answer": "#buy"})
    result = build_agent(ScriptedModel([]), [meet, Market().buy], plan=plan, nodes=[note]).invoke("Buy it.")
    assert (result["answer"], len(seen), seen[-1][0], sorted(seen[-1][1])) == (
        "Bought at b.",
        3,
        "buy",
        ["a", "b", "buy"],
    )


def test_a_write_that_a_node_objects_to_is_not_made_again():
    @node(after="step", outcomes={"replan": "plan"})
    def once(state, runtime):
        return {"outcome": "replan"} if runtime.step.step.tool == "buy" else None

    market = Market("40", "40")
    result = build_agent(
        ScriptedModel([PROGRAM, "answer = 'It was bought.'"]), market.tools, strategy="hybrid", nodes=[once]
    ).invoke("Buy it.")
    assert (market.log.count("buy 40"), result["stop_reason"]) == (1, "done")


def test_replans_between_steps_are_bounded():
    market = Market(*["stale"] * 9)
    result = build_agent(ScriptedModel([STEPS] * 9), market.tools, strategy=IN_JSON, nodes=[fresh]).invoke("Buy it.")
    assert (market.log, result["stop_reason"]) == (["price"] * 3, "failed")


def test_a_check_can_ask_a_person_and_is_not_run_again_after_a_later_pause(run):
    class Checked(TypedDict, total=False):
        checked: str

    market, seen = Market("40"), []

    @node(after="step")
    def confirm(state, runtime):
        if runtime.step.step.tool == "price":
            seen.append(interrupt(f"Is {runtime.step.value} right?"))
            return {"checked": seen[-1]}

    options = {"nodes": [confirm], "approve": ["buy"], "checkpointer": InMemorySaver(), "state_schema": Checked}
    agent = build_agent(ScriptedModel([]), market.tools, plan=Plan.from_python(PROGRAM), **options)
    [question] = run(agent, "Buy it.", THREAD)["__interrupt__"]
    [approval] = run(agent, Command(resume={question.id: "yes"}), THREAD)["__interrupt__"]
    result = run(agent, Command(resume={approval.id: {"type": "approve"}}), THREAD)
    assert (question.value, seen, result["checked"], market.log) == (
        "Is 40 right?",
        ["yes"],
        "yes",
        ["price", "buy 40"],
    )


def test_a_check_that_the_budget_stops_lets_no_write_through_and_goes_on_under_a_larger_one():
    @node(after="step")
    def ask(state, runtime):
        if runtime.step.step.tool == "price":
            assert runtime.ask("Plausible?", bool) and runtime.ask("Sure?", bool)

    market, saver = Market("40"), InMemorySaver()

    def agent(calls):
        options = {"nodes": [ask], "checkpointer": saver, "budget": Budget(model_calls=calls)}
        return build_agent(ScriptedModel(lambda seen: "true"), market.tools, plan=Plan.from_python(PROGRAM), **options)

    assert (agent(2).invoke("Buy it.", THREAD)["stop_reason"], market.log) == ("budget", ["price"])
    assert (agent(9).invoke(None, THREAD)["answer"], market.log) == ("Bought at 40.", ["price", "buy 40"])


@pytest.mark.parametrize(
    ("strategy", "outcomes", "message"),
    [("react", {}, "cannot go after 'step'"), ("hybrid", {"on": "solve"}, "only ask for a new plan, or stop")],
)
def test_a_wrong_place_between_steps_is_refused(strategy, outcomes, message):
    with pytest.raises(AuthorError, match=message):
        build_agent(ScriptedModel([]), strategy=strategy, nodes=[node(after="step", outcomes=outcomes)(fresh.function)])


def test_findings_and_results_are_those_of_the_current_plan():
    seen = []

    @node(after="answer", outcomes={"replan": "plan"})
    def verify(state, runtime):
        seen.append((runtime.findings, [result.status for result in runtime.results.values()]))
        return {"outcome": "replan"} if len(seen) == 1 else None

    model = ScriptedModel(["answer = price() + '!'", "answer = price() + '?'"])
    build_agent(model, Market("first", "second").tools, strategy="hybrid", nodes=[verify]).invoke("Price?")
    assert "first" in seen[0][0] and "first" not in seen[1][0] and "second" in seen[1][0] and seen[1][1] == ["done"]


def test_one_function_is_a_node_in_a_workflow_and_in_a_strategy():
    class Graded(TypedDict, total=False):
        graded: list

    small = ScriptedModel(lambda messages: "true")

    @node(after="begin")
    def grade(state, runtime, config):
        runtime.stream_writer("grading")
        return {"graded": [runtime.ask("Relevant?", output=bool, model=small), runtime.context, config["tags"][0]]}

    flow = Workflow(Graded).add_node(grade).set_entry_point("grade").set_finish_point("grade").compile()
    agent = build_agent(ScriptedModel(lambda messages: "Hi."), nodes=[grade], state_schema=Graded)
    for graph, given in ((flow, {}), (agent, "Hi.")):
        chunks = list(
            graph.stream(given, {"tags": ["mine"]}, context={"user": "ann"}, stream_mode=["custom", "values"])
        )
        assert ("custom", "grading") in chunks and chunks[-1][1]["graded"][:2] == [True, {"user": "ann"}]


SECRET = "Our cost price is 12."
MODES = ["values", "updates", "messages", "custom"]


def guard(to="think", **place):
    def refuse(state):
        return {"outcome": "again", "reason": "No costs."} if "cost price" in state["answer"] else None

    return node(outcomes={"again": to}, **(place or {"after": "answer"}))(refuse)


def all_that_is_shown(graph, given="What is the price?", config=None):
    """Return the text of every stream, with the replies in its events, and the result."""
    chunks = list(graph.stream(given, config, stream_mode=MODES, subgraphs=True))
    replies = [getattr(chunk, "reply", None) for _, mode, chunk in chunks if mode == "custom"]
    words = [chunk[0].text if mode == "messages" else getattr(chunk, "text", "") for _, mode, chunk in chunks]
    result = [chunk for place, mode, chunk in chunks if mode == "values" and not place][-1]
    return repr([chunks, replies, "".join(words)]), result


@pytest.mark.parametrize("place", [{"after": "answer"}, {"after": "think.answer"}])
@pytest.mark.parametrize("second", [SECRET, "The price is 20."])
def test_a_refused_answer_is_in_no_stream_and_no_result(place, second):
    model = ScriptedModel([SECRET, second, second])
    shown, result = all_that_is_shown(build_agent(model, Market().tools, nodes=[guard(**place)]))
    assert "cost price" not in shown and SECRET in "".join(message.text for message in model.requests[1])
    assert result["stop_reason"] == ("failed" if second == SECRET else "done")
    assert second == SECRET or result["answer"] == result["messages"][-1].text == second


@pytest.mark.parametrize("around", ["workflow", "team", "subagent", "judge"])
def test_nor_does_it_get_out_through_a_graph_around_the_agent(around):
    options = {"name": "desk", "description": "Answers.", "nodes": [guard()]}
    graph = build_agent(ScriptedModel(lambda seen: SECRET), **options, judge=bool if around == "judge" else None)
    given = "What is the price?"
    if around == "workflow":
        flow = Workflow(TypedDict("State", {"reply": str})).set_entry_point("desk").set_finish_point("desk")
        graph, given = (
            flow.add_agent("desk", graph, task=given, into={"answer": "reply"}, on_stop="__end__").compile(),
            {},
        )
    elif around == "team":
        graph = build_team([graph, build_agent(ScriptedModel([]), name="other", description="Waits.")])
    elif around == "subagent":
        graph = build_agent(ScriptedModel([call("desk", task=given), lambda seen: seen[-1].text]), [graph])
    shown, _ = all_that_is_shown(graph, given)
    assert "No costs." in shown and "cost price" not in shown


def test_a_solvers_refused_answer_is_shown_only_to_the_planner():
    model = ScriptedModel(["x = price()", SECRET, "y = price()", "It is 20."])
    agent = build_agent(model, Market("12", "20").tools, strategy="hybrid", nodes=[guard("plan")])
    shown, result = all_that_is_shown(agent)
    assert "cost price" not in shown and SECRET in model.requests[2][-1].text and result["answer"] == "It is 20."


@pytest.mark.parametrize(
    ("strategy", "script"),
    [
        ("hybrid", ["answer = llm('Price?')", SECRET]),
        ("hybrid", ["answer = react('Price?')", SECRET]),
        ("plan_execute", [{"steps": [{"id": "E1", "goal": "Find it."}]}, SECRET, SECRET]),
    ],
)
def test_a_steps_conclusion_is_in_no_event_and_no_message(strategy, script):
    refuse = node(after="answer", name="refuse")(lambda state: {"outcome": "stop"})
    agent = build_agent(ScriptedModel(script), Market().tools, strategy=strategy, nodes=[refuse])
    chunks = list(agent.stream("Price?", stream_mode=["custom", "values"]))
    events = [to_json(chunk) for mode, chunk in chunks if mode == "custom"]
    assert "cost price" not in repr([events, chunks[-1][1]["messages"], chunks[-1][1]["answer"]])


@pytest.mark.parametrize("best", [SECRET, "It may be 20."])
def test_the_best_answer_after_a_stop_is_checked_too(best):
    model = ScriptedModel([call("price")] * 3 + [best])
    shown, result = all_that_is_shown(build_agent(model, Market(*"111").tools, nodes=[guard()]))
    assert result["stop_reason"] == "loop" and "cost price" not in shown
    assert (result["answer"] == best) == (best != SECRET)


def test_a_node_makes_no_write_for_a_stopped_runs_answer():
    market = Market(*"111")
    send = node(after="answer", name="send")(lambda state, runtime: runtime.call("buy", {"cost": state["answer"]}))
    result = build_agent(ScriptedModel([call("price")] * 3 + ["20"]), market.tools, nodes=[send]).invoke("Price?")
    assert (result["stop_reason"], result["ledger"]) == ("loop", [])


@pytest.mark.parametrize("place", [{"after": "answer"}, {"before": "finish"}])
@pytest.mark.parametrize("how", ["stop", "tool fails", "budget"])
def test_an_answer_that_a_node_has_not_passed_is_withheld(place, how):
    def check(state, runtime):
        if how == "tool fails":
            runtime.call("price")
        return {"outcome": "stop"} if how == "stop" else runtime.ask("Safe?") and runtime.ask("Sure?") and None

    options = {"nodes": [node(**place)(check)], "budget": Budget(model_calls=2)}
    shown, result = all_that_is_shown(build_agent(ScriptedModel([SECRET, "yes"]), Market().tools, **options))
    assert result["stop_reason"] != "done" and "cost price" not in shown


@pytest.mark.parametrize("edit", [None, "It is 20."])
def test_an_answer_that_waits_for_a_person_is_not_in_the_paused_result(run, edit):
    confirm = node(after="answer", name="confirm")(lambda state: interrupt("Send it?") and None)
    agent = build_agent(ScriptedModel([SECRET]), nodes=[confirm], checkpointer=InMemorySaver())
    paused = run(agent, "Price?", THREAD)
    assert "cost price" not in repr([paused, agent.get_state(THREAD).values])
    if edit:
        agent.update_state(THREAD, {"answer": edit})
        paused = run(agent, None, THREAD)
    result = run(agent, Command(resume={paused["__interrupt__"][0].id: True}), THREAD)
    assert result["answer"] == result["messages"][-1].text == (edit or SECRET)
