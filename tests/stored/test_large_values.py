"""A large value is stored once, and every reader gets it whole."""

import asyncio
import random
import sqlite3
import uuid
from contextlib import ExitStack, closing
from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command
from langgraph_sdk import get_sync_client

from benchmarks.cluster import Cluster, Database
from benchmarks.processes import Server
from benchmarks.stored_growth import bytes_in_memory, bytes_in_postgres, large, using
from tests.kit import THREAD, records
from tests.stored import bulky
from wayline import Workflow, build_agent
from wayline.engine.run.large_values import Packs
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel

SIZE = 300_000
GO, APPROVE = {"task": "Go."}, {"type": "approve"}
POSTGRES = [pytest.param(name, marks=pytest.mark.outside) for name in ("postgres", "async postgres")]


class Store:
    """A checkpointer, called in its own mode."""

    def __init__(self, saver, size, loop=None):
        self.saver, self.size, self.loop = saver, size, loop
        self.thread = {"configurable": {"thread_id": str(uuid.uuid4())}}

    def call(self, graph, method, *args):
        graph = graph.copy({"checkpointer": self.saver})
        return self.loop.run(getattr(graph, f"a{method}")(*args)) if self.loop else getattr(graph, method)(*args)

    def invoke(self, graph, input):
        return self.call(graph, "invoke", input, self.thread)

    def state(self, graph):
        return self.call(graph, "get_state", self.thread)

    def history(self, graph):
        graph = graph.copy({"checkpointer": self.saver})

        async def listed():
            return [state async for state in graph.aget_state_history(self.thread)]

        return self.loop.run(listed()) if self.loop else list(graph.get_state_history(self.thread))


@pytest.fixture(scope="module")
def database():
    with Database() as database:
        yield database


@pytest.fixture(params=["memory", "sqlite", "async sqlite", *POSTGRES])
def store(request, tmp_path):
    if request.param == "memory":
        yield Store(saver := InMemorySaver(), lambda: bytes_in_memory(saver))
        return
    if "postgres" in request.param:
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        where, kinds = request.getfixturevalue("database").url, (PostgresSaver, AsyncPostgresSaver)
        with PostgresSaver.from_conn_string(where) as saver:
            saver.setup()
        before = bytes_in_postgres(where)
    else:
        where, kinds = str(tmp_path / "db"), (SqliteSaver, AsyncSqliteSaver)

    def size():
        if "postgres" in request.param:
            return bytes_in_postgres(where) - before
        with closing(sqlite3.connect(where)) as connection:
            return len(connection.serialize())

    if "async" not in request.param:
        with kinds[0].from_conn_string(where) as saver:
            yield Store(saver, size)
        return
    with asyncio.Runner() as loop:
        opened = kinds[1].from_conn_string(where)
        yield Store(loop.run(opened.__aenter__()), size, loop)
        loop.run(opened.__aexit__(None, None, None))


def fetched(values):
    return [record.value for record in records(values, "observation") if record.tool == "fetch"]


@pytest.mark.parametrize("how", ["whole", "in a text", "program", "ReAct"])
def test_a_result_that_ten_steps_use_is_stored_once_and_read_whole(store, how):
    agent = using(value := large("text", SIZE), how)
    result = store.invoke(agent, GO)
    assert (result["stop_reason"], fetched(result)) == ("done", [value])
    assert store.size() < 4 * SIZE
    assert store.state(agent).values["trace"] == result["trace"]
    history = store.history(agent)
    assert fetched(history[0].values) == [value]
    assert "wayline:packed" not in str(history)


def test_a_question_shows_a_large_argument_whole_and_the_call_gets_it_after_the_pause(store):
    (question,) = store.invoke(bulky.agent, GO)["__interrupt__"]
    assert store.state(bulky.agent).interrupts[0].value["args"] == {"data": bulky.TEXT}
    assert store.invoke(bulky.agent, Command(resume={question.id: APPROVE}))["answer"] == "whole\0True"


class Crash(BaseException):
    pass


def test_a_run_that_was_cut_short_goes_on_with_the_whole_value(store):
    log = []

    def fetch() -> str:
        """Get the data."""
        log.append("fetch")
        return bulky.TEXT

    def send(data: str, idempotency_key: str) -> str:
        """Send the data."""
        log.append(data == bulky.TEXT)
        if len(log) == 2:
            raise Crash
        return "sent"

    agent = build_agent(ScriptedModel(), [fetch, send], plan=bulky.agent.setup.plan)
    with pytest.raises(Crash):
        store.invoke(agent, GO)
    assert (store.invoke(agent, None)["answer"], log) == ("sent", ["fetch", True, True])


@pytest.mark.parametrize("strategy", ["react", "direct"])
def test_a_nul_in_a_task_and_an_answer_is_kept(store, strategy):
    agent = build_agent(ScriptedModel(["c\0d", "e"]), strategy=strategy)
    assert store.invoke(agent, {"task": "a\0b"})["answer"] == "c\0d"
    assert store.state(agent).values["answer"] == "c\0d"
    assert "a\0b" in [state.values.get("goal") for state in store.history(agent)]
    assert [message.text for message in store.invoke(agent, GO)["messages"]] == ["a\0b", "c\0d", "Go.", "e"]


class Held(TypedDict, total=False):
    value: Any
    other: Any


def holder():
    return Workflow(Held).add_node("hold", lambda state: {}).add_edge(START, "hold").add_edge("hold", END).compile()


@pytest.mark.parametrize("value", ["wayline:packed:[]", {"wayline:packed:": "[]"}, b"\1" * SIZE], ids=type)
def test_a_workflows_value_comes_back_as_it_was_even_if_it_looks_like_a_reference(store, value):
    store.invoke(flow := holder(), {"value": value})
    store.call(flow, "update_state", store.thread, {"other": bulky.TEXT})
    values = store.state(flow).values
    assert (values["value"], values["other"]) == (value, bulky.TEXT)


def test_a_plain_parent_graph_reads_its_agents_values_whole(run):
    parent = StateGraph(bulky.agent.builder.state_schema).add_node("agent", bulky.agent).add_edge(START, "agent")
    graph = parent.compile(InMemorySaver())
    (question,) = run(graph, GO, THREAD)["__interrupt__"]
    assert "wayline:packed" not in str(graph.get_state(THREAD, subgraphs=True))
    assert fetched(run(graph, Command(resume={question.id: APPROVE}), THREAD)) == [bulky.TEXT]


class Masking:
    """A cipher whose output differs each time, as a real one's does."""

    def __init__(self):
        self.seeds = random.Random(0)

    def encrypt(self, data):
        seed = self.seeds.randbytes(8)
        return "mask", seed + self.decrypt("mask", seed + data)

    def decrypt(self, name, data):
        mask = random.Random(data[:8]).randbytes(len(data) - 8)
        return (int.from_bytes(data[8:]) ^ int.from_bytes(mask)).to_bytes(len(mask))


def test_an_encrypting_checkpointer_stores_it_once_and_encrypted():
    saver = InMemorySaver(serde=EncryptedSerializer(Masking()))
    agent = using(value := large("text", SIZE), "whole").copy({"checkpointer": saver})
    agent.invoke(GO, THREAD)
    assert fetched(agent.get_state(THREAD).values) == [value]
    assert bytes_in_memory(saver) < 4 * SIZE
    assert {kind for kind, data in saver.blobs.values() if data} <= {"bytes+mask", "msgpack+mask", "null+mask"}


def test_large_values_go_with_their_thread_and_a_missing_one_is_named():
    flow = holder().copy({"checkpointer": (saver := InMemorySaver())})
    flow.invoke({"value": bulky.TEXT}, THREAD)
    saver.delete_thread("t")
    assert not saver.blobs
    assert flow.invoke({"value": bulky.TEXT}, THREAD)["value"] == flow.get_state(THREAD).values["value"]
    for namespace in [name for name in saver.storage["t"] if name.startswith("wayline:pack:")]:
        del saver.storage["t"][namespace]
    with pytest.raises(ResumeError, match="A large value of this thread is gone"):
        flow.get_state(THREAD)


@pytest.mark.parametrize("seed", range(10))
def test_any_bytes_join_as_they_were_split(seed):
    chance, packs = random.Random(seed), Packs()
    sources = [chance.randbytes(60_000), b"\0" * 60_000, b"abc" * 20_000]
    for _ in range(10):
        data = b"".join(chance.choice(sources)[chance.randrange(60_000) :] for _ in range(chance.randrange(5)))
        assert packs.join(packs.split(data)) == data


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("cluster", marks=pytest.mark.outside)])
@pytest.mark.slow
def test_a_server_that_was_killed_gives_whole_values(kind, tmp_path):
    spec = f"{bulky.__file__}:agent"
    with ExitStack() as stack:
        if kind == "sqlite":
            server = stack.enter_context(Server(tmp_path, spec, "--db", str(tmp_path / "db")))
        else:
            (cluster := stack.enter_context(Cluster(tmp_path, spec))).worker()
            server = cluster.api()
        with get_sync_client(url=server.url, api_key=None) as client:
            thread = client.threads.create()["thread_id"]
            (question,) = client.runs.wait(thread, "agent", input=GO)["__interrupt__"]
        assert question["value"]["args"] == {"data": bulky.TEXT}
        server.kill()
        with get_sync_client(url=server.start().url, api_key=None) as client:
            result = client.runs.wait(thread, "agent", command={"resume": {question["id"]: APPROVE}})
            assert result["answer"] == "whole\0True"
            for read in (client.threads.get, client.threads.get_state, client.threads.get_history):
                assert bulky.TEXT in (text := str(read(thread))) and "wayline:packed" not in text
