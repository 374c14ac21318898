"""A workflow's own nodes, with a `NodeRuntime`."""

import asyncio
import contextlib
import operator
from typing import Annotated, Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tools import ToolException, tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt

from wayline import Budget, NodeRuntime, ToolPolicy, Workflow, build_agent, node
from wayline.engine.model.usage import as_weak
from wayline.errors import AgentStopped, AuthorError, ResumeError, ToolError
from wayline.state.trace import ModelCall
from wayline.testing import ScriptedModel, call

THREAD = {"configurable": {"thread_id": "1"}}
RETRY = RetryPolicy(initial_interval=0, jitter=False)


class Order(TypedDict, total=False):
    order: str
    receipts: Annotated[list, operator.add]


class Shop:
    def __init__(self):
        self.log = []

    def charge(self, order: str, idempotency_key: str) -> str:
        """Charge for an order."""
        self.log.append(f"charge {order}")
        return f"R-{order}"

    def ship(self, order: str) -> str:
        """Ship an order."""
        self.log.append(f"ship {order}")
        return "shipped"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    def run(graph, *args):
        return graph.invoke(*args) if request.param == "sync" else asyncio.run(graph.ainvoke(*args))

    return run


def flow_of(function, **options):
    return Workflow(Order).add_node("work", function, **options).add_edge(START, "work").add_edge("work", END)


def approving(paused):
    return Command(resume={question.id: {"type": "approve"} for question in paused["__interrupt__"]})


def test_a_call_is_in_the_ledger_the_usage_and_the_trace(shop, invoke):
    def pay(state, runtime: NodeRuntime):
        return {"receipts": [runtime.call(shop.charge, {"order": state["order"]})]}

    result = invoke(flow_of(pay).compile(), {"order": "A"})
    [write] = result["ledger"]
    assert (write.tool, write.status, write.path, result["receipts"]) == ("charge", "done", ("work",), ["R-A"])
    assert result["usage"].tool_calls == 1
    assert [type(record).__name__ for record in result["trace"]] == ["Visit", "Call", "Observation"]


def test_an_async_node_calls_a_langchain_tool_and_a_model():
    @tool
    async def ship(order: str) -> str:
        """Ship an order."""
        return f"shipped {order}"

    async def work(state, rt: "NodeRuntime"):
        order = await rt.aask("Which order?", model=ScriptedModel(["B"]))
        return {"receipts": [await rt.acall(ship, {"order": order})]}

    result = asyncio.run(flow_of(work).compile().ainvoke({}))
    assert (result["receipts"], result["usage"].model_calls) == (["shipped B"], 1)


def test_any_runtime_parameter_gets_one_that_is_also_langgraphs():
    def annotated(state, runtime: Runtime[Any]):
        return {"receipts": [runtime]}

    for function in (annotated, lambda state, runtime: {"receipts": [runtime]}, lambda s, rt: {"receipts": [rt]}):
        [runtime] = flow_of(function).compile().invoke({}, context={"user": "ann"})["receipts"]
        assert isinstance(runtime, NodeRuntime) and isinstance(runtime, Runtime)
        assert runtime.context == {"user": "ann"} and runtime.execution_info.node_attempt == 1


@pytest.mark.parametrize("how", ["policy", "rule of the policy", "name", "rule"])
def test_a_call_waits_for_approval_and_the_calls_before_it_are_not_repeated(shop, invoke, how):
    needs = {"policy": True, "rule of the policy": lambda call: call.state["order"] == "A"}.get(how, False)
    ship = ToolPolicy(needs_approval=needs)(shop.ship)
    approve = {"name": ["ship"], "rule": lambda call: call.name == "ship"}.get(how, ())

    def work(state, runtime: NodeRuntime):
        return {"receipts": [runtime.call(each, {"order": state["order"]}) for each in (shop.charge, ship)]}

    graph = flow_of(work).compile(InMemorySaver(), tools=[ship] if how == "name" else [], approve=approve)
    paused = invoke(graph, {"order": "A"}, THREAD)
    assert (shop.log, len(paused["ledger"])) == (["charge A"], 1)
    assert invoke(graph, approving(paused), THREAD)["receipts"] == ["R-A", "shipped"]
    assert shop.log == ["charge A", "ship A"]


def test_a_workflows_approve_reaches_its_agents(shop):
    agent = build_agent(ScriptedModel([call("ship", order="A"), "Done."]), [shop.ship])
    flow = Workflow(Order).add_agent("a", agent, task="Ship.", into="order").add_edge(START, "a").add_edge("a", END)
    assert flow.compile(InMemorySaver(), approve=["ship"]).invoke({}, THREAD)["__interrupt__"]
    assert not shop.log


def test_an_approval_that_could_not_be_asked_for_is_refused(shop):
    def work(state, runtime: NodeRuntime):
        runtime.call(ToolPolicy(needs_approval=True)(shop.ship), {"order": "A"})

    with pytest.raises(AuthorError, match=r"'shipp'.*compile\(tools="):
        flow_of(work).compile(tools=[shop.ship], approve=["shipp"])
    with pytest.raises(AuthorError, match="needs a checkpointer"):
        flow_of(work).compile().invoke({})
    assert not shop.log


def test_a_spent_budget_stops_the_node_even_if_it_catches_the_error(shop, invoke):
    def work(state, runtime: NodeRuntime):
        for order in "ABC":
            try:
                runtime.call("ship", {"order": order})
            except Exception:
                continue

    with pytest.raises(AgentStopped, match="2 tool calls") as stopped:
        invoke(flow_of(work).compile(tools=[shop.ship], budget=Budget(tool_calls=2)), {})
    assert (shop.log, len(stopped.value.ledger)) == (["ship A", "ship B"], 2)


def test_a_later_node_is_held_from_a_write_of_unknown_outcome():
    tries = []

    def pay() -> str:
        """Pay."""
        tries.append(1)
        raise TimeoutError

    def work(state, runtime: NodeRuntime):
        with pytest.raises(ToolError):
            runtime.call(pay)

    flow = Workflow(Order).add_sequence([("first", work), ("second", work)])
    result = flow.add_edge(START, "first").add_edge("second", END).compile().invoke({})
    assert (tries, [write.status for write in result["ledger"]]) == ([1], ["unknown"])


def test_each_send_branch_has_its_own_key(shop, invoke):
    def pay(state, runtime: NodeRuntime):
        runtime.call(shop.charge, {"order": state["order"]})

    flow = Workflow(Order).add_node(pay).add_edge("pay", END)
    flow.add_conditional_edges(START, lambda state: [Send("pay", {"order": order}) for order in "AAB"], ["pay"])
    assert len({write.key for write in invoke(flow.compile(), {})["ledger"]}) == 3


@pytest.mark.parametrize("way", ["ask", "invoke", "chain", "agent", "cached"])
def test_a_write_asks_once_a_weak_model_has_had_a_say(shop, invoke, way):
    weak = ScriptedModel(lambda seen: "A", **as_weak({}))

    def ask(state, runtime: NodeRuntime):
        return {"order": runtime.ask("Which order?", model=weak)}

    def ship(state, runtime: NodeRuntime):
        runtime.call(shop.ship, {"order": state["order"]})

    choose = {
        "invoke": lambda state: {"order": weak.invoke("Which order?").text},
        "chain": (lambda state: "Which order?") | weak | (lambda reply: {"order": reply.text}),
        "agent": lambda state: {"order": build_agent(weak).invoke("Which order?")["answer"]},
    }.get(way, ask)
    flow = Workflow(Order).add_node("choose", choose, cache_policy=CachePolicy() if way == "cached" else None)
    flow.add_node(ship).add_edge(START, "choose").add_edge("choose", "ship").add_edge("ship", END)
    graph = flow.compile(InMemorySaver(), cache=InMemoryCache())
    for thread in "12":
        paused = invoke(graph, {}, {"configurable": {"thread_id": thread}})
        assert "too small" in paused["__interrupt__"][0].value["description"]
        assert paused["usage"].model_calls == 1 and not shop.log


@pytest.mark.parametrize(
    ("error", "policy", "tries"),
    [
        (ToolException, ToolPolicy(), 2),
        (TimeoutError, ToolPolicy(), 1),
        (KeyError, ToolPolicy(), 1),
        (TimeoutError, ToolPolicy(read_only=True, retries=0), 2),
    ],
)
def test_a_retried_node_makes_a_failed_call_again_only_if_that_is_safe(shop, invoke, error, policy, tries):
    made = []

    @policy
    def book() -> str:
        """Book a courier."""
        made.append(1)
        if len(made) == 1:
            raise error
        return "booked"

    def work(state, runtime: NodeRuntime):
        runtime.call(shop.charge, {"order": "A"})
        return {"order": runtime.call(book)}

    with contextlib.nullcontext() if tries == 2 else pytest.raises(ToolError):
        assert invoke(flow_of(work, retry_policy=RETRY).compile(InMemorySaver()), {}, THREAD)["order"] == "booked"
    assert (shop.log, len(made)) == (["charge A"], tries)


def test_a_retry_after_a_timeout_keeps_the_idempotency_key(invoke):
    keys = []

    def charge(idempotency_key: str) -> str:
        """Charge."""
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        return "R1"

    def work(state, runtime: NodeRuntime):
        runtime.call(charge)

    result = invoke(flow_of(work, retry_policy=RETRY).compile(), {})
    assert (len(keys), len(set(keys)), [write.status for write in result["ledger"]]) == (2, 1, ["done"])


def test_a_failure_that_a_retried_node_has_acted_on_stands(shop, invoke):
    refusals, outages = [ToolException("No card.")], [ConnectionError()]

    def by_card() -> None:
        """Charge the card."""
        if refusals:
            raise refusals.pop()
        shop.log.append("by card")

    def work(state, runtime: NodeRuntime):
        try:
            runtime.call(by_card)
        except ToolError:
            runtime.call(shop.charge, {"order": "A"})
        if outages:
            raise outages.pop()

    invoke(flow_of(work, retry_policy=RETRY).compile(), {})
    assert shop.log == ["charge A"]


def test_an_update_cannot_start_a_node_afresh_that_has_written(shop):
    def work(state, runtime: NodeRuntime):
        runtime.call(shop.charge, {"order": "A"})
        interrupt("Ship it?")

    flow = Workflow(Order).add_sequence([("first", lambda state: {}), work])
    graph = flow.add_edge(START, "first").add_edge("work", END).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    with pytest.raises(ResumeError, match="'work' has made writes"):
        graph.update_state(THREAD, {"order": "B"}, as_node="first")
    graph.update_state(THREAD, {"order": "B"})
    assert graph.invoke(None, THREAD)["__interrupt__"]
    graph.update_state(THREAD, {"order": "C"}, as_node="work")
    assert (graph.invoke(None, THREAD)["order"], shop.log) == ("C", ["charge A"])


def test_an_update_after_sends_that_have_written_does_not_send_them_again(shop):
    def work(state, runtime: NodeRuntime):
        runtime.call(shop.charge, state)

    flow = Workflow(Order).add_sequence([work, ("ship", lambda state: shop.log.append(f"ship {state['order']}"))])
    flow.add_conditional_edges(START, lambda state: [Send("work", {"order": order}) for order in "AB"], ["work"])
    graph = flow.add_edge("ship", END).compile(InMemorySaver(), interrupt_before=["ship"])
    graph.invoke({}, THREAD)
    graph.update_state(THREAD, {"order": "C"})
    graph.update_state(THREAD, {"order": "D"})
    graph.invoke(None, THREAD)
    assert sorted(shop.log) == ["charge A", "charge B", "ship D"]


def test_a_fork_holds_a_repeat_of_its_own_doubtful_write():
    paid = []

    def pay(order: str) -> None:
        """Pay for an order."""
        paid.append(order)
        if order == "B":
            raise TimeoutError

    def work(state, runtime: NodeRuntime):
        for _ in range(2 if state["order"] == "B" else 1):
            with contextlib.suppress(ToolError):
                runtime.call(pay, {"order": state["order"]})

    graph = flow_of(work).compile(InMemorySaver())
    graph.invoke({"order": "A"}, THREAD)
    before = next(state for state in graph.get_state_history(THREAD) if state.next == ("work",))
    [question] = graph.invoke(None, graph.update_state(before.config, {"order": "B"}))["__interrupt__"]
    result = graph.invoke(Command(resume={question.id: {"type": "approve"}}), THREAD)
    assert ("__interrupt__" in result, paid) == (False, ["A", "B"])


def test_asking_in_a_workflow_needs_a_model():
    def work(state, runtime: NodeRuntime):
        runtime.ask("Which order?")

    with pytest.raises(AuthorError, match="model=chat_model"):
        flow_of(work).compile().invoke({})


def test_an_agents_node_calls_a_tool_object_under_the_agents_policy(shop):
    @node(after="answer")
    def send(state, runtime):
        runtime.call(shop.ship, {"order": "A"})

    policy = ToolPolicy(needs_approval=True)
    agent = build_agent(ScriptedModel(["Hi."]), nodes=[send], tool_policy=policy, checkpointer=InMemorySaver())
    paused = agent.invoke("Hi.", THREAD)
    assert not shop.log
    assert [write.tool for write in agent.invoke(approving(paused), THREAD)["ledger"]] == ["ship"]


def test_a_tools_update_of_the_state_leaves_with_the_nodes(invoke):
    def file_receipt(runtime: ToolRuntime) -> Command:
        """File a receipt."""
        return Command(update={"receipts": [runtime.state["order"]], "order": "the tool's"})

    def work(state, runtime: NodeRuntime):
        runtime.call(file_receipt)
        return {"receipts": ["B"], "order": "the node's"}

    result = invoke(flow_of(work).compile(), {"order": "A"})
    assert (result["receipts"], result["order"]) == (["A", "B"], "the node's")


def test_a_cached_node_leaves_the_runs_own_accounts(shop, invoke):
    def pay(state, runtime: NodeRuntime):
        runtime.call(shop.charge, {"order": state["order"]})

    flow = Workflow(Order).add_node(pay).add_edge(START, "pay").add_edge("pay", "rate").add_edge("rate", END)
    flow.add_node("rate", lambda state: {"receipts": [len(shop.log)]}, cache_policy=CachePolicy(key_func=lambda _: ""))
    graph = flow.compile(cache=InMemoryCache())
    invoke(graph, {"order": "Ann's"})
    second = invoke(graph, {"order": "Bob's"})
    assert (second["receipts"], [write.args for write in second["ledger"]]) == ([1], [{"order": "Bob's"}])
    assert "Ann" not in repr(second)


WAYS = {
    "invoke": lambda model: model.invoke("Draft it.").text,
    "stream": lambda model: "".join(chunk.text for chunk in model.stream("Draft it.")),
    "batch": lambda model: model.batch(["Draft it."])[0].text,
    "chain": lambda model: (model | StrOutputParser()).invoke("Draft it."),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_person_gets_the_draft_that_they_approved(invoke, way):
    model = ScriptedModel(["first draft", "second draft", "third draft"])

    def work(state):
        while interrupt(draft := WAYS[way](model)) != "yes":
            pass
        return {"order": draft}

    graph = flow_of(work).compile(InMemorySaver())
    invoke(graph, {}, THREAD)
    [question] = invoke(graph, Command(resume="no"), THREAD)["__interrupt__"]
    result = invoke(graph, Command(resume="yes"), THREAD)
    assert (question.value, result["order"], result["usage"].model_calls) == ("second draft", "second draft", 2)
    assert sum(isinstance(record, ModelCall) for record in result["trace"]) == 2


def test_an_async_node_of_an_agent_gets_its_drafts_again():
    model = ScriptedModel(["a", "b", "c", "d"])

    @node(after="answer")
    async def confirm(state):
        draft = (await model.ainvoke("x")).text + "".join([chunk.text async for chunk in model.astream("x")])
        interrupt(draft)
        return {"answer": draft}

    agent = build_agent(ScriptedModel(["Hi."]), nodes=[confirm], checkpointer=InMemorySaver())
    [question] = asyncio.run(agent.ainvoke("Hi.", THREAD))["__interrupt__"]
    assert asyncio.run(agent.ainvoke(Command(resume={question.id: "ok"}), THREAD))["answer"] == "ab"


def test_a_retry_gets_a_new_reply_until_the_node_has_acted_on_one(shop, invoke):
    model, outages = ScriptedModel(["unusable", "A", "B"]), [ConnectionError()]

    def work(state, runtime: NodeRuntime):
        if (order := model.invoke("Which order?").text) == "unusable":
            raise ConnectionError
        runtime.call(shop.ship, {"order": order})
        if outages:
            raise outages.pop()

    invoke(flow_of(work, retry_policy=RETRY).compile(), {})
    assert shop.log == ["ship A"]


def test_a_graphs_own_tool_calls_count_against_the_budget(shop, invoke):
    def guest():
        return create_agent(ScriptedModel([[call("ship", order=order) for order in "ABC"], "Done."]), [shop.ship])

    def flow():
        steps = Workflow(Order).add_agent("guest", guest(), task="Ship.", into="order")
        return steps.add_edge(START, "guest").add_edge("guest", END)

    with pytest.raises(AgentStopped, match="2 tool calls"):
        invoke(flow().compile(budget=Budget(tool_calls=2)), {})
    assert len(shop.log) <= 2
    assert invoke(flow().compile(), {})["usage"].tool_calls == 3


def test_an_agent_that_a_node_invokes_counts_each_call_once(shop, invoke):
    agent = build_agent(ScriptedModel([call("ship", order="A"), "Done."]), [shop.ship])
    usage = invoke(flow_of(lambda state: {"order": agent.invoke("Ship.")["answer"]}).compile(), {})["usage"]
    assert (usage.model_calls, usage.tool_calls) == (2, 1)
