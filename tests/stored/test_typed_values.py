"""A user's value comes out of a checkpoint as it went in."""

import asyncio
import dataclasses
import enum
import json
import operator
import sqlite3
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, time
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID

import httpx
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
    create_model,
    model_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from tests.kit import THREAD
from tests.stored.test_large_values import Masking
from wayline import Workflow, build_agent
from wayline.engine.run.snapshots import read_state
from wayline.engine.run.sync_async import run_blocking
from wayline.errors import AuthorError
from wayline.serve import Settings, create_app
from wayline.testing import ScriptedModel, call

T = TypeVar("T")
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Level(enum.StrEnum):
    LOW = "low"
    HIGH = "high"


class Price(BaseModel):
    cents: Cents = Field(0, alias="inEuros")


class Sale(Price):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow")
    sold_with: Any = None
    city: str = Field("", validation_alias=AliasPath("address", "city"))

    @computed_field
    @property
    def euros(self) -> float:
        return self.cents / 100


class Page(BaseModel, Generic[T]):
    items: list[T]
    first: Price | None = None


class Prices(RootModel[list[Price]]):
    pass


class Fields(BaseModel):
    link: HttpUrl = "https://example.com/a"
    dsn: pydantic.PostgresDsn = "postgres://a,b/db"
    size: pydantic.ByteSize = "1KB"
    share: Fraction = "1/3"
    by_day: dict[date, Decimal] = {"2020-01-02": "1.10"}
    by_level: dict[Level, tuple[int, ...]] = {"low": [1]}
    key: SecretStr = "hidden"
    model_config = ConfigDict(validate_default=True)


@dataclasses.dataclass(frozen=True, slots=True)
class Fee:
    cents: int
    on: Any = None
    tries: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents * 100)


@pydantic.dataclasses.dataclass
class Tip:
    cents: Cents = Field(0, alias="inEuros")


class Pair(NamedTuple):
    left: Any
    right: Any


DECLARED = Sale | Page[Price] | Prices | Fields | Fee | Tip | Pair | Level


def described(value):
    """Return what tells two values apart, where `==` takes a `Counter` for a dict and `Level.LOW` for a text."""
    return value, repr(value), getattr(value, "model_fields_set", None)


def sqlite(serde=None):
    return SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False), serde=serde)


def strict():
    return JsonPlusSerializer(allowed_msgpack_modules=None)


def holder(hint, saver, value=None, kind=Workflow):
    """Return a graph that stores `value`, pauses, and then copies it to `seen`."""
    flow = kind(TypedDict("State", {"value": hint, "seen": Any}, total=False))
    flow.add_node("put", lambda state: {"value": value})
    flow.add_node("wait", lambda state: interrupt("Go on?") and {"seen": state["value"]})
    return flow.add_edge(START, "put").add_edge("put", "wait").add_edge("wait", END).compile(saver)


def stored(hint, value, saver=None, kind=Workflow):
    saver = saver or InMemorySaver()
    holder(hint, saver, value, kind).invoke({}, THREAD)
    return saver


def loaded(hint, saver):
    return holder(hint, saver).get_state(THREAD).values["value"]


def all_bytes(saver):
    return repr([saver.storage, saver.writes, saver.blobs])


numbers = st.integers(-9, 9)
prices = st.builds(Price) | st.builds(Price, inEuros=numbers)
keys = (
    st.text(max_size=3)
    | numbers
    | st.just(10**20)
    | st.dates()
    | st.sampled_from([*Level, UUID(int=1), (1, Level.LOW), Fee(1)])
)
leaves = st.one_of(
    st.none() | st.booleans() | st.binary(max_size=3) | keys | prices,
    st.builds(Fields) | st.builds(Tip, inEuros=numbers) | st.builds(Prices, st.lists(prices, max_size=2)),
    st.builds(Page[Price], items=st.lists(prices, max_size=2), first=st.builds(Sale, inEuros=numbers)),
    st.builds(Counter, st.lists(keys, max_size=3)) | st.builds(frozenset, st.lists(keys, max_size=1)),
    st.sampled_from([{"wayline:packed:": "[]"}, [__name__, "Price", {"inEuros": 1}, {"path": "Price"}], "x" * 70_000]),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3).map(kind) for kind in (list, tuple, lambda items: deque(items, 5))),
        *(st.dictionaries(keys, inner, max_size=2).map(kind) for kind in (dict, OrderedDict)),
        st.dictionaries(keys, inner, max_size=2).map(lambda items: defaultdict(list, items)),
        st.builds(Sale, inEuros=numbers, soldWith=inner, address=st.just({"city": "Oslo"}), note=inner),
        st.builds(Fee, numbers, inner) | st.builds(Pair, inner, inner),
    ),
    max_leaves=6,
)
SAVERS = {
    "memory": InMemorySaver,
    "sqlite": sqlite,
    "strict and encrypted": lambda: sqlite(EncryptedSerializer(Masking(), strict())),
}


@pytest.mark.parametrize("make", SAVERS.values(), ids=SAVERS)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(value=values)
def test_any_value_comes_back_as_it_went_in(make, value):
    class State(TypedDict, total=False):
        value: DECLARED
        early: Any
        seen: Annotated[list, operator.add]

    flow = Workflow(State).add_node("put", lambda state: {"value": value}).add_edge(START, "put")
    flow.add_node("early", lambda state: {"early": value}).add_edge("early", END)
    flow.add_node("sent", lambda item: {"seen": [item["it"], interrupt([value])[0]]}).add_edge("sent", END)
    flow.add_conditional_edges("put", lambda state: ["early", Send("sent", {"it": value})], ["early", "sent"])
    graph = flow.compile(make())
    graph.invoke({}, THREAD)
    paused = graph.get_state(THREAD)
    result = graph.invoke(Command(resume={paused.interrupts[0].id: [value]}), THREAD)
    past = [state.values["value"] for state in graph.get_state_history(THREAD) if "value" in state.values]
    found = [paused.values["value"], *paused.interrupts[0].value, result["early"], *result["seen"], *past]
    assert [described(each) for each in found] == [described(value)] * 7


def test_building_a_graph_changes_no_class():
    class User(BaseModel):
        is_admin: bool = Field(False, alias="_internal")

    build_agent(ScriptedModel(), output=User, checkpointer=InMemorySaver())
    stored(User, User())
    assert (User.model_config, User.model_validate({"is_admin": True}).is_admin) == ({}, False)


def test_a_time_with_pydantics_own_zone():
    value = pydantic.TypeAdapter(time).validate_python("10:00+02:00")
    assert loaded(time, stored(time, value)) == value


def test_an_extra_field_never_takes_the_place_of_a_field_of_its_name():
    value = Sale(cents=7)
    assert (value.cents, value.model_extra) == (0, {"cents": 7})
    assert described(loaded(Sale, stored(Sale, value))) == described(value)


def test_an_agents_output_and_a_tools_update_survive_a_pause(run):
    class Tag(BaseModel):
        cents: Cents = Field(0, alias="inEuros")

    class State(TypedDict, total=False):
        tags: tuple[Tag, ...]

    def tag() -> Command:
        """Tag it."""
        return Command(update={"tags": (Tag(inEuros=5),)})

    def pay() -> str:
        """Pay."""
        return "paid"

    def agent(*script):
        model = ScriptedModel(lambda seen: script[0] if len(seen) < 3 and script else '{"inEuros": 2}')
        return build_agent(model, [tag, pay], output=Tag, state_schema=State, approve=["pay"], checkpointer=saver)

    saver = InMemorySaver()
    (question,) = run(agent([call("tag"), call("pay")]), "Go", THREAD)["__interrupt__"]
    saver.serde = strict()  # as in a new process
    result = run(agent(), Command(resume={question.id: {"type": "approve"}}), THREAD)
    for each in (result, agent().get_state(THREAD).values):
        assert (each["tags"], each["output"]) == ((Tag(inEuros=5),), Tag(inEuros=2))


def box(kind):
    class Box(BaseModel):
        item: kind

    return Box


def test_classes_of_one_name_are_told_apart():
    first, second, saver = box(int), box(str), InMemorySaver()
    both = [second(item="a"), first(item=1)]
    assert loaded(list[first | second], stored(list[first | second], both)) == both
    graphs = {kind: holder(kind, saver, kind.model_construct(item=1)) for kind in (first, second)}
    for kind, graph in graphs.items():
        graph.invoke({}, {"configurable": {"thread_id": id(kind)}})
    for kind, graph in graphs.items():
        assert type(graph.get_state({"configurable": {"thread_id": id(kind)}}).values["value"]) is kind


def test_a_subclass_that_a_function_defines():
    class Rebate(Price):
        code: str

    value = Page[Price](items=[Rebate(inEuros=1, code="A")])
    assert loaded(Page[Price], stored(Page[Price], value)) == value


@pytest.mark.parametrize("is_model", [True, False])
def test_a_class_may_change_between_deploys(is_model, caplog):
    def version(**fields):
        if is_model:
            return create_model("Bill", __config__={"extra": "forbid"}, **fields)
        return dataclasses.make_dataclass("Bill", [(name, *field) for name, field in fields.items()])

    old, needed = version(total=(int, 0), note=(str, "")), (int, ...) if is_model else (int,)
    saver = stored(old, old(total=5, note="n"))
    new = version(total=(int, 0), tax=(int, 3))
    assert loaded(new, saver) == new(total=5, tax=3)
    assert loaded(version(tax=needed, total=(int, 0)), saver) == {"total": 5, "note": "n"}
    assert "has gained the field 'tax', which needs a default" in caplog.text
    saver.serde = JsonPlusSerializer()
    assert loaded(Any, saver) == {"total": 5, "note": "n"}


def test_an_allowlist_keeps_out_what_the_graph_has_not_declared(caplog):
    saver = stored(Any, [Sale(inEuros=1), Fee(1), Level.LOW, Price(inEuros=2)], InMemorySaver(serde=strict()))
    sale, fee = {"cents": 100, "sold_with": None, "city": ""}, {"cents": 100, "on": None, "tries": 0}
    assert described(loaded(Price, saver)) == described([sale, fee, "low", Price(inEuros=2)])
    assert f"{__name__}.Sale is loaded as plain data" in caplog.text


def test_what_a_class_keeps_out_of_its_dump_is_not_stored():
    class Login(BaseModel):
        cents: Cents
        token: str = Field("", exclude=True)
        _client: Any = PrivateAttr(None)

        @model_validator(mode="after")
        def connect(self):
            self._client = f"private {self.cents}"
            return self

    class Vault(BaseModel):
        keys: Annotated[list[SecretStr], PlainSerializer(lambda keys: ["masked"])]

    saver = stored(Login | Vault, [Login(cents=5, token="hunter1"), Vault(keys=["hunter2"])])
    login, vault = loaded(Login | Vault, saver)
    assert (login.cents, login.token, login._client, type(vault)) == (500, "", "private 500", Vault)
    assert "hunter" not in all_bytes(saver)
    assert "private" not in all_bytes(saver)


def test_a_dataclass_gets_its_other_attributes_again():
    @dataclasses.dataclass
    class Till:
        cents: int

        def __post_init__(self):
            self.cents *= 100
            self.lock = threading.Lock()

    till = loaded(Till, stored(Till, Till(5)))
    assert (till.cents, till.lock.locked()) == (500, False)


def test_a_field_that_only_its_class_can_serialize():
    class Hex:
        def __init__(self, text):
            self.text = text

    class Paint(BaseModel):
        color: Annotated[Hex, PlainValidator(Hex), PlainSerializer(lambda color: color.text)] = Field(alias="Color")
        cents: Cents

    paint = loaded(Paint, stored(Paint, Paint(Color="fff", cents=5)))
    assert (paint.color.text, paint.cents) == ("fff", 500)
    with pytest.raises(TypeError, match="not msgpack serializable: Hex"):
        stored(Any, (Hex("fff"),))


class Old(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    paid_by: str = "nobody"
    unit_prices: dict[str, list[Price]] = {}


@pytest.mark.parametrize("serde", [JsonPlusSerializer, strict])
@pytest.mark.parametrize(
    "value",
    [
        Old(paidBy="Ann", unitPrices={"a": [{"inEuros": 5}]}),
        Fee(5, [Price(inEuros=5)]),
        Tip(inEuros=5),
        Prices([{"inEuros": 5}]),
    ],
)
def test_what_was_stored_by_field_names_opens_whole_and_resumes(value, serde):
    saver = stored(Any, [value], sqlite(), kind=StateGraph)  # the releases left values to LangGraph's serializer
    saver.serde = serde()
    graph = holder(Old | DECLARED, saver)
    assert graph.get_state(THREAD).values["value"] == graph.invoke(Command(resume=True), THREAD)["seen"] == [value]


def test_a_thread_is_read_without_its_graph():
    saver = InMemorySaver()
    for output, expected in [(Price, Price(inEuros=5)), (box(int), {"item": 1})]:
        model = ScriptedModel(lambda seen: '{"inEuros": 5, "item": 1}')
        build_agent(model, output=output, checkpointer=saver).invoke("Go", THREAD)
        saver.serde = JsonPlusSerializer()
        assert run_blocking(read_state(saver, "t")).values["output"] == expected


@pydantic.dataclasses.dataclass
class Author:
    name: str = Field("", alias="theName")


class Source(BaseModel):
    author: Author | None = None
    link: HttpUrl | None = Field(None, alias="theLink")


def test_an_agents_output_in_a_plain_graph(run):
    class State(MessagesState):
        output: Source

    given = {"theLink": "https://example.com/", "author": {"theName": "Ann"}}
    agent = build_agent(ScriptedModel(lambda seen: json.dumps(given)), output=Source)
    graph = StateGraph(State).add_node("agent", agent).add_edge(START, "agent").compile(saver := InMemorySaver())
    run(graph, {"messages": ["Cite it."]}, THREAD)
    assert graph.get_state(THREAD).values["output"] == Source(**given)
    saver.serde = JsonPlusSerializer()  # a new process, in which the agent has not run yet
    assert graph.get_state(THREAD).values["output"] == Source(**given)


@pytest.mark.parametrize(("is_nested", "own"), [(False, None), (True, None), (False, False)])
def test_a_plain_graph_keeps_an_agents_output_in_a_process_where_the_agent_has_not_run(run, is_nested, own):
    class State(MessagesState):
        output: Price

    agent = build_agent(ScriptedModel(['{"inEuros": 5}']), output=Price, checkpointer=own)
    if is_nested:
        agent = StateGraph(State).add_node("inner", agent).add_edge(START, "inner").compile()
    flow = StateGraph(State).add_sequence([("agent", agent), ("wait", lambda state: interrupt("Go on?") and {})])
    graph = flow.add_edge(START, "agent").compile(saver := InMemorySaver())
    run(graph, {"messages": ["Quote it."]}, THREAD)
    saver.serde = JsonPlusSerializer()
    assert run(graph, Command(resume=True), THREAD)["output"] == Price(inEuros=5)
    saver.serde = JsonPlusSerializer()
    assert graph.get_state(THREAD).values["output"] == Price(inEuros=5)


def test_a_serializer_that_would_lose_an_aliased_field_is_refused():
    class Wrapping:
        inner = JsonPlusSerializer()
        dumps_typed, loads_typed = inner.dumps_typed, inner.loads_typed

    with pytest.raises(AuthorError, match=r"Wrapping would lose Source\.link"):
        holder(Source, InMemorySaver(serde=Wrapping()))
    assert loaded(Level, stored(Level, Level.LOW, InMemorySaver(serde=Wrapping()))) is Level.LOW


def test_a_plain_subgraph_in_a_workflow(run):
    value = (Counter("aab"), Price(inEuros=5))
    flow = Workflow(TypedDict("State", {"seen": Any})).add_node("inner", holder(Any, None, value, StateGraph))
    graph = flow.add_edge(START, "inner").add_edge("inner", END).compile(InMemorySaver())
    (question,) = run(graph, {}, THREAD)["__interrupt__"]
    assert described(run(graph, Command(resume={question.id: True}), THREAD)["seen"]) == described(value)


def test_another_graph_on_the_checkpointer_stores_what_it_did():
    saver, value = stored(Price, Price()), (Counter("a"), Fee(1))
    assert saver.serde.dumps_typed(value) == JsonPlusSerializer().dumps_typed(value)
    assert type(InMemorySaver().serde) is JsonPlusSerializer


def test_a_subclass_of_the_serializer_keeps_its_own_work():
    class Reversing(JsonPlusSerializer):
        def dumps_typed(self, obj):
            kind, data = super().dumps_typed(obj)
            return kind, data[::-1]

        def loads_typed(self, data):
            return super().loads_typed((data[0], data[1][::-1]))

    saver = stored(Price, Price(inEuros=5), InMemorySaver(serde=Reversing()))
    assert loaded(Price, saver) == Price(inEuros=5)
    assert "soruEni" in all_bytes(saver)


def test_a_serializer_with_a_loader_of_its_own_is_left_alone():
    serde = JsonPlusSerializer(__unpack_ext_hook__=lambda code, data: None)
    assert holder(Price, InMemorySaver(serde=serde)).checkpointer.serde is serde


def test_an_enum_is_not_left_to_a_checkpointer_that_keeps_text_apart():
    class Inlining(InMemorySaver):  # as PostgreSQL's does
        def put(self, config, checkpoint, *rest):
            values = {
                key: str(each) if isinstance(each, str) else each for key, each in checkpoint["channel_values"].items()
            }
            return super().put(config, {**checkpoint, "channel_values": values}, *rest)

    assert loaded(Level, stored(Level, Level.LOW, Inlining())) is Level.LOW


def test_a_cached_node_gives_the_same_value():
    made = []
    flow = Workflow(TypedDict("State", {"price": Price}, total=False))
    flow.add_node("quote", lambda state: made.append(1) or {"price": Price(inEuros=5)}, cache_policy=CachePolicy())
    graph = flow.add_edge(START, "quote").add_edge("quote", END).compile(cache=InMemoryCache())
    assert ([graph.invoke({})["price"] for _ in range(2)], made) == ([Price(inEuros=5)] * 2, [1])


def test_a_served_thread_resumes_with_its_values_after_a_restart(tmp_path):
    value = (Page[Price](items=[Price(inEuros=5)]), Source(theLink="https://example.com/"), Counter("aab"))

    async def serve(**body):
        flow = Workflow(TypedDict("State", {"value": tuple[Page[Price], Source, Counter], "same": bool}, total=False))
        flow.add_node("put", lambda state: {"value": value}).add_edge(START, "put").add_edge("put", "wait")
        flow.add_node("wait", lambda state: interrupt("Go on?") and {"same": repr(state["value"]) == repr(value)})
        app = create_app({"flow": flow.add_edge("wait", END).compile()}, Settings(db=str(tmp_path / "db")))
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost:8000")
        async with app.router.lifespan_context(app), client:
            body |= {"assistant_id": "flow", "if_not_exists": "create"}
            return (await client.post("/threads/t/runs/wait", json=body)).json()

    (question,) = asyncio.run(serve(input={}))["__interrupt__"]
    result = asyncio.run(serve(command={"resume": {question["id"]: True}}))
    assert (result["same"], result["value"][2]) == (True, {"a": 2, "b": 1})
