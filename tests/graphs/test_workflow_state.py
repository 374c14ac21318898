"""What passes between a workflow's state, its agents and the checkpointer."""

import asyncio
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from functools import reduce
from typing import Annotated, Any, Literal, TypedDict

import pytest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, convert_to_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tests.kit import THREAD, Shop, records
from wayline import Plan, ToolPolicy, Workflow, build_agent, build_team
from wayline.errors import AuthorError
from wayline.events import Usage, Write
from wayline.testing import ScriptedModel, call


def flow_of(state, script, agent=None, **step):
    flow = Workflow(state).add_agent("ask", build_agent(ScriptedModel(script), **(agent or {})), **step)
    return flow.add_edge(START, "ask").add_edge("ask", END).compile(InMemorySaver())


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("messages", Annotated[list[AnyMessage], add_messages]),
        ("chat", Annotated[list, add_messages]),
        ("chat", Annotated[Sequence[BaseMessage], operator.add]),
        ("chat", list[AnyMessage]),
        ("messages", list),
    ],
)
@pytest.mark.parametrize("part", [None, "answer", "messages"])
def test_a_conversation_gets_the_answer_once_and_as_a_reply(run, key, hint, part):
    state = TypedDict("Chat", {key: hint})
    flow = flow_of(state, ["Hello."], inputs={"messages": key}, into={part: key} if part else key)
    _, reply = run(flow, {key: [("user", "Hi")]}, THREAD)[key]
    assert (reply.type, reply.text) == ("ai", "Hello.")


def test_a_key_that_is_no_conversation_gets_text_whatever_its_name():
    flow = flow_of(TypedDict("Mail", {"messages": str}), ["Hello."], task="Greet", into="messages")
    assert flow.invoke({}, THREAD)["messages"] == "Hello."


def test_the_messages_stream_shows_the_answer_once():
    flow = flow_of(MessagesState, ["Hello."], inputs={"messages": "messages"}, into="messages")
    chunks = flow.stream({"messages": ["Hi"]}, THREAD, stream_mode="messages", subgraphs=True)
    assert "".join(message.text for _, (message, _) in chunks if message.type != "human") == "Hello."


def test_a_key_that_goes_in_and_comes_back_is_not_added_to_itself(run):
    class Cart(TypedDict):
        items: Annotated[list[str], operator.add]
        cost: Annotated[int, operator.add]
        dearest: Annotated[int, lambda old, new: max(old, new)]

    def put() -> Command:
        return Command(update={"items": ["jam"], "cost": 3, "dearest": 3})

    keys = {key: key for key in Cart.__annotations__}
    agent = {"tools": [put], "state_schema": Cart}
    flow = flow_of(Cart, [call("put"), "Done."], agent, task="Add jam", inputs=keys, into=keys)
    result = run(flow, {"items": ["tea"], "cost": 2, "dearest": 2}, THREAD)
    assert [result[key] for key in keys] == [["tea", "jam"], 5, 3]


def merged(old, new):
    return {key: old.get(key, 0) + new.get(key, 0) for key in old | new}


def through(hint, writes, kind=StateGraph, names=("one",), child_hint=None, pauses=False):
    """Build a workflow whose key `due` goes through child graphs side by side, in which each write has a node."""
    inner = kind(TypedDict("Inner", {"due": child_hint or hint})).add_edge(START, "0")
    for number, write in enumerate(writes):

        def add(state, write=write, number=number):
            if pauses and number == len(writes) - 1:
                interrupt("Go on?")
            return {"due": write}

        inner.add_node(str(number), add).add_edge(str(number), str(number + 1) if number + 1 < len(writes) else END)
    flow = Workflow(TypedDict("Bill", {"due": hint}))
    for name in names:
        flow.add_agent(name, ToolPolicy(read_only=True)(inner.compile()), inputs={"due": "due"}, into={"due": "due"})
        flow.add_edge(START, name).add_edge(name, END)
    return flow.compile(InMemorySaver())


@pytest.mark.parametrize("kind", [StateGraph, Workflow])
@pytest.mark.parametrize("names", [["one"], ["one", "two"]])
@pytest.mark.parametrize(
    ("kind_of_value", "reducer", "given", "writes"),
    [
        (Decimal, operator.add, Decimal(100), [Decimal(5), Decimal("0.5")]),
        (float, operator.add, 0.1, [0.2, 0.7]),
        (timedelta, operator.add, timedelta(1), [timedelta(2), timedelta(3)]),
        (Counter, operator.add, Counter(a=1), [Counter(a=2), Counter(b=1)]),
        (dict, merged, {"a": 1}, [{"a": 2}, {"b": 1}]),
        (list, lambda old, new: new + old, ["a"], [["b"], ["a"]]),
        (list, lambda old, new: (old + new)[-3:], ["a", "b"], [["c"], ["d"]]),
        (str, operator.add, "a", ["a", "b"]),
        (int, operator.xor, 5, [1, 8]),
    ],
)
def test_a_key_that_comes_back_gets_the_childs_own_writes(run, kind, names, kind_of_value, reducer, given, writes):
    graph = through(Annotated[kind_of_value, reducer], writes, kind=kind, names=names, pauses=True)
    asked = run(graph, {"due": given}, THREAD)["__interrupt__"]
    result = run(graph, Command(resume={question.id: True for question in asked}), THREAD)
    assert (result["due"], result["ledger"]) == (reduce(reducer, writes * len(names), given), [])


def test_a_child_that_overwrites_a_key_overwrites_it_in_the_workflow(run):
    graph = through(Annotated[int, operator.add], [1, Overwrite(7), 2])
    assert run(graph, {"due": 100}, THREAD)["due"] == 9


@pytest.mark.parametrize(("names", "total"), [(["one"], 103), (["one", "two"], 106)])
def test_children_that_began_before_their_writes_were_kept_give_what_they_added(monkeypatch, names, total):
    with monkeypatch.context() as released:
        released.setattr("wayline.nodes.agent_node.keeping_writes", lambda graph, keys: graph)
        old = through(Annotated[int, operator.add], [1, 2], names=names, pauses=True)
    asked = old.invoke({"due": 100}, THREAD)["__interrupt__"]
    new = through(Annotated[int, operator.add], [1, 2], names=names, pauses=True)
    answers = Command(resume={question.id: True for question in asked})
    assert new.copy({"checkpointer": old.checkpointer}).invoke(answers, THREAD)["due"] == total


@pytest.mark.parametrize(
    ("kind", "reducer", "given", "returned", "of_both"),
    [
        (list, operator.add, ["a"], ["a", "b"], ["a", "b", "b"]),
        (list, operator.iadd, ["a"], ["a"], ["a"]),
        (str, operator.add, "a", "ab", "abb"),
        (Decimal, operator.add, Decimal(100), Decimal(105), Decimal(110)),
        (float, operator.add, 0.2, 0.9, pytest.approx(1.6)),
        (int, lambda old, new: max(old, new), 2, 3, 3),
        (int, lambda old, new: max(old, new), 3, 2, 3),
        (dict, merged, {"a": 1}, {"a": 1, "b": 2}, {"a": 1, "b": 4}),
    ],
)
def test_a_child_with_no_reducer_gives_only_what_it_added(kind, reducer, given, returned, of_both):
    graph = through(Annotated[kind, reducer], [returned], names=["one", "two"], child_hint=kind)
    assert graph.invoke({"due": given}, THREAD)["due"] == of_both


def test_a_key_that_comes_back_with_a_value_that_its_reducer_cannot_make_is_refused():
    graph = through(Annotated[list, operator.add], [["b"]], child_hint=list)
    with pytest.raises(AuthorError, match="Give 'due' the same reducer"):
        graph.invoke({"due": ["a"]}, THREAD)


def test_two_functions_with_the_same_code_are_one_reducer():
    twins = through(Annotated[int, lambda old, new: old ^ new], [1], child_hint=Annotated[int, lambda a, b: a ^ b])
    assert twins.invoke({"due": 5}, THREAD)["due"] == 4


def test_a_conversation_that_comes_back_gets_only_its_new_messages(run):
    def recent(state):
        return {"messages": [*state["messages"][-1:], "Briefly"]}

    class Chat(TypedDict):
        messages: Annotated[list[AnyMessage], operator.add]

    graph = flow_of(Chat, ["Yes."], inputs=recent, into={"messages": "messages"})
    messages = run(graph, {"messages": ["One?", AIMessage("Yes."), "Two?"]}, THREAD)["messages"]
    assert [each.text for each in convert_to_messages(messages)] == ["One?", "Yes.", "Two?", "Briefly", "Yes."]


def test_a_task_shows_typed_values_as_json():
    class Seen(BaseModel):
        city: str
        on: date

    class Trips(TypedDict):
        seen: list[Seen]
        due: Decimal
        reply: str

    seen = Seen(city="Oslo", on=date(2024, 5, 1))
    task = "{seen} {seen[0].on} {due} {due:.1f}"
    graph = flow_of(Trips, [lambda messages: messages[-1].text], task=task, into="reply")
    said = graph.invoke({"seen": [seen], "due": Decimal("2.50")}, THREAD)["reply"]
    assert said == '[{"city": "Oslo", "on": "2024-05-01"}] 2024-05-01 2.50 2.5'


def test_a_dataclass_with_slots_is_a_state_and_an_update(run):
    @dataclass(slots=True)
    class Trip:
        city: str = ""
        tip: str = ""

    @dataclass(slots=True)
    class Seen:
        city: str

    def visit() -> Command:
        return Command(update=Seen("Bergen"))

    agent = {"tools": [visit], "state_schema": TypedDict("Where", {"city": str})}
    script = [call("visit"), lambda messages: next(m.text for m in messages if m.type == "human")]
    flow = flow_of(
        Trip, script, agent, task="See {city}", inputs={"city": "city"}, into={"answer": "tip", "city": "city"}
    )
    result = run(flow, Trip("Oslo"), THREAD)
    assert (result["tip"], result["city"]) == ("See Oslo", "Bergen")


@dataclass
class Tally:
    total: Annotated[int, operator.add] = 10
    log: Annotated[list[str], operator.add] = field(default_factory=lambda: ["opened"])
    extra: Annotated[list[str] | None, operator.add] = None


class TallyModel(BaseModel):
    total: Annotated[int, operator.add] = 10
    log: Annotated[list[str], operator.add] = Field(default_factory=lambda: ["opened"])
    extra: Annotated[list[str] | None, operator.add] = None


@pytest.mark.parametrize("state", [Tally, TallyModel])
def test_a_reducer_starts_empty_whatever_its_default(run, state):
    flow = Workflow(state).add_node("add", lambda state: {"total": 1, "log": ["added"]})
    with pytest.warns(UserWarning, match="has a reducer, so it starts from") as warned:
        result = run(flow.add_edge(START, "add").add_edge("add", END).compile(), {})
    assert [str(each.message).split("'")[1] for each in warned if each.category is UserWarning] == ["total", "log"]
    assert (result["total"], result["log"]) == (1, ["added"])


class Line(BaseModel):
    unit_price: int = Field(0, alias="unitPrice")
    bill: "Bill | None" = None


class Bill(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    paid_by: str = "nobody"
    lines: list[Line] = []


Line.model_rebuild()


class Order(BaseModel):
    order_id: str = Field("none", alias="orderId")
    bill: Bill | None = None


BILL = {"paidBy": "Ann", "lines": [{"unitPrice": 4, "bill": {"paidBy": "Bob", "lines": [{"unitPrice": 5}]}}]}


def test_an_output_with_aliases_reads_back_from_a_checkpoint(run):
    agent = build_agent(ScriptedModel([BILL]), output=Bill, checkpointer=InMemorySaver())
    assert run(agent, "Who paid?", THREAD)["output"] == agent.get_state(THREAD).values["output"] == Bill(**BILL)


def test_a_state_with_aliases_keeps_its_values(run):
    script = [lambda messages: BILL if "A7" in messages[-1].text else {}]
    flow = flow_of(Order, script, {"output": Bill}, task="Who paid {order_id}?", into="bill")
    run(flow, {"order_id": "A7"}, THREAD)
    assert flow.get_state(THREAD).values["bill"] == Bill(**BILL)


@pytest.mark.parametrize("into", ["votes", {"answer": "votes"}])
@pytest.mark.parametrize(
    "hint",
    [
        Annotated[list[str], operator.add],
        Annotated[Sequence[str], lambda old, new: old + new],
        Annotated[list, lambda old, new: [*old, *new]],
        Annotated[list[str], lambda old, new: [*old, new]],
        Annotated[list[str], lambda old, new: [*old, new.strip()]],
    ],
)
def test_an_answer_is_one_item_of_a_list_with_a_reducer(run, hint, into):
    graph = flow_of(TypedDict("Poll", {"votes": hint}), ["yes"], task="Vote", into=into)
    assert run(graph, {}, THREAD)["votes"] == ["yes"]


class Purge(BaseModel):
    dry_run: bool = Field(False, alias="dryRun")
    folder: str = Field("/", validation_alias=AliasChoices(AliasPath("where", 0), "dir"))
    line: Line | None = None
    seen: str = ""


def purge_flow():
    flow = Workflow(Purge).add_node("purge", lambda state: {"seen": f"{state.dry_run} {state.folder}"})
    return flow.add_edge(START, "purge").add_edge("purge", END).compile(InMemorySaver(), interrupt_before=["purge"])


@pytest.mark.parametrize("folder", [{"where": ["logs"]}, {"dir": "logs"}, {"folder": "logs"}])
@pytest.mark.parametrize("way", ["input", "command", "update_state"])
def test_a_value_by_its_alias_reaches_the_nodes(run, way, folder):
    graph, values = purge_flow(), {"dryRun": True, **folder}
    run(graph, values if way == "input" else {}, THREAD)
    if way == "update_state":
        graph.update_state(THREAD, values)
    result = run(graph, Command(update=values) if way == "command" else None, THREAD, version="v2").value
    assert result == Purge(dryRun=True, dir="logs", seen="True logs")


@dataclass
class Memo:
    topic: str
    reply: str = ""


@dataclass
class Reply:
    reply: str


def test_every_typed_stream_has_the_users_class():
    flow = Workflow(Memo, output_schema=Reply).add_edge(START, "ask").add_edge("ask", END)
    flow.add_agent("ask", build_agent(ScriptedModel(lambda messages: "Hi.")), task="{topic}", into="reply")
    graph = flow.compile(InMemorySaver())
    assert graph.invoke({"topic": "Greet"}, THREAD, version="v2").value == Reply("Hi.")
    modes = ["values", "checkpoints"]
    parts = list(graph.stream({"topic": "Again"}, THREAD, stream_mode=modes, version="v2", subgraphs=True))
    last = {(part["type"], bool(part["ns"])): part["data"] for part in parts}
    assert last["values", False] == Reply("Hi.")
    assert last["checkpoints", False]["values"] == Memo("Again", "Hi.")
    assert last["values", True]["answer"] == "Hi."
    assert graph.get_state(THREAD).values["usage"].model_calls == 1


def test_a_node_may_return_an_inner_workflows_result(run):
    class Inner(TypedDict, total=False):
        topic: str
        reply: str
        draft: str

    shop = Shop()
    inner = Workflow(Inner).add_node("draft", lambda state: {"draft": "x"}).add_edge(START, "draft")
    agent = build_agent(ScriptedModel([call("mail", to="Ann"), "Sent."]), shop.tools)
    graph = inner.add_agent("ask", agent, task="{topic}", into="reply").add_edge("draft", "ask").add_edge("ask", END)
    flow = Workflow(Memo).add_node("inner", lambda memo: graph.compile().invoke({"topic": memo.topic}))
    result = run(flow.add_edge(START, "inner").add_edge("inner", END).compile(), {"topic": "Mail Ann"})
    assert (result["reply"], result["usage"].model_calls, len(result["ledger"])) == ("Sent.", 2, 1)
    assert [record.path for record in records(result, "model")] == [("inner", "ask")] * 2


OWN = {
    "ledger": (list, [100]),
    "plan": (str, "premium"),
    "output": (str, "report.pdf"),
    "passed": (bool, True),
    "usage": (Any, 7),
    "trace": (Annotated[list[str], operator.add], ["opened"]),
    "answer": (int, 42),
    "task": (dict, {"id": 7}),
    "attachments": (list[str], ["cv.pdf"]),
}


def chart() -> bytes:
    """Draw the chart."""
    return b"\x89PNG\r\n\x1a\n" + bytes(range(100))


def child_of(kind):
    script = ["chart()", "Hi."] if kind == "planner" else [call("chart"), "Hi."]
    agent = build_agent(ScriptedModel(script), [chart], strategy="rewoo" if kind == "planner" else "react")
    if kind == "workflow":
        flow = Workflow(MessagesState).add_agent("ask", agent, inputs={"messages": "messages"}, into="messages")
        return flow.add_edge(START, "ask").add_edge("ask", END).compile()
    if kind == "team":
        other = build_agent(ScriptedModel([]), name="other", description="Helps.")
        return build_team([build_agent(ScriptedModel(script), [chart], description="Draws."), other])
    return agent.with_retry() if kind == "bound" else agent


@pytest.mark.parametrize("parent", [StateGraph, Workflow])
@pytest.mark.parametrize("kind", ["agent", "planner", "team", "workflow", "bound"])
def test_a_graph_as_a_node_leaves_its_parents_own_keys_alone(run, parent, kind):
    hints = {"messages": Annotated[list, add_messages], **{key: hint for key, (hint, _) in OWN.items()}}
    flow = parent(TypedDict("Parent", hints)).add_node("child", child_of(kind))
    values = {key: value for key, (_, value) in OWN.items()}
    result = run(flow.add_edge(START, "child").add_edge("child", END).compile(), {"messages": ["Hello"], **values})
    assert result.pop("messages")[-1].text == "Hi."
    assert result == values


def test_an_agent_as_a_node_takes_a_text_that_is_sent_to_it():
    flow = StateGraph(MessagesState).add_node("child", child_of("agent"))
    result = flow.add_conditional_edges(START, lambda state: Send("child", "Draw")).compile().invoke({"messages": []})
    assert (result["messages"][0].text, result["messages"][-1].text) == ("Draw", "Hi.")


def test_a_parents_own_keys_outlast_a_stream_of_callback_events():
    flow = StateGraph(TypedDict("Parent", {"messages": list, "ledger": list})).add_node("child", child_of("agent"))
    events = flow.add_edge(START, "child").compile().astream_events({"messages": ["Hello"], "ledger": [100]})

    async def last():
        return [event async for event in events][-1]

    assert asyncio.run(last())["data"]["output"]["ledger"] == [100]


def test_a_parent_gets_the_keys_that_it_declares_as_an_agent_does(run):
    class Parent(TypedDict, total=False):
        task: str
        answer: str | None
        stop_reason: Literal["done", "failed"]
        plan: Plan | None
        usage: Usage
        ledger: list[Write]
        attachments: dict

    result = run(StateGraph(Parent).add_node("child", child_of("planner")).add_edge(START, "child").compile(), "Draw")
    assert result.keys() == Parent.__annotations__.keys()
    assert (result["task"], result["answer"], result["ledger"][0].tool) == ("Draw", "Hi.", "chart")


def test_an_agent_as_a_plain_node_of_a_workflow_is_in_its_accounts(run):
    flow = Workflow(MessagesState).add_node("child", child_of("agent")).add_edge(START, "child").add_edge("child", END)
    result = run(flow.compile(), {"messages": ["Hello"]})
    assert (len(records(result, "model")), len(result["ledger"]), len(result["attachments"])) == (2, 1, 1)


def test_a_node_that_invokes_an_agent_has_its_whole_result_and_may_return_it(run):
    def ask(state):
        result = child_of("planner").invoke("Draw")
        assert result["plan"].steps and result["ledger"] and result["attachments"]
        return result

    flow = Workflow(TypedDict("Parent", {"answer": str, "plan": str, "output": str})).add_node(ask)
    result = run(flow.add_edge(START, "ask").add_edge("ask", END).compile(), {"plan": "premium", "output": "o.pdf"})
    assert (result["answer"], result["plan"], result["output"]) == ("Hi.", "premium", "o.pdf")


def test_a_model_inside_the_state_still_takes_only_its_aliases():
    class Account(BaseModel):
        is_admin: bool = Field(False, alias="_internal")

    class Visit(BaseModel):
        page_name: str = Field("", alias="pageName")
        account: Account

    seen = []
    flow = Workflow(Visit).add_node("look", seen.append).add_edge(START, "look").add_edge("look", END)
    flow.compile().invoke({"pageName": "home", "account": {"is_admin": True}})
    assert seen == [Visit(pageName="home", account=Account())]
