"""`state_schema=`, and tools that read the state, update it, or give the answer."""

import operator
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.kit import THREAD, assert_sendable, plan, records, roles, step
from tests.nodes.middleware.kit import Model, program
from wayline import Plan, Step, ToolPolicy, build_agent
from wayline.errors import AuthorError
from wayline.testing import call


class Cart(TypedDict, total=False):
    user: str
    items: Annotated[list[str], operator.add]
    last: str


def put(item: str, runtime: ToolRuntime) -> Command:
    """Put an item in the cart."""
    said = ToolMessage(f"put {item}", tool_call_id=runtime.tool_call_id)
    return Command(update={"items": [item], "last": item, "messages": [said]})


async def put_async(item: str, runtime: ToolRuntime) -> Command:
    """Put an item in the cart."""
    return put(item, runtime)


def pay(items: Annotated[list[str], InjectedState("items")], state: Annotated[dict, InjectedState]) -> str:
    """Pay for the cart."""
    return f"{state['user']} paid for {'+'.join(items)}"


TURNS = [call("put", item="tea"), call("put", item="jam"), call("pay"), lambda messages: messages[-1].text]
PLACES = ["react", "program", "loop", "steps", "agent step", "subagent"]
ANN = {"task": "Shop.", "user": "Ann"}


def shopper(where, put=put, schema=Cart, **settings):
    """An agent that puts tea and jam in the cart, and pays."""
    tools, settings = [tool("put")(put), pay], {"state_schema": schema, **settings}
    if where == "react":
        return build_agent(Model(TURNS), tools, **settings)
    if where in ("program", "loop"):
        puts = 'a = put("tea")\nb = put("jam")' if where == "program" else 'a = [put(x) for x in ("tea", "jam")]'
        return build_agent(Model(), tools, plan=Plan.parse(f"```python\n{puts}\nanswer = pay()\n```"), **settings)
    if where == "steps":
        steps = step("E1", "put", item="tea"), step("E2", "put", ["E1"], item="jam"), step("E3", "pay", ["E2"])
        return build_agent(Model(), tools, plan=plan(*steps, answer="#E3"), **settings)
    if where == "agent step":
        return build_agent(Model(TURNS), tools, plan=Plan(steps=[Step(id="E1", goal="Go.")], answer="#E1"), **settings)
    clerk = build_agent(Model(TURNS), tools, name="clerk", description="Shops.")
    return build_agent(Model([call("clerk", task="Shop."), TURNS[-1]]), [clerk], **settings)


def assert_shopped(result):
    assert (result["answer"], result["items"], result["last"]) == ("Ann paid for tea+jam", ["tea", "jam"], "jam")
    assert_sendable(result["messages"])


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("function", [put, put_async])
def test_a_later_call_reads_what_an_earlier_one_wrote(function, where, run):
    assert_shopped(run(shopper(where, function), ANN))


@pytest.mark.parametrize("where", PLACES)
def test_an_update_is_applied_once_across_pauses(where, run):
    agent = shopper(where, approve=["put", "pay"], checkpointer=InMemorySaver())
    result = run(agent, ANN, THREAD)
    for _ in range(3):
        result = run(agent, Command(resume={result["__interrupt__"][0].id: {"type": "approve"}}), THREAD)
    assert_shopped(result)
    assert agent.get_state(THREAD).values["items"] == ["tea", "jam"]


@pytest.mark.parametrize("where", PLACES)
def test_a_reducer_that_changes_its_value_in_place_applies_an_update_once(where):
    class InPlace(Cart):
        items: Annotated[list[str], operator.iadd]

    assert_shopped(shopper(where, schema=InPlace).invoke(ANN))


def test_calls_side_by_side_all_update_and_one_wins_a_key_with_no_reducer(run):
    model = Model([[call("put", item="tea"), call("put", item="jam")], "Ok."])
    result = run(build_agent(model, [put], state_schema=Cart), ANN)
    assert sorted(result["items"]) == ["jam", "tea"]
    assert result["last"] == result["items"][-1]


def test_a_finished_calls_update_outlasts_its_siblings_pause(run):
    model = Model([[call("put", item="tea"), call("put", item="jam")], "Ok."])
    rule = {"put": lambda call: call.args["item"] == "jam"}
    agent = build_agent(model, [put], state_schema=Cart, approve=rule, checkpointer=InMemorySaver())
    [question] = run(agent, ANN, THREAD)["__interrupt__"]
    assert agent.get_state(THREAD).values["items"] == []
    assert run(agent, Command(resume={question.id: {"type": "reject"}}), THREAD)["items"] == ["tea"]


def test_the_keys_last_from_one_task_to_the_next(run):
    model = Model([call("put", item="tea"), "Ok.", call("pay"), TURNS[-1]])
    agent = build_agent(model, [put, pay], state_schema=Cart, checkpointer=InMemorySaver())
    run(agent, ANN, THREAD)
    assert run(agent, {"task": "Pay.", "items": ["bun"]}, THREAD)["answer"] == "Ann paid for tea+bun"


def test_a_model_neither_sees_nor_gives_what_is_injected():
    model = Model([call("pay", items=["gold"]), "No."])
    result = build_agent(model, [put, pay], state_schema=Cart).invoke(ANN)
    assert [list(t["function"]["parameters"]["properties"]) for t in model.offers[0]["tools"]] == [["item"], []]
    assert records(result, "observation")[0].status == "invalid"


def test_the_runtimes_state_ends_with_the_reply_that_made_the_call(run):
    def look(runtime: ToolRuntime) -> list[str]:
        """Look."""
        return [runtime.state["user"], *(message.type for message in runtime.state["messages"])]

    result = run(build_agent(Model([call("look"), "Ok."]), [look], state_schema=Cart), ANN)
    assert records(result, "observation")[0].value == ["Ann", "human", "ai"]


def returning(value):
    def act() -> Command:
        """Act."""
        return value

    return act


def test_other_messages_of_a_command_follow_the_results(run):
    tools = [returning(Command(update={"messages": [HumanMessage("Hurry.")]}))]
    result = run(build_agent(Model([call("act"), "Ok."]), tools), "Go.")
    assert [message.text for message in result["messages"]] == ["Go.", "", "Done.", "Hurry.", "Ok."]


@pytest.mark.parametrize("middleware", [[], [ToolRetryMiddleware()]], ids=["alone", "wrapped"])
def test_a_list_of_commands_is_applied_in_order(middleware, run):
    def put_both(runtime: ToolRuntime) -> list:
        """Put two items in the cart."""
        said = ToolMessage("put both", tool_call_id=runtime.tool_call_id)
        return [Command(update={"items": ["tea"]}), Command(update={"items": ["jam"]}), said]

    model = Model([call("put_both"), TURNS[-1]])
    result = run(build_agent(model, [put_both], state_schema=Cart, middleware=middleware), ANN)
    assert (result["items"], result["answer"]) == (["tea", "jam"], "put both")


def test_an_update_given_as_pairs_may_name_a_key_twice():
    tools = [returning(Command(update=[("items", ["tea"]), ("items", ["jam"])]))]
    assert build_agent(Model([call("act"), "Ok."]), tools, state_schema=Cart).invoke(ANN)["items"] == ["tea", "jam"]


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        (Command(update={"itmes": []}), "Did you mean 'items'"),
        (Command(update={"answer": "42"}), "state_schema="),
        (Command(goto="finish"), "return_direct=True"),
        (Command(graph=Command.PARENT, goto="next"), "not a node of one"),
    ],
)
def test_a_command_that_cannot_hold_raises(command, fix, run):
    with pytest.raises(AuthorError, match=fix):
        run(build_agent(Model([call("act")]), [returning(command)], state_schema=Cart), ANN)


@pytest.mark.parametrize("strategy", ["react", "rewoo"])
def test_a_command_leads_to_a_node_of_the_graph_around(strategy, run):
    tools = [returning(Command(graph=Command.PARENT, goto="person"))]
    model = Model([call("act") if strategy == "react" else program("answer = act()")])
    outer = StateGraph(MessagesState).add_node("agent", build_agent(model, tools, strategy=strategy))
    outer.add_node("person", lambda state: {"messages": [("ai", "A person here.")]}).add_edge(START, "agent")
    assert run(outer.compile(), {"messages": ["Help."]})["messages"][-1].text == "A person here."


def test_a_schema_that_cannot_be_added_is_refused():
    class Clashing(TypedDict):
        plan: int

    for schema, fix in [(Clashing, "Rename it"), (BaseModel, "not a TypedDict")]:
        with pytest.raises(AuthorError, match=fix):
            build_agent(Model(), state_schema=schema)


@ToolPolicy(read_only=True)
@tool(return_direct=True)
def receipt(order: int) -> str:
    """Show a receipt."""
    return {0: "", 1: "receipt 1", 2: "receipt 2"}[order]


@ToolPolicy(read_only=True)
def latest() -> int:
    """The latest order."""
    return 2


@pytest.mark.parametrize(
    ("calls", "answer"),
    [
        ([call("receipt", order=1)], "receipt 1"),
        ([call("receipt", order=1), call("receipt", order=2)], "receipt 1\nreceipt 2"),
        ([call("receipt", order=1), call("latest")], "Worded."),
        ([call("receipt", order=9)], "Worded."),
        ([call("receipt", order=0)], "Worded."),
    ],
    ids=["one", "two", "beside another", "failed", "empty"],
)
def test_react_ends_with_the_results_of_return_direct_tools(calls, answer, run):
    result = run(build_agent(Model([calls, "Worded."]), [receipt, latest]), "Go.")
    assert (result["stop_reason"], result["answer"], result["messages"][-1].text) == ("done", answer, answer)
    assert_sendable(result["messages"])


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        (plan(step("E1", "latest"), step("E2", "receipt", order="#E1")), "receipt 2"),
        (plan(step("E1", "receipt", order=1), step("E2", "receipt", order=2)), "receipt 1\nreceipt 2"),
        (plan(step("E1", "latest"), step("E2", "receipt", ["E1"], order=1)), "Worded."),
        (plan(step("E1", "receipt", order=1), answer="See #E1"), "See receipt 1"),
        (program("n = latest()\nreceipt(n)"), "receipt 2"),
        (program("answer = receipt(1).upper()"), "RECEIPT 1"),
        (program("answer = len([receipt(n) for n in (1, 2)])"), "2"),
        (program("for n in (1, 2):\n    receipt(n)"), "Worded."),
    ],
    ids=["last", "two", "beside another", "own answer", "program", "computed", "counted", "loop"],
)
def test_return_direct_spares_a_plan_its_solver_but_drops_no_result(written, answer, run):
    result = run(build_agent(Model([written, "Worded."]), [receipt, latest], strategy="rewoo"), "Go.")
    assert (result["stop_reason"], result["answer"]) == ("done", answer)


def test_return_direct_ends_an_agent_step_and_not_its_plan(run):
    goals = Plan(steps=[Step(id="E1", goal="First."), Step(id="E2", goal="Second.", after=["E1"])])
    model = Model([call("receipt", order=1), call("receipt", order=2), "Worded."])
    result = run(build_agent(model, [receipt], plan=goals), "Go.")
    assert [record.value for record in records(result, "step")] == ["receipt 1", "receipt 2"]
    assert result["answer"] == "Worded."


@pytest.mark.parametrize("fixed", [None, plan(step("E1", "receipt", order=1))], ids=["react", "plan"])
def test_return_direct_holds_across_a_pause(fixed, run):
    model = Model([] if fixed else [call("receipt", order=1)])
    agent = build_agent(model, [receipt], plan=fixed, approve=["receipt"], checkpointer=InMemorySaver())
    [question] = run(agent, "Go.", THREAD)["__interrupt__"]
    result = run(agent, Command(resume={question.id: {"type": "approve"}}), THREAD)
    assert (result["answer"], roles(result)) == ("receipt 1", [] if fixed else ["executor"])
