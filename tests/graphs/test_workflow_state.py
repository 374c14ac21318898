"""What passes between a workflow's state, its agents and the checkpointer."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AnyMessage, BaseMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, add_messages
from langgraph.types import Command, Overwrite
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tests.kit import THREAD
from wayline import Workflow, build_agent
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
def test_a_reducer_starts_from_the_default_unless_the_first_input_replaces_it(run, state):
    flow = Workflow(state).add_node("add", lambda state: {"total": 1, "log": ["added"], "extra": ["x"]})
    graph = flow.add_edge(START, "add").add_edge("add", END).compile(InMemorySaver())

    def after(given, thread):
        result = run(graph, given, {"configurable": {"thread_id": thread}})
        return result["total"], result["log"]

    assert after({}, "a") == after(state(extra=[]), "b") == (11, ["opened", "added"])
    assert after({"total": 5}, "a") == (17, ["opened", "added", "added"])
    assert after({"total": 5, "log": Overwrite([])}, "c") == (6, ["added"])
    graph.update_state({"configurable": {"thread_id": "d"}}, {"log": ["seeded"]}, as_node="add")
    assert after({}, "d") == (11, ["opened", "seeded", "added"])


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
    agent = build_agent(ScriptedModel(["Ann paid.", BILL]), output=Bill, checkpointer=InMemorySaver())
    assert run(agent, "Who paid?", THREAD)["output"] == agent.get_state(THREAD).values["output"] == Bill(**BILL)


def test_a_state_with_aliases_keeps_its_values(run):
    script = [lambda messages: messages[-1].text, lambda messages: BILL if "A7" in messages[-1].text else {}]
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
